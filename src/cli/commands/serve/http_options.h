/* The options of `serve` that are about HTTP, and so hold for all its models. */
#ifndef QUERN_CLI_COMMANDS_SERVE_HTTP_OPTIONS_H
#define QUERN_CLI_COMMANDS_SERVE_HTTP_OPTIONS_H

#include "cli/args/command.h"
#include "server/server.h"

struct http_settings {
    struct server_options server;
    struct text_list keys;
    const char *key_file, *tls_key_file, *tls_certificate_file, *prefix, *static_folder;
    const char *media_folder;
    bool verbose;
    struct buffer key_lines, tls_key, tls_certificate;
    char *own_prefix, *own_static_folder, *own_media_folder;
};

extern const struct option http_options[];

/* Reads the files that the settings name, and completes `server` but for its max_requests. Release
 * them even after a failure. */
enum status http_settings_read(struct http_settings *settings, quern_error *error);
void http_settings_release(struct http_settings *settings);
/* Says where the server listens, and warns if it is open to all. */
void announce_server(const struct http_settings *settings, const struct server *server);

#endif
