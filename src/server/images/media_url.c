/* http and https URLs, which lead only to public addresses and those of --media-networks. */
#include "os/clock.h"
#include "server/admission.h"
#include "server/images/network.h"
#include "server/images/sources.h"

#include <curl/curl.h>

enum { MAX_REDIRECTS = 5 };

struct media_transfer {
    struct exchange *exchange;
    struct buffer *file;
    size_t room, admitted;
    bool met_private_address;
    quern_error *error;
};

/* libcurl asks for each socket here, with the address that it is about to connect to. So neither a
 * redirect, nor an odd spelling, nor a name that resolves anew gets past the check. */
static curl_socket_t open_socket(void *user, curlsocktype purpose, struct curl_sockaddr *peer) {
    (void)purpose;
    struct media_transfer *transfer = user;
    struct os_address address;
    if (os_address_of(&peer->addr, &address) &&
        (address_is_public(address) ||
         networks_contain(transfer->exchange->options->media_networks, address)))
        return os_open_socket(peer->family, peer->socktype, peer->protocol);
    transfer->met_private_address = true;
    return CURL_SOCKET_BAD;
}

static size_t receive(char *data, size_t unit, size_t count, void *user) {
    struct media_transfer *transfer = user;
    size_t size = unit * count, total = transfer->file->size + size;
    if (total > transfer->room)
        return FAIL(transfer->error, NAMED_FILES_TOO_LARGE, MAX_NAMED_MIB);
    if (total > transfer->admitted) {
        if (!admit_reading_bytes(transfer->exchange, 2 * total - transfer->admitted))
            return 0;
        transfer->admitted = 2 * total; /* as the buffer doubles */
    }
    return buffer_append(transfer->file, data, size, transfer->error) ? size : 0;
}

/* libcurl calls this at least once a second, even while the host is silent. */
static int should_stop(void *exchange, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    return !check_client(exchange);
}

static CURLcode perform(CURL *curl, struct media_transfer *transfer, const char *url,
                        double seconds) {
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_stop);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer->exchange);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_DISALLOW_USERNAME_IN_URL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, seconds > 0 ? (long)(seconds * 1000) + 1 : 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* past a slow name server */
#endif
    const char *certificates = getenv("SSL_CERT_FILE");
    const struct {
        CURLoption option;
        const char *text;
    } texts[] = {{CURLOPT_URL, url},
                 {CURLOPT_PROTOCOLS_STR, "http,https"},
                 {CURLOPT_PROXY, ""}, /* since one would connect in our place, unchecked */
                 {CURLOPT_USERAGENT, "quern/" QUERN_VERSION},
                 {CURLOPT_CAINFO, certificates && *certificates ? certificates : NULL}};
    CURLcode code = CURLE_OK;
    for (size_t i = 0; !code && i < COUNT_OF(texts); i++)
        code = texts[i].text ? curl_easy_setopt(curl, texts[i].option, texts[i].text) : CURLE_OK;
    return code ? code : curl_easy_perform(curl);
}

/* It leaves out the URL, which may hold a secret, and which the log would then keep. */
static bool explain(const struct media_transfer *transfer, CURLcode code, long status) {
    quern_error *error = transfer->error;
    switch (code) {
    case CURLE_OK:
        return status / 100 == 2 || FAIL(error, "its URL gave HTTP status %ld", status);
    case CURLE_HTTP_RETURNED_ERROR:
        return FAIL(error, "its URL gave HTTP status %ld", status);
    case CURLE_WRITE_ERROR:
        return false;
    case CURLE_OUT_OF_MEMORY:
        return FAIL_FOR_MEMORY(error);
    case CURLE_OPERATION_TIMEDOUT:
        return FAIL(error, "fetching the request's images took longer than --timeout allows");
    case CURLE_TOO_MANY_REDIRECTS:
        return FAIL(error, "its URL redirects more than %d times", MAX_REDIRECTS);
    case CURLE_LOGIN_DENIED:
        return FAIL(error, "its URL has a user name or a password, and the server sends none");
    case CURLE_UNSUPPORTED_PROTOCOL:
        return FAIL(error, "its URL leads to something other than HTTP or HTTPS");
    default:
        if (code == CURLE_COULDNT_CONNECT && transfer->met_private_address)
            return FAIL(error, "its URL leads to a private address, which --media-networks does "
                               "not list");
        return FAIL(error, "its URL cannot be fetched: %s", curl_easy_strerror(code));
    }
}

bool fetch_media_url(struct exchange *exchange, const char *url, size_t room, double deadline,
                     struct buffer *file, quern_error *error) {
    if (!exchange->options->fetches_media)
        return FAIL(error, "the server fetches no URLs unless it is started with --media-urls; "
                           "send the image as base64");
    struct media_transfer transfer = {
        .exchange = exchange, .file = file, .room = room, .error = error};
    error_set(error, "its URL cannot be fetched");
    CURL *curl = curl_easy_init();
    if (!curl)
        return FAIL_FOR_MEMORY(error);
    CURLcode code = perform(curl, &transfer, url, deadline - clock_seconds());
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    return explain(&transfer, code, status);
}
