/* The vector primitives in AVX2. */
#ifndef QUERN_BACKEND_CPU_X86_LANES_256_H
#define QUERN_BACKEND_CPU_X86_LANES_256_H

#define LANES 8
#ifndef TILE_TOKENS
#define TILE_TOKENS 4
#endif
#define FLOAT_ACCUMULATORS 12
#define MM(name) _mm256_##name
#define MM_INT __m256i
#define MM_HALF_INT __m128i_u

#include "backend/cpu/x86/lanes_common.h"

INLINE vfloat zero_below(vfloat values, vfloat test, vfloat bound) {
    return _mm256_andnot_ps(_mm256_cmp_ps(test, bound, _CMP_LT_OQ), values);
}

INLINE float sum_lanes(vfloat values) {
    return sum_of_8(values);
}

INLINE float largest_lane(vfloat values) {
    return largest_of_8(values);
}

INLINE int32_t sum_int_lanes(vint values) {
    return sum_of_8_ints((__m256i)values);
}

INLINE int32_t largest_int_lane(vint values) {
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128((__m256i)values),
                                 _mm256_extracti128_si256((__m256i)values, 1));
    __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_max_epi32(two, _mm_srli_epi64(two, 32)));
}

INLINE vword load_u8(const uint8_t *bytes) {
    return (vword)_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes));
}

INLINE vfloat load_e4m3_256ths(const uint8_t *bytes) {
    __m128i halves = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(bytes)), 7);
    return _mm256_cvtph_ps(halves & _mm_set1_epi16(~0x4000));
}

INLINE void store_i8(int8_t *bytes, vint values) {
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                     _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storeu_si64(bytes, _mm_packs_epi16(halves, halves));
}

INLINE vword narrow_ints(vint first, vint second) {
    return (vword)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)first, (__m256i)second),
                                           0xd8);
}

INLINE vfloat widen_f16(vword words) {
    __m256i low = _mm256_blend_epi16((__m256i)words, _mm256_setzero_si256(), 0xaa);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

INLINE vword lookup_bytes(const int8_t table[16], vword indices) {
    return (vword)_mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)), (__m256i)indices);
}

#endif
