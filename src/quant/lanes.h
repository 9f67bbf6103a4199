/* Vectors of floats, as wide as the instruction set being compiled for. Every operation is exact
 * or correctly rounded, and none crosses lanes, so the width changes no result. */
#ifndef QUERN_QUANT_LANES_H
#define QUERN_QUANT_LANES_H

#include <stdint.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#define X86_MIN _mm512_min_ps
#define X86_MAX _mm512_max_ps
#elif defined(__AVX2__)
#define LANES 8
#define X86_MIN _mm256_min_ps
#define X86_MAX _mm256_max_ps
#elif defined(__SSE2__)
#define LANES 4
#define X86_MIN _mm_min_ps
#define X86_MAX _mm_max_ps
#else
#define LANES 4
#endif

typedef float lanes __attribute__((vector_size(4 * LANES)));
/* What a comparison gives: all ones where it holds. */
typedef int32_t lane_mask __attribute__((vector_size(4 * LANES)));

static inline lanes splat(float value) {
    return value - (lanes){0};
}

static inline lanes choose(lane_mask mask, lanes yes, lanes no) {
    return (lanes)((mask & (lane_mask)yes) | (~mask & (lane_mask)no));
}

static inline lanes lesser(lanes a, lanes b) {
#ifdef X86_MIN
    return X86_MIN(a, b);
#else
    return choose(a < b, a, b);
#endif
}

static inline lanes greater(lanes a, lanes b) {
#ifdef X86_MAX
    return X86_MAX(a, b);
#else
    return choose(a > b, a, b);
#endif
}

static inline lanes clamp(lanes value, float low, float high) {
    return lesser(greater(value, splat(low)), splat(high));
}

static inline lanes magnitude(lanes value) {
    return (lanes)((lane_mask)value & 0x7fffffff);
}

/* The magnitude, rounded down to a power of two. */
static inline lanes binade(lanes value) {
    return (lanes)((lane_mask)value & 0x7f800000);
}

/* To the nearest multiple of `step`, a power of two, for values under 2^22 steps. */
static inline lanes round_to(lanes value, lanes step) {
    lanes shift = step * 0x1.8p23f;
    return value + shift - shift;
}

/* 0 where the divisor is all but zero. */
static inline lanes ratio(lanes dividend, lanes divisor) {
    lane_mask usable = magnitude(divisor) > 1e-30f;
    return choose(usable, dividend, splat(0)) / choose(usable, divisor, splat(1));
}

#endif
