/* What the operations take that only the CPU has. A layer that needs one is never offloaded. */
#ifndef QUERN_BACKEND_HOST_OPERATIONS_H
#define QUERN_BACKEND_HOST_OPERATIONS_H

#include <stdbool.h>
#include <stddef.h>

struct low_rank; /* see cpu/lora/low_rank.h */
struct matrix;
struct rows;

/* Part of each row, from a column on. */
struct columns {
    const struct rows *rows;
    size_t first;
};

/* Part of each segment's recurrent state. */
struct state_place {
    size_t row, first;
};

/* A LoRA adapter's term in some rows of a matmul: scale x B x A x input. */
struct addend {
    const struct low_rank *update;
    float scale;
    size_t first_row, end_row; /* of the batch, even for experts */
    size_t first_rank; /* A's outputs are kept side by side, for all of a row's addends in a call */
};

/* A head's outputs must be a multiple of this, since matmuls store whole bands. */
#define HEAD_LINEAR_ROWS 32

/* Multiplies each head of the input by its own matrix of a stack. */
struct head_linear {
    const struct matrix *matrix;
    size_t heads;
    const struct rows *in;
    struct rows *out;
    size_t in_step, out_step; /* from one head to the next */
    size_t carried;           /* columns after a head's input that are copied to after its output */
};

/* A causal convolution of each channel, in place. It keeps convolution_floats of state. */
struct causal_conv {
    struct columns values;
    size_t channels; /* a multiple of 16 */
    size_t taps, dilation;
    const struct rows *weights, *bias; /* a row for each tap; the bias may be NULL */
    bool is_linear;                    /* no SiLU follows */
    struct state_place state;
};

static inline size_t convolution_floats(size_t channels, size_t taps, size_t dilation) {
    return (taps - 1) * dilation * channels;
}

#define MAX_KDA_HEAD_SIZE 256

struct ssm_shape {
    size_t heads, head_size, groups, state_size, conv_size;
};

/* The width of x, B and C together. */
static inline size_t ssm_channels(const struct ssm_shape *shape) {
    return shape->heads * shape->head_size + 2 * shape->groups * shape->state_size;
}

/* For each head, as [channel / 16][state][channel % 16]. */
static inline size_t ssm_state_floats(const struct ssm_shape *shape) {
    return shape->heads * shape->head_size * shape->state_size;
}

/* Mamba-2's selective scan, with S a head's state and dt = softplus(step + its bias):
 *     S = exp(dt A) S + dt B x',  out = (S'C + D x) SiLU(z). */
struct ssm_scan {
    struct ssm_shape shape;
    const struct rows *inputs; /* z, x, B, C and each head's step */
    const struct rows *decays, *skips, *step_biases;
    size_t layer; /* the row of each segment's state */
    struct rows *out;
};

/* Pools each `ratio` positions into one entry, by a softmax over them in each channel. The token
 * that ends a group gets the entry as its row of `out`, and the others get zeros. */
struct compression {
    size_t size, ratio;
    /* Rows are then twice as wide, and their first halves go to the next group's entry. */
    bool overlaps;
    const struct rows *values;
    const struct rows *gates;  /* NULL for a plain mean */
    const struct rows *biases; /* NULL, or one row with the gates' for each place in a group */
    /* Both NULL, or the tokens' RoPE, and what gets that of each one's group's first token. */
    const struct rows *cos_sin;
    struct rows *group_cos_sin;
    struct state_place state;
    struct rows *out;
};

static inline size_t compression_floats(size_t size, bool overlaps, size_t rope_size) {
    return (overlaps ? 6 : 3) * size + 2 * rope_size;
}

/* A sparse indexer's choice. An entry's score is the sum over heads of weight x ReLU(query . key),
 * and ties go to the earlier entry. A list is a row of 32-bit words: a count, and then that many
 * ascending indices. */
struct selection {
    const struct rows *weights; /* for each head; NULL if all are 1 */
    size_t top;                 /* how many entries are chosen */
    /* An entry stands for this many indices in the list. If they are several, those of the group
     * that is not yet whole are listed too. */
    size_t spread;
    /* If `blocks` is set, the best `top_blocks` blocks of `block_size` entries are listed there, or
     * else, with `within_blocks`, only entries of the blocks that it lists are chosen. */
    struct rows *blocks;
    size_t top_blocks, block_size;
    bool within_blocks;
    /* A token that has no more than `top` entries to choose from gets no list. */
    struct rows *list;
};

#define MAX_STREAMS 8

/* Mixes residual streams, which lie side by side in a row:
 *     out[j] = sum over i of weights[i][j] in[i], plus scale x addend_weights[j] x addend.
 * Absent weights are the identity, or `scale` for one output. Absent addend_weights are 1. */
struct stream_mix {
    size_t streams, outputs, width;
    const struct rows *in, *addend; /* either may be NULL */
    struct columns weights, addend_weights;
    float scale;
    struct rows *out; /* may be `in` */
};

/* Turns each row's logits into the weights of a manifold-constrained hyper-connection (mHC): those
 * that read the streams, those that write them, and a doubly stochastic matrix that mixes them. */
struct hyper_weights {
    struct rows *logits;
    const struct rows *biases, *scales; /* with one scale, there are only weights that read */
    size_t streams, sinkhorn_rounds;
    float epsilon;
};

/* For each stream, the sigmoid of the signed square root of first . second / sqrt(width). */
struct stream_match {
    size_t streams, width;
    const struct rows *first, *second;
    struct rows *out;
};

#endif
