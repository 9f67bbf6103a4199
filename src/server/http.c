/* libmicrohttpd, with a thread for each connection. A route may therefore wait. */
#include "os/clock.h"
#include "server/access.h"
#include "server/admission.h"
#include "server/foreign.h"
#include "server/protocols/text_routes.h"

#include <errno.h>
#include <math.h>
#include <microhttpd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_BODY_MIB = 16,
    MAX_BODY = MAX_BODY_MIB << 20,
    SPARE_CONNECTIONS = 512, /* idle ones, and those for /health and refusals */
    STREAM_BLOCK = 16 << 10
};
#define STOP_POLL_SECONDS 0.01

struct server {
    struct server_options options;
    struct MHD_Daemon *daemon;
    struct os_listener listener;
    struct registry *_Atomic registry;
    atomic_int requests;
    atomic_bool is_stopping;
};

struct request {
    struct exchange exchange; /* first, so that it leads to its request */
    struct server *server;
    struct MHD_Connection *connection;
    const char *origin; /* that may read the answer */
    struct buffer body;
    uint64_t admitted;
    size_t received, sent;
    bool is_counted;
};

static const char *header(const struct request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *query_argument(const struct exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(((const struct request *)exchange)->connection,
                                       MHD_GET_ARGUMENT_KIND, name);
}

/* The time-out is for a silent client, so it stops while the client waits for us. */
static void set_timeout(const struct request *request, bool runs) {
    unsigned seconds = runs ? (unsigned)request->server->options.timeout_seconds : 0;
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

static void admit(struct request *request, const char *method, const char *path) {
    struct exchange *exchange = &request->exchange;
    struct server *server = request->server;
    struct caller caller = {header(request, "Host"), header(request, "Origin"),
                            header(request, "Authorization"), header(request, "X-Api-Key")};
    if (!check_site(exchange, server->listener.is_local, &caller))
        return;
    request->origin = caller.origin;
    if (strcmp(method, "OPTIONS") == 0 || !(exchange->route = find_route(exchange, method, path)))
        return;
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

static ssize_t read_stream(void *user, uint64_t position, char *block, size_t room) {
    (void)position;
    struct request *request = user;
    struct json_writer *out = &request->exchange.out;
    if (request->sent == out->text.size) {
        request->sent = out->text.size = 0;
        set_timeout(request, false);
        while (!out->text.size && request->exchange.stream.advance(request->exchange.stream.state))
            continue;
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
    const char *asked = request->origin ? header(request, "Access-Control-Request-Headers") : NULL;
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
        {"Access-Control-Allow-Headers", asked}};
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
    if (!is_refused(exchange) && request->is_counted)
        parse_body(exchange, &request->body);
    buffer_free(&request->body);
    if (!is_refused(exchange) && request->is_counted)
        check_foreign_fields(exchange, exchange->route->path);
    if (!is_refused(exchange) && exchange->route)
        run_route(exchange);
    set_timeout(request, true);
    if (!check_memory(exchange, !out->failed) || is_refused(exchange)) {
        buffer_free(&out->text);
        out->failed = false;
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
            ? MHD_queue_response(request->connection, exchange->status, response)
            : MHD_NO;
    MHD_destroy_response(response);
    return result;
}

/* Returns whether the body is worth reading on. A refused one is read and dropped, within reason,
 * since many clients look for no answer until they have sent it all. */
static bool check_size(struct request *request, uint64_t size) {
    if (size > MAX_BODY)
        refuse(&request->exchange, HTTP_TOO_LARGE, "the body is larger than the limit of %d MiB",
               MAX_BODY_MIB);
    return size <= 4 * (uint64_t)MAX_BODY;
}

/* A text is held several times over: as it came, parsed, in the prompt, and while it is tokenized.
 * A body of a stated length is admitted whole, so that two cannot each wait for the other's half.
 */
static void admit_body(struct request *request, uint64_t size) {
    enum { BYTES_PER_BYTE = 16 };
    if (!request->is_counted || size <= request->admitted)
        return;
    set_timeout(request, false);
    admit_bytes(&request->exchange, (size - request->admitted) * BYTES_PER_BYTE);
    set_timeout(request, true);
    request->admitted = size;
}

/* Called for the headers, for each piece of the body, and at its end. */
static enum MHD_Result receive(void *server, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *piece,
                               size_t *size, void **state) {
    (void)version;
    struct request *request = *state;
    if (!request) {
        if (!(*state = request = mem_alloc(1, sizeof *request, NULL)))
            return MHD_NO;
        int socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *request = (struct request){.exchange = {.options = &((struct server *)server)->options,
                                                 .key = "",
                                                 .keep_seconds = NAN,
                                                 .socket = socket,
                                                 .content_type = "application/json",
                                                 .status = HTTP_OK},
                                    .server = server,
                                    .connection = connection};
        admit(request, method, path);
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

static void finish(void *user, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode cause) {
    (void)connection, (void)cause;
    struct server *server = user;
    struct request *request = *state;
    if (!request)
        return;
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

struct server *server_start(const struct server_options *options, quern_error *error) {
    struct server *server = mem_alloc(1, sizeof *server, error);
    if (!server)
        return NULL;
    server->options = *options;
    const char *fault = os_listen(options->host, options->port, &server->listener);
    if (fault && server->listener.host_is_known) {
        error_set(error, "cannot listen on %s, port %d: %s", options->host, options->port, fault);
    } else if (fault) {
        error_set(error, "cannot listen on %s: %s", options->host, fault);
    } else {
        server->daemon = MHD_start_daemon(
            MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL,
            NULL, receive, server, MHD_OPTION_LISTEN_SOCKET, server->listener.socket,
            MHD_OPTION_NOTIFY_COMPLETED, finish, server, MHD_OPTION_CONNECTION_TIMEOUT,
            (unsigned)options->timeout_seconds, MHD_OPTION_CONNECTION_LIMIT,
            (unsigned)(options->max_requests + SPARE_CONNECTIONS), MHD_OPTION_END);
        if (server->daemon)
            return server;
        error_set(error, "cannot start the server: %s", strerror(errno));
    }
    free(server);
    return NULL;
}

const struct os_listener *server_listener(const struct server *server) {
    return &server->listener;
}

void server_offer(struct server *server, struct registry *registry) {
    server->registry = registry;
}

void server_stop(struct server *server) {
    if (!server)
        return;
    server->is_stopping = true;
    while (server->requests)
        os_sleep(STOP_POLL_SECONDS);
    MHD_stop_daemon(server->daemon);
    free(server);
}
