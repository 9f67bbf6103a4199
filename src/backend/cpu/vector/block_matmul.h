/* Matmuls of quantized weights, for any shape of block. */
#ifndef QUERN_BACKEND_CPU_VECTOR_BLOCK_MATMUL_H
#define QUERN_BACKEND_CPU_VECTOR_BLOCK_MATMUL_H

#include "backend/cpu/vector/ready_blocks.h"

/* An instruction that takes several tokens at once needs its own layout and step for tiles. */
#ifndef OWN_TILE_STEP
/* Follows make_ready. */
INLINE void arrange_for_tiles(struct shape shape, size_t chunk, vword *ready) {
    (void)shape, (void)chunk, (void)ready;
}

INLINE void add_tile_chunk(struct block_tile tile, int first, vint totals[][TILE_VECTORS]) {
    add_chunk(tile, first, totals);
}

/* Puts a block's totals as add_totals takes them. */
INLINE void arrange_totals(int tokens, vint totals[][TILE_VECTORS]) {
    (void)tokens, (void)totals;
}
#endif

/* A tile's weights are used many times, so taking the bias off them is cheaper than undoing it. */
INLINE struct shape shape_in_tiles(struct shape shape) {
    if (DOT_IS_SIGNED && shape.bias) {
        shape.bias_taken_off = shape.bias;
        shape.bias = 0;
        shape.bits--;
    }
    return shape;
}

INLINE size_t input_block_bytes(struct shape shape) {
    return shape.block_values == 32 ? sizeof(struct input_block) : sizeof(struct input_superblock);
}

/* Each chunk asks for its share of the memory ahead. */
INLINE void prefetch_share(const uint8_t *bytes, size_t share, size_t index) {
    size_t end = divide_up((index + 1) * share, CACHE_LINE);
    UNROLL
    for (size_t line = divide_up(index * share, CACHE_LINE); line < end; line++)
        prefetch_stream(bytes + line * CACHE_LINE);
}

/* Multiplies each chunk as it is unpacked, so that it never leaves the registers. */
INLINE void add_packed_superblock(struct packed in, unpacker *unpack, size_t block_bytes,
                                  const uint8_t *stream, struct block_tile tile,
                                  vfloat sums[][TILE_VECTORS], float *out) {
    size_t chunks = chunk_count(tile.shape);
    if (dot_run(tile.shape.bits) < tile.shape.group_values / 4)
        tile.shape = shape_in_tiles(tile.shape); /* signed weights have longer runs */
    /* Eight pairs would not fit in 16 registers until the end, where they also make a long chain.
     */
    bool undoes_bias_early = LANES < 16 && tile.shape.bias && tile.shape.group_values == 16;
    /* A block that is read out of order, or in passes, needs its end at its start. */
    bool is_in_order = tile.shape.is_in_order && LANES == PANEL_ROWS;
    const uint8_t *ahead = stream + (in.first_row + (is_in_order ? 0 : PANEL_ROWS)) * block_bytes;
    vword ready[READY_VECTORS(MAX_BLOCK_VALUES)];
    vint totals[FEW_TOKENS][TILE_VECTORS], scaled_sums[FEW_TOKENS] = {0};
    tile.ready = ready;
    start_totals(tile, totals);
    UNROLL
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        if (chunk && chunk % KEPT_CHUNKS(tile.shape) == 0)
            in.block = forget(in.block);
        prefetch_share(ahead, LANES * block_bytes / chunks, chunk);
        make_ready((struct packed){in.block, in.first_row, chunk}, unpack, tile.shape, ready);
        add_chunk(tile, 8 * (int)chunk, totals);
        UNROLL
        for (int t = 0; t < tile.tokens; t++) {
            vint *sum = DOT_IS_SIGNED ? &scaled_sums[t] : totals[t];
            if (undoes_bias_early)
                *sum = pin(add_pair_at(tile, t, 0, (int)chunk, *sum));
        }
    }
    make_scales_ready(in, unpack, tile.shape, ready);
    UNROLL
    for (int t = 0; t < tile.tokens; t++)
        totals[t][0] -= scaled_sums[t] * tile.shape.bias;
    if (undoes_bias_early)
        tile.shape.bias = 0;
    add_totals(tile, totals, sums, out + in.first_row);
}

/* The same for a block of under 256, which is `parts` blocks of its shape. The caller prefetches.
 */
INLINE void add_packed_parts(struct packed in, unpacker *unpack, size_t parts,
                             struct block_tile tile, vfloat sums[][TILE_VECTORS], float *out) {
    vword ready[READY_VECTORS(32)];
    vint totals[FEW_TOKENS][TILE_VECTORS];
    tile.ready = ready;
    UNROLL
    for (size_t part = 0; part < parts; part++) {
        in.chunk = part;
        tile.input_offset = in.chunk * sizeof(struct input_block);
        UNROLL
        for (int half = 0; half < 2; half++) {
            if (half && !is_halved(tile.shape))
                break;
            tile.half = half;
            start_totals(tile, totals);
            make_ready(in, unpack, tile.shape, ready);
            add_chunk(tile, 0, totals);
            make_scales_ready(in, unpack, tile.shape, ready);
            add_totals(tile, totals, sums, out + in.first_row);
        }
    }
}

