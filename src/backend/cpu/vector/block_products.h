/* Products of quantized weights, for any shape of block. */
#ifndef QUERN_BACKEND_CPU_VECTOR_BLOCK_PRODUCTS_H
#define QUERN_BACKEND_CPU_VECTOR_BLOCK_PRODUCTS_H

#include "backend/cpu/vector/unpackers.h"

/* What a product must know of a type once it is unpacked. Types of one shape share a tile kernel.
 */
struct shape {
    int block_values, group_values;
    int bits; /* values of under 8 bits are unsigned */
    int bias; /* what was added to make them so */
    bool has_mins;
};

typedef void unpacker(struct packed in, struct unpacked *out);

/* A tile kernel keeps this many vectors of rows, by TILE_TOKENS, in registers. */
#define TILE_VECTORS 2

/* A block that is ready to multiply is this many vectors: the values, two scales, and for blocks of
 * 256 a multiplier for each group and a pair of int16 for each two groups. A pair multiplies the
 * groups' input sums: it holds their minimums, or what undoes the bias. */
#define READY_VECTORS(block_values) ((block_values) == 32 ? 8 + 2 : 64 + 2 + 16 + 8)
#define READY_SCALE(shape) ((shape).block_values / 4)
#define READY_MIN_SCALE(shape) (READY_SCALE(shape) + 1)
#define READY_MULTIPLIERS (64 + 2)
#define READY_PAIRS (READY_MULTIPLIERS + 16)

INLINE size_t chunk_count(struct shape shape) {
    return (size_t)shape.block_values / 32;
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
        ready[8 * in.chunk + i] =
            chunk.values[i] ^ (shape.bits == 8 ? DOT_BYTE_BIAS * EACH_BYTE : 0);
    if (in.chunk + 1 == chunk_count(shape)) {
        ready[READY_SCALE(shape)] = (vword)chunk.scale;
        if (shape.has_mins)
            ready[READY_MIN_SCALE(shape)] = (vword)chunk.min_scale;
    }
    size_t groups = shape.block_values == 32 ? 0 : 32 / (size_t)shape.group_values;
    UNROLL
    for (size_t i = 0; i < groups; i++) {
        size_t group = groups * in.chunk + i;
        vint scale = chunk.group_scales[i];
        vword half = (vword)(shape.has_mins ? chunk.group_mins[i] : scale * -total_bias(shape));
        vword *pair = &ready[READY_PAIRS + group / 2];
        ready[READY_MULTIPLIERS + group] = (vword)dot_multiplier(scale);
        *pair = group % 2 ? *pair | half << 16 : half & 0xffff;
    }
}

/* A block of `vectors` x LANES rows, by `tokens` tokens. All but the pointers are constants. */
struct block_tile {
    struct shape shape;
    int vectors, tokens;
    const vword *ready;
    const uint8_t *const *inputs;
    size_t input_offset;
};

INLINE vword ready_at(struct block_tile tile, int vector, int index) {
    return tile.ready[vector * READY_VECTORS(tile.shape.block_values) + index];
}

INLINE const void *input_of(struct block_tile tile, int token) {
    return tile.inputs[token] + tile.input_offset;
}

/* Adds the exact products of the 32 values from word `first` on. */
INLINE void add_chunk(struct block_tile tile, int first, vint totals[][TILE_VECTORS]) {
    struct shape shape = tile.shape;
    bool scaled = shape.block_values == 256, direct = DOT_IS_INT32 && !scaled;
    int group_steps = shape.group_values / 4;
    int run = dot_run(shape.bits) < group_steps ? dot_run(shape.bits) : group_steps;
    vint partials[TILE_TOKENS][TILE_VECTORS];
    UNROLL
    for (int step = 0; step < 8; step++) {
        UNROLL
        for (int t = 0; t < tile.tokens; t++) {
            vword inputs = splat_word_at((const int8_t *)input_of(tile, t) + 4 * (first + step));
            UNROLL
            for (int v = 0; v < tile.vectors; v++) {
                vint partial = direct ? totals[t][v] : step % run ? partials[t][v] : (vint){0};
                partial = dot_step(partial, ready_at(tile, v, first + step), inputs, shape.bits);
                if (direct) {
                    totals[t][v] = pin(partial);
                } else if ((step + 1) % run) {
                    partials[t][v] = pin(partial);
                } else {
                    int group = first / group_steps + step / group_steps;
                    vint multiplier = scaled ? (vint)ready_at(tile, v, READY_MULTIPLIERS + group)
                                             : dot_multiplier((vint)splat_word(1));
                    totals[t][v] = pin(totals[t][v] + dot_scale(partial, multiplier));
                }
            }
        }
    }
}

