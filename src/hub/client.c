#include "hub/client.h"

#include "base/text_file.h"
#include "os/clock.h"
#include "quern.h"

#include <inttypes.h>
#include <string.h>

enum { ATTEMPTS = 4, FIRST_PAUSE_MS = 250, MAX_ANSWER = 64 << 20 };

enum outcome { DONE, FAILED, WORTH_RETRYING, CANNOT_RESUME };

bool sink_cannot_store(const struct sink *sink) {
    return FAIL_FOR_ERRNO(sink->error, "cannot write to the cache");
}

static bool read_token(struct hub_client *client, quern_error *error) {
    static const char blanks[] = " \t\r\n";
    const char *token = hub_setting("HF_TOKEN");
    char path[OS_PATH_SIZE];
    struct buffer saved = {0};
    bool ok = true;
    /* A shared cache may hold the token of another user, who alone can read it. */
    if (!token && hub_home_path("HF_TOKEN_PATH", "token", path, NULL) && os_may_read(path) &&
        (ok = text_file_read(path, 65536, &saved, error)))
        token = saved.data;
    token = token ? token + strspn(token, blanks) : "";
    if (*token)
        client->token = mem_copy_string(token, strcspn(token, blanks), error);
    ok = ok && (!*token || client->token);
    buffer_free(&saved);
    return ok;
}

/* A server that ignores ranges starts again, and is cut off once it has sent enough. */
static size_t receive_range(struct sink *sink, const char *data, size_t size) {
    long status = 0;
    curl_easy_getinfo(sink->range_of->curl, CURLINFO_RESPONSE_CODE, &status);
    if (!sink->is_answered && status != 206)
        sink_empty(sink);
    sink->is_answered = true;
    size = min_size(size, sink->limit - sink->size);
    if (!buffer_append(&sink->text, data, size, sink->error))
        return 0;
    sink->size += size;
    return size;
}

static size_t receive(char *data, size_t unit, size_t count, void *user) {
    struct sink *sink = user;
    size_t size = unit * count;
    if (sink->range_of)
        return receive_range(sink, data, size);
    if (size > sink->limit - sink->size) {
        error_set(sink->error, "the hub sent more than the %" PRIu64 " bytes expected",
                  sink->limit);
        return 0;
    }
    if (!sink->file) {
        sink->size += size;
        return buffer_append(&sink->text, data, size, sink->error) ? size : 0;
    }
    size_t written = fwrite(data, 1, size, sink->stream);
    sink->size += written;
    if (written < size) {
        sink_cannot_store(sink);
        return 0;
    }
    report_progress(sink->repo->reporter, path_name(sink->file->path), sink->size, sink->limit);
    hub_tell_watcher(sink->repo, sink->file, sink->size);
    return size;
}

/* libcurl calls this at least once a second, even while the hub is silent. */
static int should_stop(void *watcher, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    return !hub_may_continue(watcher, NULL);
}

/* libcurl copies the text. */
static bool set_text(struct hub_client *client, CURLoption option, const char *text,
                     quern_error *error) {
    return curl_easy_setopt(client->curl, option, text) != CURLE_OUT_OF_MEMORY ||
           FAIL_FOR_MEMORY(error);
}

static bool start_curl(struct hub_client *client, quern_error *error) {
    CURL *curl = client->curl = curl_easy_init();
    if (!curl) {
        error_shortage(error, "libcurl did not start, perhaps for being out of memory");
        return false;
    }
    bool secure = starts_with(client->endpoint, "https:");
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    /* libcurl keeps the token from any other host that a redirect names. */
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_stop);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client->watcher);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, client->watcher ? 0L : 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* A download that is stopped does not wait for a slow name server. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, client->watcher ? 1L : 0L);
#endif
    const char *certificates = hub_setting("SSL_CERT_FILE");
    return set_text(client, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https", error) &&
           set_text(client, CURLOPT_USERAGENT, "quern/" QUERN_VERSION, error) &&
           (!certificates || set_text(client, CURLOPT_CAINFO, certificates, error));
}

struct hub_client *hub_client_new(const struct hub_watcher *watcher, quern_error *error) {
    struct hub_client *client = mem_alloc(1, sizeof *client, error);
    if (!client)
        return NULL;
    client->watcher = watcher;
    const char *endpoint = hub_setting("HF_ENDPOINT");
    endpoint = endpoint ? endpoint : "https://huggingface.co";
    client->endpoint =
        mem_format(error, "%s%s", endpoint, endpoint[strlen(endpoint) - 1] == '/' ? "" : "/");
    if (client->endpoint && read_token(client, error) && start_curl(client, error))
        return client;
    hub_client_free(client);
    return NULL;
}

