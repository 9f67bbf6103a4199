/* The reference for the gated delta net. */
#include "backend/cpu/scalar/formulas.h"

static void convolve(const struct convolution *work) {
    for (size_t i = 0; i < work->count; i++) {
        float sum = 0, newer = work->values[i];
        for (size_t tap = work->tap_count - 1; tap > 0; tap--) {
            float *slot = &work->earlier[(tap - 1) * work->earlier_stride + i], older = *slot;
            sum = fmaf(work->conv_weights[tap * work->tap_stride + i], newer, sum);
            *slot = newer;
            newer = older;
        }
        sum = fmaf(work->conv_weights[i], newer, sum);
        work->values[i] = times_sigmoid(sum, sum);
    }
}

static void delta_rule(const struct delta_steps *steps) {
    size_t size = steps->size;
    for (size_t token = 0; token < steps->tokens; token++) {
        const float *key = steps->keys + token * steps->in_stride;
        const float *query = steps->queries + token * steps->in_stride;
        const float *value = steps->values + token * steps->in_stride;
        float decay = steps->decays[token];
        for (size_t channel = 0; channel < steps->channels; channel++) {
            float *column = steps->state + channel / 16 * 16 * size + channel % 16;
            float recalled = 0, out = 0;
            for (size_t i = 0; i < size; i++)
                recalled = fmaf(column[16 * i], key[i], recalled);
            float change = fmaf(recalled, -decay, value[channel]) * steps->betas[token];
            for (size_t i = 0; i < size; i++) {
                column[16 * i] = fmaf(key[i], change, column[16 * i] * decay);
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