INLINE vint pair_products(struct block_tile tile, int token, int vector) {
    const struct input_superblock *input = input_of(tile, token);
    const int16_t *sums = tile.shape.group_values == 16 ? input->sums_of_16 : input->sums_of_32;
    int pairs = 128 / tile.shape.group_values;
    vint total = {0};
    UNROLL
    for (int pair = 0; pair < pairs; pair++)
        total +=
            dot_pairs(ready_at(tile, vector, READY_PAIRS + pair), splat_word_at(sums + 2 * pair));
    return pin(total);
}

/* A small block's totals start from what undoes the bias. */
INLINE void start_totals(struct block_tile tile, vint totals[][TILE_VECTORS]) {
    int bias = tile.shape.block_values == 32 ? total_bias(tile.shape) : 0;
    UNROLL
    for (int t = 0; t < tile.tokens; t++) {
        const struct input_block *input = input_of(tile, t);
        UNROLL
        for (int v = 0; v < tile.vectors; v++)
            totals[t][v] = bias ? (vint)splat_word_at(&input->offsets[bias == 8    ? 0
                                                                      : bias == 16 ? 1
                                                                                   : 2])
                                : (vint){0};
    }
}

/* The end of the reference's add_block. */
INLINE void add_totals(struct block_tile tile, vint totals[][TILE_VECTORS],
                       vfloat sums[][TILE_VECTORS]) {
    struct shape shape = tile.shape;
    UNROLL
    for (int t = 0; t < tile.tokens; t++) {
        const struct input_block *small = input_of(tile, t);
        const struct input_superblock *large = input_of(tile, t);
        vfloat scale = splat(shape.block_values == 32 ? small->scale : large->scale);
        UNROLL
        for (int v = 0; v < tile.vectors; v++) {
            if (shape.block_values == 256 && total_bias(shape))
                totals[t][v] += pair_products(tile, t, v);
            vfloat weight_scale = (vfloat)ready_at(tile, v, READY_SCALE(shape));
            sums[t][v] = fused(to_floats(totals[t][v]), weight_scale * scale, sums[t][v]);
            if (!shape.has_mins)
                continue;
            vfloat minimums =
                shape.block_values == 32 ? splat(small->sum) : to_floats(pair_products(tile, t, v));
            vfloat min_scale = (vfloat)ready_at(tile, v, READY_MIN_SCALE(shape));
            sums[t][v] = fused(minimums, min_scale * scale, sums[t][v]);
        }
    }
}

INLINE void prefetch_lines(const uint8_t *bytes, size_t lines) {
    UNROLL
    for (size_t line = 0; line < lines; line++)
        __builtin_prefetch(bytes + line * CACHE_LINE, 0, 2);
}

INLINE size_t input_block_bytes(struct shape shape) {
    return shape.block_values == 32 ? sizeof(struct input_block) : sizeof(struct input_superblock);
}

/* Multiplies each chunk as it is unpacked, so that it never leaves the registers. */
INLINE void add_packed_block(struct packed in, unpacker *unpack, struct shape shape,
                             size_t block_bytes, const uint8_t *input,
                             vfloat sums[][TILE_VECTORS]) {
    /* Each chunk asks for its share of the memory ahead. A block is not read in order, and its
     * requests come in bursts, so a larger one must ask further on. */
    size_t share = LANES * block_bytes / chunk_count(shape);
    const uint8_t *ahead =
        in.block + PREFETCH_DISTANCE + (2 * PANEL_ROWS + in.first_row) * block_bytes;
    vword ready[READY_VECTORS(MAX_BLOCK_VALUES)];
    vint totals[1][TILE_VECTORS];
    struct block_tile tile = {shape, 1, 1, ready, &input, 0};
    size_t chunks = chunk_count(shape);
    start_totals(tile, totals);
    UNROLL
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        prefetch_lines(ahead + chunk * share, (share + CACHE_LINE - 1) / CACHE_LINE);
        make_ready((struct packed){in.block, in.first_row, chunk}, unpack, shape, ready);
        add_chunk(tile, 8 * (int)chunk, totals);
    }
    add_totals(tile, totals, sums);
}

