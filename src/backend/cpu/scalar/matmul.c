/* The reference for matmuls. */
#include "backend/cpu/scalar/formulas.h"
#include "quant/floats.h"

/* Adds the product of `count` of a block's values, from `first` on, to a row's running sum. This is
 * the formula for every quantized type. */
static float add_product(const struct weight_type *type, const struct unpacked_block *weights,
                         size_t first, size_t count, const int8_t *values, float scale, float sum) {
    int32_t products = 0, minimums = 0;
    for (size_t start = first; start < first + count; start += 16, values += 16) {
        int32_t dot = 0, input_sum = 0;
        for (size_t i = 0; i < 16; i++) {
            dot += weights->values[start + i] * values[i];
            input_sum += values[i];
        }
        size_t group = type->group_values == 16 ? start / 16 : start / 32;
        products += weights->group_scales[group] * dot;
        if (type->has_mins)
            minimums += weights->group_mins[group] * input_sum;
    }
    float own_scale = has_half_scales(type) ? weights->half_scales[first / 16] : weights->scale;
    sum = fmaf((float)products, own_scale * scale, sum);
    return type->has_mins ? fmaf((float)minimums, weights->min_scale * scale, sum) : sum;
}

/* A block of 256 is one product. A smaller one has a product for each group. */
static float add_block(const struct weight_type *type, const struct unpacked_block *weights,
                       const void *input, size_t block, float sum) {
    if (type->block_values == 256) {
        const struct input_superblock *in = (const struct input_superblock *)input + block;
        return add_product(type, weights, 0, 256, in->values, in->scale, sum);
    }
    for (size_t first = 0; first < type->block_values; first += type->group_values) {
        const struct input_block *in =
            (const struct input_block *)input + (block * type->block_values + first) / 32;
        sum = add_product(type, weights, first, type->group_values, in->values + first % 32,
                          in->scale, sum);
    }
    return sum;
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

static float load_term(enum term_format format, const uint8_t *group, size_t lane) {
    if (format == TERMS_F32)
        return float_from_bits(load_le32(group + 4 * lane));
    if (format == TERMS_F8)
        return e4m3_to_float(group[lane]);
    return (format == TERMS_F16 ? f16_to_float : bf16_to_float)(load_le16(group + 2 * lane));
}

static void multiply_floats(const struct float_matmul *matmul) {
    for (size_t row = 0; row < matmul->rows && !matmul->resume; row++)
        memset(matmul->sums + row * matmul->sum_stride, 0, matmul->groups * 16 * sizeof(float));
    for (size_t group = 0; group < matmul->groups; group++) {
        for (size_t k = 0; k < matmul->depth; k++) {
            float terms[16];
            for (size_t lane = 0; lane < 16; lane++)
                terms[lane] = load_term(
                    matmul->format,
                    matmul->terms + group * matmul->group_stride + k * matmul->depth_stride, lane);
            for (size_t row = 0; row < matmul->rows; row++) {
                float factor = matmul->factors[row * matmul->factor_stride + k];
                float *sums = matmul->sums + row * matmul->sum_stride + 16 * group;
                for (size_t lane = 0; lane < 16; lane++)
                    sums[lane] = fmaf(factor, terms[lane], sums[lane]);
            }
        }
    }
}

static float weight_at(const uint8_t *panels, enum term_format format, size_t columns, size_t row,
                       size_t column) {
    return load_term(
        format, panels + term_bytes(format) * PANEL_ROWS * (row / PANEL_ROWS * columns + column),
        row % PANEL_ROWS);
}

static void measure_panel(const uint8_t *panel, enum term_format format, size_t columns,
                          uint8_t *multipliers) {
    for (size_t row = 0; row < PANEL_ROWS; row++) {
        uint32_t largest = 0, longest = 0;
        for (size_t first = 0; first < columns; first += I16_BLOCK) {
            float squares = 0;
            for (size_t i = first; i < min_size(first + I16_BLOCK, columns); i++) {
                float weight = weight_at(panel, format, columns, row, i);
                squares = fmaf(weight, weight, squares);
                largest = larger_bits(largest, weight);
            }
            longest = larger_bits(longest, squares);
        }
        store_le16(multipliers + 2 * row,
                   row_multiplier(float_from_bits(largest), float_from_bits(longest)));
    }
}

/* A damaged row's numbers are arbitrary and may overflow, but its result is NaN. */
static void multiply_i16_row(const struct i16_matmul *matmul, size_t row) {
    float multiplier = bf16_to_float(load_le16(matmul->multipliers + 2 * row));
    float *sums = matmul->sums + row;
    for (size_t first = 0; first < matmul->columns; first += I16_BLOCK) {
        size_t count = min_size(I16_BLOCK, matmul->columns - first);
        int16_t numbers[I16_BLOCK];
        for (size_t i = 0; i < count; i++) {
            float weight =
                weight_at(matmul->panels, matmul->format, matmul->columns, row, first + i);
            numbers[i] = (int16_t)float_to_bits(fmaf(weight, multiplier, INTEGER_ROUNDER));
        }
        for (size_t token = 0; token < matmul->tokens; token++) {
            const struct input_i16_block *input =
                (const struct input_i16_block *)(matmul->inputs + token * matmul->input_stride) +
                first / I16_BLOCK;
            uint32_t total = 0;
            for (size_t i = 0; i < count; i++)
                total += (uint32_t)(numbers[i] * input->values[i]);
            float *sum = sums + token * matmul->rows;
            *sum = fmaf((float)(int32_t)total, input->scale * (1 / multiplier), *sum);
        }
    }
}

static void multiply_i16(const struct i16_matmul *matmul) {
    memset(matmul->sums, 0, matmul->tokens * matmul->rows * sizeof(float));
    for (size_t row = 0; row < matmul->rows; row++)
        multiply_i16_row(matmul, row);
}

void install_scalar_matmuls(struct kernels *kernels) {
    kernels->for_type = for_type;
    kernels->multiply_floats = multiply_floats;
    kernels->multiply_i16 = multiply_i16;
    kernels->measure_panel = measure_panel;
}
