/* Finding and joining the shards of a GGUF model. */
#include "formats/diagnosis.h"
#include "formats/gguf/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct shard_label {
    size_t index, count; /* a count below 2 marks a whole model */
    int64_t tensors;     /* in all shards; -1 if it is not given */
};

static bool read_label(const char *path, const struct metadata *meta, struct shard_label *label,
                       quern_error *error) {
    int64_t index = 0, count = 0, tensors = -1;
    bool ok = meta_get_int(meta, GGUF_SHARD_INDEX_KEY, &index, error) &&
              meta_get_int(meta, GGUF_SHARD_COUNT_KEY, &count, error) &&
              meta_get_int(meta, GGUF_SHARD_TENSORS_KEY, &tensors, error);
    if (ok && (count < 0 || count > UINT16_MAX || index < 0 || (count > 1 && index >= count)))
        ok = fail_damaged(error, GGUF_SHARD_INDEX_KEY " is %" PRId64 " of %" PRId64, index, count);
    *label = (struct shard_label){(size_t)index, (size_t)count, tensors};
    return ok || FAIL_IN(error, "%s", path);
}

/* The length of the prefix that all the shards' paths share. */
static bool find_prefix(const char *path, const struct shard_label *label, int *length,
                        quern_error *error) {
    char suffix[64];
    int suffix_length =
        snprintf(suffix, sizeof suffix, GGUF_SHARD_SUFFIX, label->index + 1, label->count);
    *length = (int)strlen(path) - suffix_length;
    if (*length < 0 || strcmp(path + *length, suffix) != 0)
        return FAIL(error,
                    "%s: this is shard %zu of %zu, and the others can be found only if its name "
                    "ends in %s",
                    path, label->index + 1, label->count, suffix);
    return true;
}

static bool read_shard(const char *path, const struct shard_label *expected, bool keys_only,
                       struct metadata *meta, struct tensor_store *store, quern_error *error) {
    if (!path_exists(path))
        return FAIL(error, "shard %zu of %zu is missing: download %s", expected->index + 1,
                    expected->count, path);
    struct shard_label label;
    if (!gguf_read_file(path, keys_only, meta, store, error) ||
        !read_label(path, meta, &label, error))
        return false;
    if (label.index != expected->index || label.count != expected->count ||
        label.tensors != expected->tensors)
        return FAIL(error, "%s: this is not shard %zu of the same model; download it again", path,
                    expected->index + 1);
    return true;
}

/* Starts afresh from the first shard, which alone has the model's keys. */
static bool read_shards(const char *path, struct shard_label label, bool keys_only,
                        struct metadata *meta, struct tensor_store *store, quern_error *error) {
    int prefix;
    bool ok = find_prefix(path, &label, &prefix, error);
    meta_free(meta);
    store_free(store);
    store->is_gguf_shards = true;
    for (label.index = 0; ok && label.index < (keys_only ? 1 : label.count); label.index++) {
        struct metadata later = {0};
        char *shard =
            mem_format(error, "%.*s" GGUF_SHARD_SUFFIX, prefix, path, label.index + 1, label.count);
        ok = shard &&
             read_shard(shard, &label, keys_only, label.index ? &later : meta, store, error);
        free(shard);
        meta_free(&later);
    }
    if (ok && !keys_only && label.tensors >= 0 && (size_t)label.tensors != store->tensor_count)
        return FAIL(error,
                    "%s: its shards hold %zu tensors and should hold %" PRId64
                    ", so they do not belong together; download them again",
                    path, store->tensor_count, label.tensors);
    return ok;
}

bool gguf_read(const char *path, bool keys_only, struct metadata *meta, struct tensor_store *store,
               quern_error *error) {
    struct shard_label label;
    if (!gguf_read_file(path, keys_only, meta, store, error) ||
        !read_label(path, meta, &label, error) ||
        (label.count > 1 && !read_shards(path, label, keys_only, meta, store, error)))
        return false;
    meta_remove(meta, GGUF_SHARD_INDEX_KEY);
    meta_remove(meta, GGUF_SHARD_COUNT_KEY);
    meta_remove(meta, GGUF_SHARD_TENSORS_KEY);
    meta_remove(meta, GGUF_ALIGNMENT_KEY);
    return store_check_unique_names(store, error) || FAIL_IN(error, "%s", path);
}
