/* The operations that a model is made of, behind one table for each kind of device.
 *
 * A back end owns the layouts of its weights, rows and cache. Operations on a batch cannot fail,
 * since begin_batch reserves what they need, and may be asynchronous: only reads wait. */
#ifndef QUERN_BACKEND_BACKEND_H
#define QUERN_BACKEND_BACKEND_H

#include "formats/tensor.h"

struct matrix; /* weights */
struct rows;   /* rows of floats: activations, or one row for a norm's weights or a bias */
struct cache;  /* pages of keys and values */

#define PAGE_POSITIONS ((size_t)64)

struct cache_shape {
    size_t layers, kv_heads, head_size;
    const struct weight_type *key_type, *value_type; /* F16 or F32 */
};

/* The size of a position in the canonical form that cache_read and cache_write use: for each
 * layer and each head, a key and then a value, little-endian. */
static inline size_t cache_position_bytes(const struct cache_shape *shape) {
    return shape->layers * shape->kv_heads *
           (type_bytes(shape->key_type, shape->head_size) +
            type_bytes(shape->value_type, shape->head_size));
}

/* Consecutive tokens of one sequence. */
struct segment {
    size_t first_row, count;
    size_t position;       /* of the first token */
    const uint32_t *pages; /* position p is in pages[p / PAGE_POSITIONS] */
};

struct batch {
    size_t count;
    const quern_token *tokens;
    const struct segment *segments;
    size_t segment_count;
    const uint32_t *output_rows; /* those that need logits, ascending */
    size_t output_count;
};

/* RMS norm, or nothing if weights is NULL. */
struct norm {
    const struct rows *weights;
    float epsilon;
};

enum combine {
    COMBINE_STORE, /* out = product */
    COMBINE_ADD,   /* out += product */
    COMBINE_GATE   /* out = silu(out) * product, where the projection before it stored out */
};

struct projection {
    const struct matrix *matrix;
    const struct rows *bias; /* may be NULL */
    struct rows *out;
    size_t first_out_row;
    enum combine combine;
};

struct attention {
    const struct rows *queries, *keys, *values;
    struct norm query_norm, key_norm; /* of each head */
    /* A row for each token: a cosine for each rotated channel, then the signed sine that
     * multiplies that channel's partner. */
    const struct rows *rotations;
    bool adjacent_pairs;
    struct cache *cache;
    size_t layer, heads, window;
    float scale;
    struct rows *out;
};

struct backend {
    const char *name;
    void (*free)(struct backend *backend);

    /* Loads all of a model's matrices, once. They live as long as the back end. */
    bool (*load_matrices)(struct backend *backend, const struct tensor *const *tensors,
                          size_t count, const struct matrix **matrices,
                          const quern_reporter *reporter, quern_error *error);
    bool (*lock_matrices)(struct backend *backend, quern_error *error);
    /* Gives back a row as it was loaded. Safe from many threads. */
    void (*matrix_read)(const struct matrix *matrix, size_t row, uint8_t *blocks);

    struct rows *(*rows_new)(struct backend *backend, size_t count, size_t width,
                             quern_error *error);
    void (*rows_free)(struct rows *rows);
    void (*rows_write)(struct rows *rows, size_t row, const float *values);
    /* Valid until the next operation. */
    const float *(*rows_read)(const struct rows *rows, size_t row);

    struct cache *(*cache_new)(struct backend *backend, const struct cache_shape *shape,
                               quern_error *error);
    void (*cache_free)(struct cache *cache);
    /* Pages are numbered from 0 as they are added. */
    bool (*cache_add_page)(struct cache *cache, quern_error *error);
    void (*cache_copy_page)(struct cache *cache, uint32_t to, uint32_t from);
    /* The first `count` positions of a page. */
    void (*cache_read)(const struct cache *cache, uint32_t page, size_t count, uint8_t *bytes);
    void (*cache_write)(struct cache *cache, uint32_t page, size_t count, const uint8_t *bytes);

    /* The batch must outlive the operations on it. */
    bool (*begin_batch)(struct backend *backend, const struct batch *batch,
                        const struct cache *cache, size_t heads, quern_error *error);
    void (*embed)(struct backend *backend, const struct matrix *embedding, struct rows *out);
    /* Multiplies the norm of the first `count` rows by each matrix. */
    void (*project)(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                    const struct projection *projections, size_t projection_count);
    void (*normalize)(struct backend *backend, const struct rows *in, size_t count,
                      struct norm norm, struct rows *out);
    /* Stores the batch's keys and values, and attends to all that each token may see. */
    void (*attend)(struct backend *backend, const struct attention *attention);
    /* Moves the batch's output rows to the front. */
    void (*keep_output_rows)(struct backend *backend, struct rows *rows);
};

#endif
