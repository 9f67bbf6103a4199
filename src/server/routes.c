#include "server/routes.h"

#include "os/text.h"

#include <string.h>

static const struct route routes[] = {
    {.method = "POST", .path = "/chat/completions", .protocol = &chat_protocol},
    {.method = "POST", .path = "/completions", .protocol = &completions_protocol},
    {.method = "POST", .path = "/responses", .protocol = &responses_protocol},
    {.method = "POST", .path = "/embeddings", .handle = serve_embeddings},
    {.method = "GET", .path = "/models", .handle = serve_models},
    {.method = "GET", .path = "/models/*", .handle = serve_model},
    {.method = "POST", .path = "/messages", .protocol = &messages_protocol},
    {.method = "POST", .path = "/messages/count_tokens", .handle = serve_token_count},
    {.method = "POST", .path = "/rerank", .handle = serve_rerank},
    {.method = "POST", .path = "/reranking", .handle = serve_rerank},
    {.method = "POST", .path = "/completion", .protocol = &llama_protocol},
    {.method = "POST", .path = "/tokenize", .handle = serve_tokenize},
    {.method = "POST", .path = "/detokenize", .handle = serve_detokenize},
    {.method = "POST", .path = "/apply-template", .handle = serve_template},
    {.method = "GET", .path = "/props", .handle = serve_props},
    {.method = "GET", .path = "/slots", .handle = serve_slots},
    {.method = "GET", .path = "/metrics", .handle = serve_metrics},
    {.method = "GET", .path = "/", .handle = serve_page, .is_public = true, .is_static = true},
    {.method = "GET", .path = "/health", .handle = serve_health, .is_public = true},
};

const struct route *find_route(struct exchange *exchange, const char *method, const char *path) {
    /* People give a base URL with /v1 or without, and some clients add another. */
    const char *bare = path;
    while (strncmp(bare, "/v1/", 4) == 0 || strncmp(bare, "//", 2) == 0)
        bare = strchr(bare + 1, '/');
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!os_matches(route->path, bare))
            continue;
        if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, route->method) == 0)
            return route;
        refuse(exchange, HTTP_WRONG_METHOD, "%.100s takes %s", path, route->method);
    }
    refuse(exchange, HTTP_NOT_FOUND, "there is nothing at '%.100s'", path);
    return NULL;
}
