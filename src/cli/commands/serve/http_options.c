#include "cli/commands/serve/http_options.h"

#include "base/file.h"
#include "base/text_file.h"
#include "cli/commands/serve/api_keys.h"
#include "cli/terminal/report.h"
#include "server/images/network.h"

#define SETTING(field) FIELD(struct http_settings, field)

const struct option http_options[] = {
    {OPTION("--host", "HOSTS", "the addresses to listen on; 0.0.0.0 for all"),
     SETTING(server.hosts), .initial = "127.0.0.1", .variables = "HOST"},
    {OPTION("--port", "N", "0 for any that is free"), SETTING(server.port), .initial = "8080",
     .max = UINT16_MAX, .variables = "PORT"},
    {OPTION("--api-prefix", "PATH", "what every route's path starts with"), SETTING(prefix),
     .initial = "", .variables = "API_PREFIX"},
    {OPTION("--ssl-key-file", "FILE", "serve HTTPS with this private key, in PEM"),
     SETTING(tls_key_file), .variables = "SSL_KEY_FILE"},
    {OPTION("--ssl-cert-file", "FILE", "and this certificate, followed by its chain"),
     SETTING(tls_certificate_file), .variables = "SSL_CERT_FILE"},
    {OPTION("--api-key", "KEYS", "let in only callers with one of these, as does LLAMA_API_KEY"),
     SETTING(keys)},
    {OPTION("--api-key-file", "FILE", "more keys, one to a line"), SETTING(key_file),
     .variables = "API_KEY_FILE"},
    {OPTION("--cors-origins", "ORIGINS", "other sites whose pages may call, or *"),
     SETTING(server.origins), .variables = "CORS_ORIGINS"},
    {OPTION("--cors-methods", "METHODS", "the methods that their pages may use"),
     SETTING(server.cors_methods), .initial = "GET, POST, DELETE, OPTIONS",
     .variables = "CORS_METHODS"},
    {OPTION("--cors-headers", "HEADERS", "the headers that they may send, in place of any"),
     SETTING(server.cors_headers), .variables = "CORS_HEADERS"},
    {OPTION("--cors-credentials", NULL, "let them send cookies"), SETTING(server.allows_cookies),
     .negations = "--no-cors-credentials", .variables = "CORS_CREDENTIALS"},
    {OPTION("--allowed-hosts", "NAMES", "names besides localhost by which it is reached, or *"),
     SETTING(server.host_names)},
    {OPTION("-to --timeout", "SECONDS", "drop a client that neither sends nor reads for this long"),
     SETTING(server.timeout_seconds), .initial = "60", .max = 1e6, .variables = "TIMEOUT"},
    {OPTION("--sse-ping-interval", "SECONDS", "ping a silent stream this often; -1 for never"),
     SETTING(server.ping_seconds), .initial = "15", .min = -1, .variables = "SSE_PING_INTERVAL"},
    {OPTION("--ui --webui", NULL, "serve the chat page at /"), SETTING(server.has_page),
     .negations = "--no-ui --no-webui", .initial = "on", .variables = "UI WEBUI"},
    {OPTION("--path", "FOLDER", "serve the files there to all, in place of the chat page"),
     SETTING(static_folder), .variables = "STATIC_PATH"},
    {OPTION("--slot-save-path", "FOLDER", "let requests save and restore slots there"),
     SETTING(server.slot_folder), .variables = "SLOT_SAVE_PATH"},
    {OPTION("--media-path", "FOLDER", "let requests name the images there by file:// URLs"),
     SETTING(media_folder)},
    {OPTION("--media-urls", NULL, "fetch the images that requests name, from public addresses"),
     SETTING(server.fetches_media)},
    {OPTION("--media-networks", "NETWORKS", "and from these private ones, such as 10.1.0.0/16"),
     SETTING(server.media_networks)},
    {OPTION("--slots", NULL, "serve /slots"), SETTING(server.has_slots), .negations = "--no-slots",
     .initial = "on", .variables = "ENDPOINT_SLOTS"},
    {OPTION("--metrics", NULL, "serve /metrics"), SETTING(server.has_metrics),
     .negations = "--no-metrics", .initial = "on", .variables = "ENDPOINT_METRICS"},
    {OPTION("--cache-prompt", NULL, "reuse the prefixes of earlier requests"),
     SETTING(server.reuses_prefixes), .negations = "--no-cache-prompt", .initial = "on",
     .variables = "CACHE_PROMPT"},
    {OPTION("--context-shift", NULL, "go on past a full context, by forgetting older tokens"),
     SETTING(server.shifts_context), .negations = "--no-context-shift",
     .variables = "CONTEXT_SHIFT"},
    {OPTION("--keep", "N", "the first tokens, which it never forgets; -1 for the prompt"),
     SETTING(server.kept_tokens), .min = -1},
    {OPTION("--spm-infill", NULL, "put the suffix before the prefix, to fill in the middle"),
     SETTING(server.suffix_is_first)},
    {OPTION("--embd-normalize", "N",
            "divide by the N-norm; 0 for the range of int16, -1 for nothing"),
     SETTING(server.normalize), .initial = "2", .min = -1},
    {OPTION("--truncate", NULL,
            "cut a text to embed or rank that is longer than -c, in place of refusing it"),
     SETTING(server.truncates)},
    {OPTION("-v --verbose --log-verbose", NULL, "print a line for each request"), SETTING(verbose)},
    {OPTION("--allow-downloads", NULL,
            "let requests download models into the cache, and delete them"),
     SETTING(server.allows_downloads)},
    /* llama.cpp's options for what Quern does in one way, or does not do. */
    {INSTEAD("--props", NULL, "/props can only be read"), .variables = "ENDPOINT_PROPS"},
    {INSTEAD("--skip-chat-parsing", NULL,
             "calls are always read, and --reasoning-format none leaves reasoning in the text"),
     .negations = "--no-skip-chat-parsing", .variables = "SKIP_CHAT_PARSING"},
    {INSTEAD("--media-allow-private-urls", NULL,
             "--media-networks lists the private addresses that --media-urls may reach"),
     .variables = "MEDIA_ALLOW_PRIVATE_URLS"},
    {INSTEAD("--prompt-cache", "PATH", "--cache-dir keeps prefixes on disk")},
    {INSTEAD("--prefill-assistant", NULL, "a last message from the assistant is continued"),
     .negations = "--no-prefill-assistant", .initial = "on", .variables = "PREFILL_ASSISTANT"},
    {0}};

