/* The reference for matmuls. */
#include "backend/cpu/scalar/formulas.h"

/* Adds one block's product to a row's running sum. This is the formula for every quantized type. */
static float add_block(const struct weight_type *type, const struct unpacked_block *weights,
                       const void *input, size_t block, float sum) {
    const int8_t *values;
    float scale;
    if (type->block_values == 32) {
        const struct input_block *in = (const struct input_block *)input + block;
        values = in->values, scale = in->scale;
    } else {
        const struct input_superblock *in = (const struct input_superblock *)input + block;
        values = in->values, scale = in->scale;
    }

    int32_t products = 0, minimums = 0;
    for (size_t start = 0; start < type->block_values; start += 16) {
        int32_t dot = 0, input_sum = 0;
        for (size_t i = 0; i < 16; i++) {
            dot += weights->values[start + i] * values[start + i];
            input_sum += values[start + i];
        }
        size_t group = type->group_values == 16 ? start / 16 : start / 32;
        products += weights->group_scales[group] * dot;
        if (type->has_mins)
            minimums += weights->group_mins[group] * input_sum;
    }
    sum = fmaf((float)products, weights->scale * scale, sum);
    return type->has_mins ? fmaf((float)minimums, weights->min_scale * scale, sum) : sum;
}

static void unpack_block(const struct weight_type *type, const uint8_t *panels, size_t blocks,
                         size_t row, size_t block, struct unpacked_block *weights) {
    uint8_t bytes[MAX_BLOCK_BYTES];
    size_t index = row / PANEL_ROWS * blocks + block;
    panel_extract(type, panels + index * PANEL_ROWS * type->block_bytes, row % PANEL_ROWS, 1,
                  bytes);
    type->unpack(bytes, weights);
}

static void multiply_one(const struct weight_type *type, const uint8_t *panels, size_t panel_count,
                         size_t blocks, const void *input, float *sums) {
    for (size_t row = 0; row < panel_count * PANEL_ROWS; row++) {
        sums[row] = 0;
        for (size_t block = 0; block < blocks; block++) {
            struct unpacked_block weights;
            unpack_block(type, panels, blocks, row, block, &weights);
            sums[row] = add_block(type, &weights, input, block, sums[row]);
        }
    }
}

static void unpack(const struct weight_type *type, const uint8_t *band, size_t blocks,
                   void *weights) {
    struct unpacked_block *next = weights;
    for (size_t row = 0; row < BAND_ROWS; row++)
        for (size_t block = 0; block < blocks; block++)
            unpack_block(type, band, blocks, row, block, next++);
}

static void multiply_tile(const struct weight_type *type, const struct tile *tile) {
    for (size_t token = 0; token < tile->tokens; token++) {
        const struct unpacked_block *weights = tile->weights;
        for (size_t row = 0; row < BAND_ROWS; row++) {
            float sum = 0;
            for (size_t block = 0; block < tile->blocks; block++)
                sum = add_block(type, weights++, tile->inputs + token * tile->input_stride, block,
                                sum);
            tile->sums[token * BAND_ROWS + row] = sum;
        }
    }
}

static const struct block_kernels *for_type(const struct weight_type *type) {
    static const struct block_kernels any_type = {.multiply_one = multiply_one,
                                                  .unpack = unpack,
                                                  .multiply_tile = multiply_tile,
                                                  .unpacked_block_bytes =
                                                      BAND_ROWS * sizeof(struct unpacked_block),
                                                  .tile_tokens = MAX_TILE_TOKENS};
    (void)type;
    return &any_type;
}

static float load_term(const struct float_matmul *matmul, size_t k, size_t i) {
    const uint8_t *group = matmul->terms + i / 16 * matmul->group_stride + k * matmul->depth_stride;
    size_t lane = i % 16;
    if (matmul->format == TERMS_F32)
        return float_from_bits(load_le32(group + 4 * lane));
    if (matmul->format == TERMS_F16)
        return f16_to_float(load_le16(group + 2 * lane));
    if (matmul->format == TERMS_BF16)
        return bf16_to_float(load_le16(group + 2 * lane));
    size_t scale = matmul->format == TERMS_SCALED_KEYS ? k / 32 * PAGE_POSITIONS + i
                                                       : i / 32 * PAGE_POSITIONS + k;
    return (float)(int8_t)group[lane] * f16_to_float(load_le16(matmul->scales + 2 * scale));
}

static void multiply_floats(const struct float_matmul *matmul) {
    for (size_t row = 0; row < matmul->rows && !matmul->resume; row++)
        memset(matmul->sums + row * matmul->sum_stride, 0, matmul->groups * 16 * sizeof(float));
    for (size_t group = 0; group < matmul->groups; group++) {
        for (size_t k = 0; k < matmul->depth; k++) {
            float terms[16];
            for (size_t lane = 0; lane < 16; lane++)
                terms[lane] = load_term(matmul, k, 16 * group + lane);
            for (size_t row = 0; row < matmul->rows; row++) {
                float factor = matmul->factors[row * matmul->factor_stride + k];
                float *sums = matmul->sums + row * matmul->sum_stride + 16 * group;
                for (size_t lane = 0; lane < 16; lane++)
                    sums[lane] = fmaf(factor, terms[lane], sums[lane]);
            }
        }
    }
}

void install_scalar_matmuls(struct kernels *kernels) {
    kernels->for_type = for_type;
    kernels->multiply_floats = multiply_floats;
}
