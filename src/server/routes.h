/* What each path does. A route writes its answer to exchange->out, or refuses. */
#ifndef QUERN_SERVER_ROUTES_H
#define QUERN_SERVER_ROUTES_H

#include "server/generation.h"

typedef void route_handler(struct exchange *exchange);

/* The model is the one that the body's "model" names, or else the query's. */
enum route_need {
    NEEDS_MODEL,
    NEEDS_DESCRIPTION, /* of a model that may be asleep, and so lack its weights and scheduler */
    NEEDS_REGISTRY,
    NEEDS_NOTHING /* so it is served while the server starts */
};

struct route {
    const char *method, *path;
    route_handler *handle;
    const struct protocol *protocol; /* in place of that, for a route that generates */
    route_handler *handle_router;    /* for a request to several models that names none, or NULL */
    route_handler *put_refusal;      /* for an API with its own form of error, or NULL */
    enum route_need need;
    bool takes_array; /* as its body, and not only an object */
    bool is_public;   /* needs no key */
};

/* Each ends with {0}. The first route that matches counts. */
extern const struct route text_routes[], response_routes[], adapter_routes[], download_routes[],
    model_routes[], ollama_routes[];

route_handler serve_router_props;

#endif
