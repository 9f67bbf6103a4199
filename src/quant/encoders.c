/* What the search needs to know of each type. */
#include "quant/encoders.h"

#include "quant/codebooks.h"
#include "quant/search.h"

#define F16_SCALE .scale = {-65504, 65504, 0x1p-24f, 0x1p-10f}

static const int8_t mxfp4_levels[] = {-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12};

static block_search *fastest_search(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return search_avx512;
    if (__builtin_cpu_supports("avx2"))
        return search_avx2;
#endif
    return search_portable;
}

#define ENCODER(name, ...)                                                                         \
    void name(const float *values, const float *importance, size_t count, uint8_t *blocks) {       \
        static const struct encoding encoding = {__VA_ARGS__};                                     \
        fastest_search()(&encoding, values, importance, count, blocks);                            \
    }

ENCODER(encode_q4_0, TYPE_Q4_0, pack_q4_0, -8, 7, F16_SCALE, .tries = 16, .inside = 1.5f,
        .outside = 1.5f)
ENCODER(encode_q5_0, TYPE_Q5_0, pack_q5_0, -16, 15, F16_SCALE, .tries = 16, .inside = 2.5f,
        .outside = 1.5f)
ENCODER(encode_q8_0, TYPE_Q8_0, pack_q8_0, -127, 127, F16_SCALE, .tries = 12, .inside = 10,
        .outside = 0.5f)
ENCODER(encode_q4_1, TYPE_Q4_1, pack_q4_1, 0, 15, F16_SCALE, .tries = 24, .inside = 0.6f,
        .outside = 0.9f)
ENCODER(encode_q5_1, TYPE_Q5_1, pack_q5_1, 0, 31, F16_SCALE, .tries = 24, .inside = 1,
        .outside = 0.9f)
ENCODER(encode_iq4_nl, TYPE_IQ4_NL, pack_iq4_nl, -127, 113, iq4_values, 16, F16_SCALE, .tries = 16,
        .inside = 25, .outside = 25)
ENCODER(encode_mxfp4, TYPE_MXFP4, pack_mxfp4, -12, 12, mxfp4_levels, 15, {0, 0x1p30f, 0x1p-60f, 1},
        .tries = 3, .inside = 0, .outside = 20)
ENCODER(encode_f8q8, TYPE_F8Q8, pack_f8q8, -127, 127, .scale = {0, 448, 0x1p-9f, 0x1p-3f},
        .scale_unit = 1 / 416.0f, .tries = 3, .inside = 10, .outside = 10)
ENCODER(encode_q2_k, TYPE_Q2_K, pack_q2_k, 0, 3, F16_SCALE, .group_high = 15, .tries = 16,
        .inside = 0.3f, .outside = 0.9f)
ENCODER(encode_q3_k, TYPE_Q3_K, pack_q3_k, -4, 3, F16_SCALE, .group_low = -32, .group_high = 31,
        .tries = 16, .inside = 1, .outside = 1.5f)
ENCODER(encode_q4_k, TYPE_Q4_K, pack_q4_k, 0, 15, F16_SCALE, .group_high = 63, .tries = 24,
        .inside = 0.6f, .outside = 0.9f)
ENCODER(encode_q5_k, TYPE_Q5_K, pack_q5_k, 0, 31, F16_SCALE, .group_high = 63, .tries = 24,
        .inside = 1, .outside = 0.9f)
ENCODER(encode_q6_k, TYPE_Q6_K, pack_q6_k, -32, 31, F16_SCALE, .group_low = -128, .group_high = 127,
        .tries = 24, .inside = 6, .outside = 1)
ENCODER(encode_iq4_xs, TYPE_IQ4_XS, pack_iq4_xs, -127, 113, iq4_values, 16, F16_SCALE,
        .group_low = -32, .group_high = 31, .tries = 16, .inside = 25, .outside = 25)
