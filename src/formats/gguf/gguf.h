/* GGUF files, versions 2 and 3, in either byte order, whole or in shards. */
#ifndef QUERN_FORMATS_GGUF_GGUF_H
#define QUERN_FORMATS_GGUF_GGUF_H

#include "base/pool.h"
#include "formats/metadata.h"
#include "formats/tensor_store.h"

#define GGUF_DEFAULT_ALIGNMENT 32
#define GGUF_ALIGNMENT_KEY "general.alignment"
#define GGUF_SHARD_INDEX_KEY "split.no"
#define GGUF_SHARD_COUNT_KEY "split.count"
#define GGUF_SHARD_TENSORS_KEY "split.tensors.count"
/* Follows the prefix, with a shard's number from 1 and the count. */
#define GGUF_SHARD_SUFFIX "-%05zu-of-%05zu.gguf"

/* Reads a file, or all the shards of which it is one, into an empty `meta` and `store`, which the
 * caller frees even after a failure. The keys that only describe the files' layout are left out.
 * With `keys_only`, no tensor is listed or checked. */
bool gguf_read(const char *path, bool keys_only, struct metadata *meta, struct tensor_store *store,
               quern_error *error);

/* Reads one file as it is, adding its tensors to `store`. */
bool gguf_read_file(const char *path, bool keys_only, struct metadata *meta,
                    struct tensor_store *store, quern_error *error);
/* The same for a file that is open already, and that outlives the store's tensors. */
bool gguf_parse(struct store_file *file, bool keys_only, struct metadata *meta,
                struct tensor_store *store, quern_error *error);

struct gguf_contents {
    const struct metadata *meta;
    const struct tensor *tensors;
    size_t tensor_count;
    const struct tensor_store *inputs; /* files never to write over; may be NULL */
};

struct gguf_write_options {
    bool big_endian;
    /* With any of these four, `path` less any ".gguf" is the prefix of the shards' names. */
    size_t shard_max_tensors;
    uint64_t shard_max_bytes;
    bool first_shard_empty;
    bool keep_shards;  /* divide the tensors as the inputs do, if those are GGUF shards */
    struct pool *pool; /* reads the tensors; NULL for the calling thread alone */
    const char *task;  /* names the work in reports of progress; by default "writing" */
    const quern_reporter *reporter;
};

/* Files take their names only when all are written and have been read back. */
bool gguf_write(const char *path, const struct gguf_contents *contents,
                const struct gguf_write_options *options, quern_error *error);

/* Turns numbers of `size` bytes between the host's order and a file's, in place. */
static inline void gguf_order_bytes(void *numbers, size_t size, size_t count, bool big_endian) {
    if (big_endian == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))
        return;
    for (uint8_t *number = numbers; count > 0; count--, number += size) {
        for (size_t i = 0; i < size / 2; i++) {
            uint8_t byte = number[i];
            number[i] = number[size - 1 - i];
            number[size - 1 - i] = byte;
        }
    }
}

#endif
