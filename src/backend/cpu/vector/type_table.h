/* Each quantized type's unpacker and shape. */
#ifndef QUERN_BACKEND_CPU_VECTOR_TYPE_TABLE_H
#define QUERN_BACKEND_CPU_VECTOR_TYPE_TABLE_H

#include "backend/cpu/vector/codebook_unpackers.h"
#include "backend/cpu/vector/ready_blocks.h"

/* Each shape, with its fields. */
#define SHAPES(X)                                                                                  \
    X(block_4_bits, 32, 32, .bits = 4, .bias = 8)                                                  \
    X(block_5_bits, 32, 32, .bits = 5, .bias = 16)                                                 \
    X(block_5_bits_by_8, 32, 32, .bits = 5, .bias = 8)                                             \
    X(block_5_bits_halves, 32, 16, .bits = 5, .bias = 16)                                          \
    X(block_8_bits, 32, 32, .bits = 8)                                                             \
    X(block_4_bits_mins, 32, 32, .bits = 4, .has_mins = true)                                      \
    X(block_5_bits_mins, 32, 32, .bits = 5, .has_mins = true)                                      \
    X(super_2_bits_flat, 256, 32, .bits = 2, .bias = 1, .is_flat = true)                           \
    X(super_32_4_bits_mins, 256, 32, .bits = 4, .has_mins = true, .is_in_order = true)             \
    X(super_32_5_bits_mins, 256, 32, .bits = 5, .has_mins = true)                                  \
    X(super_32_5_bits, 256, 32, .bits = 5, .bias = 16)                                             \
    X(super_32_7_bits, 256, 32, .bits = 7, .bias = 64)                                             \
    X(super_32_8_bits, 256, 32, .bits = 8, .is_in_order = true)                                    \
    X(super_16_2_bits_mins, 256, 16, .bits = 2, .has_mins = true)                                  \
    X(super_16_3_bits, 256, 16, .bits = 3, .bias = 4)                                              \
    X(super_16_5_bits, 256, 16, .bits = 5, .bias = 16)                                             \
    X(super_16_6_bits, 256, 16, .bits = 6, .bias = 32, .is_in_order = true)                        \
    X(super_16_7_bits, 256, 16, .bits = 7, .bias = 64)

#define DEFINE_SHAPE(name, block, group, ...)                                                      \
    static const struct shape name = {.block_values = block, .group_values = group, __VA_ARGS__};
SHAPES(DEFINE_SHAPE)

/* Each type, with its unpacker, its shape, and its block's values and bytes. A block of 64 or 128
 * is unpacked into several of its shape's. */
#define PLAIN_TYPES(X)                                                                             \
    X(TYPE_Q4_0, unpack_q4_0, block_4_bits, 32, 18)                                                \
    X(TYPE_Q4_1, unpack_q4_1, block_4_bits_mins, 32, 20)                                           \
    X(TYPE_Q5_0, unpack_q5_0, block_5_bits, 32, 22)                                                \
    X(TYPE_Q5_1, unpack_q5_1, block_5_bits_mins, 32, 24)                                           \
    X(TYPE_Q8_0, unpack_q8_0, block_8_bits, 32, 34)                                                \
    X(TYPE_F8Q8, unpack_f8q8, block_8_bits, 32, 33)                                                \
    X(TYPE_IQ4_NL, unpack_iq4_nl, block_8_bits, 32, 18)                                            \
    X(TYPE_MXFP4, unpack_mxfp4, block_5_bits, 32, 17)                                              \
    X(TYPE_NVFP4, unpack_nvfp4, block_5_bits_halves, 64, 36)                                       \
    X(TYPE_Q2_0, unpack_q2_0, block_5_bits_by_8, 64, 18)                                           \
    X(TYPE_Q1_0, unpack_q1_0, block_5_bits_by_8, 128, 18)                                          \
    X(TYPE_TQ2_0, unpack_tq2_0, super_2_bits_flat, 256, 66)                                        \
    X(TYPE_TQ1_0, unpack_tq1_0, super_2_bits_flat, 256, 54)                                        \
    X(TYPE_Q2_K, unpack_q2_k, super_16_2_bits_mins, 256, 84)                                       \
    X(TYPE_Q3_K, unpack_q3_k, super_16_3_bits, 256, 110)                                           \
    X(TYPE_Q4_K, unpack_q4_k, super_32_4_bits_mins, 256, 144)                                      \
    X(TYPE_Q5_K, unpack_q5_k, super_32_5_bits_mins, 256, 176)                                      \
    X(TYPE_Q6_K, unpack_q6_k, super_16_6_bits, 256, 210)                                           \
    X(TYPE_IQ4_XS, unpack_iq4_xs, super_32_8_bits, 256, 136)

/* These are too slow to unpack for each few tokens. */
#define CODEBOOK_TYPES(X)                                                                          \
    X(TYPE_IQ3_S, unpack_iq3_s, super_32_5_bits, 256, 110)                                         \
    X(TYPE_IQ3_XXS, unpack_iq3_xxs, super_32_7_bits, 256, 98)                                      \
    X(TYPE_IQ2_S, unpack_iq2_s, super_16_7_bits, 256, 82)                                          \
    X(TYPE_IQ2_XS, unpack_iq2_xs, super_16_7_bits, 256, 74)                                        \
    X(TYPE_IQ2_XXS, unpack_iq2_xxs, super_32_7_bits, 256, 66)                                      \
    X(TYPE_IQ1_S, unpack_iq1_s, super_32_5_bits, 256, 50)                                          \
    X(TYPE_IQ1_M, unpack_iq1_m, super_16_5_bits, 256, 56)

#define BLOCK_TYPES(X) PLAIN_TYPES(X) CODEBOOK_TYPES(X)

#endif
