/* The routes that change the cache, and the one that tells of it. */
#include "server/protocols/downloads/downloads.h"
#include "server/protocols/ollama/ollama.h"

const struct route download_routes[] = {
    {.method = "GET", .path = "/models/sse", .handle = serve_model_events, .need = NEEDS_REGISTRY},
    {.method = "POST", .path = "/models", .handle = serve_download, .need = NEEDS_REGISTRY},
    {.method = "DELETE", .path = "/models", .handle = serve_deletion, .need = NEEDS_REGISTRY},
    {.method = "POST",
     .path = "/api/pull",
     .handle = serve_pull,
     .need = NEEDS_REGISTRY,
     .put_refusal = put_ollama_refusal},
    {0}};
