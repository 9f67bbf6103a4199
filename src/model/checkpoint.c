#include "model/checkpoint.h"

#include "hub/hub.h"
#include "model/hf/folder.h"

#include <string.h>

static bool read_gguf(struct checkpoint *checkpoint, const char *path, bool keys_only,
                      quern_error *error) {
    if (!gguf_read(path, keys_only, &checkpoint->meta, checkpoint->storage, error))
        return false;
    /* A copy, since views replace its entries. */
    size_t count = checkpoint->storage->tensor_count;
    checkpoint->tensors = checkpoint_alloc(checkpoint, count * sizeof(struct tensor), error);
    for (size_t i = 0; checkpoint->tensors && i < count; i++)
        checkpoint->tensors[checkpoint->tensor_count++] = checkpoint->storage->tensors[i];
    return checkpoint->tensors != NULL;
}

static bool read_path(struct checkpoint *checkpoint, const char *path,
                      const struct checkpoint_options *options, quern_error *error) {
    if (path_is_folder(path))
        return hf_read_folder(checkpoint, path, options, error);
    return read_gguf(checkpoint, path, options->tokenizer_only, error);
}

static bool read_source(struct checkpoint *checkpoint, const char *source,
                        const struct checkpoint_options *options, quern_error *error) {
    if (path_exists(source) || !(hub_is_name(source) || strstr(source, "://")))
        return read_path(checkpoint, source, options, error);
    struct hub_request request = {.name = source,
                                  .file = options->hub_file,
                                  .tokenizer_only = options->tokenizer_only,
                                  .accepts = hf_check_settings,
                                  .reporter = options->reporter};
    char *path = hub_fetch(&request, error);
    bool ok = path && read_path(checkpoint, path, options, error);
    free(path);
    return ok;
}

struct checkpoint *checkpoint_new(quern_error *error) {
    struct checkpoint *checkpoint = mem_alloc(1, sizeof *checkpoint, error);
    if (checkpoint && (checkpoint->storage = mem_alloc(1, sizeof *checkpoint->storage, error)))
        return checkpoint;
    free(checkpoint);
    return NULL;
}

struct checkpoint *checkpoint_open(const char *source, const struct checkpoint_options *options,
                                   quern_error *error) {
    static const struct checkpoint_options defaults;
    struct checkpoint *checkpoint = checkpoint_new(error);
    if (checkpoint && read_source(checkpoint, source, options ? options : &defaults, error))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

void checkpoint_free(struct checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    meta_free(&checkpoint->meta);
    for (struct view_memory *memory = checkpoint->view_memory; memory; memory = memory->next)
        free(memory->data);
    store_free(checkpoint->storage);
    free(checkpoint->storage);
    free(checkpoint);
}

const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name) {
    return tensor_find(checkpoint->tensors, checkpoint->tensor_count, name);
}

void *checkpoint_alloc(struct checkpoint *checkpoint, size_t size, quern_error *error) {
    return store_alloc(checkpoint->storage, size, error);
}

bool checkpoint_reads_file(const struct checkpoint *checkpoint, const char *path) {
    return store_reads_file(checkpoint->storage, path);
}

bool checkpoint_write(const struct checkpoint *checkpoint, const char *path,
                      const struct gguf_write_options *options, quern_error *error) {
    struct gguf_contents contents = {&checkpoint->meta, checkpoint->tensors,
                                     checkpoint->tensor_count, checkpoint->storage};
    return gguf_write(path, &contents, options, error);
}
