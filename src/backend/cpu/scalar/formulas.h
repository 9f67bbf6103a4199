/* The small formulas and constants that portable and vector kernels share. */
#ifndef QUERN_BACKEND_CPU_SCALAR_FORMULAS_H
#define QUERN_BACKEND_CPU_SCALAR_FORMULAS_H

#include "backend/cpu/kernels.h"
#include "backend/input_rounding.h"
#include "base/bytes.h"
#include "base/portable_math.h"

#include <float.h>
#include <math.h>

/* exp is 0 below the floor, which keeps denormals out of softmax, and constant above the ceiling.
 */
#define EXP_FLOOR (-60.0f)
#define EXP_CEILING 80.0f
#define EXP_LOG2_E 0x1.715476p0f
#define EXP_LN2_HIGH 0x1.62e4p-1f
#define EXP_LN2_LOW 0x1.7f7d1cp-20f
/* Adding this rounds to an integer and leaves it, plus the exponent's bias, in the low bits. */
#define EXP_ROUNDER (0x1.8p23f + 127)
#define EXP_DEGREE 6
static const float exp_coefficients[EXP_DEGREE + 1] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6,
                                                       1.0f / 2,   1.0f,       1.0f};

static inline float reference_exp(float x) {
    if (x < EXP_FLOOR)
        return 0;
    x = x > EXP_CEILING ? EXP_CEILING : x;
    float rounded = fmaf(x, EXP_LOG2_E, EXP_ROUNDER), twos = rounded - EXP_ROUNDER;
    float rest = fmaf(twos, -EXP_LN2_LOW, fmaf(twos, -EXP_LN2_HIGH, x));
    float sum = exp_coefficients[0];
    for (int i = 1; i <= EXP_DEGREE; i++)
        sum = fmaf(sum, rest, exp_coefficients[i]);
    return sum * float_from_bits(float_to_bits(rounded) << 23);
}

/* Attention's integer weights need less: 2^x for x within 1/2, to a relative error of 3e-6. */
#define EXP2_DEGREE 4
static const float exp2_coefficients[EXP2_DEGREE + 1] = {0.0095828635f, 0.0559064578f, 0.240240986f,
                                                         0.69312419f, 1.0f};

/* GELU's two forms. The first is x sigmoid(x (a + b x^2)). The second takes erfc from
 * formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7; its coefficients here are
 * halved. */
#define GELU_TANH_LINEAR 1.5957691216f
#define GELU_TANH_CUBIC 0.0713548163f
#define GELU_ERFC_SLOPE 0.2316418883f
#define GELU_ERFC_TERMS 5
static const float gelu_coefficients[GELU_ERFC_TERMS] = {
    0.5307027145f, -0.7265760135f, 0.7107068705f, -0.142248368f, 0.127414796f};
#define CLAMPED_GATE_SLOPE 1.702f

/* value x sigmoid(x) */
static inline float times_sigmoid(float value, float x) {
    return value / (1 + reference_exp(-x));
}

/* log(1 + exp(x)) */
static inline float softplus(float x) {
    return x > 20 ? x : (float)portable_log(1 + (double)reference_exp(x));
}

