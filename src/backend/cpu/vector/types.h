/* The kernels in this folder are written once, and compiled once for each instruction set. That
 * set's file defines LANES, TILE_TOKENS and FLOAT_ACCUMULATORS, includes this header, supplies the
 * primitives declared below, and includes install.h. */
#ifndef QUERN_BACKEND_CPU_VECTOR_TYPES_H
#define QUERN_BACKEND_CPU_VECTOR_TYPES_H

#include "backend/cpu/scalar/formulas.h"
#include "base/sizes.h"

/* Loops over constants must vanish, for their arrays to live in registers. */
#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLL /* with a check at every access, it would take minutes to compile */
#elif !defined(UNROLL)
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

/* A tile kernel takes this many vectors of rows, by TILE_TOKENS. It goes through each block once
 * for each PASS_TOKENS of them, whose integer sums must fit in registers. */
#ifndef TILE_VECTORS
#define TILE_VECTORS 2
#endif
#ifndef PASS_TOKENS
#define PASS_TOKENS TILE_TOKENS
#endif
/* Blocks of 32 may take fewer, since their float sums are in registers too. */
#ifndef SMALL_PASS_TOKENS
#define SMALL_PASS_TOKENS PASS_TOKENS
#endif

/* Or a pass may fill the registers. Float sums then wait in the output between blocks, and each
 * token loads its multipliers anew. */
#ifndef TILE_FILLS_REGISTERS
#define TILE_FILLS_REGISTERS false
#endif

/* One token's matmuls are long chains. A core that looks only a little way ahead needs the
 * compiler to interleave them, and gives the attributes for that in INTERLEAVED. */
#ifndef INTERLEAVED
#define INTERLEAVED
#define INTERLEAVES_CHAINS false
#endif
/* Kernels keep a packed block's words in registers for at most this many chunks. */
#ifndef KEPT_CHUNKS
#define KEPT_CHUNKS(shape) 8
#endif

/* Whether one instruction shifts each byte by itself. */
#ifndef SHIFTS_BYTES
#define SHIFTS_BYTES false
#endif

INLINE vfloat splat(float value);
INLINE vword splat_word(uint32_t value);
INLINE vfloat fused(vfloat a, vfloat b, vfloat addend);
/* Both give b if either is NaN. */
INLINE vfloat larger(vfloat a, vfloat b);
INLINE vfloat smaller(vfloat a, vfloat b);
INLINE vint larger_int(vint a, vint b);
/* To nearest even. A small number's magnitude is under 2^22. */
INLINE vint round_to_int(vfloat small);
INLINE vfloat small_to_floats(vint small);
INLINE vfloat to_floats(vint values);
/* 0 in the lanes where test < bound. */
INLINE vfloat zero_below(vfloat values, vfloat test, vfloat bound);

/* Across lanes. sum_lanes adds in tree_sum's order, and sum_int_lanes wraps. */
INLINE float sum_lanes(vfloat values);
INLINE float largest_lane(vfloat values);
INLINE int32_t sum_int_lanes(vint values);
INLINE int32_t largest_int_lane(vint values);

/* Turns words as they lie in a file into numbers, or back. */
INLINE vword little_endian(vword words);

/* A lane for each narrow, little-endian number in memory. */
INLINE vword load_u8(const uint8_t *bytes);
INLINE vword load_u16(const uint8_t *bytes);
INLINE vfloat load_f16(const uint8_t *bytes);
INLINE void store_f16(uint8_t *bytes, vfloat values);
INLINE void store_i8(int8_t *bytes, vint values);
/* Widens the F16 in each lane's low half. */
INLINE vfloat widen_f16(vword words);

/* The lanes of `first` and then of `second`, in memory's order, as int16. They must fit. */
INLINE vword narrow_ints(vint first, vint second);

/* Each byte, below 16, picks from the table. */
INLINE vword lookup_bytes(const int8_t table[16], vword indices);

/* Two int16 for each lane, in any order that add_pair knows. */
INLINE vword pair_of(vint first, vint second);
/* The same from memory, where each lane's are side by side, and little-endian. */
INLINE vword load_pairs(const uint8_t *bytes);
/* The same from two signed bytes for each lane. */
INLINE vword load_byte_pairs(const uint8_t *bytes);
/* Adds each lane's two int16 times factors[2 * pair] and the next. Factors come in eights. */
INLINE vint add_pair(vint total, vword pairs, const int16_t *factors, int pair);

