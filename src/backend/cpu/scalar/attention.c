/* The reference for attention over integer keys and values. */
#include "backend/cpu/scalar/formulas.h"

static int32_t number_at(enum kv_type type, const uint8_t *pair, size_t index) {
    return type == KV_I16 ? (int16_t)load_le16(pair + 2 * index) : (int8_t)pair[index];
}

/* A stale key may overflow the sum, which is then masked. */
static int32_t score(const struct span_plane *keys, const struct integer_query *query,
                     size_t position) {
    size_t pair_bytes = 2 * kv_number_bytes(keys->type);
    const uint8_t *pairs =
        keys->numbers[position / PAGE_POSITIONS] + position % PAGE_POSITIONS * pair_bytes;
    const int16_t *numbers = (const int16_t *)(query + 1);
    uint32_t total = 0;
    for (size_t i = 0; i < keys->channels; i++)
        total +=
            (uint32_t)(numbers[i] *
                       number_at(keys->type, pairs + i / 2 * pair_bytes * PAGE_POSITIONS, i % 2));
    return (int32_t)total;
}

static void score_integers(const struct span_plane *keys, const struct query_group *group) {
    struct position_range range = rounded_out(group->any, 16);
    for (size_t row = 0; row < group->count; row++) {
        const struct integer_query *query = query_at(group, row);
        for (size_t i = range.begin; i < range.end; i++)
            group->scores[row * SPAN_POSITIONS + i] =
                (float)score(keys, query, i) * keys->scales[i] * query->scale;
    }
}

static float weight_exp(float x) {
    x = EXP_FLOOR > x ? EXP_FLOOR : x;
    float rounded = fmaf(x, EXP_LOG2_E, EXP_ROUNDER);
    float rest = fmaf(x, EXP_LOG2_E, EXP_ROUNDER - rounded), sum = exp2_coefficients[0];
    for (int i = 1; i <= EXP2_DEGREE; i++)
        sum = fmaf(sum, rest, exp2_coefficients[i]);
    return sum * float_from_bits(float_to_bits(rounded) << 23);
}

static void add_page(const struct span_plane *values, size_t page, const float *weights,
                     float *result) {
    uint32_t largest = 0, totals[MAX_HEAD_SIZE];
    for (const float *lane = weights; lane < weights + 16; lane++)
        largest = larger_bits(largest, (lane[0] + lane[16]) + (lane[32] + lane[48]));
    float scale, multiplier = scale_to(MAX_WEIGHT_SUM, largest, &scale);
    size_t pair_bytes = 2 * kv_number_bytes(values->type);
    memset(totals, 0, values->channels * sizeof *totals);
    for (size_t i = 0; multiplier != 0 && i < PAGE_POSITIONS; i++) {
        const uint8_t *pairs = values->numbers[page] + i / 2 * pair_bytes * values->channels;
        int32_t weight = (int32_t)rintf(weights[i] * multiplier);
        for (size_t channel = 0; weight && channel < values->channels; channel++)
            totals[channel] +=
                (uint32_t)(weight * number_at(values->type, pairs + pair_bytes * channel, i % 2));
    }
    for (size_t channel = 0; channel < values->channels; channel++)
        result[channel] = fmaf((float)(int32_t)totals[channel], scale, result[channel]);
}

static void weigh_integers(const struct span_plane *values, const struct query_group *group) {
    for (size_t row = 0; row < group->count; row++) {
        struct position_range range = group->ranges[row];
        const float *scores = group->scores + row * SPAN_POSITIONS;
        float maximum = -INFINITY, sums[REDUCTION_LANES] = {0}, weights[SPAN_POSITIONS] = {0};
        for (size_t i = range.begin; i < range.end; i++)
            maximum = scores[i] > maximum ? scores[i] : maximum;
        maximum += 0.0f; /* -0 and 0 tie, so give one of them */
        for (size_t i = range.begin; i < range.end; i++) {
            float weight = weight_exp(scores[i] - maximum);
            sums[i % REDUCTION_LANES] += weight;
            weights[i] = weight * values->scales[i];
        }
        float *result = group->results + row * group->stride;
        for (size_t page = group->any.begin / PAGE_POSITIONS;
             page * PAGE_POSITIONS < group->any.end; page++)
            add_page(values, page, weights + page * PAGE_POSITIONS, result);
        *(struct softmax_totals *)(result + values->channels) =
            (struct softmax_totals){maximum, tree_sum(sums)};
    }
}

void install_scalar_attention(struct kernels *kernels) {
    kernels->score_integers = score_integers;
    kernels->weigh_integers = weigh_integers;
}