static inline float tree_sum(float lanes[REDUCTION_LANES]) {
    for (int half = REDUCTION_LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return lanes[0];
}

static inline float rms_factor(float sum_of_squares, size_t count, float epsilon) {
    return 1 / sqrtf(sum_of_squares / (float)count + epsilon);
}

/* Magnitudes compare as their bits do, and there a NaN is the largest. */
static inline uint32_t larger_bits(uint32_t largest, float value) {
    uint32_t bits = float_to_bits(value) & 0x7fffffff;
    return bits > largest ? bits : largest;
}

/* From the bits of a block's largest magnitude, sets the scale that makes it `limit`, and returns
 * what multiplies its values. That is 0 for a block whose integers are all 0: a tiny one, or one
 * whose infinity or NaN reaches the result through the scale. */
static inline float scale_to(float limit, uint32_t largest_bits, float *scale) {
    float largest = float_from_bits(largest_bits);
    *scale = largest < MIN_SCALED_MAGNITUDE ? 0 : fmaf(largest, 0, largest) / limit;
    return largest >= MIN_SCALED_MAGNITUDE && largest <= FLT_MAX ? limit / largest : 0;
}

static inline float input_scale(uint32_t largest_bits, float *scale) {
    return scale_to(127, largest_bits, scale);
}

/* Without VNNI, x86 multiplies a pair of neighbours by unsigned weights, and adds several such
 * steps in an int16. A pair's size is the larger of its values and their sum. In a block of 32,
 * whose weights may be 255, it is at most 128. A superblock's weights are at most 241, and at most
 * 126 where two steps share an int16, so these are its limits for one pair and for two. */
enum { MAX_PAIR = 135, MAX_TWO_PAIRS = 260 };

/* Returns what must become 127. `sizes` has the largest pair at each place in a group of 16.
 * Rounding can add 1 to each pair. */
static inline uint32_t superblock_bound(uint32_t largest, const float sizes[16]) {
    const float for_one = 127.0f / (MAX_PAIR - 1), for_two = 127.0f / (MAX_TWO_PAIRS - 2);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        float first = sizes[i / 2 * 8 + i % 2 * 2], next = sizes[i / 2 * 8 + i % 2 * 2 + 4];
        largest = larger_bits(larger_bits(largest, first * for_one), next * for_one);
        largest = larger_bits(largest, first * for_two + next * for_two);
    }
    return largest;
}

static const int8_t error_costs[ERROR_STEPS] = ERROR_COSTS;
static const float trial_factors[SCALE_TRIALS] = {TRIAL_FACTOR(0), TRIAL_FACTOR(1), TRIAL_FACTOR(2),
                                                  TRIAL_FACTOR(3)};

/* Moves a scale to the best trial's, and returns that one's multiplier. */
static inline float take_best_trial(uint32_t costs, float multiplier, float *scale) {
    uint32_t best = UINT32_MAX;
#pragma GCC unroll 4
    for (uint32_t trial = 0; trial < SCALE_TRIALS; trial++)
        best = TRIAL_RANK(costs, trial) < best ? TRIAL_RANK(costs, trial) : best;
    *scale /= trial_factors[best % SCALE_TRIALS];
    return multiplier * trial_factors[best % SCALE_TRIALS];
}

/* A page of attention's weights is scaled so that the largest of 16 sums of four is this. All 64,
 * times the largest value, then fit an int32. */
#define MAX_WEIGHT_SUM 32767.0f

/* From a row's largest weight, and the largest sum of a block's squares. It is rounded down. */
static inline uint16_t row_multiplier(float largest, float squares) {
    float scale = scale_by_length(largest, squares);
    return isnan(scale) ? 0x7fc0 : (uint16_t)(float_to_bits(scale > 0 ? 1 / scale : 1) >> 16);
}

static inline void set_input_sum(struct input_block *block, int32_t sum) {
    block->sum = (float)sum;
    block->offsets[0] = -8 * sum;
    block->offsets[1] = -16 * sum;
    block->offsets[2] = -128 * sum;
}

/* Vector kernels leave to these the sizes that are no multiple of their width. */
void scalar_layer_norm(const float *values, const float *weights, const float *bias, size_t count,
                       float epsilon, float *out);
void scalar_finish(const struct epilogue *epilogue);
void scalar_rotate(float *head, const float *rotation, size_t count, bool adjacent_pairs);
void scalar_to_f16(const float *values, size_t count, uint8_t *halves);
float scalar_exp_sum(const float *values, size_t count, float shift, float *out);

void install_scalar_matmuls(struct kernels *kernels);
void install_scalar_attention(struct kernels *kernels);
void install_scalar_recurrences(struct kernels *kernels);

#endif
