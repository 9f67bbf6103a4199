/* Everything but matmuls. */
#ifndef QUERN_BACKEND_CPU_VECTOR_ELEMENTWISE_H
#define QUERN_BACKEND_CPU_VECTOR_ELEMENTWISE_H

#include "backend/cpu/vector/types.h"

INLINE vfloat vector_exp(vfloat x) {
    vfloat bounded = smaller(splat(EXP_CEILING), larger(splat(EXP_FLOOR), x));
    vfloat rounded = fused(bounded, splat(EXP_LOG2_E), splat(EXP_ROUNDER));
    vfloat twos = rounded - EXP_ROUNDER;
    vfloat rest = fused(twos, splat(-EXP_LN2_LOW), fused(twos, splat(-EXP_LN2_HIGH), bounded));
    vfloat sum = splat(exp_coefficients[0]);
    UNROLL
    for (int i = 1; i <= EXP_DEGREE; i++)
        sum = fused(sum, rest, splat(exp_coefficients[i]));
    return zero_below(sum * (vfloat)((vword)rounded << 23), x, splat(EXP_FLOOR));
}

INLINE float sum_group(vfloat lanes[GROUP_VECTORS]) {
    for (int half = GROUP_VECTORS / 2; half; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return sum_lanes(lanes[0]);
}

INLINE vfloat swap_neighbours(vfloat values) {
    return (vfloat)((vpair)values << 32 | (vpair)values >> 32);
}

/* Sets the scale, and returns what multiplies the values. */
INLINE float block_multiplier(const float *values, size_t count, float *scale) {
    vint largest = {0};
    UNROLL
    for (size_t i = 0; i < count; i += LANES) {
        vfloat own = load_floats(values + i);
        largest = larger_int(largest, larger_int((vint)own & 0x7fffffff,
                                                 (vint)(own + swap_neighbours(own)) & 0x7fffffff));
    }
    return input_scale((uint32_t)largest_int_lane(largest), scale);
}

/* Returns the integers, to be summed across lanes. */
INLINE vint round_values(const float *values, size_t count, float multiplier, int8_t *out) {
    vint sums = {0};
    UNROLL
    for (size_t i = 0; i < count; i += LANES) {
        vint integers =
            multiplier != 0 ? round_to_int(load_floats(values + i) * multiplier) : (vint){0};
        store_i8(out + i, integers);
        sums += integers;
    }
    return sums;
}

INLINE uint32_t trial_costs(const float *values, float multiplier) {
    vword costs = {0};
    UNROLL
    for (size_t i = 0; i < 32; i += LANES) {
        vword steps = {0};
        UNROLL
        for (int trial = 0; trial < SCALE_TRIALS; trial++) {
            vfloat fine = splat(multiplier) * trial_factors[trial] * ERROR_STEPS;
            vword bits = (vword)fused(load_floats(values + i), fine, splat(INTEGER_ROUNDER));
            steps |= bits << 8 * trial & (ERROR_STEPS - 1u) << 8 * trial;
        }
        costs += lookup_bytes(error_costs, steps);
    }
    return multiplier != 0 ? (uint32_t)sum_int_lanes((vint)costs) : 0;
}

/* Each step is done for several blocks before the next, so that their long chains overlap. */
static void quantize_blocks(const float *values, size_t count, struct input_block *blocks) {
    enum { TOGETHER = 16 };
    for (size_t first = 0; first < count / 32; first += TOGETHER) {
        size_t end = min_size(first + TOGETHER, count / 32);
        float multipliers[TOGETHER];
        uint32_t costs[TOGETHER];
        for (size_t i = first; i < end; i++)
            multipliers[i - first] = block_multiplier(values + 32 * i, 32, &blocks[i].scale);
        for (size_t i = first; i < end; i++)
            costs[i - first] = trial_costs(values + 32 * i, multipliers[i - first]);
        for (size_t i = first; i < end; i++) {
            float best =
                take_best_trial(costs[i - first], multipliers[i - first], &blocks[i].scale);
            set_input_sum(&blocks[i],
                          sum_int_lanes(round_values(values + 32 * i, 32, best, blocks[i].values)));
        }
    }
}

static void quantize_superblocks(const float *values, size_t count,
                                 struct input_superblock *block) {
    for (; count; count -= 256, values += 256, block++) {
        float multiplier = block_multiplier(values, 256, &block->scale);
        for (size_t i = 0; i < 256; i += 32) {
            vint low = round_values(values + i, 16, multiplier, block->values + i);
            vint high = round_values(values + i + 16, 16, multiplier, block->values + i + 16);
            /* Both sums are small enough to share one reduction. */
            int32_t both = sum_int_lanes(low + high * 65536);
            int16_t low_sum = (int16_t)both, high_sum = (int16_t)((both - low_sum) / 65536);
            block->sums_of_16[i / 16] = low_sum;
            block->sums_of_16[i / 16 + 1] = high_sum;
            block->sums_of_32[i / 32] = (int16_t)(low_sum + high_sum);
        }
    }
}

static float quantize_i16(const float *values, size_t count, int16_t *numbers) {
    vfloat squares[GROUP_VECTORS] = {0};
    vint largest = {0};
    for (size_t i = 0; i < count; i += REDUCTION_LANES) {
        UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++) {
            vfloat value = load_floats(values + i + v * LANES);
            squares[v] = fused(value, value, squares[v]);
            largest = larger_int(largest, (vint)value & 0x7fffffff);
        }
    }
    float scale =
        scale_by_length(float_from_bits((uint32_t)largest_int_lane(largest)), sum_group(squares));
    if (!(scale > 0))
        memset(numbers, 0, count * sizeof *numbers);
    for (size_t i = 0; scale > 0 && i < count; i += LANES) {
        vint integers = round_to_int(load_floats(values + i) * (1 / scale));
        vword halves = narrow_ints(integers, integers);
        memcpy(numbers + i, &halves, LANES * sizeof *numbers);
    }
    return scale;
}

