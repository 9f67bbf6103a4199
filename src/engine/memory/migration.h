/* Converts the KV caches of saved states of versions 1 and 2, which had other types. */
#ifndef QUERN_ENGINE_MEMORY_MIGRATION_H
#define QUERN_ENGINE_MEMORY_MIGRATION_H

#include "engine/runner.h"

/* The layout that the same options gave then: F16 by default, and GGUF's blocks for q8_0. */
struct kv_layout kv_layout_v1(struct kv_layout layout);
/* Converts a device's layers of `count` positions of a KV cache, into the runner's page. */
void migrate_page(const struct runner *runner, const struct device_context *device, size_t cache,
                  size_t count, const uint8_t *data);

#endif
