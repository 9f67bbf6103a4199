/* Converts the KV caches of saved states of versions 1 and 2, which had other types. */
#ifndef QUERN_ENGINE_MEMORY_MIGRATION_H
#define QUERN_ENGINE_MEMORY_MIGRATION_H

#include "engine/memory/memory_op.h"

/* The layout that the same options gave then: F16 by default, and GGUF's blocks for q8_0. */
struct kv_layout kv_layout_v1(struct kv_layout layout);
/* Applies MIGRATE_PAGE on one device. */
void migrate_page(const struct runner *runner, const struct device_context *device,
                  const struct memory_op *op);

#endif