/* The size of a type's packed block. */
struct packing {
    size_t values, bytes;
};

INLINE void add_packed_block(struct packed in, unpacker *unpack, struct packing packing,
                             const uint8_t *stream, struct block_tile tile,
                             vfloat sums[][TILE_VECTORS], float *out) {
    if (packing.values == 256)
        add_packed_superblock(in, unpack, packing.bytes, stream, tile, sums, out);
    else
        add_packed_parts(in, unpack, packing.values / 32, tile, sums, out);
}

INLINE void prefetch_small_block(struct shape shape, const uint8_t *block, size_t block_bytes) {
    if (shape.block_values == 32)
        prefetch_share(forget(block), PANEL_ROWS * block_bytes, 0);
}

/* Multiplies panels as they lie, by a constant number of tokens. Each token's sums are BAND_ROWS
 * after the last one's. Prefetching keeps ahead of `stream`, which takes a step for each block. */
INLINE void multiply_packed(unpacker *unpack, struct packing packing, struct shape shape,
                            const uint8_t *panels, size_t panel_count, size_t blocks, int tokens,
                            const uint8_t *first_input, size_t input_stride, const uint8_t *stream,
                            size_t stream_step, float *out) {
    bool sums_wait = sums_wait_in_output(shape) || tokens * GROUP_VECTORS > 4;
    for (size_t panel = 0; panel < panel_count; panel++, out += PANEL_ROWS) {
        vfloat sums[GROUP_VECTORS][FEW_TOKENS][TILE_VECTORS] = {0};
        const uint8_t *inputs[FEW_TOKENS];
        UNROLL
        for (size_t t = 0; t < (size_t)tokens; t++) {
            inputs[t] = first_input + t * input_stride;
            if (sums_wait)
                memset(out + t * BAND_ROWS, 0, PANEL_ROWS * sizeof *out);
        }
        for (size_t block = 0; block < blocks;
             block++, panels += PANEL_ROWS * packing.bytes, stream += stream_step) {
            struct block_tile tile = {shape, 1, tokens, NULL, inputs, 0, 0};
            prefetch_small_block(shape, stream, packing.bytes);
            if (sums_wait) {
                for (size_t row = 0; row < PANEL_ROWS; row += LANES) {
                    UNROLL
                    for (int t = 0; t < tokens; t++)
                        inputs[t] = tokens > 1 ? forget(inputs[t]) : inputs[t];
                    add_packed_block((struct packed){panels, row, 0}, unpack, packing, stream, tile,
                                     NULL, out);
                }
            } else {
                UNROLL
                for (size_t v = 0; v < GROUP_VECTORS; v++)
                    add_packed_block((struct packed){panels, v * LANES, 0}, unpack, packing, stream,
                                     tile, sums[v], out);
            }
            UNROLL
            for (int t = 0; t < tokens; t++)
                inputs[t] += packing.values / (size_t)shape.block_values * input_block_bytes(shape);
        }
        UNROLL
        for (size_t i = 0; i < (size_t)tokens * GROUP_VECTORS; i++)
            if (!sums_wait)
                store_floats(out + i / GROUP_VECTORS * BAND_ROWS + i % GROUP_VECTORS * LANES,
                             sums[i % GROUP_VECTORS][i / GROUP_VECTORS][0]);
    }
}

INLINE void multiply_few(unpacker *unpack, struct packing packing, struct shape shape,
                         const struct tile *work) {
    size_t step = work->prefetch_step * (packing.values / 32) * PANEL_ROWS / BAND_ROWS;
#define MULTIPLY_BAND(tokens)                                                                      \
    multiply_packed(unpack, packing, shape, work->weights, BAND_ROWS / PANEL_ROWS, work->blocks,   \
                    tokens, work->inputs, work->input_stride, work->prefetch, step, work->sums)
    if (work->tokens == 2)
        MULTIPLY_BAND(2);
    else if (work->tokens == 3)
        MULTIPLY_BAND(3);
    else
        MULTIPLY_BAND(FEW_TOKENS);
}

