/* How each kernel is called for comparison. A new kernel needs a function and a row here. */
#include "backend/cpu/check/cases.h"

#include "backend/cpu/scalar/formulas.h"
#include "base/memory.h"

static const uint16_t token_counts[] = {
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 19, SAMPLE_TOKENS, 0};
static const uint16_t prompt_lengths[] = {1, 5, 12, 15, 16, 17, 31, 32, 33, 47, SAMPLE_INPUTS, 0};
static const uint16_t few_tokens[] = {2, 3, FEW_TOKENS, 0};
static const uint16_t panel_counts[] = {1, 2, 3, 4, 5, 6, SAMPLE_PANELS, 0};
static const uint16_t lengths[] = {1,  2,  3,  7,  8,   9,   15,  16,  17,   24,   31, 32,
                                   33, 48, 64, 80, 100, 128, 172, 256, 2307, 2304, 0};
static const uint16_t span_cases[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, SPAN_CASES, 0};
static const uint16_t whole_groups[] = {16, 48, 128, 768, 0};
static const uint16_t activation_widths[] = {16, 48, 128, RESULT_FLOATS / ACTIVATIONS / 16 * 16, 0};
static const uint16_t state_sizes[] = {16, 32, 48, 80, 64, 0};
static const uint16_t whole_blocks[] = {32, 64, 96, 576, 4096, 0};
static const uint16_t whole_superblocks[] = {256, 512, 768, 4096, 0};

/* Short rows, but for the size that is timed. */
static size_t block_count(const struct sample *in, size_t size, size_t timed_size) {
    return size == timed_size ? SAMPLE_COLUMNS / in->type->block_values : 1 + size % 3;
}

static size_t multiply_one(const struct kernels *kernels, const struct sample *in, size_t panels,
                           float *out) {
    size_t blocks = block_count(in, panels, SAMPLE_PANELS);
    kernels->for_type(in->type)->multiply_one(in->type, in->panels, panels, blocks,
                                              in->inputs + panels * SAMPLE_INPUT_STRIDE, out);
    return panels * PANEL_ROWS * blocks * in->type->block_values;
}

static size_t multiply_band(const struct block_kernels *matmuls, const struct sample *in,
                            size_t tokens, size_t blocks, float *out) {
    _Alignas(64) float sums[MAX_TILE_TOKENS * BAND_ROWS] = {0};
    struct tile tile = {.weights = in->unpacked,
                        .blocks = blocks,
                        .input_stride = SAMPLE_INPUT_STRIDE,
                        .sums = sums,
                        .prefetch = in->panels};
    matmuls->unpack(in->type, in->panels, tile.blocks, in->unpacked);
    for (size_t token = 0; token < tokens; token += tile.tokens) {
        tile.tokens = min_size(matmuls->tile_tokens, tokens - token);
        tile.inputs = in->inputs + token * SAMPLE_INPUT_STRIDE;
        matmuls->multiply_tile(in->type, &tile);
        memcpy(out + token * BAND_ROWS, sums, tile.tokens * BAND_ROWS * sizeof(float));
    }
    return tokens * BAND_ROWS * tile.blocks * in->type->block_values;
}

static size_t multiply_tiles(const struct kernels *kernels, const struct sample *in, size_t tokens,
                             float *out) {
    return multiply_band(kernels->for_type(in->type), in, tokens,
                         block_count(in, tokens, SAMPLE_TOKENS), out);
}

/* The last tile of a prompt may have any length. */
static size_t multiply_prompt(const struct kernels *kernels, const struct sample *in, size_t tokens,
                              float *out) {
    return multiply_band(kernels_for(kernels, in->type, SIZE_MAX), in, tokens,
                         block_count(in, tokens, SAMPLE_INPUTS), out);
}

/* Where there is no such kernel, as in portable C, the tokens go one at a time. */
static size_t multiply_few(const struct kernels *kernels, const struct sample *in, size_t tokens,
                           float *out) {
    const struct block_kernels *matmuls = kernels->for_type(in->type);
    _Alignas(64) float sums[FEW_TOKENS * BAND_ROWS];
    size_t blocks = block_count(in, tokens, FEW_TOKENS);
    if (matmuls->multiply_few)
        matmuls->multiply_few(&(struct tile){in->panels, blocks, in->inputs, SAMPLE_INPUT_STRIDE,
                                             tokens, sums, in->panels, 0});
    for (size_t t = 0; !matmuls->multiply_few && t < tokens; t++)
        matmuls->multiply_one(in->type, in->panels, BAND_ROWS / PANEL_ROWS, blocks,
                              in->inputs + t * SAMPLE_INPUT_STRIDE, sums + t * BAND_ROWS);
    memcpy(out, sums, tokens * BAND_ROWS * sizeof(float));
    return tokens * BAND_ROWS * blocks * in->type->block_values;
}