/* Dot products of a lane's four weights with four inputs, in the order of their bytes in memory.
 * Weights of under 8 `bits` are under 2^bits, and unsigned unless DOT_IS_SIGNED. Those of 8 are
 * signed, or biased by 128 where DOT_BYTE_BIAS says so.
 *
 * A partial sum is DOT_VECTORS vectors, the first of which starts at 0, and takes at most
 * dot_run(bits) steps. dot_add adds it, times a dot_multiplier, to a total. If DOT_IS_INT32, a
 * total can also serve as the partial sum. */
#ifndef DOT_VECTORS
#define DOT_VECTORS 1
#endif
INLINE int dot_run(int bits);
/* What a step needs, to multiply by this word of a chunk's 32 inputs. */
INLINE vword dot_inputs(const int8_t *inputs, int word);
INLINE void dot_step(vint *partial, vword weights, vword inputs, int step, int bits);
INLINE vint dot_multiplier(vint scale, int bits);
INLINE vint dot_add(vint total, vint *partial, vint multiplier, int steps, int bits);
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

/* To start a sum. The compiler copies them from a register, which costs some cores a vector step.
 */
INLINE vint new_zeros(void);
#ifndef OWN_ZEROS
INLINE vint new_zeros(void) {
    return (vint){0};
}
#endif

/* Bytes of six bits, from the top two of each of three bytes. */
INLINE vword join_top_bits(vword low, vword middle, vword high);
#ifndef OWN_JOIN_TOP_BITS
INLINE vword join_top_bits(vword low, vword middle, vword high) {
    const uint32_t top = 0xc0c0c0c0;
    return (((low & top) >> 2 | (middle & top)) >> 2 | (high & top)) >> 2;
}
#endif

/* A 256th of each E4M3 number, which is what its bits are worth in an F16's place. NaN gives a
 * finite number. */
INLINE vfloat load_e4m3_256ths(const uint8_t *bytes);
#ifndef OWN_LOAD_E4M3
INLINE vfloat load_e4m3_256ths(const uint8_t *bytes) {
    vword numbers = load_u8(bytes);
    return widen_f16((numbers + (numbers & 0x80)) << 7);
}
#endif

#ifndef OWN_INTEGER_CONVERSIONS
INLINE vfloat to_floats(vint values) {
    return __builtin_convertvector(values, vfloat);
}

INLINE vfloat small_to_floats(vint small) {
    return to_floats(small);
}
#endif

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
INLINE vword little_endian(vword words) {
    return words;
}
#endif

/* As bits, which sort like the numbers, with NaN last. */
INLINE vint magnitudes(vfloat values) {
    return (vint)values & 0x7fffffff;
}

/* Where a comparison's mask is set, a; elsewhere b. */
INLINE vword choose(vint mask, vword a, vword b) {
    return ((vword)mask & a) | (~(vword)mask & b);
}

/* Makes the compiler load from there again. It would sooner keep what it loaded, on the stack. */
INLINE void *forget(const void *place) {
    void *same;
    __asm__ volatile("" : "=r"(same) : "0"(place));
    return same;
}

#ifndef CACHE_LINE
#define CACHE_LINE 64
#endif

/* One core cannot fill the memory bus by itself unless it asks well ahead. On Zen 4, 4 KB would get
 * in the way of its own prefetcher, and 12 KB is 5% slower. */
#ifndef STREAM_DISTANCE
#define STREAM_DISTANCE 6144
#define STREAM_LOCALITY 2
#endif

INLINE void prefetch_stream(const uint8_t *bytes) {
    __builtin_prefetch(bytes + STREAM_DISTANCE, 0, STREAM_LOCALITY);
}

/* Starts loading the next `step` bytes into the second-level cache, and moves past them. */
INLINE void prefetch_on(const uint8_t **next, size_t step) {
    size_t offset = 0;
    do
        __builtin_prefetch(*next + offset, 0, 2);
    while ((offset += CACHE_LINE) < step);
    *next += step;
}

#endif
