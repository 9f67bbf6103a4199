/* The HTTP server. */
#ifndef QUERN_SERVER_SERVER_H
#define QUERN_SERVER_SERVER_H

#include "os/socket.h"
#include "service/registry.h"

#include <time.h>

enum {
    MAX_STOPS = 256, /* in a request, and among the model's defaults */
    MAX_HOSTS = 16
};

/* The lists may be NULL. The keys are one to a line, and commas separate the others. */
struct server_options {
    const char *hosts; /* to listen on */
    const char *api_keys;
    const char *origins;    /* of other sites whose pages may call, or * */
    const char *host_names; /* by which the server is reached, besides localhost, or * */
    const char *cors_methods, *cors_headers;  /* without the latter, any that a page asks for */
    const char *tls_key, *tls_certificate;    /* as PEM text; both or neither */
    const char *prefix;                       /* of every path, or "" */
    const char *static_folder;                /* without links in its path; may be NULL */
    const char *slot_folder;                  /* may be NULL */
    const char *media_folder;                 /* without links in its path; may be NULL */
    const char *media_networks;               /* private ones that images may be fetched from */
    const char *predict_route, *health_route; /* Vertex AI's; each may be NULL */
    int32_t port;                             /* 0 for any that is free */
    int32_t max_requests;                     /* running and waiting */
    int32_t timeout_seconds;
    int32_t ping_seconds;
    int32_t normalize;   /* of embeddings, as --embd-normalize */
    int32_t kept_tokens; /* at the start of a context that is shifted; -1 for the whole prompt */
    bool shifts_context;
    bool suffix_is_first; /* in a prompt that fills in the middle */
    bool allows_cookies;  /* from other sites' pages */
    bool truncates;       /* a text to embed or rank that is too long */
    bool reuses_prefixes, has_page, has_slots, has_metrics;
    bool fetches_media;
    bool allows_downloads; /* and deletions from the cache */
    time_t start_time;     /* server_start sets it */
    quern_reporter reporter;
    void (*log)(const char *format, ...); /* hears of each request; may be NULL */
};

struct server;

/* Answers 503 until server_offer. What the options point to must outlive the server. */
struct server *server_start(const struct server_options *options, quern_error *error);
/* One for each of the hosts, and NULL after the last. */
const struct os_listener *server_listener(const struct server *server, size_t index,
                                          const char **host);
void server_offer(struct server *server, struct registry *registry);
/* Refuses new requests, and waits for those that it has. Accepts NULL. */
void server_stop(struct server *server);

#endif
