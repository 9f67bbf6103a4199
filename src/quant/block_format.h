/* What a weight type is. Blocks in memory are always little-endian, whatever the host or the file.
 * An edit here rebuilds all kernels, which is slow. */
#ifndef QUERN_QUANT_BLOCK_FORMAT_H
#define QUERN_QUANT_BLOCK_FORMAT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* GGUF's type ids. */
enum type_id {
    TYPE_F32 = 0,
    TYPE_F16 = 1,
    TYPE_Q4_0 = 2,
    TYPE_Q4_1 = 3,
    TYPE_Q5_0 = 6,
    TYPE_Q5_1 = 7,
    TYPE_Q8_0 = 8,
    TYPE_Q2_K = 10,
    TYPE_Q3_K = 11,
    TYPE_Q4_K = 12,
    TYPE_Q5_K = 13,
    TYPE_Q6_K = 14,
    TYPE_IQ2_XXS = 16,
    TYPE_IQ2_XS = 17,
    TYPE_IQ3_XXS = 18,
    TYPE_IQ1_S = 19,
    TYPE_IQ4_NL = 20,
    TYPE_IQ3_S = 21,
    TYPE_IQ2_S = 22,
    TYPE_IQ4_XS = 23,
    TYPE_IQ1_M = 29,
    TYPE_BF16 = 30,
    TYPE_TQ1_0 = 34,
    TYPE_TQ2_0 = 35,
    TYPE_MXFP4 = 39,
    TYPE_NVFP4 = 40,
    TYPE_Q1_0 = 41,
    TYPE_Q2_0 = 42,
    TYPE_F8_E4M3 = 43,
    TYPE_I32 = 26,     /* only for tables of experts */
    TYPE_F8Q8 = 0x5100 /* private: GGUF has no id for it */
};

#define MAX_BLOCK_VALUES 256
#define MAX_BLOCK_BYTES 210
#define MAX_BLOCK_GROUPS 16

/* A block as small integers. Value i, in group g, is exactly
 *     (scale * group_scales[g]) * values[i] + min_scale * group_mins[g].
 * In a block of under 256 each group's scale is 1, as is its minimum if the type has one. */
struct unpacked_block {
    float scale, min_scale;
    float half_scales[4]; /* in place of `scale`, for each group of a type that has_half_scales */
    int8_t group_scales[MAX_BLOCK_GROUPS], group_mins[MAX_BLOCK_GROUPS];
    int8_t values[MAX_BLOCK_VALUES];
};

struct weight_type {
    const char *name; /* such as "Q4_K" */
    enum type_id id;
    uint16_t block_values; /* 1 for floats, else a power of two from 32 to 256 */
    uint16_t block_bytes;
    uint8_t group_values; /* 16 or 32 */
    bool has_mins;        /* if not, unpack leaves min_scale and group_mins unset */
    /* Bytes before the block's first whole 32-bit word: 2 for a leading f16 scale, 1 for a
     * leading byte, else 0. Kernels interleave rows by those words. */
    uint8_t lead_bytes;
    /* NULL for floats. */
    void (*unpack)(const uint8_t *block, struct unpacked_block *out);
};

/* Whether each half of a block of 32 activations meets a float scale of its own. */
static inline bool has_half_scales(const struct weight_type *type) {
    return type->block_values < MAX_BLOCK_VALUES && type->group_values == 16;
}

static inline size_t type_bytes(const struct weight_type *type, size_t count) {
    return count / type->block_values * type->block_bytes;
}

#endif
