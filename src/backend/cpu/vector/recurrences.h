/* Convolutions and recurrences. A lane is a channel. */
#ifndef QUERN_BACKEND_CPU_VECTOR_RECURRENCES_H
#define QUERN_BACKEND_CPU_VECTOR_RECURRENCES_H

#include "backend/cpu/vector/elementwise.h"

static void convolve(const struct convolution *convolution) {
    const struct convolution work = *convolution;
    for (size_t i = 0; i < work.count; i += LANES) {
        vfloat sum = work.bias ? load_floats(work.bias + i) : (vfloat){0};
        vfloat newer = load_floats(work.values + i);
        for (size_t tap = work.tap_count - 1; tap > 0; tap--) {
            float *slot = &work.earlier[(tap - 1) * work.earlier_stride + i];
            vfloat older = load_floats(slot);
            sum = fused(load_floats(work.conv_weights + tap * work.tap_stride + i), newer, sum);
            store_floats(slot, newer);
            newer = older;
        }
        sum = fused(load_floats(work.conv_weights + i), newer, sum);
        store_floats(work.values + i, work.is_linear ? sum : vector_times_sigmoid(sum, sum));
    }
}

/* Enough sums to hide their latency, over a part of the state that stays in the first cache. */
#define DELTA_VECTORS 4

/* What a token recalls the state by. */
INLINE const float *recaller(const struct delta_steps steps, enum recurrence_rule rule,
                             size_t token) {
    return rule == RULE_CHANNEL_DELTA ? steps.decays + token * steps.decay_stride + steps.size
                                      : steps.keys + token * steps.key_stride;
}

/* Takes `vectors` vectors of channels through all the tokens. That and the rule are constants. Each
 * pass over the state also does the next token's recall. */
INLINE void delta_channels_from(const struct delta_steps steps, enum recurrence_rule rule,
                                size_t first, size_t vectors) {
    float *columns[DELTA_VECTORS];
    vfloat recalled[DELTA_VECTORS] = {0}, changes[DELTA_VECTORS];
    bool by_channel = rule == RULE_CHANNEL_DELTA;
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        columns[v] =
            steps.state + (first + v / GROUP_VECTORS * 16) * steps.size + v % GROUP_VECTORS * LANES;
    bool ends_slice = steps.is_slice && first + vectors * LANES == steps.channels;
    size_t ahead = ends_slice ? 0 : vectors * LANES * steps.size;
    for (size_t i = 0; i < steps.size; i++) {
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            __builtin_prefetch(columns[v] + 16 * i + ahead, 1, 2);
            recalled[v] = fused(load_floats(columns[v] + 16 * i),
                                splat(recaller(steps, rule, 0)[i]), recalled[v]);
        }
    }
    for (size_t token = 0; token < steps.tokens; token++) {
        const float *key = steps.keys + token * steps.key_stride;
        const float *query = steps.queries + token * steps.query_stride;
        const float *next = recaller(steps, rule, min_size(token + 1, steps.tokens - 1));
        const float *decays = steps.decays + token * (by_channel ? steps.decay_stride : 1);
        vfloat decay = splat(by_channel ? 1 : *decays), outs[DELTA_VECTORS] = {0};
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            vfloat value =
                load_floats(steps.values + token * steps.value_stride + first + v * LANES);
            changes[v] = (rule == RULE_ADDITIVE ? value : fused(recalled[v], -decay, value)) *
                         steps.betas[token];
            recalled[v] = (vfloat){0};
        }
        for (size_t i = 0; i < steps.size; i++) {
            vfloat key_i = splat(key[i]), query_i = splat(query[i]), next_i = splat(next[i]);
            decay = by_channel ? splat(decays[i]) : decay;
            UNROLL
            for (size_t v = 0; v < vectors; v++) {
                vfloat state = fused(key_i, changes[v], load_floats(columns[v] + 16 * i) * decay);
                store_floats(columns[v] + 16 * i, state);
                outs[v] = fused(state, query_i, outs[v]);
                recalled[v] = fused(state, next_i, recalled[v]);
            }
        }
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            store_floats(steps.out + token * steps.out_stride + first + v * LANES, outs[v]);
    }
}

INLINE void follow_rule(const struct delta_steps *steps, enum recurrence_rule rule) {
    size_t first = 0, widest = (size_t)DELTA_VECTORS * LANES;
    for (; first + widest <= steps->channels; first += widest)
        delta_channels_from(*steps, rule, first, DELTA_VECTORS);
    for (; LANES == 16 && first + 32 <= steps->channels; first += 32)
        delta_channels_from(*steps, rule, first, 2);
    for (; first < steps->channels; first += 16)
        delta_channels_from(*steps, rule, first, GROUP_VECTORS);
}

static void delta_rule(const struct delta_steps *steps) {
    if (steps->rule == RULE_DELTA)
        follow_rule(steps, RULE_DELTA);
    else if (steps->rule == RULE_CHANNEL_DELTA)
        follow_rule(steps, RULE_CHANNEL_DELTA);
    else
        follow_rule(steps, RULE_ADDITIVE);
}

#endif
