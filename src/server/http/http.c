/* libmicrohttpd, with a thread for each connection. A route may therefore wait. */
#include "catalog/downloader.h"
#include "hub/hub.h"
#include "os/clock.h"
#include "server/admission.h"
#include "server/foreign.h"
#include "server/http/access.h"
#include "server/http/body.h"
#include "server/http/dispatch.h"
#include "server/http/replays.h"
#include "server/http/static_files.h"
#include "server/protocols/response_store.h"
#include "server/protocols/text_routes.h"
#include "server/protocols/vertex.h"

#include <errno.h>
#include <math.h>
#include <microhttpd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_BODY = MAX_BODY_MIB << 20,
    SPARE_CONNECTIONS = 512, /* idle ones, and those for /health and refusals */
    STREAM_BLOCK = 16 << 10
};
#define STOP_POLL_SECONDS 0.01

struct endpoint {
    struct server *server;
    char host[256];
    struct os_listener listener;
    struct MHD_Daemon *daemon;
};

struct server {
    struct server_options options;
    struct endpoint endpoints[MAX_HOSTS];
    size_t endpoint_count;
    struct replays replays;
    struct downloader downloader;
    struct response_store responses;
    struct registry *_Atomic registry;
    atomic_int requests;
    atomic_bool is_stopping;
};

struct request {
    struct exchange exchange;
    struct server *server;
    struct stream_replay *replay; /* that records the answer, or NULL */
    const char *origin;           /* that may read the answer */
    struct buffer body;
    uint64_t admitted;
    size_t received, sent;
    bool is_counted, is_preflight;
};

static const char *header(const struct request *request, const char *name) {
    return MHD_lookup_connection_value(request->exchange.connection, MHD_HEADER_KIND, name);
}

