/* Dot products with VNNI. Include this after a lanes header and definitions of vpdpbusd() and
 * vpdpwssd(). */
#ifndef QUERN_BACKEND_CPU_X86_DOT_VNNI_H
#define QUERN_BACKEND_CPU_X86_DOT_VNNI_H

#include "backend/cpu/x86/dot_operands.h"

#define DOT_IS_INT32 true
#define DOT_BYTE_BIAS 128

INLINE vint add_pair(vint total, vword pairs, const int16_t *factors, int pair) {
    return vpdpwssd(total, pairs, splat_word_at(factors + 2 * pair));
}

INLINE int dot_run(int bits) {
    (void)bits;
    return 8;
}

INLINE void dot_step(vint *partial, vword weights, vword inputs, int step, int bits) {
    (void)step, (void)bits;
    *partial = vpdpbusd(*partial, weights, inputs);
}

/* With up to 4 bits, MAX_TWO_PAIRS keeps a run's sum within an int16. One instruction then scales
 * it and adds it. */
INLINE vint dot_multiplier(vint scale, int bits) {
    return bits <= 4 ? scale & 0xffff : scale;
}

INLINE vint dot_add(vint total, vint *partial, vint multiplier, int steps, int bits) {
    (void)steps;
    return bits <= 4 ? vpdpwssd(total, (vword)*partial, (vword)multiplier)
                     : total + *partial * multiplier;
}

#endif
