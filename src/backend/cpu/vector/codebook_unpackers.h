/* The unpackers of the codebook types, whose entries hold 4 or 8 values. */
#ifndef QUERN_BACKEND_CPU_VECTOR_CODEBOOK_UNPACKERS_H
#define QUERN_BACKEND_CPU_VECTOR_CODEBOOK_UNPACKERS_H

#include "backend/cpu/codebook_lut.h"
#include "backend/cpu/vector/unpackers.h"

#define EACH_HALF 0x00010001u

struct lut {
    const uint16_t *entries;
    size_t size;
    size_t words; /* of values, in an entry */
};

#define LUT(entries, words) ((struct lut){entries, COUNT_OF(entries), words})

/* Each half of a lane picks an entry. Gather instructions are slower than this. */
INLINE vword look_up(struct lut lut, vword indices) {
#ifdef PERMUTED_HALVES
    if (lut.size <= PERMUTED_HALVES)
        return permute_halves(lut.entries, lut.size, indices);
#endif
    typedef uint16_t eight __attribute__((vector_size(16)));
    uint16_t halves[2 * LANES];
    eight found[LANES / 4];
    memcpy(halves, &indices, sizeof halves);
    __asm__("" : "+m"(halves)); /* loading an index is cheaper than extracting it */
    for (int part = 0; part < LANES / 4; part++) {
        eight entries = {0};
        UNROLL
        for (int i = 0; i < 8; i++)
            entries[i] = lut.entries[halves[8 * part + i]];
        found[part] = entries;
    }
    return load_words(found);
}

/* Writes an entry's levels, one to a byte. */
INLINE void spread_entry(struct lut lut, vword entry, vword *levels) {
    vword nibbles = little_endian(entry | entry << 12);
    levels[0] = byte_bits(nibbles, 0, lut.words == 1 ? 3 : 2, 0);
    if (lut.words == 2)
        levels[1] = byte_bits(nibbles, 2, 2, 0);
}

/* Two entries, whose levels lie `distance` entries apart. */
INLINE void look_up_pair(struct lut lut, vword indices, size_t distance, vword *levels) {
    vword entries = look_up(lut, indices);
    spread_entry(lut, entries & 0xffff, levels);
    spread_entry(lut, entries >> 16, levels + distance * lut.words);
}

/* Four entries. Each byte of `low` is an index, whose upper bits are in that byte of `high`. */
INLINE void look_up_four(struct lut lut, vword low, vword high, vword *levels) {
    const uint32_t even = 0xff * EACH_HALF;
    look_up_pair(lut, (low & even) | (high & even) << 8, 2, levels);
    look_up_pair(lut, (low >> 8 & even) | (high & ~even), 2, levels + lut.words);
}

/* Four fields of `width` bits, `stride` bits apart, one to a byte. */
INLINE vword spread_fields(vword fields, int stride, int width) {
    vword bytes = {0};
    UNROLL
    for (int i = 0; i < 4; i++)
        bytes |= fields << i * (8 - stride) & ((1u << width) - 1) << 8 * i;
    return bytes;
}

/* Each byte has seven signs. The eighth makes the count of minus signs even. */
INLINE vword complete_signs(vword sevens) {
    static const int8_t odd[16] = {0,    -128, -128, 0,    -128, 0,    0,    -128,
                                   -128, 0,    0,    -128, 0,    -128, -128, 0};
    return sevens | lookup_bytes(odd, byte_bits(sevens ^ sevens >> 4, 0, 4, 0));
}

/* Turns a chunk's levels and its 32 signs into values. The table has the positive ones, and from 8
 * on the negative, each with the bias of the type's shape. */
INLINE void apply_signs(const int8_t table[16], vword signs, vword values[8]) {
    UNROLL
    for (int i = 0; i < 8; i++)
        values[i] = lookup_bytes(table, values[i] | spread_bits(signs >> 4 * i & 15, 3));
}

static const int8_t iq2_values[16] = {64 + 8, 64 + 25, 64 + 43, [8] = 64 - 8, 64 - 25, 64 - 43};
static const int8_t iq3_xxs_values[16] = {68, 76, 84, 92, 100, 108, 116, 126,
                                          60, 52, 44, 36, 28,  20,  12,  2};
static const int8_t iq3_s_values[16] = {17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1};

INLINE vint odd_scale(vword stored) {
    return (vint)(2 * stored + 1);
}

INLINE void iq2_scales_at(struct packed in, size_t offset, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0) * 0.125f;
    out->group_scales[0] = odd_scale(bits_at(in, offset, 8 * in.chunk, 4));
    out->group_scales[1] = odd_scale(bits_at(in, offset, 8 * in.chunk + 4, 4));
}