INLINE void multiply_one(unpacker *unpack, struct shape shape, size_t block_bytes,
                         const uint8_t *panels, size_t panel_count, size_t blocks,
                         const uint8_t *input, float *out) {
    for (size_t panel = 0; panel < panel_count; panel++, out += PANEL_ROWS) {
        vfloat sums[GROUP_VECTORS][TILE_VECTORS] = {0};
        for (size_t block = 0; block < blocks; block++, panels += PANEL_ROWS * block_bytes)
            for (size_t v = 0; v < GROUP_VECTORS; v++)
                add_packed_block((struct packed){panels, v * LANES, 0}, unpack, shape, block_bytes,
                                 input + block * input_block_bytes(shape), &sums[v]);
        for (size_t v = 0; v < GROUP_VECTORS; v++)
            store_floats(out + v * LANES, sums[v][0]);
    }
}

/* Lays a band out in the order that multiply_tile reads it. */
INLINE void unpack_band(unpacker *unpack, struct shape shape, size_t block_bytes,
                        const uint8_t *band, size_t blocks, vword *restrict ready) {
    size_t chunks = chunk_count(shape);
    for (size_t first = 0; first < BAND_ROWS; first += TILE_VECTORS * LANES) {
        for (size_t block = 0; block < blocks; block++) {
            for (size_t row = first; row < first + TILE_VECTORS * LANES; row += LANES) {
                size_t index = row / PANEL_ROWS * blocks + block;
                const uint8_t *bytes = band + index * PANEL_ROWS * block_bytes;
                UNROLL
                for (size_t chunk = 0; chunk < chunks; chunk++)
                    make_ready((struct packed){bytes, row % PANEL_ROWS, chunk}, unpack, shape,
                               ready);
                ready += READY_VECTORS(shape.block_values);
            }
        }
    }
}

/* Tokens from `first` on. Any past the tile's last repeat that one. */
INLINE void multiply_tokens(struct shape shape, const struct tile *work, size_t first, int tokens) {
    const uint8_t *inputs[TILE_TOKENS];
    UNROLL
    for (int t = 0; t < tokens; t++) {
        size_t token = first + (size_t)t < work->tokens ? first + (size_t)t : work->tokens - 1;
        inputs[t] = work->inputs + token * work->input_stride;
    }
    struct block_tile tile = {shape, TILE_VECTORS, tokens, work->weights, inputs, 0};
    for (size_t row = 0; row < BAND_ROWS; row += TILE_VECTORS * LANES) {
        vfloat sums[TILE_TOKENS][TILE_VECTORS] = {0};
        const uint8_t *prefetch = work->prefetch;
        for (size_t block = 0; block < work->blocks; block++) {
            tile.input_offset = block * input_block_bytes(shape);
            vint totals[TILE_TOKENS][TILE_VECTORS];
            start_totals(tile, totals);
            for (int word = 0; word < shape.block_values / 4; word += 8) {
                prefetch_lines(prefetch, TILE_PREFETCH_LINES);
                prefetch += work->prefetch_step;
                add_chunk(tile, word, totals);
            }
            add_totals(tile, totals, sums);
            tile.ready += TILE_VECTORS * READY_VECTORS(shape.block_values);
        }
        UNROLL
        for (int t = 0; t < tokens; t++) {
            UNROLL
            for (int v = 0; v < TILE_VECTORS; v++)
                store_floats(work->sums + (first + (size_t)t) * BAND_ROWS + row + v * LANES,
                             sums[t][v]);
        }
    }
}

INLINE void multiply_tile(struct shape shape, const struct tile *tile) {
    if (tile->tokens > TILE_TOKENS - 2)
        multiply_tokens(shape, tile, 0, TILE_TOKENS);
    else
        for (size_t first = 0; first < tile->tokens; first += 2)
            multiply_tokens(shape, tile, first, 2);
}

#endif