static size_t multiply_floats(const struct kernels *kernels, const struct sample *in, size_t rows,
                              float *out) {
    size_t group_bytes = PANEL_ROWS * in->type->block_bytes, done = 0;
    for (size_t resume = 0; resume < 2; resume++) {
        /* Terms as weights lie, and then as the cache's values do. */
        struct float_matmul matmul = {
            .factors = in->values,
            .factor_stride = SAMPLE_COLUMNS,
            .rows = rows,
            .depth = rows == SAMPLE_TOKENS ? 128 : rows * 3 - 2,
            .terms = in->panels,
            .format = term_format_of(in->type),
            .groups = resume ? SAMPLE_PANELS : 1 + rows % SAMPLE_PANELS,
            .group_stride = resume ? group_bytes : group_bytes * SAMPLE_COLUMNS,
            .depth_stride = resume ? group_bytes * SAMPLE_PANELS : group_bytes,
            .sums = out + resume * RESULT_FLOATS / 2,
            .sum_stride = (SAMPLE_PANELS + 1) * PANEL_ROWS,
            .resume = resume};
        kernels->multiply_floats(&matmul);
        done += rows * matmul.depth * matmul.groups * PANEL_ROWS;
    }
    return done;
}

void measure_rows(const struct kernels *kernels, const struct sample *in, size_t columns,
                  uint8_t *multipliers) {
    for (size_t row = 0; row < FLOAT_ROWS; row += PANEL_ROWS)
        kernels->measure_panel(in->panels + row * type_bytes(in->type, columns),
                               term_format_of(in->type), columns, multipliers + 2 * row);
}

static size_t multiply_i16(const struct kernels *kernels, const struct sample *in, size_t tokens,
                           float *out) {
    _Alignas(64) uint8_t rounded[ROUNDED_BLOCK_BYTES], multipliers[2 * FLOAT_ROWS];
    struct i16_matmul matmul = {.panels = in->panels,
                                .rows = PANEL_ROWS * (4 - tokens % 4),
                                .columns = tokens == SAMPLE_TOKENS ? SAMPLE_COLUMNS : 48 * tokens,
                                .format = term_format_of(in->type),
                                .multipliers = multipliers,
                                .inputs = in->inputs,
                                .input_stride = SAMPLE_INPUT_STRIDE,
                                .tokens = tokens,
                                .sums = out,
                                .rounded = rounded};
    if (tokens == SAMPLE_TOKENS) /* it is timed */
        matmul.multipliers = in->multipliers;
    else
        measure_rows(kernels, in, matmul.columns, multipliers);
    kernels->multiply_i16(&matmul);
    return tokens * matmul.rows * matmul.columns;
}

static size_t finish(const struct kernels *kernels, const struct sample *in, size_t rows,
                     float *out) {
    static const enum combine combines[] = {COMBINE_STORE, COMBINE_ADD, COMBINE_MULTIPLY};
    size_t width = rows == 5 ? 21 : 16 * (1 + rows % 4), stride = width + 16;
    uint32_t reversed[SAMPLE_TOKENS];
    for (size_t i = 0; i < rows; i++)
        reversed[i] = (uint32_t)(rows - 1 - i);
    for (size_t i = 0; i < COUNT_OF(combines); i++)
        kernels->finish(
            &(struct epilogue){.sums = in->values,
                               .bias = rows % 2 ? in->others : NULL,
                               .out = out + i * rows * stride,
                               .rows = rows,
                               .width = width,
                               .sum_stride = width,
                               .out_stride = stride,
                               .combine = combines[i],
                               .activation = rows / 2 % 2 ? ACTIVATION_SILU : ACTIVATION_NONE,
                               .factors = rows % 3 == 1 ? in->others : NULL,
                               .out_rows = rows % 3 == 1 ? reversed : NULL});
    return COUNT_OF(combines) * rows * width;
}

