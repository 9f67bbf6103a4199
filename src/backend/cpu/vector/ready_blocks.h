/* A block of any shape, once it is unpacked, and the steps of its matmul. */
#ifndef QUERN_BACKEND_CPU_VECTOR_READY_BLOCKS_H
#define QUERN_BACKEND_CPU_VECTOR_READY_BLOCKS_H

#include "backend/cpu/vector/unpackers.h"

/* What a matmul must know of a type once it is unpacked. Types of one shape share a tile kernel.
 */
struct shape {
    int block_values, group_values;
    int bits; /* values of under 8 bits are unsigned */
    int bias; /* what was added to make them so */
    bool has_mins;
    bool is_in_order;   /* a block of 256 is unpacked from its start to its end */
    bool is_flat;       /* its groups' scales are all 1 */
    int bias_taken_off; /* by make_ready, which leaves the values signed */
};

typedef void unpacker(struct packed in, struct unpacked *out);

/* Room at the end of a ready block of 256, for an instruction set's own use. */
#ifndef READY_SPARE_VECTORS
#define READY_SPARE_VECTORS 0
#endif

/* A block that is ready to multiply is this many vectors: the values, two scales, and for blocks of
 * 256 a multiplier for each group and a pair of int16 for each two groups. A pair multiplies the
 * groups' input sums: it holds their minimums, or else their scales, to undo the bias.
 * Where tiles have a bias too, those are already multiplied by it. */
#define READY_VECTORS(block_values)                                                                \
    ((block_values) == 32 ? 8 + 2 : READY_SPARE + READY_SPARE_VECTORS)
#define READY_SCALE(shape) ((shape).block_values / 4)
#define READY_MIN_SCALE(shape) (READY_SCALE(shape) + 1)
#define READY_SECOND_SCALE(shape) READY_MIN_SCALE(shape)
#define READY_MULTIPLIERS (64 + 2)
#define READY_PAIRS (READY_MULTIPLIERS + 16)
#define READY_SPARE (READY_PAIRS + 8)

INLINE size_t chunk_count(struct shape shape) {
    return (size_t)shape.block_values / 32;
}

/* Whether the block's halves have float scales of their own, and so a total each. */
INLINE bool is_halved(struct shape shape) {
    return shape.block_values == 32 && shape.group_values == 16;
}

/* Those with an integer scale of their own. */
INLINE size_t chunk_groups(struct shape shape) {
    return shape.block_values == 32 ? 0 : 32 / (size_t)shape.group_values;
}

/* Of a word of the chunk that starts at word `first`. */
INLINE int group_at(struct shape shape, int first, int word) {
    return first / 8 * (32 / shape.group_values) + 4 * word / shape.group_values;
}

INLINE int total_bias(struct shape shape) {
    return shape.bits == 8 ? DOT_BYTE_BIAS : shape.bias;
}

/* Fills in one chunk's part of a ready block. Chunks must come in order. */
INLINE void make_ready(struct packed in, unpacker *unpack, struct shape shape, vword *ready) {
    struct unpacked chunk;
    unpack(in, &chunk);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        ready[in.chunk % chunk_count(shape) * 8 + i] =
            add_to_bytes(chunk.values[i], (uint8_t)-shape.bias_taken_off);
    size_t groups = chunk_groups(shape);
    UNROLL
    for (size_t i = 0; i < groups; i++) {
        size_t group = groups * in.chunk + i;
        vint scale = chunk.group_scales[i];
        vint half = shape.has_mins ? chunk.group_mins[i] : scale;
        uint16_t factor = (uint16_t)(shape.has_mins || DOT_IS_SIGNED ? 1 : -total_bias(shape));
        vword *pair = &ready[READY_PAIRS + group / 2];
        ready[READY_MULTIPLIERS + group] = (vword)dot_multiplier(scale, shape.bits);
        if (shape.has_mins || total_bias(shape))
            *pair = group % 2 ? (vword)((vhalf)pair_of((vint)*pair, half) * factor) : (vword)half;
    }
}

/* Fills in the rest. It comes last, so that no register holds a scale meanwhile. */
INLINE void make_scales_ready(struct packed in, unpacker *unpack, struct shape shape,
                              vword *ready) {
    struct unpacked chunk;
    unpack(in, &chunk);
    ready[READY_SCALE(shape)] = (vword)chunk.scale;
    if (shape.has_mins)
        ready[READY_MIN_SCALE(shape)] = (vword)chunk.min_scale;
    if (is_halved(shape))
        ready[READY_SECOND_SCALE(shape)] = (vword)chunk.second_scale;
}

#define MAX_TOKENS_AT_ONCE 6
_Static_assert(TILE_TOKENS <= MAX_TOKENS_AT_ONCE, "add_chunk needs more partial sums");

/* A block of `vectors` x LANES rows, by `tokens` tokens. All but the pointers are constants. */
struct block_tile {
    struct shape shape;
    int vectors, tokens;
    const vword *ready;
    const uint8_t *const *inputs;
    size_t input_offset;
    int half; /* the one in hand, if the shape is halved */
};

INLINE bool takes_word(struct block_tile tile, int word) {
    return !is_halved(tile.shape) || word / 4 == tile.half;
}

INLINE vword ready_at(struct block_tile tile, int vector, int index) {
    return tile.ready[vector * READY_VECTORS(tile.shape.block_values) + index];
}

INLINE const void *input_of(struct block_tile tile, int token) {
    return tile.inputs[token] + tile.input_offset;
}

INLINE const int8_t *chunk_inputs(struct block_tile tile, int token, int first_word) {
    return (const int8_t *)input_of(tile, token) + 4 * first_word;
}

