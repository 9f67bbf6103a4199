/* VXE has no dot product. It multiplies and adds the even elements, or the odd, into ones twice as
 * wide, so partial sums are pairs of int16. */
#define TILE_TOKENS 4
#define DOT_IS_INT32 false
#ifndef __clang__
#define INTERLEAVED __attribute__((optimize("schedule-insns")))
#define INTERLEAVES_CHAINS true
#endif

#include "backend/cpu/s390x/lanes.h"

typedef signed char vsigned_byte __attribute__((vector_size(16)));
typedef int16_t vsigned_half __attribute__((vector_size(16)));

/* Adds to each lane the products of its two int16. */
INLINE vint add_half_products(vint total, vword a, vword b) {
    vsigned_half x = (vsigned_half)a, y = (vsigned_half)b;
    return __builtin_s390_vmaoh(x, y, __builtin_s390_vmaeh(x, y, total));
}

INLINE vword pair_of(vint first, vint second) {
    return (vword)__builtin_s390_vperm(
        (vbyte)first, (vbyte)second,
        (vbyte){2, 3, 18, 19, 6, 7, 22, 23, 10, 11, 26, 27, 14, 15, 30, 31});
}

INLINE vword load_byte_pairs(const uint8_t *bytes) {
    vbyte twice = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
    return (vword)((vsigned_half)pick_bytes(load_8_bytes(bytes), twice) >> 8);
}

INLINE vword load_pairs(const uint8_t *bytes) {
    return pick_bytes(load_words(bytes),
                      (vbyte){1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14});
}

INLINE vint add_pair(vint total, vword pairs, const int16_t *factors, int pair) {
    return add_half_products(total, pairs, splat_word_at(factors + 2 * pair));
}

/* A step adds two products of at most 2^bits * 127 to an int16. */
INLINE int dot_run(int bits) {
    return bits >= 7 ? 1 : 1 << (7 - bits);
}

INLINE vword dot_inputs(const int8_t *inputs, int word) {
    return splat_word_at(inputs + 4 * word);
}

INLINE void dot_step(vint *partial, vword weights, vword inputs, int step, int bits) {
    (void)bits;
    vsigned_byte a = (vsigned_byte)weights, b = (vsigned_byte)inputs;
    vsigned_half even =
        step ? __builtin_s390_vmaeb(a, b, (vsigned_half)*partial) : __builtin_s390_vmeb(a, b);
    *partial = (vint)__builtin_s390_vmaob(a, b, even);
}

INLINE vint dot_multiplier(vint scale, int bits) {
    (void)bits;
    return (vint)pair_of(scale, scale);
}

INLINE vint dot_add(vint total, vint *partial, vint multiplier, int steps, int bits) {
    (void)steps, (void)bits;
    return add_half_products(total, (vword)*partial, (vword)multiplier);
}

#include "backend/cpu/vector/install.h"

void install_vxe(struct kernels *kernels) {
    install_vector_kernels(kernels);
}
