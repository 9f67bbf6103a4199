/* Norms, activation functions and the other small steps between matmuls. */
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

INLINE vfloat vector_times_sigmoid(vfloat value, vfloat x) {
    return value / (1 + vector_exp(-x));
}

INLINE vfloat gelu(vfloat x) {
    vfloat size = (vfloat)magnitudes(x), sum = splat(gelu_coefficients[0]);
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
    case ACTIVATION_RELU:
        return larger(splat(0), x);
    case ACTIVATION_RELU_SQUARED:
        return larger(splat(0), x) * larger(splat(0), x);
    case ACTIVATION_CLAMP:
        return larger(splat(-limit), capped);
    case ACTIVATION_SILU_OF_CAPPED:
        return vector_times_sigmoid(capped, capped);
    case ACTIVATION_CAPPED_SILU:
        return smaller(splat(limit), vector_times_sigmoid(x, x));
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
    else if (epilogue->activation == ACTIVATION_RELU)
        finish_with(*epilogue, ACTIVATION_RELU);
    else
        finish_with(*epilogue, epilogue->activation);
}

static void rms_norm(const float *values, const float *weights, size_t count, float epsilon,
                     float *out) {
    vfloat squares[GROUP_VECTORS] = {0};
    size_t whole = count - count % REDUCTION_LANES;
    for (size_t i = 0; i < whole; i += REDUCTION_LANES) {
        UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++) {
            vfloat value = load_floats(values + i + v * LANES);
            squares[v] = fused(value, value, squares[v]);
        }
    }
    if (whole < count) {
        float rest[REDUCTION_LANES] = {0};
        memcpy(rest, values + whole, (count - whole) * sizeof *rest);
        UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++) {
            vfloat value = load_floats(rest + v * LANES);
            squares[v] = fused(value, value, squares[v]);
        }
    }
    float factor = rms_factor(sum_group(squares), count, epsilon);
    for (size_t i = 0; i < whole; i += LANES) {
        vfloat value = load_floats(values + i) * factor;
        store_floats(out + i, weights ? value * load_floats(weights + i) : value);
    }
    for (size_t i = whole; i < count; i++)
        out[i] = weights ? values[i] * factor * weights[i] : values[i] * factor;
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
    } else if (!adjacent_pairs && count / 2 >= LANES) {
        /* The last vectors may overlap those before them, as in a vision tower's heads of 72. */
        size_t last = count - LANES, last_partner = last - count / 2;
        vfloat last_first = load_floats(head + last_partner),
               last_second = load_floats(head + last);
        for (size_t i = 0, j = count / 2; j < last; i += LANES, j += LANES) {
            vfloat first = load_floats(head + i), second = load_floats(head + j);
            rotate_vector(head, rotation, count, i, first, second);
            rotate_vector(head, rotation, count, j, second, first);
        }
        rotate_vector(head, rotation, count, last_partner, last_first, last_second);
        rotate_vector(head, rotation, count, last, last_second, last_first);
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
