/* What x86's dot products share. A broadcast from memory costs no more than a load. */
#ifndef QUERN_BACKEND_CPU_X86_DOT_OPERANDS_H
#define QUERN_BACKEND_CPU_X86_DOT_OPERANDS_H

#define DOT_IS_SIGNED false

INLINE vword dot_inputs(const int8_t *inputs, int word) {
    return splat_word_at(inputs + 4 * word);
}

INLINE vword pair_of(vint first, vint second) {
#if LANES == 8 /* no register is left for a mask */
    return (vword)_mm256_blend_epi16((__m256i)first, (__m256i)((vword)second << 16), 0xaa);
#else
    return ((vword)first & 0xffff) | (vword)second << 16;
#endif
}

INLINE vword load_byte_pairs(const uint8_t *bytes) {
    return (vword)MM(cvtepi8_epi16)(*(const MM_HALF_INT *)bytes);
}

INLINE vword load_pairs(const uint8_t *bytes) {
    return load_words(bytes);
}

#endif
