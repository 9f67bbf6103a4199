/* The kernels in this folder are written once, and compiled once for each instruction set. That
 * set's file defines LANES, includes this header, supplies the primitives declared below, and
 * includes install.h. */
#ifndef QUERN_BACKEND_CPU_VECTOR_TYPES_H
#define QUERN_BACKEND_CPU_VECTOR_TYPES_H

#include "backend/cpu/scalar/formulas.h"

/* Loops over constants must vanish, for their arrays to live in registers. */
#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLL /* with a check at every access, it would take minutes to compile */
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vword __attribute__((vector_size(4 * LANES)));
typedef uint16_t vhalf __attribute__((vector_size(4 * LANES)));
typedef uint8_t vbyte __attribute__((vector_size(4 * LANES)));
typedef uint64_t vpair __attribute__((vector_size(4 * LANES)));

/* Vectors in 16 lanes. */
#define GROUP_VECTORS (16 / LANES)

INLINE vfloat splat(float value);
INLINE vword splat_word(uint32_t value);
INLINE vfloat fused(vfloat a, vfloat b, vfloat addend);
/* Both give b if either is NaN. */
INLINE vfloat larger(vfloat a, vfloat b);
INLINE vfloat smaller(vfloat a, vfloat b);
INLINE vint larger_int(vint a, vint b);
INLINE vint round_to_int(vfloat values);
/* 0 in the lanes where test < bound. */
INLINE vfloat zero_below(vfloat values, vfloat test, vfloat bound);

/* Across lanes. sum_lanes adds in tree_sum's order. */
INLINE float sum_lanes(vfloat values);
INLINE float largest_lane(vfloat values);
INLINE int32_t sum_int_lanes(vint values);
INLINE int32_t largest_int_lane(vint values);

/* A lane for each narrow number in memory. */
INLINE vword load_u8(const uint8_t *bytes);
INLINE vint load_i8(const uint8_t *bytes);
INLINE vword load_u16(const uint8_t *bytes);
INLINE vfloat load_f16(const uint8_t *bytes);
INLINE void store_f16(uint8_t *bytes, vfloat values);
INLINE void store_i8(int8_t *bytes, vint values);
/* One F16, in every lane. */
INLINE vfloat splat_f16(const uint8_t *bytes);
/* Widens the F16 in each lane's low half. */
INLINE vfloat widen_f16(vword words);

/* Each byte, below 16, picks from the table. */
INLINE vword lookup_bytes(const int8_t table[16], vword indices);
/* Each lane picks a word from the table. */
INLINE vword lookup_words(const void *table, vword indices);

/* Each lane gets the sum of the products of its two int16. */
INLINE vint dot_pairs(vword a, vword b);

/* Dot products of a lane's four weights with four inputs. Weights of under 8 `bits` are unsigned.
 * Those of 8 are signed, or biased by 128 where DOT_BYTE_BIAS says so. A partial sum takes at most
 * dot_run(bits) steps, and dot_scale turns it into an int32 times a dot_multiplier. If
 * DOT_IS_INT32, it already is that int32. */
INLINE int dot_run(int bits);
INLINE vint dot_step(vint partial, vword weights, vword inputs, int bits);
INLINE vint dot_multiplier(vint scale);
INLINE vint dot_scale(vint partial, vint multiplier);
/* Stops the compiler from reordering sums, which would need more registers than there are. */
INLINE vint pin(vint value);

INLINE vfloat load_floats(const void *floats) {
    vfloat vector;
    memcpy(&vector, floats, sizeof vector);
    return vector;
}

INLINE void store_floats(float *floats, vfloat vector) {
    memcpy(floats, &vector, sizeof vector);
}

INLINE vword load_words(const void *words) {
    vword vector;
    memcpy(&vector, words, sizeof vector);
    return vector;
}

INLINE vword splat_word_at(const void *word) {
    uint32_t value;
    memcpy(&value, word, sizeof value);
    return splat_word(value);
}

INLINE vfloat to_floats(vint values) {
    return __builtin_convertvector(values, vfloat);
}

/* Where a comparison's mask is set, a; elsewhere b. */
INLINE vword choose(vint mask, vword a, vword b) {
    return ((vword)mask & a) | (~(vword)mask & b);
}

/* One core cannot fill the memory bus by itself unless it asks well ahead. */
#define PREFETCH_DISTANCE 8192
#define CACHE_LINE 64

#endif
