#include "service/registry.h"

size_t registry_visit(struct registry *registry, const char *name, model_visitor *visit,
                      void *user) {
    (void)name;
    const struct served_model *served = (const void *)registry;
    struct catalog_entry entry = {
        .name = (char *)served->name, .source = (char *)served->source, .origin = ORIGIN_GIVEN};
    visit(user, &(struct model_view){.entry = &entry, .state = MODEL_LOADED, .served = served});
    return 1;
}

bool registry_is_router(const struct registry *registry) {
    return !registry;
}

bool registry_rescan(struct registry *registry, quern_error *error) {
    (void)error;
    return registry;
}

bool registry_unload(struct registry *registry, const char *name) {
    (void)name;
    return registry;
}

uint64_t registry_store_bytes(const struct registry *registry) {
    return registry ? 64 << 20 : 0;
}
