/* Reductions of eight floats, in the reference's order. */
#ifndef QUERN_BACKEND_CPU_X86_REDUCE_H
#define QUERN_BACKEND_CPU_X86_REDUCE_H

#include <immintrin.h>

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