INLINE vint in_order(struct block_tile tile, vint sum) {
    return INTERLEAVES_CHAINS && tile.tokens == 1 && tile.vectors == 1 ? sum : pin(sum);
}

/* Adds the exact products of the 32 values from word `first` on. */
INLINE void add_chunk(struct block_tile tile, int first, vint totals[][TILE_VECTORS]) {
    struct shape shape = tile.shape;
    bool scaled = shape.block_values == 256 && !shape.is_flat;
    /* With few totals, a whole block of 256 would be too long a chain. */
    bool direct = DOT_IS_INT32 && (shape.block_values == 32 || (!scaled && tile.vectors > 1));
    int group_steps = shape.group_values / 4;
    int run = dot_run(shape.bits) < group_steps ? dot_run(shape.bits) : group_steps;
    vint partials[MAX_TOKENS_AT_ONCE][TILE_VECTORS][DOT_VECTORS];
    UNROLL
    for (int step = 0; step < 8; step++) {
        if (!takes_word(tile, step))
            continue;
        UNROLL
        for (int t = 0; t < tile.tokens; t++) {
            vword inputs = dot_inputs(chunk_inputs(tile, t, first), step);
            UNROLL
            for (int v = 0; v < tile.vectors; v++) {
                vint *partial = direct ? &totals[t][v] : partials[t][v];
                if (!direct && step % run == 0)
                    *partial = new_zeros();
                dot_step(partial, ready_at(tile, v, first + step), inputs, step % run, shape.bits);
                if (direct || (step + 1) % run) {
                    *partial = in_order(tile, *partial);
                } else {
                    int group = group_at(shape, first, step);
                    struct block_tile again = tile;
                    if (TILE_FILLS_REGISTERS && tile.vectors > 1)
                        again.ready = forget(tile.ready);
                    vint multiplier = scaled ? (vint)ready_at(again, v, READY_MULTIPLIERS + group)
                                             : dot_multiplier((vint)splat_word(1), shape.bits);
                    totals[t][v] =
                        in_order(tile, dot_add(totals[t][v], partial, multiplier, run, shape.bits));
                }
            }
        }
    }
}

INLINE vint add_pair_at(struct block_tile tile, int token, int vector, int pair, vint total) {
    const struct input_superblock *input = input_of(tile, token);
    const int16_t *sums = tile.shape.group_values == 16 ? input->sums_of_16 : input->sums_of_32;
    return add_pair(total, ready_at(tile, vector, READY_PAIRS + pair), sums, pair);
}

INLINE vint add_pairs(struct block_tile tile, int token, int vector, vint total) {
    int pairs = 128 / tile.shape.group_values;
    UNROLL
    for (int pair = 0; pair < pairs; pair++)
        total = add_pair_at(tile, token, vector, pair, total);
    return pin(total);
}

/* A small block's totals start from what undoes the bias. */
INLINE void start_totals(struct block_tile tile, vint totals[][TILE_VECTORS]) {
    int bias = tile.shape.block_values == 32 ? total_bias(tile.shape) : 0;
    int offset = is_halved(tile.shape) ? tile.half : bias == 8 ? 0 : bias == 16 ? 1 : 2;
    UNROLL
    for (int t = 0; t < tile.tokens; t++) {
        const struct input_block *input = input_of(tile, t);
        UNROLL
        for (int v = 0; v < tile.vectors; v++)
            totals[t][v] = bias ? (vint)splat_word_at(&input->offsets[offset]) : (vint){0};
    }
}

/* A large block touches its float sums so seldom that their registers are better used otherwise.
 * With AVX-512 the compiler sees that by itself, and spills more if it is told. */
INLINE bool sums_wait_in_output(struct shape shape) {
    return shape.block_values == 256 && LANES < 16;
}

/* The end of the reference's add_product. It adds to `sums`, or if that is NULL, to rows of
 * BAND_ROWS in `out`. */
INLINE void add_totals(struct block_tile tile, vint totals[][TILE_VECTORS],
                       vfloat sums[][TILE_VECTORS], float *out) {
    struct shape shape = tile.shape;
    bool is_small = shape.block_values == 32;
    int own_scale = tile.half ? READY_SECOND_SCALE(shape) : READY_SCALE(shape);
    UNROLL
    for (int t = 0; t < tile.tokens; t++) {
        const struct input_block *small = input_of(tile, t);
        const struct input_superblock *large = input_of(tile, t);
        vfloat scale = splat(is_small ? small->scale : large->scale);
        UNROLL
        for (int v = 0; v < tile.vectors; v++) {
            size_t place = (size_t)t * BAND_ROWS + (size_t)v * LANES;
            vfloat sum = sums ? sums[t][v] : load_floats(out + place);
            vint total = totals[t][v];
            if (!is_small && total_bias(shape))
                total = DOT_IS_SIGNED ? total - add_pairs(tile, t, v, (vint){0}) * shape.bias
                                      : add_pairs(tile, t, v, total);
            sum = fused(is_small ? small_to_floats(total) : to_floats(total),
                        (vfloat)ready_at(tile, v, own_scale) * scale, sum);
            if (shape.has_mins)
                sum = fused(is_small ? splat(small->sum)
                                     : to_floats(add_pairs(tile, t, v, (vint){0})),
                            (vfloat)ready_at(tile, v, READY_MIN_SCALE(shape)) * scale, sum);
            if (sums)
                sums[t][v] = sum;
            else
                store_floats(out + place, sum);
        }
    }
}

#endif
