/* The operations that a model is made of, behind one table for each kind of device.
 *
 * A back end owns the layouts of its weights, rows and KV caches. Operations on a batch cannot
 * fail, since begin_batch reserves what they need. They may be asynchronous: only reads wait. */
#ifndef QUERN_BACKEND_BACKEND_H
#define QUERN_BACKEND_BACKEND_H

#include "backend/constants.h"
#include "backend/host_operations.h"
#include "backend/kv_types.h"
#include "formats/tensor.h"

struct matrix;   /* a weight matrix, or one for each expert, in the back end's own layout */
struct rows;     /* rows of floats: activations, or one row for a norm's weights or a bias */
struct kv_cache; /* numbered pages of keys and values, for layers of one kv_layout */

/* The dimensions of a KV cache. With GQA, heads / kv_heads query heads share each KV head. */
struct kv_layout {
    size_t layers, heads, kv_heads, key_size, value_size;
    size_t window; /* of sliding-window attention, with the token itself; 0 for full attention */
    enum kv_type key_type, value_type; /* KV_Q8 needs a size that is a multiple of 32 */
    size_t ratio;     /* if above 1, the cache has one entry for each so many positions */
    size_t max_dense; /* if not 0, a token with more entries than this attends to a list of them */
    /* Multi-head latent attention (MLA): an entry's value is also the start of its key, and the key
     * that is stored is only the rest, which may be nothing. */
    bool latent;
};

/* How many entries the first `count` positions make. */
static inline size_t kv_entries(const struct kv_layout *layout, size_t count) {
    return layout->ratio > 1 ? count / layout->ratio : count;
}

/* The size of an entry in the canonical form that kv_cache_read and kv_cache_write use: for each
 * layer and each head, a key and then a value, little-endian. */
static inline size_t kv_position_bytes(const struct kv_layout *layout) {
    return layout->layers * layout->kv_heads *
           (kv_head_bytes(layout->key_type, layout->key_size) +
            kv_head_bytes(layout->value_type, layout->value_size));
}

/* The first page of a sequence that the token at position `count` attends to. */
static inline size_t first_visible_page(const struct kv_layout *layout, size_t count) {
    return layout->window && count >= layout->window ? (count + 1 - layout->window) / PAGE_POSITIONS
                                                     : 0;
}

struct delta_shape {
    size_t key_heads, value_heads, head_size, conv_size;
    bool is_grouped; /* a key head's value heads are neighbours, and not key_heads apart */
};

/* The width of a delta net's input: all queries, then all keys, then all values. */
static inline size_t delta_channels(const struct delta_shape *shape) {
    return (2 * shape->key_heads + shape->value_heads) * shape->head_size;
}

/* One layer's recurrent state: for each value head, its matrix as [value / 16][key][value % 16],
 * then the convolution's earlier inputs as [tap][channel], the oldest first. */
static inline size_t delta_state_floats(const struct delta_shape *shape) {
    return shape->value_heads * shape->head_size * shape->head_size +
           (shape->conv_size - 1) * delta_channels(shape);
}

/* What a tentative token leaves in the journal for one layer: its inputs before and after the
 * convolution, and then each value head's decay and beta. */
static inline size_t delta_journal_floats(const struct delta_shape *shape) {
    return 2 * delta_channels(shape) + 2 * shape->value_heads;
}

/* Consecutive tokens of one sequence, which are consecutive rows of a batch. */
struct segment {
    size_t first_row, count;
    size_t position; /* of the first token */
    /* If block_end is not 0, the tokens are among those of an image, which has these positions. */
    size_t block_begin, block_end;
    /* The page table for each KV cache: position p is in pages[cache][p / PAGE_POSITIONS]. */
    const uint32_t *pages[MAX_KV_CACHES];
    size_t page_counts[MAX_KV_CACHES];
    struct rows *state; /* the recurrent state: a row for each layer that has one */
    /* Its last tokens may be tentative. They leave the state as it was, and go to the journal
     * instead, from the token `journal_token` on. Only the CPU's delta nets can do that. */
    size_t tentative, journal_token;
};

