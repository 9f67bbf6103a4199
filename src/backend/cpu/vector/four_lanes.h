/* The primitives that 128-bit instruction sets share, for which plain C compiles well. */
#ifndef QUERN_BACKEND_CPU_VECTOR_FOUR_LANES_H
#define QUERN_BACKEND_CPU_VECTOR_FOUR_LANES_H

#define LANES 4
#define OWN_JOIN_TOP_BITS
#define FLOAT_ACCUMULATORS 24
#define SHIFTS_BYTES true
#define DOT_IS_SIGNED true
#define DOT_BYTE_BIAS 0

#include "backend/cpu/vector/types.h"

INLINE vfloat splat(float value) {
    return (vfloat){value, value, value, value};
}

INLINE vword splat_word(uint32_t value) {
    return (vword){value, value, value, value};
}

/* VECTOR_REGISTER is the constraint that names one, in the includer's assembly language. */
INLINE vint pin(vint value) {
#ifdef __clang__
    __asm__ volatile("" : "+" VECTOR_REGISTER(value));
#else /* gcc 12 often moves an output to another register */
    __asm__ volatile("" : : VECTOR_REGISTER(value));
#endif
    return value;
}

/* clang 14 would see a maximum in such a choice, and lose the sign of zero. */
INLINE vfloat choose_floats(vint mask, vfloat a, vfloat b) {
#ifdef __clang__
    mask = pin(mask);
#endif
    return (vfloat)choose(mask, (vword)a, (vword)b);
}

/* The processors' own maximum and minimum treat NaN and the sign of zero otherwise. */
INLINE vfloat larger(vfloat a, vfloat b) {
    return choose_floats(a > b, a, b);
}

INLINE vfloat smaller(vfloat a, vfloat b) {
    return choose_floats(a < b, a, b);
}

INLINE vfloat zero_below(vfloat values, vfloat test, vfloat bound) {
    return (vfloat)((vint)values & ~(test < bound));
}

INLINE float sum_lanes(vfloat values) {
    return (values[0] + values[2]) + (values[1] + values[3]);
}

INLINE float largest_lane(vfloat values) {
    vfloat two = larger(values, (vfloat){values[2], values[3], values[0], values[1]});
    return two[0] > two[1] ? two[0] : two[1];
}

#endif
