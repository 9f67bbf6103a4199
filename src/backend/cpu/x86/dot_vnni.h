/* Dot products with VNNI. Include this after a lanes header and a definition of vpdpbusd(). */
#ifndef QUERN_BACKEND_CPU_X86_DOT_VNNI_H
#define QUERN_BACKEND_CPU_X86_DOT_VNNI_H

#define DOT_IS_INT32 true
#define DOT_BYTE_BIAS 128

INLINE int dot_run(int bits) {
    (void)bits;
    return 8;
}

INLINE vint dot_step(vint partial, vword weights, vword inputs, int bits) {
    (void)bits;
    return vpdpbusd(partial, weights, inputs);
}

INLINE vint dot_multiplier(vint scale) {
    return scale;
}

INLINE vint dot_scale(vint partial, vint multiplier) {
    return partial * multiplier;
}

#endif