#define MAX_NGRAM 4

/* What picks a token's row of an embedding. From LOOKUP_EARLIER on come the tokens before it, the
 * nearest first, or -1 where the sequence has none. The last two are M-RoPE's other positions. */
enum lookup {
    LOOKUP_TOKEN,
    LOOKUP_POSITION,
    LOOKUP_TYPE,
    LOOKUP_EARLIER,
    LOOKUP_HEIGHT = LOOKUP_EARLIER + MAX_NGRAM - 1,
    LOOKUP_WIDTH,
    LOOKUPS
};

/* The tokens of one forward pass, a row for each. */
struct batch {
    size_t count;
    const int32_t *ids[LOOKUPS];
    const struct segment *segments;
    size_t segment_count;
    const uint32_t *output_rows; /* those whose result is wanted, ascending */
    size_t output_count;
};

/* The last is RMSNorm with no weights, which only the CPU has, and only outside `linear`. */
enum norm_type { NORM_RMS, NORM_LAYER, NORM_BARE };

/* RMSNorm or LayerNorm. Those do nothing if weights is NULL. */
struct norm {
    const struct rows *weights, *bias; /* only LayerNorm may have a bias */
    float epsilon;
    enum norm_type type;
};

#define MAX_MATMULS 4 /* in one operation */
#define SHORTLIST_ROWS ((size_t)32)

/* Computes activation(matrix x input + addends + bias), and combines that with `out`. For a gated
 * FFN, a COMBINE_MULTIPLY matmul comes right after the one that stores its `out`, in the same call.
 */
struct matmul {
    const struct matrix *matrix;
    const struct rows *bias; /* may be NULL */
    struct rows *out;
    size_t first_out_row;
    enum combine combine;
    enum activation activation;
    float limit; /* of the activations that have one */
    /* Only the CPU has these. A row takes those that are for it, in order. */
    const struct addend *addends;
    size_t addend_count;
    /* If set, a lone matmul in `linear` computes only these bands of SHORTLIST_ROWS rows. */
    const uint32_t *shortlist; /* ascending */
    size_t shortlist_count;
};

/* out = ((add ? out : 0) + norm(in) x gate) x scale, for each part of a row. `in` may be `out`. */
struct norm_add {
    const struct rows *in;
    size_t first_column;
    size_t width; /* 0 for all that both have */
    /* The width of a part; 0 for that of the norm's weights, or with none for the whole. On the
     * CPU, wider weights are shared out among the parts. */
    size_t part;
    struct norm norm;
    /* NULL, or a gate for each row, or with `part` for each part. */
    const struct rows *gates;
    enum activation gate_activation; /* none, or the sigmoid */
    bool add;
    float scale;
    struct rows *out;
    size_t first_out_row;
};

/* One layer's attention. A head's query and key have key_size channels; its value and its result
 * have value_size. */
struct attention {
    const struct rows *queries;       /* on the CPU, NULL only stores the keys and values */
    const struct rows *keys, *values; /* NULL if an earlier layer has stored them */
    struct norm query_norm, key_norm; /* of each head */
    /* RoPE, or NULL. A row for each token: a cosine for each rotated channel, then the signed sine
     * that multiplies that channel's partner. */
    const struct rows *rope_cos_sin;
    /* Each is NULL or has a number for each head. An attention sink is the score of a position with
     * no value. An ALiBi slope is what a score loses for each position of distance. */
    const struct rows *sinks, *slopes;
    /* NULL, or for each channel of each KV head, a factor for integer keys and its inverse for
     * their queries. Both come after RoPE. */
    const struct rows *balance;
    size_t cache, layer; /* which KV cache, and which of its layers */
    float scale;
    bool normalize_values; /* RMSNorm with key_norm's epsilon and no weights */
    /* Each query is followed by value_size gates, whose sigmoids multiply its result. */
    bool gated;
    bool adjacent_pairs; /* RoPE's partners are neighbours, not half the rotated channels apart */
    /* No causal mask: a token sees all of its segment, or half a window to each side. On the CPU,
     * a segment that has a block sees just that block. */
    bool bidirectional;
    bool unmasks_blocks; /* a token also sees the rest of its block, which is its segment */
    struct rows *out;

