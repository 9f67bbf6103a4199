/* The vector primitives in the NEON of ARMv8.0, but for dot products. */
#ifndef QUERN_BACKEND_CPU_ARM_LANES_H
#define QUERN_BACKEND_CPU_ARM_LANES_H

#define VECTOR_REGISTER "w"

#include "backend/cpu/vector/four_lanes.h"

#include <arm_neon.h>

INLINE vfloat fused(vfloat a, vfloat b, vfloat addend) {
    return vfmaq_f32(addend, a, b);
}

INLINE vint larger_int(vint a, vint b) {
    return vmaxq_s32(a, b);
}

INLINE vint round_to_int(vfloat small) {
    return vcvtnq_s32_f32(small);
}

INLINE int32_t sum_int_lanes(vint values) {
    return vaddvq_s32(values);
}

INLINE int32_t largest_int_lane(vint values) {
    return vmaxvq_s32(values);
}

INLINE vword load_u8(const uint8_t *bytes) {
    return vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32(load_le32(bytes)))));
}

INLINE vword load_u16(const uint8_t *bytes) {
    return vmovl_u16((uint16x4_t)vld1_u8(bytes));
}

INLINE vfloat load_f16(const uint8_t *bytes) {
    return vcvt_f32_f16((float16x4_t)vld1_u8(bytes));
}

INLINE void store_f16(uint8_t *bytes, vfloat values) {
    vst1_u8(bytes, (uint8x8_t)vcvt_f16_f32(values));
}

INLINE void store_i8(int8_t *bytes, vint values) {
    int16x4_t halves = vmovn_s32(values);
    store_le32(bytes, ((uint32x2_t)vmovn_s16(vcombine_s16(halves, halves)))[0]);
}

INLINE vword narrow_ints(vint first, vint second) {
    return (vword)vuzp1q_s16((int16x8_t)first, (int16x8_t)second);
}

INLINE vfloat widen_f16(vword words) {
    return vcvt_f32_f16((float16x4_t)vmovn_u32(words));
}

INLINE vword lookup_bytes(const int8_t table[16], vword indices) {
    return (vword)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

/* An instruction's lane must be a constant expression, which a loop's counter is not. */
#define WITH_LANE(index, statement)                                                                \
    do {                                                                                           \
        if ((index) == 0)                                                                          \
            statement(0);                                                                          \
        else if ((index) == 1)                                                                     \
            statement(1);                                                                          \
        else if ((index) == 2)                                                                     \
            statement(2);                                                                          \
        else                                                                                       \
            statement(3);                                                                          \
    } while (0)

/* The four lanes' first numbers, and then their second. */
INLINE vword pair_of(vint first, vint second) {
    return narrow_ints(first, second);
}

INLINE vword load_byte_pairs(const uint8_t *bytes) {
    return (vword)vmovl_s8((int8x8_t)vtbl1_u8(vld1_u8(bytes), (uint8x8_t){0, 2, 4, 6, 1, 3, 5, 7}));
}

INLINE vword load_pairs(const uint8_t *bytes) {
    return (vword)vqtbl1q_u8(vld1q_u8(bytes),
                             (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

INLINE vint add_pair(vint total, vword pairs, const int16_t *factors, int pair) {
    int16x8_t eight = vld1q_s16(factors + pair / 4 * 8), both = (int16x8_t)pairs;
#define ADD_BOTH(i)                                                                                \
    total = vmlal_high_laneq_s16(vmlal_laneq_s16(total, vget_low_s16(both), eight, 2 * (i)), both, \
                                 eight, 2 * (i) + 1)
    WITH_LANE(pair % 4, ADD_BOTH);
    return total;
}

INLINE int dot_run(int bits) {
    (void)bits;
    return 8;
}

INLINE vint dot_multiplier(vint scale, int bits) {
    (void)bits;
    return scale;
}

INLINE vword join_top_bits(vword low, vword middle, vword high) {
    /* With intrinsics, gcc 12 copies the words, to take their low bits only afterwards. */
    __asm__("sri %0.16b, %2.16b, 2\n\tsri %1.16b, %0.16b, 2"
            : "+w"(middle), "+w"(high)
            : "w"(low), "w"((vbyte)middle & 63), "w"((vbyte)high & 63));
    return (vword)((vbyte)high >> 2);
}

#endif
