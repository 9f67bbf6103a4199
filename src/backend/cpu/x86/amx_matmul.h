/* Matmuls of quantized weights on AMX. Include this after a lanes header and the instructions.
 *
 * A step multiplies 16 tokens by a band, over two blocks of 32 or one of 256, and fills four tiles
 * with exact totals: for each panel, those of the two blocks or of the two planes. The vector unit
 * scales them two steps later, between the tile instructions, so that neither waits. */
#ifndef QUERN_BACKEND_CPU_X86_AMX_MATMUL_H
#define QUERN_BACKEND_CPU_X86_AMX_MATMUL_H

#include "backend/cpu/x86/amx_weights.h"

#define STEP_TOKENS ((size_t)16)
#define TILE_ROW_BYTES 64
#define STEP_LAG 2

/* Tiles are never renamed, so inputs and weights alternate between two. */
enum { TOTALS = 0, INPUTS = 4, WEIGHTS = 6, TILES = 8 };

struct tile_config {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
};

/* The configuration belongs to the thread, where other code may change it. Loading one takes far
 * longer than looking at it. */
static void configure_tiles(size_t tokens, size_t columns) {
    struct tile_config wanted = {.palette = 1}, current = {0};
    for (int tile = 0; tile < TILES; tile++) {
        bool holds_inputs = tile >= INPUTS && tile < WEIGHTS;
        wanted.rows[tile] = (uint8_t)(tile < WEIGHTS ? tokens : columns / 4);
        wanted.row_bytes[tile] = (uint16_t)(holds_inputs ? columns : TILE_ROW_BYTES);
    }
    STTILECFG(&current);
    if (memcmp(&wanted, &current, sizeof wanted) != 0)
        LDTILECFG(&wanted);
}

/* Multiplies the tile `inputs` by both panels' weights, into the tile `totals` and the next. */
#define MULTIPLY_PANELS(instruction, totals, inputs, panels)                                       \
    do {                                                                                           \
        TILELOADD(WEIGHTS, (panels)[0], TILE_ROW_BYTES);                                           \
        instruction(totals, inputs, WEIGHTS);                                                      \
        TILELOADD(WEIGHTS + 1, (panels)[1], TILE_ROW_BYTES);                                       \
        instruction((totals) + 1, inputs, WEIGHTS + 1);                                            \
    } while (0)

#define MULTIPLY_BLOCK(half, inputs, stride, block)                                                \
    do {                                                                                           \
        TILEZERO(TOTALS + 2 * (half));                                                             \
        TILEZERO(TOTALS + 2 * (half) + 1);                                                         \
        TILELOADD(INPUTS + (half), inputs, stride);                                                \
        MULTIPLY_PANELS(TDPBSSD, TOTALS + 2 * (half), INPUTS + (half), (block)->values);           \
    } while (0)

#define MULTIPLY_PLANES(tile, inputs, stride, planes)                                              \
    do {                                                                                           \
        TILELOADD(tile, inputs, stride);                                                           \
        MULTIPLY_PANELS(TDPBSUD, TOTALS, tile, (planes)->low);                                     \
        MULTIPLY_PANELS(TDPBSSD, TOTALS + 2, tile, (planes)->high);                                \
    } while (0)

INLINE void zero_totals(void) {
    TILEZERO(TOTALS);
    TILEZERO(TOTALS + 1);
    TILEZERO(TOTALS + 2);
    TILEZERO(TOTALS + 3);
}

struct step_totals {
    _Alignas(64) int32_t halves[2][STEP_TOKENS][BAND_ROWS];
};

INLINE void store_totals(struct step_totals *out) {
    size_t stride = sizeof out->halves[0][0];
    TILESTORED(TOTALS, out->halves[0][0], stride);
    TILESTORED(TOTALS + 1, out->halves[0][0] + PANEL_ROWS, stride);
    TILESTORED(TOTALS + 2, out->halves[1][0], stride);
    TILESTORED(TOTALS + 3, out->halves[1][0] + PANEL_ROWS, stride);
}

struct amx_step {
    size_t block, token;
};

/* The tile's last step starts early, and repeats some tokens, so as to read none past the end. */
INLINE size_t first_token(const struct tile *work, struct amx_step step) {
    return min_size(step.token, work->tokens - min_size(STEP_TOKENS, work->tokens));
}

INLINE const void *inputs_at(const struct tile *work, size_t token) {
    return work->inputs + token * work->input_stride;
}

INLINE void multiply_half(struct shape shape, const struct tile *work, struct amx_step step,
                          size_t half) {
    size_t index = step.block + half;
    if (index == work->blocks)
        return;
    const struct input_block *inputs = inputs_at(work, first_token(work, step));
    const struct amx_block *block = (const struct amx_block *)work->weights + index;
    const int8_t *values = inputs[index >> is_halved(shape)].values;
    if (half)
        MULTIPLY_BLOCK(1, values, work->input_stride, block);
    else
        MULTIPLY_BLOCK(0, values, work->input_stride, block);
}

