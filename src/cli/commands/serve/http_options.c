#include "cli/commands/serve/http_options.h"

#include "cli/commands/serve/api_keys.h"
#include "cli/terminal/report.h"

#define SETTING(field) FIELD(struct http_settings, field)

const struct option http_options[] = {
    {OPTION("--host", "HOST", "the address to listen on; 0.0.0.0 for all"), SETTING(server.host),
     .initial = "127.0.0.1", .variables = "HOST"},
    {OPTION("--port", "N", "0 for any that is free"), SETTING(server.port), .initial = "8080",
     .max = UINT16_MAX, .variables = "PORT"},
    {OPTION("--api-key", "KEYS", "let in only callers with one of these, as does LLAMA_API_KEY"),
     SETTING(keys)},
    {OPTION("--api-key-file", "FILE", "more keys, one to a line"), SETTING(key_file),
     .variables = "API_KEY_FILE"},
    {OPTION("--cors-origins", "ORIGINS", "other sites whose pages may call, or *"),
     SETTING(server.origins), .variables = "CORS_ORIGINS"},
    {OPTION("--allowed-hosts", "NAMES", "names besides localhost by which it is reached, or *"),
     SETTING(server.host_names)},
    {OPTION("-to --timeout", "SECONDS", "drop a client that neither sends nor reads for this long"),
     SETTING(server.timeout_seconds), .initial = "60", .max = 1e6, .variables = "TIMEOUT"},
    {OPTION("--sse-ping-interval", "SECONDS", "ping a silent stream this often; -1 for never"),
     SETTING(server.ping_seconds), .initial = "15", .min = -1, .variables = "SSE_PING_INTERVAL"},
    {OPTION("--ui --webui", NULL, "serve the chat page at /"), SETTING(server.has_page),
     .negations = "--no-ui --no-webui", .initial = "on", .variables = "UI WEBUI"},
    {OPTION("--slots", NULL, "serve /slots"), SETTING(server.has_slots), .negations = "--no-slots",
     .initial = "on", .variables = "ENDPOINT_SLOTS"},
    {OPTION("--metrics", NULL, "serve /metrics"), SETTING(server.has_metrics),
     .negations = "--no-metrics", .initial = "on", .variables = "ENDPOINT_METRICS"},
    {OPTION("--cache-prompt", NULL, "reuse the prefixes of earlier requests"),
     SETTING(server.reuses_prefixes), .negations = "--no-cache-prompt", .initial = "on",
     .variables = "CACHE_PROMPT"},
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
    {INSTEAD("--cors-credentials", NULL, "other sites' pages may send a key, but no cookies"),
     .negations = "--no-cors-credentials", .variables = "CORS_CREDENTIALS"},
    {INSTEAD("--skip-chat-parsing", NULL,
             "calls are always read, and --reasoning-format none leaves reasoning in the text"),
     .negations = "--no-skip-chat-parsing", .variables = "SKIP_CHAT_PARSING"},
    {INSTEAD("--slot-save-path --prompt-cache", "PATH", "--cache-dir keeps prefixes on disk")},
    {INSTEAD("--prefill-assistant", NULL, "a last message from the assistant is continued"),
     .negations = "--no-prefill-assistant", .initial = "on"},
    {REFUSED("--ssl-key-file --ssl-cert-file --api-prefix --path", "VALUE"),
     .variables = "SSL_KEY_FILE SSL_CERT_FILE API_PREFIX STATIC_PATH"},
    {0}};

enum status http_settings_read(struct http_settings *settings, quern_error *error) {
    settings->server.log = settings->verbose ? print_note : NULL;
    settings->server.reporter = terminal_reporter;
    bool ok = read_api_keys(&settings->keys, settings->key_file, &settings->key_lines, error);
    settings->server.api_keys = settings->key_lines.data;
    return status_of(ok);
}

void http_settings_release(struct http_settings *settings) {
    buffer_free(&settings->key_lines);
}

void announce_server(const struct http_settings *settings, const struct server *server) {
    if (!server_listener(server)->is_local && !settings->server.api_keys)
        print_warning("anyone who can reach this machine can use the model: give --api-key");
    const char *host = settings->server.host;
    print_note(strchr(host, ':') ? "listening on http://[%s]:%d" : "listening on http://%s:%d",
               host, server_listener(server)->port);
}