void hub_client_free(struct hub_client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    free(client->endpoint);
    free(client->token);
    free(client);
}

const char *hub_answer_header(const struct hub_client *client, const char *name) {
    struct curl_header *header;
    return curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) ? "" : header->value;
}

static enum outcome explain_refusal(const struct hub_client *client, quern_error *error) {
    long status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    const char *code = hub_answer_header(client, "X-Error-Code");
    if (!strcmp(code, "GatedRepo"))
        error_set(error, HUB_GATED);
    else if (!strcmp(code, "EntryNotFound"))
        error_set(error, "the hub has no such file");
    else if (status == 401 || status == 404)
        error_set(error, "no such file here, and no such model on the hub; if it is private, %s",
                  client->token ? "check that HF_TOKEN is valid and may read it" : "set HF_TOKEN");
    else
        error_set(error, "%s %s (HTTP status %ld)", client->endpoint,
                  status == 403 ? "refuses access" : "failed", status);
    if (status == 416)
        return CANNOT_RESUME;
    return status == 408 || status == 429 || status >= 500 ? WORTH_RETRYING : FAILED;
}

static enum outcome request_once(struct hub_client *client, const char *url, struct sink *sink) {
    bool at_hub = starts_with(url, client->endpoint);
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, sink->size, sink->limit - 1);
    sink->is_answered = false;
    curl_easy_setopt(client->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    if (!set_text(client, CURLOPT_XOAUTH2_BEARER, at_hub ? client->token : NULL, sink->error) ||
        !set_text(client, CURLOPT_RANGE, sink->range_of ? range : NULL, sink->error) ||
        !set_text(client, CURLOPT_URL, url, sink->error))
        return FAILED;
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, sink);
    curl_easy_setopt(client->curl, CURLOPT_RESUME_FROM_LARGE,
                     (curl_off_t)(sink->range_of ? 0 : sink->size));
    curl_easy_setopt(client->curl, CURLOPT_LOW_SPEED_TIME, sink->file ? 60L : 15L);
    CURLcode code = curl_easy_perform(client->curl);
    if (code == CURLE_OK && (sink->file || sink->range_of) && sink->size < sink->limit)
        code = CURLE_PARTIAL_FILE;
    if (code == CURLE_OK || (sink->range_of && sink->size == sink->limit))
        return DONE;
    if (code == CURLE_WRITE_ERROR || !hub_may_continue(client->watcher, sink->error))
        return FAILED;
    if (code == CURLE_HTTP_RETURNED_ERROR)
        return explain_refusal(client, sink->error);
    error_set(sink->error, "%s %s: %s", sink->size ? "lost the connection to" : "cannot reach",
              client->endpoint, *client->detail ? client->detail : curl_easy_strerror(code));
    return code == CURLE_RANGE_ERROR ? CANNOT_RESUME : WORTH_RETRYING;
}

bool sink_empty(struct sink *sink) {
    sink->size = sink->text.size = 0;
    return !sink->file || os_empty_file(sink->stream) || sink_cannot_store(sink);
}

/* Only attempts that get no further than an earlier one count, so a poor line still finishes. */
bool hub_ask(struct hub_client *client, const char *url, struct sink *sink, bool patient) {
    int attempts = patient ? ATTEMPTS : 1;
    uint64_t furthest = sink->size;
    for (int failures = 0;;) {
        enum outcome outcome = request_once(client, url, sink);
        if (outcome == DONE || outcome == FAILED)
            return outcome == DONE;
        if (sink->file && sink->size > furthest) {
            furthest = sink->size;
            failures = 0;
        } else if (++failures == attempts) {
            return false;
        } else if (outcome == WORTH_RETRYING) {
            os_sleep((FIRST_PAUSE_MS << (failures - 1)) / 1e3);
        }
        if ((outcome == CANNOT_RESUME || !sink->file) && !sink_empty(sink))
            return false;
    }
}

json_object *hub_ask_json(struct hub_client *client, const char *url, bool patient,
                          quern_error *error) {
    struct sink sink = {.limit = MAX_ANSWER, .error = error};
    json_object *answer = NULL;
    if (url && hub_ask(client, url, &sink, patient) &&
        !(answer = json_parse(sink.text.data, sink.text.size, error)) &&
        !(error && error->out_of_memory))
        error_prefix(error, "%s does not answer like a model hub", client->endpoint);
    buffer_free(&sink.text);
    return answer;
}
