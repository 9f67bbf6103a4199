/* The kernels and their arguments. Every pointer here is to the device's memory.
 *
 * What changes from one generation step to the next lies behind those pointers, so that a step's
 * launches repeat byte for byte. They are compared so, and hence nothing here has padding. */
#ifndef QUERN_BACKEND_GPU_LAUNCH_H
#define QUERN_BACKEND_GPU_LAUNCH_H

#include "backend/constants.h"
#include "backend/kv_format.h"
#include "quant/block_format.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

enum {
    BLOCK_THREADS = 256,
    /* Threads that share a head, and the widest shuffle. It divides every vendor's warp. */
    TEAM = 16,
    BLOCK_TEAMS = BLOCK_THREADS / TEAM,
    /* What a kernel may have of shared memory: well under CUDA's 48 KiB, since MUSA's limit
     * cannot be raised. */
    SHARED_BYTES = 28 << 10,

    CHUNK = 32, /* columns that are unpacked together */
    MAX_MATMUL_PARTS = 4,
    ONE_MAX_CHUNKS = 512, /* of the input that multiply_one holds */
    ONE_BLOCKS = 2,       /* of that kernel, that a processor runs at once */
    FEW_TOKENS = 8,
    TILE_TOKENS = 64,
    TILE_ROWS = 128,

    FEW_QUERIES = 8,
    MANY_QUERIES = 32,
    VALUE_SLICE = 128, /* channels of the values that one block sums */

    SMALL_DELTA_HEAD = 128
};

enum kernel {
    KERNEL_EMBED,
    KERNEL_NORM_ADD,
    KERNEL_KEEP_ROWS,
    KERNEL_ROTATE_ROWS,
    KERNEL_PREPARE_CHUNKS,
    KERNEL_PREPARE_FLOATS,
    KERNEL_MULTIPLY_ONE,
    KERNEL_MULTIPLY_FEW,
    KERNEL_MULTIPLY_FEW_FLOATS,
    KERNEL_MULTIPLY_TILE,
    KERNEL_MULTIPLY_TILE_FLOATS,
    KERNEL_PREPARE_HEADS,
    KERNEL_ATTEND_FEW,
    KERNEL_ATTEND_MANY,
    KERNEL_MERGE_SPLITS,
    KERNEL_CONVOLVE,
    KERNEL_DELTA_RULE_SMALL,
    KERNEL_DELTA_RULE_LARGE,
    KERNEL_GATE_HEADS,
    KERNEL_CHOOSE,
    KERNEL_SORT_ASSIGNMENTS,
    KERNEL_SUM_EXPERTS
};

/* Rows of floats, each aligned to 16 bytes. */
struct gpu_view {
    float *data;
    size_t stride;
};

enum norm_kind { GPU_NORM_NONE, GPU_NORM_RMS, GPU_NORM_LAYER };

struct gpu_norm {
    const float *weights, *bias; /* either may be NULL */
    float epsilon;
    int kind;
};

struct gpu_segment {
    uint8_t *const *pages[MAX_KV_CACHES];
    struct gpu_view state;
    int first_row, count, position, is_block;
};

/* The tables of quant/codebooks.h, four values to a word. */
struct codebooks {
    uint32_t iq2_xxs[256][2], iq2_xs[512][2], iq2_s[1024][2], iq1[2048][2];
    uint32_t iq3_xxs[256], iq3_s[512], iq4[4], mxfp4[4];
    float f8q8_scales[256], mxfp4_scales[256];
};

/* A matrix, in the panels of cpu/panel.h. Float types count CHUNK values as a block. */
struct gpu_matrix {
    const uint8_t *panels;
    const struct codebooks *codebooks;
    const float *scales; /* of each expert, or NULL */
    size_t panel_bytes, expert_bytes;
    int type, rows;
    int block_bytes, block_shift; /* a block has 2^block_shift chunks */
    int has_halves, has_mins;     /* the first: each half of a chunk has its own scale */
};

/* CHUNK int8 values. Of weights, value i is scales[i / 16] x values[i] + offsets[i / 16]. Of inputs
 * it is scales[0] x values[i], scales[1] serves the tile kernel, and offsets are each half's sum.
 */
