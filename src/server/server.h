/* The HTTP server. */
#ifndef QUERN_SERVER_SERVER_H
#define QUERN_SERVER_SERVER_H

#include "os/socket.h"
#include "service/registry.h"

enum { MAX_STOPS = 256 }; /* in a request, and among the model's defaults */

/* The lists may be NULL. The keys are one to a line, and commas separate the others. */
struct server_options {
    const char *host;
    const char *api_keys;
    const char *origins;    /* of other sites whose pages may call, or * */
    const char *host_names; /* by which the server is reached, besides localhost, or * */
    int32_t port;           /* 0 for any that is free */
    int32_t max_requests;   /* running and waiting */
    int32_t timeout_seconds;
    int32_t ping_seconds;
    int32_t normalize; /* of embeddings, as --embd-normalize */
    bool truncates;    /* a text to embed or rank that is too long */
    bool reuses_prefixes, has_page, has_slots, has_metrics;
    bool allows_downloads; /* and deletions from the cache */
    quern_reporter reporter;
    void (*log)(const char *format, ...); /* hears of each request; may be NULL */
};

struct server;

/* Answers 503 until server_offer. What the options point to must outlive the server. */
struct server *server_start(const struct server_options *options, quern_error *error);
const struct os_listener *server_listener(const struct server *server);
void server_offer(struct server *server, struct registry *registry);
/* Refuses new requests, and waits for those that it has. Accepts NULL. */
void server_stop(struct server *server);

#endif