INLINE void multiply_quarter(const struct tile *work, struct amx_step step, size_t quarter) {
    const struct input_superblock *inputs = inputs_at(work, first_token(work, step));
    const struct amx_superblock *block = (const struct amx_superblock *)work->weights + step.block;
    const int8_t *values = inputs[step.block].values + 64 * quarter;
    if (quarter == 0)
        zero_totals();
    if (quarter % 2)
        MULTIPLY_PLANES(INPUTS + 1, values, work->input_stride, &block->quarters[quarter]);
    else
        MULTIPLY_PLANES(INPUTS, values, work->input_stride, &block->quarters[quarter]);
}

INLINE vfloat add_scaled(vfloat sums, vfloat totals, const float *weight_scales, float scale) {
    return fused(totals, load_floats(weight_scales) * splat(scale), sums);
}

/* The end of the reference's add_product, for one token and `count` blocks. */
INLINE void scale_blocks(struct shape shape, size_t count, const struct amx_block *restrict blocks,
                         const struct input_block *restrict inputs,
                         const struct step_totals *restrict totals, size_t slot,
                         float *restrict out) {
    UNROLL
    for (size_t row = 0; row < BAND_ROWS; row += LANES) {
        vfloat sums = load_floats(out + row);
        UNROLL
        for (size_t i = 0; i < count; i++) {
            sums = add_scaled(sums, to_floats((vint)load_words(totals->halves[i][slot] + row)),
                              blocks[i].band.scales + row, inputs[i >> is_halved(shape)].scale);
            if (shape.has_mins)
                sums = add_scaled(sums, splat(inputs[i].sum), blocks[i].band.min_scales + row,
                                  inputs[i].scale);
        }
        store_floats(out + row, sums);
    }
}

INLINE void scale_superblock(size_t min_pairs, const struct amx_superblock *restrict block,
                             const struct input_superblock *restrict input,
                             const struct step_totals *restrict totals, size_t slot,
                             float *restrict out) {
    const int16_t *input_sums = min_pairs == 8 ? input->sums_of_16 : input->sums_of_32;
    UNROLL
    for (size_t row = 0; row < BAND_ROWS; row += LANES) {
        vword products = load_words(totals->halves[0][slot] + row) +
                         (load_words(totals->halves[1][slot] + row) << 8);
        vfloat sums = add_scaled(load_floats(out + row), to_floats((vint)products),
                                 block->band.scales + row, input->scale);
        vint minimums = {0};
        UNROLL
        for (size_t pair = 0; pair < min_pairs; pair++)
            minimums =
                add_pair(minimums, load_words(block->min_pairs[pair] + row), input_sums, (int)pair);
        if (min_pairs)
            sums =
                add_scaled(sums, to_floats(minimums), block->band.min_scales + row, input->scale);
        store_floats(out + row, sums);
    }
}

/* Adds a step's totals to the sums of `count` of its tokens, from `offset` on. */
INLINE void scale_tokens(struct shape shape, const struct tile *work, struct amx_step step,
                         const struct step_totals *totals, size_t offset, size_t count) {
    size_t first = first_token(work, step), start = step.token + offset;
    for (size_t token = start; token < min_size(start + count, work->tokens); token++) {
        float *out = work->sums + token * BAND_ROWS;
        if (shape.block_values == 256) {
            const struct input_superblock *inputs = inputs_at(work, token);
            scale_superblock(shape.has_mins ? 128 / (size_t)shape.group_values : 0,
                             (const struct amx_superblock *)work->weights + step.block,
                             inputs + step.block, totals, token - first, out);
            continue;
        }
        const struct input_block *inputs = inputs_at(work, token);
        const struct amx_block *blocks = (const struct amx_block *)work->weights + step.block;
        inputs += step.block >> is_halved(shape);
        if (step.block + 1 < work->blocks)
            scale_blocks(shape, 2, blocks, inputs, totals, token - first, out);
        else
            scale_blocks(shape, 1, blocks, inputs, totals, token - first, out);
    }
}

/* Tokens vary fastest, so that weights come from the second-level cache once for all of them. */
INLINE struct amx_step next_step(const struct tile *work, struct amx_step step, size_t blocks) {
    return step.token + STEP_TOKENS < work->tokens
               ? (struct amx_step){step.block, step.token + STEP_TOKENS}
               : (struct amx_step){step.block + blocks, 0};
}