static bool read_tls_files(struct http_settings *settings, quern_error *error) {
    enum { MAX_PEM_BYTES = 1 << 20 };
    bool ok = !settings->tls_key_file ||
              (text_file_read(settings->tls_key_file, MAX_PEM_BYTES, &settings->tls_key, error) &&
               text_file_read(settings->tls_certificate_file, MAX_PEM_BYTES,
                              &settings->tls_certificate, error) &&
               /* An empty key must not turn TLS off. */
               buffer_append_string(&settings->tls_key, "\n", error) &&
               buffer_append_string(&settings->tls_certificate, "\n", error));
    settings->server.tls_key = settings->tls_key.data;
    settings->server.tls_certificate = settings->tls_certificate.data;
    return ok;
}

/* It gets one slash at its start, and none at its end. */
static bool read_prefix(struct http_settings *settings, quern_error *error) {
    const char *prefix = settings->prefix + strspn(settings->prefix, "/");
    size_t size = strlen(prefix);
    while (size && prefix[size - 1] == '/')
        size--;
    settings->server.prefix = settings->own_prefix =
        mem_format(error, "%s%.*s", size ? "/" : "", (int)size, prefix);
    return settings->own_prefix;
}

static bool check_folder(const char *flag, const char *path, quern_error *error) {
    return !path || path_is_folder(path) || FAIL(error, "%s: %s is not a folder", flag, path);
}

static bool resolve_folder(const char *flag, const char *path, char **real, quern_error *error) {
    if (!check_folder(flag, path, error))
        return false;
    if (path && !(*real = os_resolve_path(path)))
        error_from_errno(error);
    return !path || *real;
}

static bool read_folders(struct http_settings *settings, quern_error *error) {
    bool ok =
        check_folder("--slot-save-path", settings->server.slot_folder, error) &&
        resolve_folder("--path", settings->static_folder, &settings->own_static_folder, error) &&
        resolve_folder("--media-path", settings->media_folder, &settings->own_media_folder, error);
    settings->server.static_folder = settings->own_static_folder;
    settings->server.media_folder = settings->own_media_folder;
    return ok;
}

/* Vertex AI tells a container by these variables where to listen. */
static bool read_vertex_variables(struct server_options *server, quern_error *error) {
    const char *mode = getenv("AIP_MODE"), *route = getenv("AIP_PREDICT_ROUTE");
    const char *port = getenv("AIP_HTTP_PORT");
    int64_t number = server->port;
    if (!mode || strcmp(mode, "PREDICTION") != 0)
        return true;
    if (port && !parse_integer(port, 0, UINT16_MAX, &number, error))
        return FAIL_IN(error, "AIP_HTTP_PORT");
    server->port = (int32_t)number;
    server->predict_route = route ? route : "/predict";
    server->health_route = getenv("AIP_HEALTH_ROUTE");
    return true;
}

enum status http_settings_read(struct http_settings *settings, quern_error *error) {
    enum { MAX_PREFIX = 200 };
    struct server_options *server = &settings->server;
    if (!settings->tls_key_file != !settings->tls_certificate_file)
        return WRONG_USAGE(error, "TLS needs both --ssl-key-file and --ssl-cert-file");
    if (strlen(settings->prefix) > MAX_PREFIX)
        return WRONG_USAGE(error, "--api-prefix is longer than the limit of %d bytes", MAX_PREFIX);
    if (server->media_networks && !server->fetches_media)
        return WRONG_USAGE(error, "--media-networks needs --media-urls");
    if (server->media_networks && !networks_check(server->media_networks, error)) {
        error_prefix(error, "--media-networks");
        return STATUS_USAGE;
    }
    server->log = settings->verbose ? print_note : NULL;
    server->reporter = terminal_reporter;
    bool ok = read_api_keys(&settings->keys, settings->key_file, &settings->key_lines, error);
    server->api_keys = settings->key_lines.data;
    return status_of(ok && read_tls_files(settings, error) && read_prefix(settings, error) &&
                     read_folders(settings, error) && read_vertex_variables(server, error));
}

void http_settings_release(struct http_settings *settings) {
    buffer_free(&settings->key_lines);
    buffer_free(&settings->tls_key);
    buffer_free(&settings->tls_certificate);
    free(settings->own_prefix);
    free(settings->own_static_folder);
    free(settings->own_media_folder);
}

void announce_server(const struct http_settings *settings, const struct server *server) {
    const struct os_listener *listener;
    const char *host;
    bool is_local = true;
    for (size_t i = 0; (listener = server_listener(server, i, &host)); i++)
        is_local &= listener->is_local;
    if (!is_local && !settings->server.api_keys)
        print_warning("anyone who can reach this machine can use the model: give --api-key");
    for (size_t i = 0; (listener = server_listener(server, i, &host)); i++)
        print_note(strchr(host, ':') ? "listening on %s://[%s]:%d%s" : "listening on %s://%s:%d%s",
                   settings->server.tls_key ? "https" : "http", host, listener->port,
                   settings->server.prefix);
}
