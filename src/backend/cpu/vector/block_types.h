/* Joins each quantized type's unpacker to the products for its shape. */
#ifndef QUERN_BACKEND_CPU_VECTOR_BLOCK_TYPES_H
#define QUERN_BACKEND_CPU_VECTOR_BLOCK_TYPES_H

#include "backend/cpu/vector/block_products.h"

/* Defines a shape, whose fields are the remaining arguments, and its tile kernel NAME_tile. */
#define SHAPE(name, ...)                                                                           \
    static const struct shape name = {__VA_ARGS__};                                                \
    static void name##_tile(const struct weight_type *type, const struct tile *tile) {             \
        (void)type;                                                                                \
        multiply_tile(name, tile);                                                                 \
    }

SHAPE(block_4_bits, 32, 32, .bits = 4, .bias = 8)
SHAPE(block_5_bits, 32, 32, .bits = 5, .bias = 16)
SHAPE(block_8_bits, 32, 32, .bits = 8)
SHAPE(block_4_bits_mins, 32, 32, .bits = 4, .has_mins = true)
SHAPE(block_5_bits_mins, 32, 32, .bits = 5, .has_mins = true)
SHAPE(super_32_4_bits_mins, 256, 32, .bits = 4, .has_mins = true)
SHAPE(super_32_5_bits_mins, 256, 32, .bits = 5, .has_mins = true)
SHAPE(super_32_5_bits, 256, 32, .bits = 5, .bias = 16)
SHAPE(super_32_7_bits, 256, 32, .bits = 7, .bias = 64)
SHAPE(super_32_8_bits, 256, 32, .bits = 8)
SHAPE(super_16_2_bits_mins, 256, 16, .bits = 2, .has_mins = true)
SHAPE(super_16_3_bits, 256, 16, .bits = 3, .bias = 4)
SHAPE(super_16_5_bits, 256, 16, .bits = 5, .bias = 16)
SHAPE(super_16_6_bits, 256, 16, .bits = 6, .bias = 32)
SHAPE(super_16_7_bits, 256, 16, .bits = 7, .bias = 64)

/* Each type, with its unpacker, its shape, and its block's values and bytes. */
#define BLOCK_TYPES(X)                                                                             \
    X(TYPE_Q4_0, unpack_q4_0, block_4_bits, 32, 18)                                                \
    X(TYPE_Q4_1, unpack_q4_1, block_4_bits_mins, 32, 20)                                           \
    X(TYPE_Q5_0, unpack_q5_0, block_5_bits, 32, 22)                                                \
    X(TYPE_Q5_1, unpack_q5_1, block_5_bits_mins, 32, 24)                                           \
    X(TYPE_Q8_0, unpack_q8_0, block_8_bits, 32, 34)                                                \
    X(TYPE_F8Q8, unpack_f8q8, block_8_bits, 32, 33)                                                \
    X(TYPE_IQ4_NL, unpack_iq4_nl, block_8_bits, 32, 18)                                            \
    X(TYPE_MXFP4, unpack_mxfp4, block_5_bits, 32, 17)                                              \
    X(TYPE_Q2_K, unpack_q2_k, super_16_2_bits_mins, 256, 84)                                       \
    X(TYPE_Q3_K, unpack_q3_k, super_16_3_bits, 256, 110)                                           \
    X(TYPE_Q4_K, unpack_q4_k, super_32_4_bits_mins, 256, 144)                                      \
    X(TYPE_Q5_K, unpack_q5_k, super_32_5_bits_mins, 256, 176)                                      \
    X(TYPE_Q6_K, unpack_q6_k, super_16_6_bits, 256, 210)                                           \
    X(TYPE_IQ4_XS, unpack_iq4_xs, super_32_8_bits, 256, 136)                                       \
    X(TYPE_IQ3_S, unpack_iq3_s, super_32_5_bits, 256, 110)                                         \
    X(TYPE_IQ3_XXS, unpack_iq3_xxs, super_32_7_bits, 256, 98)                                      \
    X(TYPE_IQ2_S, unpack_iq2_s, super_16_7_bits, 256, 82)                                          \
    X(TYPE_IQ2_XS, unpack_iq2_xs, super_16_7_bits, 256, 74)                                        \
    X(TYPE_IQ2_XXS, unpack_iq2_xxs, super_32_7_bits, 256, 66)                                      \
    X(TYPE_IQ1_S, unpack_iq1_s, super_32_5_bits, 256, 50)                                          \
    X(TYPE_IQ1_M, unpack_iq1_m, super_16_5_bits, 256, 56)

/* Defines the unpacker's kernels UNPACKER_one and UNPACKER_band, and their table. */
#define DEFINE_KERNELS(id, unpack, shape, block_values, block_bytes)                               \
    static void unpack##_one(const struct weight_type *type, const uint8_t *panels, size_t count,  \
                             size_t blocks, const void *input, float *sums) {                      \
        (void)type;                                                                                \
        multiply_one(unpack, shape, block_bytes, panels, count, blocks, input, sums);              \
    }                                                                                              \
    static void unpack##_band(const struct weight_type *type, const uint8_t *band, size_t blocks,  \
                              void *weights) {                                                     \
        (void)type;                                                                                \
        unpack_band(unpack, shape, block_bytes, band, blocks, weights);                            \
    }                                                                                              \
    static const struct block_kernels unpack##_kernels = {                                         \
        unpack##_one, unpack##_band, shape##_tile, BAND_ROWS * 4 * READY_VECTORS(block_values),    \
        TILE_TOKENS};

BLOCK_TYPES(DEFINE_KERNELS)

#define KERNELS_CASE(id, unpack, ...)                                                              \
    case id:                                                                                       \
        return &unpack##_kernels;

static const struct block_kernels *for_type(const struct weight_type *type) {
    switch (type->id) {
        BLOCK_TYPES(KERNELS_CASE)
    default:
        return NULL; /* floats */
    }
}

#endif
