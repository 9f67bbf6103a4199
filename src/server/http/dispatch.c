#include "server/http/dispatch.h"

#include "os/text.h"
#include "server/admission.h"

#include <string.h>

const struct route *find_route(struct exchange *exchange, const char *method, const char *path) {
    static const struct route *const tables[] = {text_routes,     response_routes, adapter_routes,
                                                 download_routes, model_routes,    ollama_routes};
    /* People give a base URL with /v1 or without, and some clients add another. */
    const char *bare = path;
    while (strncmp(bare, "/v1/", 4) == 0 || strncmp(bare, "//", 2) == 0)
        bare = strchr(bare + 1, '/');
    exchange->path = bare;
    const struct route *other = NULL;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct route *route = tables[i]; route->path; route++) {
            /* A route whose path has /v1 takes only requests that have it too. */
            bool has_version = starts_with(route->path, "/v1/");
            if ((has_version && !strstr(path, "/v1/")) ||
                !os_matches(route->path + (has_version ? strlen("/v1") : 0), bare))
                continue;
            if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, route->method) == 0)
                return route;
            other = other ? other : route;
        }
    }
    if (other)
        refuse(exchange, HTTP_WRONG_METHOD, "%.100s takes %s", path, other->method);
    refuse(exchange, HTTP_NOT_FOUND, "there is nothing at '%.100s'", path);
    return NULL;
}

void run_route(struct exchange *exchange) {
    const struct route *route = exchange->route;
    const char *name = requested_model(exchange);
    if (!name && route->handle_router && registry_is_router(exchange->registry)) {
        route->handle_router(exchange);
        return;
    }
    if (route->need <= NEEDS_DESCRIPTION &&
        !admit_model(exchange, name, route->need == NEEDS_DESCRIPTION))
        return;
    if (route->protocol)
        generate(exchange, route->protocol);
    else
        route->handle(exchange);
}