    /* Only the CPU has the rest. With a latent cache, a head of `queries`, of `keys` and of `out`
     * is as wide as a value and a key together, and the norms apply to its value. `values` is then
     * unused, and `out` may be `queries`. */
    float score_cap; /* scores become cap x tanh(score / cap); 0 for none */
    bool chunked;    /* the window starts at a multiple of its size */
    bool unrotates;  /* results turn back by their queries' RoPE */
    /* One softmax may span two caches. The first call `pauses`, leaving its sums in `out` and two
     * numbers for each head in `totals`, and the second `resumes`. */
    bool pauses, resumes;
    struct rows *totals;
    size_t rope_column;             /* the first channel that turns */
    const struct rows *key_cos_sin; /* if set, the keys' RoPE */
    const struct rows *list;        /* from `select`, for a cache with a max_dense */
};

/* One layer's gated delta net, with its causal convolution. */
struct delta_net {
    struct delta_shape shape;
    struct rows *inputs; /* overwritten */
    const struct rows *gates, *alphas, *betas;
    const struct rows *conv_weights; /* a row for each tap */
    const struct rows *decays, *step_biases;
    struct norm norm;
    size_t layer; /* the row of each segment's state */
    struct rows *out;

    /* Only the CPU has the rest. */
    bool sigmoid_gates;   /* and not SiLU */
    struct rows *journal; /* for each tentative token, a row for each row of a state */
    /* Kimi delta attention (KDA), if these are set: the keys and the values, and their
     * convolutions, which `inputs` and `conv_weights` then lack. All three have one width. It has
     * an alpha and a step bias for each channel of a key. */
    struct rows *apart[2];
    const struct rows *apart_weights[2];
    float min_log_decay; /* if not 0, a decay's logarithm is this times a sigmoid */
};

#define MAX_JOURNAL_HEAD_SIZE 256

/* Advances all the layers of one state through tokens of the journal. */
struct delta_replay {
    struct delta_shape shape;
    const struct rows *journal;
    size_t first_token, count;
    struct rows *state;
};

/* Top-k MoE routing: a token takes `used` experts, from the best `groups_used` groups. */
struct routing {
    size_t experts, used, groups, groups_used;
    enum gating gating;
    bool normalize;      /* the chosen weights sum to 1 before they are scaled */
    bool groups_by_best; /* a group ranks by its best expert, not its top two; GPUs lack this */
    float scale;
};

struct router {
    struct routing routing;
    const struct rows *logits;
    float logit_scale;
    /* NULL, or for each expert: what is added to its score for the choice alone, and what
     * multiplies its weight. */
    const struct rows *selection_bias, *expert_scales;

    /* Only the CPU has the rest. Either may be NULL. */
    const struct rows *table;   /* one row with each token id's experts, which replaces top-k */
    struct rows *input_weights; /* gets each row's one weight, which its result then lacks */
};

/* What begin_batch must reserve memory for. */
struct batch_needs {
    struct kv_cache *caches[MAX_KV_CACHES]; /* NULL for one that the batch does not use */
    size_t experts_used;
    size_t head_columns; /* the widest input of a head_linear; 0 if there is none */
    /* Where a row's last addend in an operation ends, and the widest input that has an addend. */
    size_t addend_ranks, addend_columns;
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
    /* Reads a matrix's row in its weight type's blocks, as it was loaded. Safe from many threads.
     */
    void (*matrix_read)(const struct matrix *matrix, size_t row, uint8_t *blocks);

    /* New rows are zeros. */
    struct rows *(*rows_new)(struct backend *backend, size_t count, size_t width,
                             quern_error *error);
    void (*rows_free)(struct rows *rows);
    void (*rows_write)(struct rows *rows, size_t row, const float *values);
    /* Both must have the same count and width. */
    void (*rows_copy)(struct rows *to, const struct rows *from);
    /* Waits for the row. The result is on the host, and valid until the next operation. */
    const float *(*rows_read)(const struct rows *rows, size_t row);