INLINE void multiply_steps(struct shape shape, struct tile work) {
    bool small = shape.block_values == 32;
    size_t step_blocks = small ? 2 : 1, parts = small ? 2 : 4, part_columns = small ? 32 : 64;
    struct step_totals totals[STEP_LAG];
    struct amx_step multiplying = {0, 0}, scaling = {0, 0};
    configure_tiles(min_size(STEP_TOKENS, work.tokens), part_columns);
    memset(work.sums, 0, work.tokens * BAND_ROWS * sizeof(float));
    for (size_t count = 0; scaling.block < work.blocks; count++) {
        bool more = multiplying.block < work.blocks;
        UNROLL
        for (size_t part = 0; part < parts; part++) {
            if (more && small)
                multiply_half(shape, &work, multiplying, part);
            else if (more)
                multiply_quarter(&work, multiplying, part);
            if (more && multiplying.token == 0) {
                const uint8_t *end = work.prefetch + part_columns / 32 * work.prefetch_step;
                for (const uint8_t *line = work.prefetch; line < end; line += CACHE_LINE)
                    __builtin_prefetch(line, 0, 2);
                work.prefetch = end;
            }
            if (count >= STEP_LAG)
                scale_tokens(shape, &work, scaling, &totals[count % STEP_LAG],
                             part * STEP_TOKENS / parts, STEP_TOKENS / parts);
        }
        if (more)
            store_totals(&totals[count % STEP_LAG]);
        multiplying = next_step(&work, multiplying, step_blocks);
        if (count >= STEP_LAG)
            scaling = next_step(&work, scaling, step_blocks);
    }
}

INLINE struct shape any_bits(int block_values, int group_values, bool has_mins) {
    return (struct shape){
        .block_values = block_values, .group_values = group_values, .has_mins = has_mins};
}

/* Once weights are unpacked, types differ only in their blocks and their minimums. */
static void amx_multiply_tile(const struct weight_type *type, const struct tile *tile) {
    bool is_small = type->block_values < 256;
    struct tile small = *tile; /* which counts amx_blocks */
    small.blocks *= type->block_values / type->group_values;
    small.prefetch_step = divide_up(tile->prefetch_step, 32 / type->group_values);
    if (has_half_scales(type))
        multiply_steps(any_bits(32, 16, false), small);
    else if (is_small && !type->has_mins)
        multiply_steps(any_bits(32, 32, false), small);
    else if (is_small)
        multiply_steps(any_bits(32, 32, true), small);
    else if (!type->has_mins)
        multiply_steps(any_bits(256, 32, false), *tile);
    else if (type->group_values == 32)
        multiply_steps(any_bits(256, 32, true), *tile);
    else
        multiply_steps(any_bits(256, 16, true), *tile);
}

/* Defines the unpacker's kernel UNPACKER_for_amx, and its table. */
#define DEFINE_AMX_KERNELS(id, unpacker, shape, block_values, block_bytes)                         \
    static void unpacker##_for_amx(const struct weight_type *type, const uint8_t *band,            \
                                   size_t blocks, void *weights) {                                 \
        (void)type;                                                                                \
        amx_unpack(unpacker, shape, (block_values) / 32, block_bytes, band, blocks, weights);      \
    }                                                                                              \
    static const struct block_kernels unpacker##_amx_kernels = {                                   \
        .unpack = unpacker##_for_amx,                                                              \
        .multiply_tile = amx_multiply_tile,                                                        \
        .unpacked_block_bytes =                                                                    \
            (block_values) == 256                                                                  \
                ? sizeof(struct amx_superblock)                                                    \
                : (block_values) / ((id) == TYPE_NVFP4 ? 16 : 32) * sizeof(struct amx_block),      \
        .tile_tokens = MAX_TILE_TOKENS};

BLOCK_TYPES(DEFINE_AMX_KERNELS)

#define AMX_KERNELS_CASE(id, unpacker, ...)                                                        \
    case id:                                                                                       \
        return &unpacker##_amx_kernels;

static const struct block_kernels *amx_for_type(const struct weight_type *type) {
    switch (type->id) {
        BLOCK_TYPES(AMX_KERNELS_CASE)
    default:
        return NULL; /* floats */
    }
}

static double amx_integer_peak(size_t rounds) {
    configure_tiles(STEP_TOKENS, TILE_ROW_BYTES);
    for (size_t round = 0; round < rounds; round++) {
        TDPBSSD(TOTALS, INPUTS, WEIGHTS);
        TDPBSSD(TOTALS + 1, INPUTS, WEIGHTS + 1);
        TDPBSSD(TOTALS + 2, INPUTS + 1, WEIGHTS);
        TDPBSSD(TOTALS + 3, INPUTS + 1, WEIGHTS + 1);
    }
    return (double)rounds * 4 * STEP_TOKENS * PANEL_ROWS * TILE_ROW_BYTES;
}

INLINE void install_amx_kernels(struct kernels *kernels) {
    kernels->for_prompts = amx_for_type;
    kernels->integer_peak = amx_integer_peak;
}

#endif