INLINE vfloat vector_times_sigmoid(vfloat value, vfloat x) {
    return value / (1 + vector_exp(-x));
}

INLINE vfloat gelu(vfloat x) {
    vfloat size = (vfloat)((vword)x & 0x7fffffff), sum = splat(gelu_coefficients[0]);
    vfloat t = 1 / fused(size, splat(GELU_ERFC_SLOPE), splat(1));
    UNROLL
    for (int i = 1; i < GELU_ERFC_TERMS; i++)
        sum = fused(sum, t, splat(gelu_coefficients[i]));
    return fused(-size, sum * t * vector_exp(x * x * -0.5f), larger(splat(0), x));
}

INLINE vfloat activate(vfloat x, enum activation activation, float limit) {
    vfloat capped = smaller(splat(limit), x);
    switch (activation) {
    case ACTIVATION_SILU:
        return vector_times_sigmoid(x, x);
    case ACTIVATION_SIGMOID:
        return vector_times_sigmoid(splat(1), x);
    case ACTIVATION_GELU:
        return gelu(x);
    case ACTIVATION_GELU_TANH:
        return vector_times_sigmoid(
            x, x * fused(x * x, splat(GELU_TANH_CUBIC), splat(GELU_TANH_LINEAR)));
    case ACTIVATION_TANH:
        return vector_times_sigmoid(splat(2 * limit), x * (2 / limit)) - limit;
    case ACTIVATION_CLAMPED_GATE:
        return vector_times_sigmoid(capped, capped * CLAMPED_GATE_SLOPE);
    case ACTIVATION_CLAMPED_UP:
        return larger(splat(-limit), capped) + 1;
    default:
        return x;
    }
}

INLINE void finish_with(const struct epilogue work, enum activation activation) {
    for (size_t row = 0; row < work.rows; row++) {
        float *out = work.out + (work.out_rows ? work.out_rows[row] : row) * work.out_stride;
        for (size_t i = 0; i < work.width; i += LANES) {
            vfloat value = load_floats(work.sums + row * work.sum_stride + i);
            if (work.bias)
                value += load_floats(work.bias + i);
            value = activate(value, activation, work.limit);
            if (work.factors)
                value *= work.factors[row];
            if (work.combine == COMBINE_ADD)
                value += load_floats(out + i);
            else if (work.combine == COMBINE_MULTIPLY)
                value *= load_floats(out + i);
            store_floats(out + i, value);
        }
    }
}

static void finish(const struct epilogue *epilogue) {
    if (epilogue->width % LANES)
        scalar_finish(epilogue);
    else if (epilogue->activation == ACTIVATION_NONE)
        finish_with(*epilogue, ACTIVATION_NONE);
    else
        finish_with(*epilogue, epilogue->activation);
}

