#include "model/load/source.h"

#include "base/bytes.h"
#include "hub/hub.h"
#include "model/hf/folder.h"
#include "model/load/draft_kinds.h"
#include "model/load/outline.h"
#include "model/load/overrides.h"
#include "model/mtp/blocks.h"
#include "os/text.h"
#include "tokenizer/tokenizer.h"

#include <string.h>

/* A copy, since views replace its entries. */
static bool list_stored(struct checkpoint *checkpoint, quern_error *error) {
    size_t count = checkpoint->storage->tensor_count;
    checkpoint->tensors = checkpoint_alloc(checkpoint, count * sizeof(struct tensor), error);
    for (size_t i = 0; checkpoint->tensors && i < count; i++)
        checkpoint->tensors[checkpoint->tensor_count++] = checkpoint->storage->tensors[i];
    return checkpoint->tensors != NULL;
}

/* An empty path is none. */
static bool note_path(struct checkpoint *checkpoint, const char **field, const char *path,
                      quern_error *error) {
    if (!*path)
        return true;
    char *copy = checkpoint_alloc(checkpoint, strlen(path) + 1, error);
    *field = copy ? memcpy(copy, path, strlen(path) + 1) : NULL;
    return copy != NULL;
}

static bool read_path(struct checkpoint *checkpoint, const char *path,
                      const struct checkpoint_options *options, quern_error *error) {
    if (options->preview)
        return path_is_folder(path)
                   ? outline_read_folder(checkpoint, path, options->reporter, error)
                   : outline_read_config(checkpoint, path, error);
    if (path_is_folder(path))
        return options->tokenizer_only
                   ? tokenizer_import(path, 0, &checkpoint->meta, options->reporter, error)
                   : hf_read_folder(checkpoint, path, options->reporter, error) &&
                         note_path(checkpoint, &checkpoint->projector_path, path, error);
    return gguf_read(path, options->tokenizer_only, &checkpoint->meta, checkpoint->storage,
                     error) &&
           list_stored(checkpoint, error);
}

static bool is_on_hub(const char *source) {
    return !path_exists(source) && (hub_is_name(source) || strstr(source, "://"));
}

static bool read_source(struct checkpoint *checkpoint, const char *source,
                        const struct checkpoint_options *options, quern_error *error) {
    if (!is_on_hub(source))
        return read_path(checkpoint, source, options, error);
    struct hub_preview *preview = options->preview;
    if (preview)
        *preview = (struct hub_preview){.meta = &checkpoint->meta, .store = checkpoint->storage};
    char projector[OS_PATH_SIZE] = "", mtp[OS_PATH_SIZE] = "";
    struct hub_request request = {.name = source,
                                  .file = options->hub_file,
                                  .tokenizer_only = options->tokenizer_only,
                                  .preview = preview,
                                  .projector =
                                      options->wants_projector && !preview ? projector : NULL,
                                  .sidecars = options->wants_mtp && !preview ? HUB_MISSING_MTP : 0,
                                  .mtp = mtp,
                                  .accepts = hf_check_settings,
                                  .reporter = options->reporter};
    char *path = hub_fetch(&request, error);
    bool ok = path && (preview && preview->size ? list_stored(checkpoint, error)
                                                : read_path(checkpoint, path, options, error));
    free(path);
    return ok && note_path(checkpoint, &checkpoint->projector_path, projector, error) &&
           note_path(checkpoint, &checkpoint->mtp_path, mtp, error) &&
           (!checkpoint->is_random || FAIL(error, "%s has no tokenizer", source));
}

/* Opening a model looks at a few weights, such as the scales of other tensors. */
static bool read_stand_in(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                          quern_error *error) {
    (void)first, (void)error;
    memset(rows, 0, count * tensor_row_bytes(tensor));
    for (size_t i = 0; tensor->type->id == TYPE_F32 && i < count * tensor->shape[0]; i++)
        store_le32(rows + i * sizeof(float), float_to_bits(1));
    return true;
}

/* A folder's head counts as a block, so an override of their number would shift the model's. */
static bool drop_miscounted_head(struct checkpoint *checkpoint, const struct metadata *overrides,
                                 quern_error *error) {
    const struct meta_entry *blocks = checkpoint_setting(checkpoint, "block_count"),
                            *heads = checkpoint_setting(checkpoint, "nextn_predict_layers");
    return !checkpoint->is_folder || !heads ||
           !(meta_find(overrides, blocks->key) || meta_find(overrides, heads->key)) ||
           mtp_remove(checkpoint, error);
}

struct checkpoint *checkpoint_open(const char *source, const struct checkpoint_options *options,
                                   quern_error *error) {
    static const struct checkpoint_options defaults;
    struct checkpoint *checkpoint = checkpoint_new(error);
    options = options ? options : &defaults;
    /* The overrides are parsed first, since reading the source may take a long download. */
    struct metadata overrides = {0};
    bool ok = checkpoint != NULL;
    for (size_t i = 0; ok && i < options->override_count; i++)
        ok = overrides_parse(options->overrides[i], &overrides, options->reporter, error);
    ok = ok && read_source(checkpoint, source, options, error) &&
         drop_miscounted_head(checkpoint, &overrides, error) &&
         overrides_apply(&overrides, &checkpoint->meta, options->reporter, error);
    meta_free(&overrides);
    if (!ok) {
        checkpoint_free(checkpoint);
        return NULL;
    }
    for (size_t i = 0; options->preview && i < checkpoint->tensor_count; i++)
        checkpoint->tensors[i].read = read_stand_in;
    return checkpoint;
}

struct checkpoint *checkpoint_open_file(const char *path, quern_error *error) {
    struct checkpoint *checkpoint = checkpoint_new(error);
    if (checkpoint && read_path(checkpoint, path, &(struct checkpoint_options){0}, error))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

/* What cannot be read is left for the loader to explain. */
static bool is_head_at(const char *path, bool *is_head, quern_error *error) {
    quern_error cause = {0};
    struct checkpoint *scratch = checkpoint_new(&cause);
    *is_head = scratch &&
               (path_is_folder(path)
                    ? hf_read_keys(scratch, path, &cause)
                    : read_path(scratch, path, &(struct checkpoint_options){0}, &cause)) &&
               checkpoint_is_head(scratch);
    checkpoint_free(scratch);
    return may_pass_over(&cause, error);
}

char *source_locate_drafter(const char *source, const quern_reporter *reporter, bool *is_head,
                            quern_error *error) {
    const struct hub_request request = {
        .name = source, .may_be_head = true, .accepts = hf_check_settings, .reporter = reporter};
    char *path = is_on_hub(source) ? hub_fetch(&request, error) : mem_format(error, "%s", source);
    if (!path || is_head_at(path, is_head, error))
        return path;
    free(path);
    return NULL;
}

bool source_lacks_weights(const char *source, bool *lacks, quern_error *error) {
    *lacks = is_on_hub(source) || os_matches("*.json", source);
    if (!path_is_folder(source))
        return true;
    struct os_listing listing;
    if (!os_list_folder(source, &listing))
        return FAIL_FOR_ERRNO(error, "cannot list %s", source);
    bool has_config = false, has_weights = false;
    for (size_t i = 0; i < listing.count; i++) {
        has_config |= strcmp(listing.names[i], "config.json") == 0;
        has_weights |= os_matches("*.safetensors", listing.names[i]) ||
                       os_matches("pytorch_model*.bin", listing.names[i]);
    }
    os_listing_free(&listing);
    *lacks = has_config && !has_weights;
    return true;
}