/* Lays a band out in the order that multiply_tile reads it. */
INLINE void unpack_band(unpacker *unpack, struct packing packing, struct shape shape,
                        const uint8_t *band, size_t blocks, vword *restrict ready) {
    size_t chunks = chunk_count(shape), parts = packing.values / (size_t)shape.block_values;
    size_t size = READY_VECTORS(shape.block_values);
    for (size_t first = 0; first < BAND_ROWS; first += TILE_VECTORS * LANES) {
        for (size_t block = 0; block < blocks; block++, ready += parts * TILE_VECTORS * size) {
            for (size_t v = 0; v < TILE_VECTORS; v++) {
                size_t row = first + v * LANES, index = row / PANEL_ROWS * blocks + block;
                const uint8_t *bytes = band + index * PANEL_ROWS * packing.bytes;
                UNROLL
                for (size_t chunk = 0; chunk < parts * chunks; chunk++) {
                    struct packed in = {bytes, row % PANEL_ROWS, chunk};
                    vword *own = ready + (chunk / chunks * TILE_VECTORS + v) * size;
                    make_ready(in, unpack, shape, own);
                    arrange_for_tiles(shape, chunk % chunks, own);
                    if ((chunk + 1) % chunks == 0)
                        make_scales_ready(in, unpack, shape, own);
                }
            }
        }
    }
}

INLINE void store_sums(vfloat sums[][TILE_VECTORS], int tokens, float *out) {
    UNROLL
    for (int i = 0; i < tokens * TILE_VECTORS; i++)
        store_floats(out + i / TILE_VECTORS * BAND_ROWS + i % TILE_VECTORS * LANES,
                     sums[i / TILE_VECTORS][i % TILE_VECTORS]);
}

INLINE void add_half_or_whole(struct block_tile tile, bool is_first, const uint8_t **prefetch,
                              size_t prefetch_step, vfloat sums[][TILE_VECTORS], float *out) {
    vint totals[MAX_TOKENS_AT_ONCE][TILE_VECTORS];
    start_totals(tile, totals);
    for (int chunk = 0; chunk < tile.shape.block_values / 32; chunk++) {
        if (is_first)
            prefetch_on(prefetch, prefetch_step);
        add_tile_chunk(tile, 8 * chunk, totals);
    }
    arrange_totals(tile.tokens, totals);
    add_totals(tile, totals, sums, sums ? out : forget(out));
}

/* Takes some tokens through one block. The first pass also moves `prefetch` on. */
INLINE void add_pass(struct block_tile tile, bool is_first, const uint8_t **prefetch,
                     size_t prefetch_step, vfloat sums[][TILE_VECTORS], float *out) {
    if (!is_first)
        tile.ready = forget(tile.ready);
    add_half_or_whole(tile, is_first, prefetch, prefetch_step, sums, out);
    tile.half = 1;
    if (is_halved(tile.shape))
        add_half_or_whole(tile, false, prefetch, prefetch_step, sums, out);
}

/* Tokens past the tile's last repeat that one. */
INLINE void multiply_tokens(struct shape shape, const struct tile *work, size_t blocks,
                            int tokens) {
    const uint8_t *inputs[TILE_TOKENS];
    UNROLL
    for (int t = 0; t < tokens; t++)
        inputs[t] = work->inputs + min_size((size_t)t, work->tokens - 1) * work->input_stride;
    const vword *ready = work->weights;
    const uint8_t *prefetch = work->prefetch;
    size_t prefetch_step = divide_up(work->prefetch_step, BAND_ROWS / TILE_VECTORS / LANES);
    int max = PASS_TOKENS;
    if (shape.block_values == 32)
        max = SMALL_PASS_TOKENS;
    int pass_tokens = tokens < max ? tokens : max;
    bool sums_wait = sums_wait_in_output(shape) || TILE_FILLS_REGISTERS;
    for (size_t row = 0; row < BAND_ROWS; row += TILE_VECTORS * LANES) {
        vfloat sums[TILE_TOKENS][TILE_VECTORS] = {0};
        float *out = work->sums + row;
        UNROLL
        for (int t = 0; t < tokens; t++)
            if (sums_wait)
                memset(out + t * BAND_ROWS, 0, sizeof *sums);
        for (size_t block = 0; block < blocks; block++) {
            UNROLL
            for (int t = 0; t < tokens; t += pass_tokens)
                add_pass((struct block_tile){shape, TILE_VECTORS, pass_tokens, ready, inputs + t,
                                             block * input_block_bytes(shape), 0},
                         t == 0, &prefetch, prefetch_step, sums_wait ? NULL : sums + t,
                         out + t * BAND_ROWS);
            ready += TILE_VECTORS * READY_VECTORS(shape.block_values);
        }
        if (!sums_wait)
            store_sums(sums, tokens, out);
    }
}

INLINE void multiply_tile(const struct weight_type *type, struct shape shape,
                          const struct tile *tile) {
    size_t blocks = tile->blocks * (shape.block_values == 32 ? type->block_values / 32 : 1);
    if (tile->tokens > TILE_TOKENS / 2)
        multiply_tokens(shape, tile, blocks, TILE_TOKENS);
    else
        multiply_tokens(shape, tile, blocks, TILE_TOKENS / 2);
}

#endif
