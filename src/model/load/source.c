#include "model/load/source.h"

#include "hub/hub.h"
#include "model/hf/folder.h"
#include "tokenizer/tokenizer.h"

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
        return options->tokenizer_only
                   ? tokenizer_import(path, 0, &checkpoint->meta, options->reporter, error)
                   : hf_read_folder(checkpoint, path, options->reporter, error);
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

struct checkpoint *checkpoint_open(const char *source, const struct checkpoint_options *options,
                                   quern_error *error) {
    static const struct checkpoint_options defaults;
    struct checkpoint *checkpoint = checkpoint_new(error);
    if (checkpoint && read_source(checkpoint, source, options ? options : &defaults, error))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}