INLINE void unpack_iq2_xxs(struct packed in, struct unpacked *out) {
    vword signs = number_at(in, 6 + 8 * in.chunk);
    out->scale = lone_f16_at(in, 0) * 0.125f;
    out->group_scales[0] = odd_scale(signs >> 28);
    look_up_four(LUT(codebook_lut.iq2_xxs, 2), number_at(in, 2 + 8 * in.chunk), (vword){0},
                 out->values);
    apply_signs(iq2_values, complete_signs(spread_fields(signs, 7, 7)), out->values);
}

INLINE void unpack_iq2_xs(struct packed in, struct unpacked *out) {
    iq2_scales_at(in, 66, out);
    vword signs = {0};
    UNROLL
    for (size_t i = 0; i < 2; i++) {
        vword pair = number_at(in, 2 + 8 * in.chunk + 4 * i);
        look_up_pair(LUT(codebook_lut.iq2_xs, 2), pair & 511 * EACH_HALF, 1, out->values + 4 * i);
        signs |= ((pair >> 9 & 0x7f) | (pair >> 17 & 0x7f00)) << 16 * i;
    }
    apply_signs(iq2_values, complete_signs(signs), out->values);
}

INLINE void unpack_iq2_s(struct packed in, struct unpacked *out) {
    iq2_scales_at(in, 74, out);
    look_up_four(LUT(codebook_lut.iq2_s, 2), number_at(in, 2 + 4 * in.chunk),
                 spread_fields(bits_at(in, 66, 8 * in.chunk, 8), 2, 2), out->values);
    apply_signs(iq2_values, number_at(in, 34 + 4 * in.chunk), out->values);
}

INLINE void unpack_iq3_xxs(struct packed in, struct unpacked *out) {
    vword signs = number_at(in, 66 + 4 * in.chunk);
    out->scale = lone_f16_at(in, 0) * 0.25f;
    out->group_scales[0] = odd_scale(signs >> 28);
    UNROLL
    for (size_t i = 0; i < 8; i += 4)
        look_up_four(LUT(codebook_lut.iq3_xxs, 1), number_at(in, 2 + 8 * in.chunk + i), (vword){0},
                     out->values + i);
    apply_signs(iq3_xxs_values, complete_signs(spread_fields(signs, 7, 7)), out->values);
}

INLINE void unpack_iq3_s(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0);
    out->group_scales[0] = odd_scale(bits_at(in, 106, 4 * in.chunk, 4));
    UNROLL
    for (size_t i = 0; i < 8; i += 4)
        look_up_four(LUT(codebook_lut.iq3_s, 1), number_at(in, 2 + 8 * in.chunk + i),
                     spread_fields(bits_at(in, 66, 8 * in.chunk + i, 4), 1, 1), out->values + i);
    apply_signs(iq3_s_values, number_at(in, 74 + 4 * in.chunk), out->values);
}

/* A value is 8 (level - 1) plus or minus 1, and here is biased by 16. */
INLINE vword iq1_values(vword levels, vword minus) {
    return (levels << 3) + choose(minus != 0, splat_word(7 * EACH_BYTE), splat_word(9 * EACH_BYTE));
}

INLINE void unpack_iq1_s(struct packed in, struct unpacked *out) {
    vword high = bits_at(in, 34, 16 * in.chunk, 16);
    out->scale = lone_f16_at(in, 0) * 0.125f;
    out->group_scales[0] = odd_scale(high >> 12 & 7);
    look_up_four(LUT(codebook_lut.iq1, 2), number_at(in, 2 + 4 * in.chunk),
                 spread_fields(high, 3, 3), out->values);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = iq1_values(out->values[i], high >> 15);
}

INLINE void unpack_iq1_m(struct packed in, struct unpacked *out) {
    vword half = {0}, high = bits_at(in, 32, 16 * in.chunk, 16);
    for (size_t i = 0; i < 4; i++)
        half |= bits_at(in, 48, 16 * i + 12, 4) << 4 * i;
    out->scale = widen_f16(half) * 0.125f;
    for (size_t i = 0; i < 2; i++)
        out->group_scales[i] =
            odd_scale(bits_at(in, 48, in.chunk / 2 * 16 + in.chunk % 2 * 6 + 3 * i, 3));
    look_up_four(LUT(codebook_lut.iq1, 2), number_at(in, 4 * in.chunk), spread_fields(high, 4, 3),
                 out->values);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = iq1_values(out->values[i], high & 8u << i / 2 * 4);
}

#endif
