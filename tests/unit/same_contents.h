/* Whether a GGUF file that was read holds what was written. */
#ifndef QUERN_TESTS_SAME_CONTENTS_H
#define QUERN_TESTS_SAME_CONTENTS_H

#include "formats/gguf/gguf.h"

#include <string.h>

static inline bool same_entry(const struct meta_entry *a, const struct meta_entry *b) {
    if (strcmp(a->key, b->key) || a->type != b->type || a->is_array != b->is_array ||
        a->count != b->count)
        return false;
    if (a->type != META_STRING)
        return !memcmp(a->values, b->values, a->count * meta_type_size(a->type));
    const struct meta_string *left = a->values, *right = b->values;
    for (size_t i = 0; i < a->count; i++)
        if (left[i].size != right[i].size || memcmp(left[i].data, right[i].data, left[i].size + 1))
            return false;
    return true;
}

static inline bool same_tensor(const struct tensor *a, const struct tensor *b) {
    if (strcmp(a->name, b->name) || a->type != b->type || a->rank != b->rank ||
        memcmp(a->shape, b->shape, sizeof a->shape))
        return false;
    size_t size = tensor_bytes(a);
    uint8_t *bytes = mem_alloc(2, size, NULL);
    bool same = bytes && a->read(a, 0, tensor_rows(a), bytes, NULL) &&
                b->read(b, 0, tensor_rows(b), bytes + size, NULL) &&
                !memcmp(bytes, bytes + size, size);
    free(bytes);
    return same;
}

static inline bool same_contents(const struct gguf_contents *written, const struct metadata *meta,
                                 const struct tensor_store *store) {
    bool same = written->meta->count == meta->count && written->tensor_count == store->tensor_count;
    for (size_t i = 0; same && i < meta->count; i++)
        same = same_entry(&written->meta->entries[i], &meta->entries[i]);
    for (size_t i = 0; same && i < store->tensor_count; i++)
        same = same_tensor(&written->tensors[i], &store->tensors[i]);
    return same;
}

#endif