/* The time-out is for a silent client, so it stops while the client waits for us. */
static void set_timeout(const struct request *request, bool runs) {
    unsigned seconds = runs ? (unsigned)request->server->options.timeout_seconds : 0;
    MHD_set_connection_option(request->exchange.connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

/* The page's addresses are relative, so its own must end in a slash. */
static void redirect_to_page(struct exchange *exchange) {
    exchange->status = HTTP_MOVED;
    exchange->header_name = "Location";
    snprintf(exchange->header_value, sizeof exchange->header_value, "%s/",
             exchange->options->prefix);
}

static const struct route *choose_route(struct exchange *exchange, const char *method,
                                        const char *path) {
    static const struct route redirect = {
        .path = "/", .handle = redirect_to_page, .need = NEEDS_NOTHING, .is_public = true};
    const struct server_options *options = exchange->options;
    if (options->predict_route && strcmp(path, options->predict_route) == 0 &&
        strcmp(method, predict_route.method) == 0) {
        exchange->path = predict_route.path;
        return &predict_route;
    }
    if (options->health_route && strcmp(path, options->health_route) == 0)
        return find_route(exchange, method, "/health");
    const char *rest = starts_with(path, options->prefix) ? path + strlen(options->prefix) : NULL;
    if (!rest || (*rest && *rest != '/')) {
        refuse(exchange, HTTP_NOT_FOUND, "there is nothing at '%.100s': every path starts with %s",
               path, *options->prefix ? options->prefix : "/");
        return NULL;
    }
    return *rest ? find_route_or_file(exchange, method, rest) : &redirect;
}

static void admit(struct request *request, bool is_local, const char *method, const char *path) {
    struct exchange *exchange = &request->exchange;
    struct server *server = request->server;
    struct caller caller = {.host = header(request, "Host"),
                            .origin = header(request, "Origin"),
                            .fetch_site = header(request, "Sec-Fetch-Site"),
                            .fetch_mode = header(request, "Sec-Fetch-Mode"),
                            .authorization = header(request, "Authorization"),
                            .api_key = header(request, "X-Api-Key")};
    check_host(exchange, is_local, &caller);
    if (!is_refused(exchange) && is_welcome_site(&server->options, &caller))
        request->origin = caller.origin;
    /* A preflight is refused by leaving out the origin. */
    request->is_preflight = strcmp(method, "OPTIONS") == 0;
    if (is_refused(exchange) || request->is_preflight ||
        !(exchange->route = choose_route(exchange, method, path)))
        return;
    check_site(exchange, &caller);
    if (exchange->route->handle == serve_page && !server->options.has_page)
        refuse(exchange, HTTP_NOT_FOUND, "the chat page is turned off, by --no-webui");
    if (!exchange->route->is_public)
        check_key(exchange, &caller);
    /* Counted before the test of is_stopping, so that server_stop misses none. */
    request->is_counted = !is_refused(exchange) && strcmp(method, "POST") == 0;
    if (request->is_counted && server->requests++ >= server->options.max_requests)
        refuse(exchange, HTTP_UNAVAILABLE, "the queue is full, at %d requests",
               server->options.max_requests);
    if (server->is_stopping)
        refuse(exchange, HTTP_UNAVAILABLE, "the server is stopping");
    if (!(exchange->registry = server->registry) && exchange->route->need != NEEDS_NOTHING)
        refuse(exchange, HTTP_UNAVAILABLE, "the model is loading");
    if (request->is_counted && is_refused(exchange)) {
        request->is_counted = false;
        server->requests--;
    }
}

/* Replaces what has been sent with the stream's next piece, which is empty at its end. */
static void advance_stream(struct request *request) {
    struct exchange *exchange = &request->exchange;
    request->sent = exchange->out.text.size = 0;
    while (!exchange->out.text.size && exchange->stream.advance(exchange->stream.state))
        continue;
    if (request->replay)
        replay_record(request->replay, exchange);
}

static ssize_t read_stream(void *user, uint64_t position, char *block, size_t room) {
    (void)position;
    struct request *request = user;
    struct json_writer *out = &request->exchange.out;
    if (request->sent == out->text.size) {
        set_timeout(request, false);
        advance_stream(request);
        set_timeout(request, true);
    }
    size_t size = min_size(room, out->text.size - request->sent);
    if (out->failed || !size)
        return out->failed ? MHD_CONTENT_READER_END_WITH_ERROR : MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(block, out->text.data + request->sent, size);
    request->sent += size;
    return (ssize_t)size;
}

/* False for lack of memory. A value from the client that no header may have is left out. */
static bool add_headers(const struct request *request, struct MHD_Response *response) {
    const struct exchange *exchange = &request->exchange;
    const struct server_options *options = exchange->options;
    bool permits = request->origin && request->is_preflight;
    /* To browsers, * does not cover Authorization, so what is asked for is named. */
    const char *allowed = options->cors_headers ? options->cors_headers
                                                : header(request, "Access-Control-Request-Headers");
    const char *const headers[][2] = {
        {"Content-Type", exchange->content_type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", "frame-ancestors 'none'"},
        {"X-Accel-Buffering", exchange->stream.advance ? "no" : NULL},
        {"Retry-After", exchange->status == HTTP_UNAVAILABLE ? "1" : NULL},
        {"WWW-Authenticate", exchange->status == HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {IGNORED_HEADER, *exchange->ignored ? exchange->ignored : NULL},
        {"Access-Control-Expose-Headers", request->origin ? IGNORED_HEADER : NULL},
        {"Access-Control-Allow-Origin", request->origin},
        {"Access-Control-Allow-Credentials",
         request->origin && options->allows_cookies ? "true" : NULL},
        {"Access-Control-Allow-Methods", permits ? options->cors_methods : NULL},
        {"Access-Control-Allow-Headers", permits ? allowed : NULL},
        {exchange->header_name, exchange->header_name ? exchange->header_value : NULL}};
    errno = 0;
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        if (headers[i][1] && !MHD_add_response_header(response, headers[i][0], headers[i][1]) &&
            errno == ENOMEM)
            return false;
    return true;
}

static enum MHD_Result answer(struct request *request) {
    struct exchange *exchange = &request->exchange;
    struct json_writer *out = &exchange->out;
    set_timeout(request, false);
    /* A slot's action needs no body, since its address says what to do. */
    if (!is_refused(exchange) && request->is_counted &&
        (request->body.size || exchange->route->handle != serve_slot_action))
        parse_body(exchange, &request->body);
    buffer_free(&request->body);
    if (is_array(exchange->body) && !exchange->route->takes_array)
        REFUSE(exchange, "the body must be a JSON object");
    if (!is_refused(exchange) && request->is_counted)
        check_foreign_fields(exchange, exchange->route->path);
    const char *conversation = header(request, "X-Conversation-Id");
    if (!is_refused(exchange) && conversation && *conversation && exchange->body &&
        exchange->route->protocol && flag_field(exchange, exchange->body, "stream", false))
        request->replay = replay_start(exchange, conversation);
    if (!is_refused(exchange) && exchange->route)
        run_route(exchange);
    if (request->replay && !is_refused(exchange))
        replay_record(request->replay, exchange);
    set_timeout(request, true);
    if (!check_memory(exchange, !out->failed) || is_refused(exchange)) {
        buffer_free(&out->text);
        out->failed = false;
        exchange->content_type = "application/json";
        (exchange->route && exchange->route->put_refusal ? exchange->route->put_refusal
                                                         : put_refusal)(exchange);
    }
    struct MHD_Response *response =
        exchange->stream.advance && !is_refused(exchange)
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream,
                                                request, NULL)
            : MHD_create_response_from_buffer(out->text.size, out->text.data,
                                              MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    enum MHD_Result result =
        add_headers(request, response)
            ? MHD_queue_response(exchange->connection, exchange->status, response)
            : MHD_NO;
    MHD_destroy_response(response);
    return result;
}

/* Returns whether the body is worth reading on. A refused one is read and dropped, within reason,
 * since many clients look for no answer until they have sent it all. */
static bool check_size(struct request *request, uint64_t size) {
    if (size > MAX_BODY)
        refuse(&request->exchange, HTTP_TOO_LARGE, "the body is larger than " BODY_LIMITS);
    return size <= 2 * (uint64_t)MAX_BODY;
}

/* A body of a stated length is admitted whole, so that two cannot each wait for the other's half.
 */
static void admit_body(struct request *request, uint64_t size) {
    if (!request->is_counted || size <= request->admitted)
        return;
    set_timeout(request, false);
    admit_bytes(&request->exchange, (size - request->admitted) * BODY_BYTES_PER_BYTE);
    set_timeout(request, true);
    request->admitted = size;
}

/* Called for the headers, for each piece of the body, and at its end. */
static enum MHD_Result receive(void *user, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *piece,
                               size_t *size, void **state) {
    (void)version;
    const struct endpoint *endpoint = user;
    struct request *request = *state;
    if (!request) {
        if (!(*state = request = mem_alloc(1, sizeof *request, NULL)))
            return MHD_NO;
        int socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *request = (struct request){.exchange = {.options = &endpoint->server->options,
                                                 .key = "",
                                                 .keep_seconds = NAN,
                                                 .connection = connection,
                                                 .socket = socket,
                                                 .replays = &endpoint->server->replays,
                                                 .downloader = &endpoint->server->downloader,
                                                 .responses = &endpoint->server->responses,
                                                 .content_type = "application/json",
                                                 .status = HTTP_OK},
                                    .server = endpoint->server};
        admit(request, endpoint->listener.is_local, method, path);
        const char *length = header(request, "Content-Length");
        uint64_t stated = length ? strtoull(length, NULL, 10) : 0;
        if (!check_size(request, stated))
            return answer(request);
        admit_body(request, stated);
        return MHD_YES;
    }
    if (!*size)
        return answer(request);
    if (!check_size(request, request->received += *size))
        return MHD_NO;
    admit_body(request, request->received);
    if (request->is_counted && !is_refused(&request->exchange))
        check_memory(&request->exchange, buffer_append(&request->body, piece, *size, NULL));
    *size = 0;
    return MHD_YES;
}

static void log_request(const struct request *request) {
    const struct exchange *exchange = &request->exchange;
    char line[sizeof exchange->error.message + 64];
    snprintf(line, sizeof line, "%s %d %s", exchange->route ? exchange->route->path : "-",
             exchange->status, exchange->error.message);
    for (char *c = line; *c; c++) /* a refusal may quote the client */
        *c = *c >= ' ' && *c <= '~' ? *c : '?';
    request->server->options.log("%s", line);
}

/* A stream that may be resumed goes on to its end without its client, unless the server stops. */
static void finish_replay(struct request *request) {
    struct exchange *exchange = &request->exchange;
    bool goes_on = exchange->stream.advance && !is_refused(exchange);
    while (goes_on && !request->server->is_stopping) {
        advance_stream(request);
        goes_on = exchange->out.text.size && !exchange->out.failed;
    }
    replay_end(exchange, request->replay);
}

static void finish(void *user, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode cause) {
    (void)connection, (void)cause;
    struct server *server = user;
    struct request *request = *state;
    if (!request)
        return;
    if (request->replay)
        finish_replay(request);
    if (server->options.log)
        log_request(request);
    if (request->exchange.stream.release)
        request->exchange.stream.release(request->exchange.stream.state);
    json_object_put(request->exchange.body);
    buffer_free(&request->exchange.out.text);
    buffer_free(&request->body);
    admission_release(&request->exchange);
    server->requests -= request->is_counted;
    free(request);
    *state = NULL;
}

static bool start_endpoint(struct endpoint *endpoint, int port, quern_error *error) {
    const struct server_options *options = &endpoint->server->options;
    const char *fault = os_listen(endpoint->host, port, &endpoint->listener);
    if (fault && endpoint->listener.host_is_known)
        return FAIL(error, "cannot listen on %s, port %d: %s", endpoint->host, port, fault);
    if (fault)
        return FAIL(error, "cannot listen on %s: %s", endpoint->host, fault);
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)options->tls_key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)options->tls_certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL}};
    endpoint->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            (options->tls_key ? MHD_USE_TLS : 0),
        0, NULL, NULL, receive, endpoint, MHD_OPTION_LISTEN_SOCKET, endpoint->listener.socket,
        MHD_OPTION_NOTIFY_COMPLETED, finish, endpoint->server, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)options->timeout_seconds, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)(options->max_requests + SPARE_CONNECTIONS), MHD_OPTION_ARRAY,
        options->tls_key ? tls : &tls[COUNT_OF(tls) - 1], MHD_OPTION_END);
    if (!endpoint->daemon && options->tls_key)
        return FAIL(error, "cannot start the server with TLS: %s",
                    MHD_is_feature_supported(MHD_FEATURE_TLS) == MHD_YES
                        ? "the key and the certificate must be a pair, in PEM, with no passphrase"
                        : "this libmicrohttpd was built without it");
    return endpoint->daemon || FAIL(error, "cannot start the server: %s", strerror(errno));
}

