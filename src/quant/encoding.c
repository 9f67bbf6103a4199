#include "quant/encoding.h"

#include "base/memory.h"
#include "quant/codebooks.h"

#define F16_NUMBERS                                                                                \
    { -65504, 65504, 0x1p-24f, 0x1p-10f }
#define F16_SIZES                                                                                  \
    { 0, 65504, 0x1p-24f, 0x1p-10f }
#define E4M3_NUMBERS                                                                               \
    { 0, 448, 0x1p-9f, 0x1p-3f }
#define POWERS_OF_TWO                                                                              \
    { 0, 0x1p30f, 0x1p-60f, 1 }

static const int8_t mxfp4_levels[TABLE_SIZE] = {-12, -8, -6, -4, -3, -2, -1, 0,
                                                0,   1,  2,  3,  4,  6,  8,  12};
static const int8_t q1_0_levels[TABLE_SIZE] = {-8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8};
static const int8_t q2_0_levels[TABLE_SIZE] = {-8, 0,  8,  16, 16, 16, 16, 16,
                                               16, 16, 16, 16, 16, 16, 16, 16};

/* The last three columns were tuned for the least weighted error on a trained model's weights. */
static const struct encoding encodings[] = {
    /* clang-format off */
    /*                         levels     table         scale          unit        groups  tries inside outside */
    {TYPE_Q4_0,   pack_q4_0,     -8,   7, NULL,         F16_NUMBERS,   1,             0,   0, 16,  1.5f,  2.5f},
    {TYPE_Q4_1,   pack_q4_1,      0,  15, NULL,         F16_NUMBERS,   1,             0,   0, 24,  1.0f,  0.8f},
    {TYPE_Q5_0,   pack_q5_0,    -16,  15, NULL,         F16_NUMBERS,   1,             0,   0, 24,  3.5f,  2.5f},
    {TYPE_Q5_1,   pack_q5_1,      0,  31, NULL,         F16_NUMBERS,   1,             0,   0, 24,  1.5f,  0.9f},
    {TYPE_Q8_0,   pack_q8_0,   -127, 127, NULL,         F16_NUMBERS,   1,             0,   0, 12, 17.0f,  0.5f},
    {TYPE_F8Q8,   pack_f8q8,   -127, 127, NULL,         E4M3_NUMBERS,  1 / 416.0f,    0,   0,  3, 10.0f, 10.0f},
    {TYPE_MXFP4,  pack_mxfp4,   -12,  12, mxfp4_levels, POWERS_OF_TWO, 1,             0,   0,  3,  0.0f, 34.0f},
    {TYPE_IQ4_NL, pack_iq4_nl, -127, 113, iq4_values,   F16_NUMBERS,   1,             0,   0, 16, 25.0f, 25.0f},
    {TYPE_IQ4_XS, pack_iq4_xs, -127, 113, iq4_values,   F16_NUMBERS,   1,           -32,  31, 16, 25.0f, 25.0f},
    {TYPE_Q2_K,   pack_q2_k,      0,   3, NULL,         F16_NUMBERS,   1,             0,  15, 16,  0.4f,  1.1f},
    {TYPE_Q3_K,   pack_q3_k,     -4,   3, NULL,         F16_NUMBERS,   1,           -32,  31, 16,  1.0f,  2.5f},
    {TYPE_Q4_K,   pack_q4_k,      0,  15, NULL,         F16_NUMBERS,   1,             0,  63, 24,  1.0f,  0.9f},
    {TYPE_Q5_K,   pack_q5_k,      0,  31, NULL,         F16_NUMBERS,   1,             0,  63, 24,  1.5f,  0.9f},
    {TYPE_Q6_K,   pack_q6_k,    -32,  31, NULL,         F16_NUMBERS,   1,          -128, 127, 24,  9.0f,  1.5f},
    {TYPE_NVFP4,  pack_nvfp4,   -12,  12, mxfp4_levels, E4M3_NUMBERS,  0.5f,          0,   0, 12,  5.0f,  3.0f},
    {TYPE_Q2_0,   pack_q2_0,     -8,  16, q2_0_levels,  F16_NUMBERS,   0.125f,        0,   0,  8,  0.0f, 20.0f},
    {TYPE_Q1_0,   pack_q1_0,     -8,   8, q1_0_levels,  F16_SIZES,     0.125f,        0,   0,  1,  0.0f,  1.0f},
    {TYPE_TQ2_0,  pack_tq2_0,    -1,   1, NULL,         F16_SIZES,     1,             0,   0,  8,  0.0f,  4.0f},
    {TYPE_TQ1_0,  pack_tq1_0,    -1,   1, NULL,         F16_SIZES,     1,             0,   0,  8,  0.0f,  4.0f},
    /* These have a grid. */
    {TYPE_IQ3_S,   pack_iq3_s,   -15, 15, NULL,         F16_SIZES,     1,             1,  31,  5,  3.0f,  3.0f},
    {TYPE_IQ3_XXS, pack_iq3_xxs, -62, 62, NULL,         F16_SIZES,     0.25f,         1,  31,  3, 14.0f,  8.0f},
    {TYPE_IQ2_S,   pack_iq2_s,   -43, 43, NULL,         F16_SIZES,     0.125f,        1,  31,  3, 10.0f, 16.0f},
    {TYPE_IQ2_XS,  pack_iq2_xs,  -43, 43, NULL,         F16_SIZES,     0.125f,        1,  31,  3, 10.0f, 16.0f},
    {TYPE_IQ2_XXS, pack_iq2_xxs, -43, 43, NULL,         F16_SIZES,     0.125f,        1,  31,  5, 10.0f, 16.0f},
    {TYPE_IQ1_M,   pack_iq1_m,    -9,  9, NULL,         F16_SIZES,     0.125f,        1,  15,  2,  0.0f,  8.0f},
    {TYPE_IQ1_S,   pack_iq1_s,    -9,  9, NULL,         F16_SIZES,     0.125f,        1,  15,  2, -3.0f,  9.0f},
    /* clang-format on */
};

const struct encoding *encoding_of(enum type_id id) {
    for (size_t i = 0; i < COUNT_OF(encodings); i++)
        if (encodings[i].id == id)
            return &encodings[i];
    return NULL;
}