static void rms_norm(const float *values, const float *weights, size_t count, float epsilon,
                     float *out) {
    if (count % REDUCTION_LANES) {
        scalar_rms_norm(values, weights, count, epsilon, out);
        return;
    }
    vfloat squares[GROUP_VECTORS] = {0};
    for (size_t i = 0; i < count; i += REDUCTION_LANES) {
        UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++) {
            vfloat value = load_floats(values + i + v * LANES);
            squares[v] = fused(value, value, squares[v]);
        }
    }
    float factor = rms_factor(sum_group(squares), count, epsilon);
    for (size_t i = 0; i < count; i += LANES) {
        vfloat value = load_floats(values + i) * factor;
        store_floats(out + i, weights ? value * load_floats(weights + i) : value);
    }
}

static void layer_norm(const float *values, const float *weights, const float *bias, size_t count,
                       float epsilon, float *out) {
    if (count % REDUCTION_LANES) {
        scalar_layer_norm(values, weights, bias, count, epsilon, out);
        return;
    }
    vfloat sums[GROUP_VECTORS] = {0};
    for (size_t i = 0; i < count; i += REDUCTION_LANES) {
        UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++)
            sums[v] += load_floats(values + i + v * LANES);
    }
    float mean = sum_group(sums) / (float)count;
    for (size_t i = 0; i < count; i += LANES)
        store_floats(out + i, load_floats(values + i) - mean);
    rms_norm(out, weights, count, epsilon, out);
    for (size_t i = 0; bias && i < count; i += LANES)
        store_floats(out + i, load_floats(out + i) + load_floats(bias + i));
}

INLINE void rotate_vector(float *head, const float *rotation, size_t count, size_t i, vfloat own,
                          vfloat partners) {
    store_floats(head + i, fused(partners, load_floats(rotation + count + i),
                                 own * load_floats(rotation + i)));
}

static void rotate(float *head, const float *rotation, size_t count, bool adjacent_pairs) {
    if (adjacent_pairs && count % LANES == 0) {
        for (size_t i = 0; i < count; i += LANES) {
            vfloat own = load_floats(head + i);
            rotate_vector(head, rotation, count, i, own, swap_neighbours(own));
        }
    } else if (!adjacent_pairs && count / 2 % LANES == 0) {
        for (size_t i = 0, j = count / 2; j < count; i += LANES, j += LANES) {
            vfloat first = load_floats(head + i), second = load_floats(head + j);
            rotate_vector(head, rotation, count, i, first, second);
            rotate_vector(head, rotation, count, j, second, first);
        }
    } else {
        scalar_rotate(head, rotation, count, adjacent_pairs);
    }
}

static void scale(const float *values, size_t count, float factor, float *out) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_floats(out + i, load_floats(values + i) * factor);
    for (; i < count; i++)
        out[i] = values[i] * factor;
}

static void blend(const float *values, size_t count, float factor, float out_factor, float *out) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_floats(out + i, fused(load_floats(out + i), splat(out_factor),
                                    load_floats(values + i) * factor));
    for (; i < count; i++)
        out[i] = fmaf(out[i], out_factor, values[i] * factor);
}

static void to_f16(const float *values, size_t count, uint8_t *halves) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vfloat value = load_floats(values + i);
        value = fused(value, splat(0), value);
        store_f16(halves + 2 * i, smaller(splat(65504), larger(splat(-65504), value)));
    }
    if (i < count)
        scalar_to_f16(values + i, count - i, halves + 2 * i);
}

static float maximum(const float *values, size_t count) {
    vfloat lanes = splat(-INFINITY);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes = larger(load_floats(values + i), lanes);
    float largest = largest_lane(lanes);
    for (; i < count; i++)
        largest = values[i] > largest ? values[i] : largest;
    return largest + 0.0f;
}

static float exp_sum(const float *values, size_t count, float shift, float *out) {
    if (count % REDUCTION_LANES)
        return scalar_exp_sum(values, count, shift, out);
    vfloat sums[GROUP_VECTORS] = {0};
    for (size_t i = 0; i < count; i += REDUCTION_LANES) {
        UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++) {
            vfloat power = vector_exp(load_floats(values + i + v * LANES) - shift);
            store_floats(out + i + v * LANES, power);
            sums[v] += power;
        }
    }
    return sum_group(sums);
}

#endif
