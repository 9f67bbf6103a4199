/* What each path does. A route writes its answer to exchange->out, or refuses. */
#ifndef QUERN_SERVER_ROUTES_H
#define QUERN_SERVER_ROUTES_H

#include "server/generation.h"

typedef void route_handler(struct exchange *exchange);

struct route {
    const char *method, *path;
    route_handler *handle;
    const struct protocol *protocol; /* in place of that, for a route that generates */
    bool is_public;                  /* needs no key */
    bool is_static;                  /* is served while the model loads */
};

/* Refuses, and returns NULL, if there is none. */
const struct route *find_route(struct exchange *exchange, const char *method, const char *path);

extern const struct protocol chat_protocol, completions_protocol, responses_protocol,
    messages_protocol, llama_protocol;
route_handler serve_template, serve_token_count, serve_embeddings, serve_rerank, serve_tokenize,
    serve_detokenize, serve_health, serve_models, serve_model, serve_props, serve_slots,
    serve_metrics, serve_page;

#endif
