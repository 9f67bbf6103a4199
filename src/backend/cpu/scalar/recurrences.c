/* The reference for convolutions and recurrences. */
#include "backend/cpu/scalar/formulas.h"

static void convolve(const struct convolution *work) {
    for (size_t i = 0; i < work->count; i++) {
        float sum = work->bias ? work->bias[i] : 0, newer = work->values[i];
        for (size_t tap = work->tap_count - 1; tap > 0; tap--) {
            float *slot = &work->earlier[(tap - 1) * work->earlier_stride + i], older = *slot;
            sum = fmaf(work->conv_weights[tap * work->tap_stride + i], newer, sum);
            *slot = newer;
            newer = older;
        }
        sum = fmaf(work->conv_weights[i], newer, sum);
        work->values[i] = work->is_linear ? sum : times_sigmoid(sum, sum);
    }
}

static void delta_rule(const struct delta_steps *steps) {
    size_t size = steps->size;
    for (size_t token = 0; token < steps->tokens; token++) {
        const float *key = steps->keys + token * steps->key_stride;
        const float *query = steps->queries + token * steps->query_stride;
        const float *value = steps->values + token * steps->value_stride;
        bool by_channel = steps->rule == RULE_CHANNEL_DELTA;
        const float *decays = steps->decays + token * (by_channel ? steps->decay_stride : 1);
        const float *recaller = by_channel ? decays + size : key;
        for (size_t channel = 0; channel < steps->channels; channel++) {
            float *column = steps->state + channel / 16 * 16 * size + channel % 16;
            float recalled = 0, out = 0, change = value[channel];
            for (size_t i = 0; steps->rule != RULE_ADDITIVE && i < size; i++)
                recalled = fmaf(column[16 * i], recaller[i], recalled);
            if (steps->rule != RULE_ADDITIVE)
                change = fmaf(recalled, by_channel ? -1 : -*decays, change);
            change *= steps->betas[token];
            for (size_t i = 0; i < size; i++) {
                column[16 * i] = fmaf(key[i], change, column[16 * i] * decays[by_channel ? i : 0]);
                out = fmaf(column[16 * i], query[i], out);
            }
            steps->out[token * steps->out_stride + channel] = out;
        }
    }
}

void install_scalar_recurrences(struct kernels *kernels) {
    kernels->convolve = convolve;
    kernels->delta_rule = delta_rule;
}