/* All take the port that the first one got. */
static bool start_endpoints(struct server *server, quern_error *error) {
    int port = server->options.port;
    for (const char *list = server->options.hosts; *(list += strspn(list, ", "));) {
        if (server->endpoint_count == MAX_HOSTS)
            return FAIL(error, "--host lists more than the limit of %d addresses", MAX_HOSTS);
        struct endpoint *endpoint = &server->endpoints[server->endpoint_count];
        size_t size = strcspn(list, ", ");
        endpoint->server = server;
        snprintf(endpoint->host, sizeof endpoint->host, "%.*s", (int)size, list);
        if (!start_endpoint(endpoint, port, error))
            return false;
        server->endpoint_count++;
        port = endpoint->listener.port;
        list += size;
    }
    return server->endpoint_count || FAIL(error, "--host names no address");
}

struct server *server_start(const struct server_options *options, quern_error *error) {
    struct server *server = mem_alloc(1, sizeof *server, error);
    if (!server)
        return NULL;
    server->options = *options;
    server->options.start_time = time(NULL);
    if (options->allows_downloads && hub_is_offline())
        report_warning(&options->reporter, "--allow-downloads lets requests download from the "
                                           "hub, even with --offline or HF_HUB_OFFLINE");
    if (start_endpoints(server, error))
        return server;
    server_stop(server);
    return NULL;
}

const struct os_listener *server_listener(const struct server *server, size_t index,
                                          const char **host) {
    if (index >= server->endpoint_count)
        return NULL;
    *host = server->endpoints[index].host;
    return &server->endpoints[index].listener;
}

void server_offer(struct server *server, struct registry *registry) {
    server->registry = registry;
}

void server_stop(struct server *server) {
    if (!server)
        return;
    server->is_stopping = true;
    downloader_close(&server->downloader);
    while (server->requests)
        os_sleep(STOP_POLL_SECONDS);
    for (size_t i = 0; i < server->endpoint_count; i++)
        MHD_stop_daemon(server->endpoints[i].daemon);
    response_store_clear(&server->responses);
    downloader_free(&server->downloader);
    replays_free(&server->replays);
    free(server);
}
