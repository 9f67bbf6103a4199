#include "quant/encoders.h"

#include "quant/blocks.h"

#include <math.h>

static void round_block(const float *values, float low, float high, struct unpacked_block *out) {
    float extreme = 0;
    for (int i = 0; i < 32; i++)
        extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
    out->scale = extreme / low;
    float inverse = fabsf(out->scale) > 1e-30f ? 1 / out->scale : 0;
    for (int i = 0; i < 32; i++)
        out->values[i] = (int8_t)rintf(fmaxf(low, fminf(high, values[i] * inverse)));
}

void encode_q4_0(const float *values, const float *importance, size_t count, uint8_t *blocks) {
    (void)importance;
    struct unpacked_block block;
    for (size_t b = 0; b < count / 32; b++) {
        round_block(values + 32 * b, -8, 7, &block);
        pack_q4_0(&block, blocks + 18 * b);
    }
}

void encode_q8_0(const float *values, const float *importance, size_t count, uint8_t *blocks) {
    (void)importance;
    struct unpacked_block block;
    for (size_t b = 0; b < count / 32; b++) {
        round_block(values + 32 * b, -127, 127, &block);
        pack_q8_0(&block, blocks + 34 * b);
    }
}
