/* The primitives that differ between AVX2 and AVX-512 only in width. The includer defines MM,
 * which names an intrinsic, and the types of a whole and of an unaligned half integer vector. */
#ifndef QUERN_BACKEND_CPU_X86_LANES_COMMON_H
#define QUERN_BACKEND_CPU_X86_LANES_COMMON_H

#define OWN_LOAD_E4M3

#include "backend/cpu/vector/types.h"

#include <immintrin.h>

INLINE vfloat splat(float value) {
    return MM(set1_ps)(value);
}

INLINE vword splat_word(uint32_t value) {
    return (vword)MM(set1_epi32)((int)value);
}

INLINE vfloat fused(vfloat a, vfloat b, vfloat addend) {
    return MM(fmadd_ps)(a, b, addend);
}

INLINE vfloat larger(vfloat a, vfloat b) {
    return MM(max_ps)(a, b);
}

INLINE vfloat smaller(vfloat a, vfloat b) {
    return MM(min_ps)(a, b);
}

INLINE vint larger_int(vint a, vint b) {
    return (vint)MM(max_epi32)((MM_INT)a, (MM_INT)b);
}

INLINE vint round_to_int(vfloat values) {
    return (vint)MM(cvtps_epi32)(values);
}

INLINE vword load_u16(const uint8_t *bytes) {
    return (vword)MM(cvtepu16_epi32)(*(const MM_HALF_INT *)bytes);
}

INLINE vfloat load_f16(const uint8_t *bytes) {
    return MM(cvtph_ps)(*(const MM_HALF_INT *)bytes);
}

INLINE void store_f16(uint8_t *bytes, vfloat values) {
    *(MM_HALF_INT *)bytes = MM(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vint dot_pairs(vword a, vword b) {
    return (vint)MM(madd_epi16)((MM_INT)a, (MM_INT)b);
}

INLINE vhalf multiply_byte_pairs(vword unsigned_bytes, vword signed_bytes) {
    return (vhalf)MM(maddubs_epi16)((MM_INT)unsigned_bytes, (MM_INT)signed_bytes);
}

INLINE vint pin(vint value) {
    __asm__ volatile("" : "+v"(value));
    return value;
}

static inline int32_t sum_of_8_ints(__m256i values) {
    __m128i four =
        _mm_add_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_epi64(two, 32)));
}

/* Reductions of eight floats, in the reference's order. */
static inline float sum_of_8(__m256 values) {
    __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

static inline float largest_of_8(__m256 values) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

#endif
