/* The reference for everything but matmuls. */
#include "backend/cpu/scalar/formulas.h"

static uint32_t trial_costs(const float *values, float multiplier) {
    uint32_t costs = 0;
    for (size_t i = 0; multiplier != 0 && i < 32 * SCALE_TRIALS; i++) {
        float fine = multiplier * trial_factors[i / 32] * ERROR_STEPS;
        uint32_t steps = float_to_bits(fmaf(values[i % 32], fine, INTEGER_ROUNDER));
        costs += (uint32_t)error_costs[steps % ERROR_STEPS] << 8 * (i / 32);
    }
    return costs;
}

static float fitted_scale(const float *values, const int8_t *integers, float multiplier,
                          float scale) {
    int32_t errors = 0, squares = 0;
    for (size_t i = 0; multiplier != 0 && i < 32; i++) {
        float error = values[i] * multiplier - (float)integers[i];
        errors += integers[i] * (int32_t)rintf(error * ERROR_STEPS);
        squares += integers[i] * integers[i];
    }
    return FITTED_SCALE(scale, errors, squares);
}

static uint32_t larger_pair(uint32_t largest, const float *pair) {
    return larger_bits(larger_bits(larger_bits(largest, pair[0]), pair[1]), pair[0] + pair[1]);
}

static void round_values(const float *values, size_t count, float multiplier, int8_t *integers) {
    for (size_t i = 0; i < count; i++)
        integers[i] = (int8_t)(multiplier != 0 ? rintf(values[i] * multiplier) : 0);
}

static float quantize_block(const float *values, int8_t *integers) {
    uint32_t largest = 0;
    for (size_t i = 0; i < 32; i += 2)
        largest = larger_pair(largest, values + i);
    float scale, multiplier = input_scale(largest, &scale);
    multiplier = take_best_trial(trial_costs(values, multiplier), multiplier, &scale);
    round_values(values, 32, multiplier, integers);
    return fitted_scale(values, integers, multiplier, scale);
}

static float quantize_superblock(const float *values, int8_t *integers) {
    uint32_t largest = 0;
    float scale, sizes[16] = {0};
    for (size_t i = 0; i < 256; i++) {
        largest = larger_bits(largest, values[i]);
        sizes[i % 16] =
            float_from_bits(larger_pair(float_to_bits(sizes[i % 16]), values + i / 2 * 2));
    }
    round_values(values, 256, input_scale(superblock_bound(largest, sizes), &scale), integers);
    return scale;
}

static int32_t sum_bytes(const int8_t *bytes, size_t count) {
    int32_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += bytes[i];
    return sum;
}

static void quantize_blocks(const float *values, size_t count, struct input_block *block) {
    for (size_t i = 0; i < count; i += 32, block++) {
        block->scale = quantize_block(values + i, block->values);
        set_input_sum(block, sum_bytes(block->values, 32));
    }
}

static void quantize_superblocks(const float *values, size_t count,
                                 struct input_superblock *block) {
    for (size_t i = 0; i < count; i += 256, block++) {
        block->scale = quantize_superblock(values + i, block->values);
        for (size_t group = 0; group < 16; group++)
            block->sums_of_16[group] = (int16_t)sum_bytes(block->values + 16 * group, 16);
        for (size_t group = 0; group < 8; group++)
            block->sums_of_32[group] = (int16_t)sum_bytes(block->values + 32 * group, 32);
    }
}

static float quantize_i16(const float *values, size_t count, int16_t *numbers) {
    float squares[REDUCTION_LANES] = {0};
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        squares[i % REDUCTION_LANES] = fmaf(values[i], values[i], squares[i % REDUCTION_LANES]);
        largest = larger_bits(largest, values[i]);
    }
    float scale = scale_by_length(float_from_bits(largest), tree_sum(squares));
    for (size_t i = 0; i < count; i++)
        numbers[i] = (int16_t)(scale > 0 ? rintf(values[i] * (1 / scale)) : 0);
    return scale;
}

static float gelu(float x) {
    float size = fabsf(x), t = 1 / fmaf(size, GELU_ERFC_SLOPE, 1), sum = gelu_coefficients[0];
    for (int i = 1; i < GELU_ERFC_TERMS; i++)
        sum = fmaf(sum, t, gelu_coefficients[i]);
    return fmaf(-size, sum * t * reference_exp(x * x * -0.5f), 0 > x ? 0 : x);
}

