/* The vector primitives in AVX-512. */
#ifndef QUERN_BACKEND_CPU_X86_LANES_512_H
#define QUERN_BACKEND_CPU_X86_LANES_512_H

#define LANES 16
#define TILE_TOKENS 6
#define FLOAT_ACCUMULATORS 24
#define MM(name) _mm512_##name
#define MM_INT __m512i
#define MM_HALF_INT __m256i_u

#include "backend/cpu/x86/lanes_common.h"

INLINE vfloat zero_below(vfloat values, vfloat test, vfloat bound) {
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(test, bound, _CMP_NLT_UQ), values);
}

INLINE float sum_lanes(vfloat values) {
    return sum_of_8(_mm512_castps512_ps256(values) + _mm512_extractf32x8_ps(values, 1));
}

INLINE float largest_lane(vfloat values) {
    return largest_of_8(
        _mm256_max_ps(_mm512_castps512_ps256(values), _mm512_extractf32x8_ps(values, 1)));
}

INLINE int32_t sum_int_lanes(vint values) {
    return sum_of_8_ints(_mm256_add_epi32(_mm512_castsi512_si256((__m512i)values),
                                          _mm512_extracti64x4_epi64((__m512i)values, 1)));
}

INLINE int32_t largest_int_lane(vint values) {
    return _mm512_reduce_max_epi32((__m512i)values);
}

INLINE vword load_u8(const uint8_t *bytes) {
    return (vword)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)bytes));
}

INLINE vfloat load_e4m3_256ths(const uint8_t *bytes) {
    __m256i halves =
        _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)bytes)), 7);
    return _mm512_cvtph_ps(halves & _mm256_set1_epi16(~0x4000));
}

INLINE void store_i8(int8_t *bytes, vint values) {
    _mm_storeu_si128((void *)bytes, _mm512_cvtepi32_epi8((__m512i)values));
}

/* Packing interleaves its two sources, eight bytes at a time. */
INLINE vword narrow_ints(vint first, vint second) {
    return (vword)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                           _mm512_packs_epi32((__m512i)first, (__m512i)second));
}

INLINE vfloat widen_f16(vword words) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words));
}

INLINE vword lookup_bytes(const int8_t table[16], vword indices) {
    return (vword)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)),
                                      (__m512i)indices);
}

/* Up to this many entries, permuting a table of halves in registers is faster than loading each. */
#define PERMUTED_HALVES 1024

INLINE vword permute_halves(const uint16_t *table, size_t size, vword indices) {
    __m512i found[PERMUTED_HALVES / 64] = {0};
    UNROLL
    for (size_t i = 0; i < size / 64; i++)
        found[i] = _mm512_permutex2var_epi16(_mm512_load_si512(table + 64 * i), (__m512i)indices,
                                             _mm512_load_si512(table + 64 * i + 32));
    UNROLL
    for (int bit = 6; size >> bit > 1; bit++) {
        __mmask32 upper =
            _mm512_test_epi16_mask((__m512i)indices, _mm512_set1_epi16((int16_t)(1 << bit)));
        UNROLL
        for (size_t i = 0; i < size >> (bit + 1); i++)
            found[i] = _mm512_mask_blend_epi16(upper, found[2 * i], found[2 * i + 1]);
    }
    return (vword)found[0];
}

#endif