struct __attribute__((aligned(16))) chunk {
    uint32_t words[CHUNK / 4];
    float scales[2], offsets[2];
};

struct embed_arguments {
    struct gpu_matrix matrix;
    const int32_t *ids;
    struct gpu_view out;
    float scale;
    int columns, is_float, add;
};

struct norm_add_arguments {
    struct gpu_view in, gates, out;
    struct gpu_norm norm;
    float scale;
    int norm_width, add, gate_step, gate_activation, unused;
};

struct keep_arguments {
    struct gpu_view rows;
    const uint32_t *kept;
    int count, width;
};

/* As struct rotation describes it, after the norm. If it is `undone`, `in` may be `out`. */
struct rotate_arguments {
    struct gpu_view in, out;
    struct gpu_norm norm;
    const int8_t *signs;
    int columns, block, heads, groups, undone, unused;
};

/* What a matmul multiplies: the norm of each row, prepared as chunks or as padded floats. */
struct matmul_input {
    struct gpu_view rows;
    struct gpu_norm norm;
    void *prepared;
    int columns, chunks;
};

/* Consecutive inputs of one expert. */
struct expert_run {
    int expert, first, count;
};

struct matmul_part {
    struct gpu_matrix matrix;
    struct gpu_view bias, out;
    int combine, activation;
    float limit;
    int tasks; /* 0 if each task of the part before it goes on to it */
};

struct matmul_arguments {
    struct matmul_input input;
    const struct expert_run *runs; /* NULL for plain matrices */
    const uint32_t *input_rows;    /* for each token, or NULL for its own */
    struct matmul_part parts[MAX_MATMUL_PARTS];
    int part_count, tasks, tokens, unused;
};

/* A head's keys or values in a page. Quad q, or four channels, of position p is at
 * p x position_stride + q x quad_stride. KV_Q8's scales are apart, one after another. */
struct gpu_plane {
    int type, numbers, scales, position_stride, quad_stride, channels, quads;
};

/* Of the queries that share a key head, numbered by token and then by head. */
struct query_span {
    int segment, first, count;
};

struct attention_arguments {
    struct gpu_view queries, keys, values, rope_cos_sin, balance, out;
    struct gpu_norm query_norm, key_norm, value_norm;
    const float *sinks, *slopes;
    const struct gpu_segment *segments;
    const uint32_t *row_segments;
    const struct query_span *spans;
    float *prepared; /* queries as [key head][quad][row][head of its group][4] */
    /* For each query and split: its weighted values, and their maximum and sum. */
    float *split_values, *split_totals;
    size_t layer_offset, head_bytes;
    struct gpu_plane key_plane, value_plane;
    int rows, heads, kv_heads, window, cache, splits;
    int rotated, adjacent_pairs, gated, bidirectional, unmasks_blocks;
    float scale;
};

struct delta_arguments {
    struct gpu_view inputs, gates, alphas, betas, conv_weights, out;
    struct gpu_norm norm;
    const float *decays, *step_biases;
    const struct gpu_segment *segments;
    const uint32_t *row_segments;
    float *mixed; /* [row][channel], after the convolution */
    float *steps; /* [row][value head]: the decay and beta */
    int rows, key_heads, value_heads, head_size, tap_count, layer;
    int sharing, unused; /* how many neighbouring value heads have one key head */
};

/* The last routing. */
struct gpu_assignments {
    /* These three are [row][used], by ascending expert. */
    uint32_t *experts, *places;
    float *weights;
    uint32_t *starts; /* each expert's first assignment, then the total */
    uint32_t *rows;   /* for each assignment; it follows starts */
    struct expert_run *runs;
    int count, used, run_tokens, run_count;
};

struct route_arguments {
    struct gpu_view logits;
    const float *selection_bias, *expert_scales;
    struct gpu_assignments assignments;
    int experts, groups, groups_used, gating, normalize, unused;
    float scale, logit_scale;
};

struct sum_arguments {
    struct gpu_view results, out;
    struct gpu_assignments assignments;
    size_t width;
};

struct launch {
    int kernel;
    unsigned grid[3];
    union {
        struct matmul_arguments largest;
        uint8_t bytes[sizeof(struct matmul_arguments)];
    } arguments;
};

#pragma GCC diagnostic pop

#endif