static float activate(float x, enum activation activation, float limit) {
    float capped = limit < x ? limit : x;
    switch (activation) {
    case ACTIVATION_SILU:
        return times_sigmoid(x, x);
    case ACTIVATION_SIGMOID:
        return times_sigmoid(1, x);
    case ACTIVATION_GELU:
        return gelu(x);
    case ACTIVATION_GELU_TANH:
        return times_sigmoid(x, x * fmaf(x * x, GELU_TANH_CUBIC, GELU_TANH_LINEAR));
    case ACTIVATION_TANH:
        return times_sigmoid(2 * limit, x * (2 / limit)) - limit;
    case ACTIVATION_CLAMPED_GATE:
        return times_sigmoid(capped, capped * CLAMPED_GATE_SLOPE);
    case ACTIVATION_CLAMPED_UP:
        return (-limit > capped ? -limit : capped) + 1;
    case ACTIVATION_RELU:
        return 0 > x ? 0 : x;
    case ACTIVATION_RELU_SQUARED:
        return 0 > x ? 0 : x * x;
    case ACTIVATION_CLAMP:
        return -limit > capped ? -limit : capped;
    case ACTIVATION_SILU_OF_CAPPED:
        return times_sigmoid(capped, capped);
    case ACTIVATION_CAPPED_SILU:
        x = times_sigmoid(x, x);
        return limit < x ? limit : x;
    default:
        return x;
    }
}

void scalar_finish(const struct epilogue *epilogue) {
    for (size_t row = 0; row < epilogue->rows; row++) {
        size_t out_row = epilogue->out_rows ? epilogue->out_rows[row] : row;
        float *out = epilogue->out + out_row * epilogue->out_stride;
        for (size_t i = 0; i < epilogue->width; i++) {
            float value = epilogue->sums[row * epilogue->sum_stride + i];
            if (epilogue->bias)
                value += epilogue->bias[i];
            value = activate(value, epilogue->activation, epilogue->limit);
            if (epilogue->factors)
                value *= epilogue->factors[row];
            if (epilogue->combine == COMBINE_ADD)
                value += out[i];
            else if (epilogue->combine == COMBINE_MULTIPLY)
                value *= out[i];
            out[i] = value;
        }
    }
}

static void rms_norm(const float *values, const float *weights, size_t count, float epsilon,
                     float *out) {
    float squares[REDUCTION_LANES] = {0};
    for (size_t i = 0; i < count; i++)
        squares[i % REDUCTION_LANES] = fmaf(values[i], values[i], squares[i % REDUCTION_LANES]);
    float factor = rms_factor(tree_sum(squares), count, epsilon);
    for (size_t i = 0; i < count; i++)
        out[i] = weights ? values[i] * factor * weights[i] : values[i] * factor;
}

void scalar_layer_norm(const float *values, const float *weights, const float *bias, size_t count,
                       float epsilon, float *out) {
    float sums[REDUCTION_LANES] = {0};
    for (size_t i = 0; i < count; i++)
        sums[i % REDUCTION_LANES] += values[i];
    float mean = tree_sum(sums) / (float)count;
    for (size_t i = 0; i < count; i++)
        out[i] = values[i] - mean;
    rms_norm(out, weights, count, epsilon, out);
    for (size_t i = 0; bias && i < count; i++)
        out[i] += bias[i];
}

void scalar_rotate(float *head, const float *rotation, size_t count, bool adjacent_pairs) {
    const float *cosines = rotation, *sines = rotation + count;
    for (size_t pair = 0; pair < count / 2; pair++) {
        size_t i = adjacent_pairs ? 2 * pair : pair, j = adjacent_pairs ? i + 1 : i + count / 2;
        float first = head[i], second = head[j];
        head[i] = fmaf(second, sines[i], first * cosines[i]);
        head[j] = fmaf(first, sines[j], second * cosines[j]);
    }
}

static void scale(const float *values, size_t count, float factor, float *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = values[i] * factor;
}

static void blend(const float *values, size_t count, float factor, float out_factor, float *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = fmaf(out[i], out_factor, values[i] * factor);
}

void scalar_to_f16(const float *values, size_t count, uint8_t *halves) {
    for (size_t i = 0; i < count; i++)
        store_le16(halves + 2 * i, float_to_f16(fmaf(values[i], 0, values[i])));
}

static float maximum(const float *values, size_t count) {
    float largest = -INFINITY;
    for (size_t i = 0; i < count; i++)
        largest = values[i] > largest ? values[i] : largest;
    return largest + 0.0f; /* -0 and 0 tie, so give one of them */
}

float scalar_exp_sum(const float *values, size_t count, float shift, float *out) {
    float sums[REDUCTION_LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        out[i] = reference_exp(values[i] - shift);
        sums[i % REDUCTION_LANES] += out[i];
    }
    return tree_sum(sums);
}

void install_scalar(struct kernels *kernels) {
    install_scalar_matmuls(kernels);
    install_scalar_attention(kernels);
    install_scalar_recurrences(kernels);
    kernels->quantize_blocks = quantize_blocks;
    kernels->quantize_superblocks = quantize_superblocks;
    kernels->quantize_i16 = quantize_i16;
    kernels->finish = scalar_finish;
    kernels->layer_norm = scalar_layer_norm;
    kernels->rms_norm = rms_norm;
    kernels->rotate = scalar_rotate;
    kernels->scale = scale;
    kernels->blend = blend;
    kernels->to_f16 = scalar_to_f16;
    kernels->maximum = maximum;
    kernels->exp_sum = scalar_exp_sum;
}
