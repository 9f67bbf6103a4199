/* Dot products without VNNI: partial sums are pairs of int16, from vpmaddubsw. Include this after
 * a lanes header. */
#ifndef QUERN_BACKEND_CPU_X86_DOT_INT16_H
#define QUERN_BACKEND_CPU_X86_DOT_INT16_H

#include "backend/cpu/x86/dot_operands.h"

#define DOT_IS_INT32 false
#define DOT_BYTE_BIAS 128

INLINE vint add_pair(vint total, vword pairs, const int16_t *factors, int pair) {
    return (vint)((vword)total + (vword)dot_pairs(pairs, splat_word_at(factors + 2 * pair)));
}

/* Two steps add at most MAX_TWO_PAIRS times the largest weight, so these runs fit an int16. */
INLINE int dot_run(int bits) {
    return bits <= 5 ? 8 : 1 << (8 - bits);
}

INLINE void dot_step(vint *partial, vword weights, vword inputs, int step, int bits) {
    (void)step, (void)bits;
    *partial = (vint)((vhalf)*partial + multiply_byte_pairs(weights, inputs));
}

INLINE vint dot_multiplier(vint scale, int bits) {
    (void)bits;
    return (vint)pair_of(scale, scale);
}

INLINE vint dot_add(vint total, vint *partial, vint multiplier, int steps, int bits) {
    (void)steps, (void)bits;
    return total + dot_pairs((vword)*partial, (vword)multiplier);
}

#endif
