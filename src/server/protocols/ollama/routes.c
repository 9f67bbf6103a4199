#include "server/protocols/ollama/ollama.h"

/* Clients choose their features by the version, so it is that of the API which Quern follows. */
static void serve_version(struct exchange *exchange) {
    put(&exchange->out, "{'version':'0.24.0','quern_version':%s}", QUERN_VERSION);
}

static void refuse_store_change(struct exchange *exchange) {
    refuse(exchange, HTTP_UNSUPPORTED,
           "%.*s is not supported: Quern reads Ollama's store, but never changes it",
           (int)strcspn(exchange->route->path, "*"), exchange->route->path);
}

/* A handler gets its model itself, since a request may be only to unload that. */
#define OLLAMA_ROUTE(verb, name, handler)                                                          \
    {                                                                                              \
        .method = (verb), .path = "/api/" name, .handle = (handler), .need = NEEDS_REGISTRY,       \
        .put_refusal = put_ollama_refusal                                                          \
    }

const struct route ollama_routes[] = {OLLAMA_ROUTE("POST", "chat", serve_ollama_chat),
                                      OLLAMA_ROUTE("POST", "generate", serve_ollama_generate),
                                      OLLAMA_ROUTE("POST", "embed", serve_ollama_embed),
                                      OLLAMA_ROUTE("POST", "embeddings", serve_ollama_embeddings),
                                      OLLAMA_ROUTE("GET", "tags", serve_ollama_tags),
                                      OLLAMA_ROUTE("GET", "ps", serve_ollama_ps),
                                      OLLAMA_ROUTE("POST", "show", serve_ollama_show),
                                      OLLAMA_ROUTE("GET", "version", serve_version),
                                      OLLAMA_ROUTE("POST", "create", refuse_store_change),
                                      OLLAMA_ROUTE("POST", "copy", refuse_store_change),
                                      OLLAMA_ROUTE("POST", "push", refuse_store_change),
                                      OLLAMA_ROUTE("DELETE", "delete", refuse_store_change),
                                      OLLAMA_ROUTE("GET", "blobs/*", refuse_store_change),
                                      OLLAMA_ROUTE("POST", "blobs/*", refuse_store_change),
                                      {0}};