static size_t activate(const struct kernels *kernels, const struct sample *in, size_t count,
                       float *out) {
    for (enum activation activation = 0; activation < ACTIVATIONS; activation++)
        kernels->finish(&(struct epilogue){.sums = in->values + count,
                                           .out = out + activation * count,
                                           .rows = 1,
                                           .width = count,
                                           .activation = activation,
                                           .limit = count == 16 ? 7 : 0.9f});
    return ACTIVATIONS * count;
}

static size_t convolve(const struct kernels *kernels, const struct sample *in, size_t count,
                       float *out) {
    enum { TOKENS = 5 };
    struct convolution convolution = {.count = count,
                                      .conv_weights = in->values,
                                      .bias = count < 128 ? in->others : NULL,
                                      .is_linear = count == 16 || count == 128,
                                      .earlier = out + TOKENS * count,
                                      .tap_count = count == 16 ? 2 : 4,
                                      .tap_stride = count + 16,
                                      .earlier_stride = count + 32};
    for (size_t token = 0; token < TOKENS; token++) {
        convolution.values = out + token * count;
        kernels->convolve(&convolution);
    }
    return TOKENS * count;
}

static size_t recur(const struct kernels *kernels, const struct sample *in,
                    enum recurrence_rule rule, size_t size, float *out) {
    enum { MAX_SIZE = 80, MAX_TOKENS = MAX_SIZE / 8 };
    size_t tokens = size == 16 ? 1 : size / 8, stride = rule == RULE_CHANNEL_DELTA ? 2 * size : 1;
    float decays[MAX_TOKENS * 2 * MAX_SIZE], betas[MAX_TOKENS];
    for (size_t i = 0; i < tokens * stride; i++)
        decays[i] = 0.9f / (float)(i % 13 + 1);
    for (size_t i = 0; i < tokens; i++)
        betas[i] = decays[i] / (float)size;
    size_t channels = size == 48 ? 32 : size; /* a slice must leave the rest alone */
    kernels->delta_rule(&(struct delta_steps){.rule = rule,
                                              .state = out,
                                              .size = size,
                                              .channels = channels,
                                              .tokens = tokens,
                                              .queries = in->values,
                                              .keys = in->values + size,
                                              .values = in->values + 2 * size,
                                              .decays = decays,
                                              .betas = betas,
                                              .out = out + size * size,
                                              .query_stride = SAMPLE_COLUMNS,
                                              .key_stride = SAMPLE_COLUMNS / 2,
                                              .value_stride = SAMPLE_COLUMNS / 4,
                                              .out_stride = size + 16,
                                              .decay_stride = stride});
    return (rule == RULE_ADDITIVE ? 3 : 4) * tokens * size * channels;
}

static size_t delta_rule(const struct kernels *kernels, const struct sample *in, size_t size,
                         float *out) {
    return recur(kernels, in, RULE_DELTA, size, out);
}

static size_t channel_delta_rule(const struct kernels *kernels, const struct sample *in,
                                 size_t size, float *out) {
    return recur(kernels, in, RULE_CHANNEL_DELTA, size, out);
}

static size_t additive_rule(const struct kernels *kernels, const struct sample *in, size_t size,
                            float *out) {
    return recur(kernels, in, RULE_ADDITIVE, size, out);
}

static size_t quantize_blocks(const struct kernels *kernels, const struct sample *in, size_t count,
                              float *out) {
    kernels->quantize_blocks(in->values, count, (void *)out);
    return count;
}

static size_t quantize_superblocks(const struct kernels *kernels, const struct sample *in,
                                   size_t count, float *out) {
    kernels->quantize_superblocks(in->values, count, (void *)out);
    return count;
}

static size_t quantize_i16(const struct kernels *kernels, const struct sample *in, size_t count,
                           float *out) {
    enum { STARTS = 9 }; /* so that wide-ranging values are tried at each of their sizes */
    for (size_t i = 0; i < STARTS; i++)
        out[i] = kernels->quantize_i16(in->values + 256 * i, count,
                                       (int16_t *)(out + STARTS) + i * count);
    return STARTS * count;
}

/* Heads of odd sizes start anywhere, so these get arrays that are not aligned. */

static size_t rms_norm(const struct kernels *kernels, const struct sample *in, size_t count,
                       float *out) {
    kernels->rms_norm(in->values + 1, in->others, count, 1e-6f, out + 1);
    kernels->rms_norm(out + count + 2, count % 3 ? in->others : NULL, count, 1e-5f,
                      out + count + 2);
    return 2 * count;
}

