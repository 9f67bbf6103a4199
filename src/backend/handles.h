/* What lies behind backend.h's opaque handles, for back ends and the vision tower. A back end's
 * own struct may start with one of these, so that each converts to the other. */
#ifndef QUERN_BACKEND_HANDLES_H
#define QUERN_BACKEND_HANDLES_H

#include "backend/backend.h"
#include "base/memory.h"

/* The type of a function in struct backend, to declare a back end's own with. */
#define OPERATION(name) __typeof__(*((struct backend *)0)->name)

/* For an operation that a back end has no need of. */
static inline bool nothing_to_do(struct backend *backend, quern_error *error) {
    (void)backend, (void)error;
    return true;
}

struct matrix {
    const struct weight_type *type;
    size_t rows, columns, row_bytes; /* of each expert */
};

static inline struct matrix matrix_for(const struct tensor *tensor) {
    return (struct matrix){tensor->type, tensor->shape[1], tensor->shape[0],
                           tensor_row_bytes(tensor)};
}

struct rows {
    float *data; /* in the back end's memory */
    size_t count, width, stride;
};

static inline size_t norm_add_width(const struct norm_add *norm_add) {
    return norm_add->width
               ? norm_add->width
               : min_size(norm_add->in->width - norm_add->first_column, norm_add->out->width);
}

static inline size_t norm_add_part(const struct norm_add *norm_add) {
    return norm_add->part           ? norm_add->part
           : norm_add->norm.weights ? norm_add->norm.weights->width
                                    : norm_add_width(norm_add);
}

/* Where a head's keys, or its values, lie among its bytes in a page. A position's numbers are cut
 * into groups of neighbouring channels. KV_Q8's scales are apart, one after another. */
struct kv_plane {
    enum kv_type type;
    size_t channels, padded_channels;
    size_t numbers, scales; /* offsets */
    size_t group_bytes, group_stride;
    size_t interleaved, position_stride; /* this many positions' groups lie side by side */
};

/* A head holds its keys as [group][position], and then its values as [position][channel], though
 * pairs of positions may be interleaved. */
struct kv_cache {
    struct backend *backend;
    struct kv_layout layout;
    struct kv_plane keys, values;
    size_t head_bytes, page_bytes, layer_stride, head_stride;
    uint8_t **pages; /* in the back end's memory; NULL for one that has none */
    size_t page_count, page_capacity;
    uint8_t *staging; /* a page on the host, if the others are not */
};

/* What suits a back end's attention kernels. */
struct kv_arrangement {
    size_t group_channels, value_padding;
    bool heads_first; /* a page is [head][layer], and not [layer][head] */
    /* Integers lie in the pairs that a dot product adds: of keys' channels, and values' positions.
     */
    bool pairs_integers;
};

struct kv_cache *kv_cache_create(struct backend *backend, const struct kv_layout *layout,
                                 struct kv_arrangement arrangement, quern_error *error);
void kv_cache_destroy(struct kv_cache *cache);
/* Lengthens the table of pages to reach this one. */
bool kv_cache_list_page(struct kv_cache *cache, uint32_t page, quern_error *error);
/* Stores one head's key or value, which is already in the plane's type. */
void kv_plane_store(const struct kv_plane *plane, uint8_t *head, size_t slot,
                    const uint8_t *encoded);
/* kv_cache_read and kv_cache_write on the host: the staging page, if any, stands in for `page`. */
void kv_page_read(const struct kv_cache *cache, uint32_t page, size_t count, uint8_t *bytes);
void kv_page_write(struct kv_cache *cache, uint32_t page, size_t count, const uint8_t *bytes);

#endif
