/* The operations that a model is made of, behind one table for each kind of device.
 *
 * A back end owns the layouts of its weights, rows and cache. Operations on a batch cannot fail,
 * since begin_batch reserves what they need, and may be asynchronous: only reads wait. */
#ifndef QUERN_BACKEND_BACKEND_H
#define QUERN_BACKEND_BACKEND_H

#include "backend/constants.h"
#include "formats/tensor.h"

struct matrix;   /* weights */
struct rows;     /* rows of floats: activations, or one row for a norm's weights or a bias */
struct kv_cache; /* pages of keys and values */

struct kv_layout {
    size_t layers, heads, kv_heads, key_size, value_size;
    size_t window; /* how many positions a token sees, itself included; 0 for all */
    const struct weight_type *key_type, *value_type; /* F32, F16 or Q8_0 */
};

/* The size of a position in the canonical form that kv_cache_read and kv_cache_write use: for each
 * layer and each head, a key and then a value, little-endian. */
static inline size_t kv_position_bytes(const struct kv_layout *shape) {
    return shape->layers * shape->kv_heads *
           (type_bytes(shape->key_type, shape->key_size) +
            type_bytes(shape->value_type, shape->value_size));
}

/* The first page that the token after `count` others can see. */
static inline size_t first_visible_page(const struct kv_layout *shape, size_t count) {
    return shape->window && count >= shape->window ? (count + 1 - shape->window) / PAGE_POSITIONS
                                                   : 0;
}

struct delta_shape {
    size_t key_heads, value_heads, head_size, conv_size;
};

/* All queries, then all keys, then all values. */
static inline size_t delta_channels(const struct delta_shape *shape) {
    return (2 * shape->key_heads + shape->value_heads) * shape->head_size;
}

/* One layer's state: for each value head, its matrix as [value / 16][key][value % 16], and then
 * the convolution's earlier inputs as [tap][channel], the oldest first. */
static inline size_t delta_state_floats(const struct delta_shape *shape) {
    return shape->value_heads * shape->head_size * shape->head_size +
           (shape->conv_size - 1) * delta_channels(shape);
}

/* Consecutive tokens of one sequence. */
struct segment {
    size_t first_row, count;
    size_t position; /* of the first token */
    /* Position p is in pages[cache][p / PAGE_POSITIONS]. */
    const uint32_t *pages[MAX_KV_CACHES];
    struct rows *state; /* a row for each delta net layer */
};

/* What picks a token's row of an embedding. */
enum lookup { LOOKUP_TOKEN, LOOKUP_POSITION, LOOKUP_TYPE, LOOKUPS };

struct batch {
    size_t count;
    const int32_t *ids[LOOKUPS];
    const struct segment *segments;
    size_t segment_count;
    const uint32_t *output_rows; /* those whose result is wanted, ascending */
    size_t output_count;
};

enum norm_type { NORM_RMS, NORM_LAYER };

/* Does nothing if weights is NULL. */
struct norm {
    const struct rows *weights, *bias; /* only LayerNorm may have a bias */
    float epsilon;
    enum norm_type type;
};

/* The result is activation(matrix x input + bias). One that multiplies may follow the projection
 * that stores its `out`. */
struct matmul {
    const struct matrix *matrix;
    const struct rows *bias; /* may be NULL */
    struct rows *out;
    size_t first_out_row;
    enum combine combine;
    enum activation activation;
    float limit;
};

/* out = ((add ? out : 0) + norm(in) x sigmoid(gate)) x scale, over the width of out. The norm
 * applies to each piece that is as wide as its weights. `in` may be `out`. */
struct norm_add {
    const struct rows *in;
    size_t first_column;
    struct norm norm;
    const struct rows *gates; /* one for each row, or NULL */
    bool add;
    float scale;
    struct rows *out;
    size_t first_out_row;
};

struct attention {
    const struct rows *queries;
    const struct rows *keys, *values; /* NULL if an earlier layer has stored them */
    struct norm query_norm, key_norm; /* of each head */
    bool normalize_values;            /* as keys are, but with no weights */
    /* Each query is followed by as many gates, whose sigmoids multiply its result. */
    bool gated;
    /* NULL, or a row for each token: a cosine for each rotated channel, then the signed sine that
     * multiplies that channel's partner. */
    const struct rows *rope_cos_sin;
    bool adjacent_pairs;
    /* NULL, or for each head: the score of a position that has no value, and what a score loses
     * for each position of distance. */
    const struct rows *sinks, *slopes;
    bool bidirectional;  /* to the end of the segment */
    size_t cache, layer; /* which KV cache, and which of its layers */
    float scale;
    struct rows *out;
};

struct delta_net {
    struct delta_shape shape;
    struct rows *inputs; /* overwritten */
    const struct rows *gates, *alphas, *betas;
    const struct rows *conv_weights; /* a row for each tap */
    const struct rows *decays, *step_biases;
    struct norm norm;
    size_t layer; /* the row of each segment's state */
    struct rows *out;
};

