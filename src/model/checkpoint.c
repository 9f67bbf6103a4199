#include "model/checkpoint.h"

#include <stdio.h>

struct checkpoint *checkpoint_new(quern_error *error) {
    struct checkpoint *checkpoint = mem_alloc(1, sizeof *checkpoint, error);
    if (checkpoint && (checkpoint->storage = mem_alloc(1, sizeof *checkpoint->storage, error)))
        return checkpoint;
    free(checkpoint);
    return NULL;
}

struct checkpoint *checkpoint_keep(const struct checkpoint *checkpoint) {
    struct checkpoint *kept = (struct checkpoint *)checkpoint;
    atomic_fetch_add(&kept->keepers, 1);
    return kept;
}

void checkpoint_free(struct checkpoint *checkpoint) {
    if (!checkpoint || atomic_fetch_sub(&checkpoint->keepers, 1))
        return;
    meta_free(&checkpoint->meta);
    store_free(checkpoint->storage);
    free(checkpoint->storage);
    free(checkpoint);
}

const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name) {
    return tensor_find(checkpoint->tensors, checkpoint->tensor_count, name);
}

uint64_t checkpoint_values(const struct checkpoint *checkpoint) {
    uint64_t count = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        count += tensor_values(&checkpoint->tensors[i]);
    return count;
}

bool checkpoint_is_projector(const struct checkpoint *checkpoint) {
    const char *architecture = "";
    meta_get_string(&checkpoint->meta, "general.architecture", &architecture, NULL);
    return strcmp(architecture, "clip") == 0;
}

const struct meta_entry *checkpoint_setting(const struct checkpoint *checkpoint, const char *name) {
    const char *architecture = "";
    char key[256];
    meta_get_string(&checkpoint->meta, "general.architecture", &architecture, NULL);
    snprintf(key, sizeof key, "%s.%s", architecture, name);
    return meta_find(&checkpoint->meta, key);
}

void *checkpoint_alloc(struct checkpoint *checkpoint, size_t size, quern_error *error) {
    return store_alloc(checkpoint->storage, size, error);
}

bool checkpoint_write(const struct checkpoint *checkpoint, const char *path,
                      const struct gguf_write_options *options, quern_error *error) {
    struct gguf_contents contents = {&checkpoint->meta, checkpoint->tensors,
                                     checkpoint->tensor_count, checkpoint->storage};
    return gguf_write(path, &contents, options, error);
}