static size_t layer_norm(const struct kernels *kernels, const struct sample *in, size_t count,
                         float *out) {
    kernels->layer_norm(in->values + 1, in->others, in->others + count, count, 1e-12f, out + 1);
    kernels->layer_norm(out + count + 2, in->others, NULL, count, 1e-5f, out + count + 2);
    return 2 * count;
}

static size_t rotate(const struct kernels *kernels, const struct sample *in, size_t size,
                     float *out) {
    size_t count = round_up(size, 2);
    memcpy(out + 1, in->others, 2 * count * sizeof(float));
    kernels->rotate(out + 1, in->values, count, false);
    kernels->rotate(out + 1 + count, in->values, count, true);
    return 2 * count;
}

static size_t scale(const struct kernels *kernels, const struct sample *in, size_t count,
                    float *out) {
    kernels->scale(in->values + 1, count, in->others[count], out + 1);
    return count;
}

static size_t blend(const struct kernels *kernels, const struct sample *in, size_t count,
                    float *out) {
    kernels->blend(in->values + 1, count, in->others[count], 0.3f, out + 1);
    return count;
}

static size_t to_f16(const struct kernels *kernels, const struct sample *in, size_t count,
                     float *out) {
    kernels->to_f16(in->values + 1, count, (uint8_t *)out + 2);
    return count;
}

static size_t maximum(const struct kernels *kernels, const struct sample *in, size_t count,
                      float *out) {
    enum { STARTS = 32 }; /* so that the largest value falls in each lane, and in the tail */
    for (size_t i = 0; i < STARTS; i++)
        out[i] = kernels->maximum(in->values + i, count);
    return STARTS * count;
}

static size_t exp_sum(const struct kernels *kernels, const struct sample *in, size_t count,
                      float *out) {
    out[0] = kernels->exp_sum(in->values + 1, count, in->others[count], out + 1);
    return count;
}

const struct kernel_case kernel_cases[] = {
    {"multiply_one", multiply_one, panel_counts, TAKES_BLOCKS, 0},
    {"multiply_few", multiply_few, few_tokens, TAKES_BLOCKS, 0},
    {"multiply_tile", multiply_tiles, token_counts, TAKES_BLOCKS, 0},
    {"multiply_tile, AMX", multiply_prompt, prompt_lengths, TAKES_BLOCKS, NEEDS_MATRIX_UNIT},
    {"multiply_floats", multiply_floats, token_counts, TAKES_FLOATS, 0},
    {"multiply_i16", multiply_i16, token_counts, TAKES_FLOATS, NEEDS_16_BITS},
    {"attention, i16", attend_i16, span_cases, TAKES_NO_WEIGHTS, 0},
    {"attention, q8_0", attend_q8, span_cases, TAKES_NO_WEIGHTS, 0},
    {"finish", finish, token_counts, TAKES_NO_WEIGHTS, 0},
    {"finish, activations", activate, activation_widths, TAKES_NO_WEIGHTS, 0},
    {"convolve", convolve, whole_groups, TAKES_NO_WEIGHTS, 0},
    {"delta_rule", delta_rule, state_sizes, TAKES_NO_WEIGHTS, 0},
    {"delta_rule, by channel", channel_delta_rule, state_sizes, TAKES_NO_WEIGHTS, 0},
    {"delta_rule, additive", additive_rule, state_sizes, TAKES_NO_WEIGHTS, 0},
    {"quantize_blocks", quantize_blocks, whole_blocks, TAKES_NO_WEIGHTS, WRITES_BYTES},
    {"quantize_superblocks", quantize_superblocks, whole_superblocks, TAKES_NO_WEIGHTS,
     WRITES_BYTES},
    {"quantize_i16", quantize_i16, whole_groups, TAKES_NO_WEIGHTS, WRITES_BYTES},
    {"rms_norm", rms_norm, lengths, TAKES_NO_WEIGHTS, 0},
    {"layer_norm", layer_norm, lengths, TAKES_NO_WEIGHTS, 0},
    {"rotate", rotate, lengths, TAKES_NO_WEIGHTS, 0},
    {"scale", scale, lengths, TAKES_NO_WEIGHTS, 0},
    {"blend", blend, lengths, TAKES_NO_WEIGHTS, 0},
    {"to_f16", to_f16, lengths, TAKES_NO_WEIGHTS, WRITES_BYTES},
    {"maximum", maximum, lengths, TAKES_NO_WEIGHTS, 0},
    {"exp_sum", exp_sum, lengths, TAKES_NO_WEIGHTS, 0},
    {0}};
