/* Rounds activations to the integers that matmuls take. */
#ifndef QUERN_BACKEND_CPU_VECTOR_QUANTIZE_H
#define QUERN_BACKEND_CPU_VECTOR_QUANTIZE_H

#include "backend/cpu/vector/elementwise.h"

/* These two set the scale, and return what multiplies the values. */
INLINE float block_multiplier(const float *values, float *scale) {
    vint largest = {0};
    UNROLL
    for (size_t i = 0; i < 32; i += LANES) {
        vfloat own = load_floats(values + i);
        largest = larger_int(largest,
                             larger_int(magnitudes(own), magnitudes(own + swap_neighbours(own))));
    }
    return input_scale((uint32_t)largest_int_lane(largest), scale);
}

INLINE float superblock_multiplier(const float *values, float *scale) {
    vint largest = {0};
    float sizes[16];
    UNROLL
    for (size_t place = 0; place < 16; place += LANES) {
        vint alone = {0}, sums = {0};
        UNROLL
        for (size_t i = place; i < 256; i += 16) {
            vfloat own = load_floats(values + i);
            alone = larger_int(alone, magnitudes(own));
            sums = larger_int(sums, magnitudes(own + swap_neighbours(own)));
        }
        alone = larger_int(alone, (vint)swap_neighbours((vfloat)alone));
        largest = larger_int(largest, alone);
        store_floats(sizes + place, (vfloat)larger_int(alone, sums));
    }
    return input_scale(superblock_bound((uint32_t)largest_int_lane(largest), sizes), scale);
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

/* Two sums that each fit an int16 share one reduction. */
INLINE void sum_both(vint low, vint high, int16_t sums[2]) {
    int32_t both = sum_int_lanes(low + high * 65536);
    sums[0] = (int16_t)both;
    sums[1] = (int16_t)((both - sums[0]) / 65536);
}

INLINE void round_and_fit(const float *values, float multiplier, struct input_block *block) {
    vint integers = {0};
    vfloat errors = {0}, squares = {0}; /* of integers too small to be rounded */
    UNROLL
    for (size_t i = 0; i < 32; i += LANES) {
        vint own = round_values(values + i, LANES, multiplier, block->values + i);
        vfloat rounded = small_to_floats(own);
        vfloat error = multiplier != 0 ? load_floats(values + i) * multiplier - rounded : rounded;
        vfloat steps = fused(error, splat(ERROR_STEPS), splat(INTEGER_ROUNDER)) - INTEGER_ROUNDER;
        integers += own;
        errors = fused(rounded, steps, errors);
        squares = fused(rounded, rounded, squares);
    }
    int16_t sums[2];
    sum_both(integers, round_to_int(errors), sums);
    set_input_sum(block, sums[0]);
    block->scale = FITTED_SCALE(block->scale, sums[1], (int32_t)sum_lanes(squares));
}

/* Each step is done for several blocks before the next, so that their long chains overlap. */
static void quantize_blocks(const float *values, size_t count, struct input_block *blocks) {
    enum { TOGETHER = 16 };
    for (size_t first = 0; first < count / 32; first += TOGETHER) {
        size_t end = min_size(first + TOGETHER, count / 32);
        float multipliers[TOGETHER];
        uint32_t costs[TOGETHER];
        for (size_t i = first; i < end; i++)
            multipliers[i - first] = block_multiplier(values + 32 * i, &blocks[i].scale);
        for (size_t i = first; i < end; i++)
            costs[i - first] = trial_costs(values + 32 * i, multipliers[i - first]);
        for (size_t i = first; i < end; i++)
            multipliers[i - first] =
                take_best_trial(costs[i - first], multipliers[i - first], &blocks[i].scale);
        for (size_t i = first; i < end; i++)
            round_and_fit(values + 32 * i, multipliers[i - first], &blocks[i]);
    }
}

static void quantize_superblocks(const float *values, size_t count,
                                 struct input_superblock *block) {
    for (; count; count -= 256, values += 256, block++) {
        float multiplier = superblock_multiplier(values, &block->scale);
        for (size_t i = 0; i < 256; i += 32) {
            vint low = round_values(values + i, 16, multiplier, block->values + i);
            vint high = round_values(values + i + 16, 16, multiplier, block->values + i + 16);
            int16_t *sums = block->sums_of_16 + i / 16;
            sum_both(low, high, sums);
            block->sums_of_32[i / 32] = (int16_t)(sums[0] + sums[1]);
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
            largest = larger_int(largest, magnitudes(value));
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

#endif