/* How tokens choose experts. With several groups, they choose only within the best groups. */
struct routing {
    size_t experts, used, groups, groups_used;
    enum gating gating;
    bool normalize; /* the chosen weights sum to 1 before they are scaled */
    float scale;
};

struct router {
    struct routing routing;
    const struct rows *logits;
    float logit_scale;
    /* NULL, or for each expert: what is added to its score for the choice alone, and what
     * multiplies its weight. */
    const struct rows *selection_bias, *expert_scales;
};

/* What a batch will use. */
struct batch_needs {
    struct kv_cache *caches[MAX_KV_CACHES]; /* NULL for one that no layer here uses */
    size_t experts_used;
};

struct backend {
    const char *name;
    void (*free)(struct backend *backend);
    /* Waits for all operations so far, and reports any that failed: a GPU can break or fill up at
     * any time. What was read meanwhile is then NaN. */
    bool (*finish)(struct backend *backend, quern_error *error);

    /* Loads all of a model's matrices, once. They live as long as the back end. */
    bool (*load_matrices)(struct backend *backend, const struct tensor *const *tensors,
                          size_t count, const struct matrix **matrices,
                          const quern_reporter *reporter, quern_error *error);
    bool (*lock_matrices)(struct backend *backend, quern_error *error);
    /* Gives back a row as it was loaded. Safe from many threads. */
    void (*matrix_read)(const struct matrix *matrix, size_t row, uint8_t *blocks);

    /* They start as zeros. */
    struct rows *(*rows_new)(struct backend *backend, size_t count, size_t width,
                             quern_error *error);
    void (*rows_free)(struct rows *rows);
    void (*rows_write)(struct rows *rows, size_t row, const float *values);
    /* Between rows of one size. */
    void (*rows_copy)(struct rows *to, const struct rows *from);
    /* Valid until the next operation. */
    const float *(*rows_read)(const struct rows *rows, size_t row);

    struct kv_cache *(*kv_cache_new)(struct backend *backend, const struct kv_layout *shape,
                                     quern_error *error);
    void (*kv_cache_free)(struct kv_cache *cache);
    /* Gives a page memory, unless it has some. The caller numbers pages, from 0 up. */
    bool (*kv_cache_alloc_page)(struct kv_cache *cache, uint32_t page, quern_error *error);
    /* Returns a page's memory to the system. The page must have been allocated. */
    void (*kv_cache_free_page)(struct kv_cache *cache, uint32_t page);
    void (*kv_cache_copy_page)(struct kv_cache *cache, uint32_t to, uint32_t from);
    /* The first `count` positions of a page. */
    void (*kv_cache_read)(const struct kv_cache *cache, uint32_t page, size_t count,
                          uint8_t *bytes);
    void (*kv_cache_write)(struct kv_cache *cache, uint32_t page, size_t count,
                           const uint8_t *bytes);

    /* The batch must outlive the operations on it. */
    bool (*begin_batch)(struct backend *backend, const struct batch *batch,
                        const struct batch_needs *needs, quern_error *error);
    /* Stores or adds each token's row of the embedding, times `scale`. */
    void (*embed)(struct backend *backend, const struct matrix *embedding, enum lookup lookup,
                  float scale, bool add, struct rows *out);
    /* Multiplies the norm of the first `count` rows by each matrix. */
    void (*linear)(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                   const struct matmul *matmuls, size_t matmul_count);
    void (*norm_add)(struct backend *backend, const struct norm_add *norm_add, size_t count);
    /* Stores the batch's keys and values, and attends to all that each token may see. */
    void (*attend)(struct backend *backend, const struct attention *attention);
    /* Advances each segment's state through its tokens. */
    void (*delta_net)(struct backend *backend, const struct delta_net *net);

    /* Chooses experts for the first `count` rows. A choice is one row's use of one expert, and
     * choices are numbered by expert, then by row. */
    void (*route)(struct backend *backend, const struct router *router, size_t count);
    /* As project, with each row going to its experts, and a row of `out` for each choice. */
    void (*linear_to_experts)(struct backend *backend, const struct rows *in, size_t count,
                              struct norm norm, const struct matmul *matmuls, size_t matmul_count);
    /* From a row for each choice, stores each row's weighted results, summed by ascending expert.
     */
    void (*linear_from_experts)(struct backend *backend, const struct rows *in,
                                const struct matmul *matmul);
    /* The rows that chose an expert. Valid until the next route. */
    const uint32_t *(*expert_assignments)(struct backend *backend, size_t expert, size_t *count);

    /* Moves the batch's output rows to the front. */
    void (*keep_output_rows)(struct backend *backend, struct rows *rows);
};

#endif