    struct kv_cache *(*kv_cache_new)(struct backend *backend, const struct kv_layout *layout,
                                     quern_error *error);
    void (*kv_cache_free)(struct kv_cache *cache);
    /* Gives a KV-cache page memory, unless it has some. The caller numbers pages, from 0 up. */
    bool (*kv_cache_alloc_page)(struct kv_cache *cache, uint32_t page, quern_error *error);
    /* Returns a page's memory to the system. The page must have been allocated. */
    void (*kv_cache_free_page)(struct kv_cache *cache, uint32_t page);
    void (*kv_cache_copy_page)(struct kv_cache *cache, uint32_t to, uint32_t from);
    /* These two move the first `count` positions of a page, in the form of kv_position_bytes. */
    void (*kv_cache_read)(const struct kv_cache *cache, uint32_t page, size_t count,
                          uint8_t *bytes);
    void (*kv_cache_write)(struct kv_cache *cache, uint32_t page, size_t count,
                           const uint8_t *bytes);

    /* Starts a forward pass. The batch must outlive the operations on it. */
    bool (*begin_batch)(struct backend *backend, const struct batch *batch,
                        const struct batch_needs *needs, quern_error *error);
    /* Stores or adds each token's row of the embedding, times `scale`. */
    void (*embed)(struct backend *backend, const struct matrix *embedding, enum lookup lookup,
                  float scale, bool add, struct rows *out);
    /* Normalises the first `count` rows once, and runs each matmul on them. */
    void (*linear)(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                   const struct matmul *matmuls, size_t matmul_count);
    void (*norm_add)(struct backend *backend, const struct norm_add *norm_add, size_t count);
    /* Stores the batch's keys and values in the KV cache, and then computes attention. */
    void (*attend)(struct backend *backend, const struct attention *attention);
    /* Advances each segment's recurrent state through its tokens. */
    void (*delta_net)(struct backend *backend, const struct delta_net *net);

    /* Chooses experts for the first `count` rows. An assignment is one row's use of one expert,
     * and assignments are numbered by expert, then by row. */
    void (*route)(struct backend *backend, const struct router *router, size_t count);
    /* As linear, with each row going to its experts, and a row of `out` for each assignment. */
    void (*linear_to_experts)(struct backend *backend, const struct rows *in, size_t count,
                              struct norm norm, const struct matmul *matmuls, size_t matmul_count);
    /* Takes a row for each assignment, and stores each token's weighted sum over its experts. */
    void (*linear_from_experts)(struct backend *backend, const struct rows *in,
                                const struct matmul *matmul);
    /* The rows that are assigned to an expert. Valid until the next route. */
    const uint32_t *(*expert_assignments)(struct backend *backend, size_t expert, size_t *count);

    /* Moves the batch's output rows to the front. */
    void (*keep_output_rows)(struct backend *backend, struct rows *rows);

    /* Only the CPU has the rest. See host_operations.h. */
    /* Adds to the rows that `embed` has made. */
    void (*embed_addends)(struct backend *backend, const struct addend *addends, size_t count,
                          enum lookup lookup, struct rows *out);
    void (*head_linear)(struct backend *backend, const struct head_linear *linear, size_t count);
    /* Stores the batch's keys in a cache that has no values, and lists each token's best. */
    void (*select)(struct backend *backend, const struct attention *attention,
                   const struct selection *selection);
    void (*delta_replay)(struct backend *backend, const struct delta_replay *replay);
    void (*causal_conv)(struct backend *backend, const struct causal_conv *conv);
    void (*ssm_scan)(struct backend *backend, const struct ssm_scan *scan);
    void (*compress)(struct backend *backend, const struct compression *compression);
    void (*mix_streams)(struct backend *backend, const struct stream_mix *mix, size_t count);
    void (*hyper_weights)(struct backend *backend, const struct hyper_weights *hyper, size_t count);
    void (*match_streams)(struct backend *backend, const struct stream_match *match, size_t count);
};

#endif
