/* The vector primitives in z14's VXE, but for dot products. The processor is big-endian, and has no
 * vector conversions of F16 or of 32-bit integers. */
#ifndef QUERN_BACKEND_CPU_S390X_LANES_H
#define QUERN_BACKEND_CPU_S390X_LANES_H

#define OWN_INTEGER_CONVERSIONS
#define CACHE_LINE 256
#define VECTOR_REGISTER "v"

#include "backend/cpu/vector/four_lanes.h"

INLINE vfloat fused(vfloat a, vfloat b, vfloat addend) {
    return __builtin_s390_vfmasb(a, b, addend);
}

INLINE vint larger_int(vint a, vint b) {
    return (vint)choose(a > b, (vword)a, (vword)b);
}

INLINE vint round_to_int(vfloat small) {
    return (vint)(small + INTEGER_ROUNDER) - (vint)splat(INTEGER_ROUNDER);
}

INLINE vfloat small_to_floats(vint small) {
    vfloat rounder = splat(INTEGER_ROUNDER);
    __asm__("" : "+v"(rounder)); /* or its negative would take another register */
    return (vfloat)(small + (vint)rounder) - rounder;
}

/* Each half becomes the low bits of a float, and only the last sum rounds. */
INLINE vfloat to_floats(vint values) {
    vfloat high = (vfloat)((values >> 16) + (vint)splat(0x1p16f * INTEGER_ROUNDER));
    vfloat low =
        (vfloat)choose((vint)splat_word(0xffff), (vword)values, (vword)splat(INTEGER_ROUNDER));
    return high - (0x1p16f * INTEGER_ROUNDER + INTEGER_ROUNDER) + low;
}

INLINE int32_t sum_int_lanes(vint values) {
    vword two = (vword)values + (vword)(vint){values[2], values[3], values[0], values[1]};
    return (int32_t)(two[0] + two[1]);
}

INLINE int32_t largest_int_lane(vint values) {
    vint two = larger_int(values, (vint){values[2], values[3], values[0], values[1]});
    return two[0] > two[1] ? two[0] : two[1];
}

INLINE vword pick_bytes(vword bytes, vbyte indices) {
#ifdef __clang__ /* with the built-in function, version 14 gets the codebook types wrong */
    __asm__("vperm %0, %1, %1, %2" : "=v"(bytes) : "v"(bytes), "v"(indices));
    return bytes;
#else
    return (vword)__builtin_s390_vperm((vbyte)bytes, (vbyte)bytes, indices);
#endif
}

INLINE vword little_endian(vword words) {
    return pick_bytes(words, (vbyte){3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12});
}

INLINE vword load_8_bytes(const uint8_t *bytes) {
    uint64_t eight;
    memcpy(&eight, bytes, sizeof eight);
    return (vword)(vpair){eight, eight};
}

INLINE vword load_u8(const uint8_t *bytes) {
    return pick_bytes(splat_word_at(bytes),
                      (vbyte){0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3}) >>
           24;
}

/* Into the high half of each lane. The indices serve as the source of zeros, to save a register:
 * their second byte is one. */
INLINE vword load_high_halves(const uint8_t *bytes) {
    vbyte indices = {1, 0, 17, 17, 3, 2, 17, 17, 5, 4, 17, 17, 7, 6, 17, 17};
    return (vword)__builtin_s390_vperm((vbyte)load_8_bytes(bytes), indices, indices);
}

INLINE vword load_u16(const uint8_t *bytes) {
    return load_high_halves(bytes) >> 16;
}

/* With the exponent's three new bits clear, the number is 2^112 times too small, denormals too.
 * Infinities and NaN need those bits set. */
INLINE vfloat widen_high_halves(vword words) {
    enum { INFINITE_OR_NAN = 0x3f };
    vword old_bits = splat_word(0x8fffffff), widened = (vword)((vint)words >> 3), special;
    /* From C, gcc would store the condition code, and spend a register on the complement. */
    __asm__("voc %0, %0, %2\n\tvftcisb %1, %0, %3"
            : "+v"(widened), "=v"(special)
            : "v"(old_bits), "i"(INFINITE_OR_NAN)
            : "cc");
    return (vfloat)(widened & (special | old_bits)) * 0x1p112f;
}

INLINE vfloat load_f16(const uint8_t *bytes) {
    return widen_high_halves(load_high_halves(bytes));
}

INLINE vword narrow_ints(vint first, vint second) {
    return (vword)__builtin_s390_vperm(
        (vbyte)first, (vbyte)second,
        (vbyte){2, 3, 6, 7, 10, 11, 14, 15, 18, 19, 22, 23, 26, 27, 30, 31});
}

INLINE vfloat widen_f16(vword words) {
    return widen_high_halves(words << 16);
}

/* As float_to_f16 does, for values that need no saturation. */
INLINE void store_f16(uint8_t *bytes, vfloat values) {
    vword size = (vword)values & 0x7fffffff;
    vword normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    vword denormal = (vword)((vfloat)size + 0.5f) - 0x3f000000;
    vword halves = choose(size > 0x7f800000, 0x7e00 | (size >> 13 & 0x3ff),
                          choose(size < 0x38800000, denormal, normal));
    vword packed =
        pick_bytes(halves | ((vword)values >> 16 & 0x8000), (vbyte){3, 2, 7, 6, 11, 10, 15, 14});
    memcpy(bytes, &packed, 2 * LANES);
}

INLINE void store_i8(int8_t *bytes, vint values) {
    vword packed = pick_bytes((vword)values, (vbyte){3, 7, 11, 15});
    memcpy(bytes, &packed, LANES);
}

INLINE vword lookup_bytes(const int8_t table[16], vword indices) {
    return pick_bytes(load_words(table), (vbyte)indices);
}

INLINE vword join_top_bits(vword low, vword middle, vword high) {
    /* Rotates the second, and inserts the mask's bits of it in the first. */
    vbyte joined =
        __builtin_s390_verimb((vbyte)middle, (vbyte)low, (vbyte)splat_word(0x3f3f3f3f), 6);
    joined = __builtin_s390_verimb((vbyte)high, joined, (vbyte)splat_word(0x3f3f3f3f), 6);
    return (vword)(joined >> 2);
}

#endif
