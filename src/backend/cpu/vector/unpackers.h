/* Each quantized type's unpacker. A lane is a row, so these read like code for a single block, and
 * their offsets are those of the type's block in a GGUF file. */
#ifndef QUERN_BACKEND_CPU_VECTOR_UNPACKERS_H
#define QUERN_BACKEND_CPU_VECTOR_UNPACKERS_H

#include "backend/cpu/vector/types.h"
#include "quant/codebooks.h"

/* One block of LANES of a panel's rows. */
struct packed {
    const uint8_t *block;
    size_t first_row;
    size_t chunk; /* the one to unpack */
};

/* A chunk is 32 values. A block has one, or eight. */
struct unpacked {
    vfloat scale, min_scale; /* of the whole block */
    vword values[8];         /* four to a word, plus the bias of the type's shape */
    /* Of the chunk's one or two groups. Blocks of 32 have none. */
    vint group_scales[2], group_mins[2];
};

#define EACH_BYTE 0x01010101u

INLINE const uint8_t *field_at(struct packed in, size_t offset, size_t size) {
    return in.block + PANEL_ROWS * offset + size * in.first_row;
}

INLINE vword word_at(struct packed in, size_t offset) {
    return load_words(field_at(in, offset, 4));
}

/* For the odd bytes at a block's start or end. */
INLINE vfloat lone_f16_at(struct packed in, size_t offset) {
    return load_f16(field_at(in, offset, 2));
}

/* `width` bits of the array of words that starts at `offset`. */
INLINE vword bits_at(struct packed in, size_t offset, size_t first_bit, int width) {
    return word_at(in, offset + first_bit / 32 * 4) >> (first_bit % 32) & ((1u << width) - 1);
}

/* Moves `width` bits of each byte from one place to another, and clears the rest. */
INLINE vword byte_bits(vword words, int from, int width, int to) {
    vword moved = from > to ? words >> (from - to) : words << (to - from);
    return moved & (((1u << width) - 1) << to) * EACH_BYTE;
}

/* A nibble's four bits, one to a byte. */
INLINE vword spread_bits(vword nibble) {
    return nibble * 0x00204081u & EACH_BYTE;
}

INLINE void scale_and_min_at(struct packed in, size_t offset, float min_sign,
                             struct unpacked *out) {
    vword both = word_at(in, offset);
    out->scale = widen_f16(both);
    out->min_scale = widen_f16(both >> 16) * min_sign;
}

/* 16 bytes: values 0 to 15 in their low nibbles, and 16 to 31 in the high. */
INLINE void nibbles_at(struct packed in, size_t offset, vword values[8]) {
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] = byte_bits(word_at(in, offset + i % 4 * 4), i < 4 ? 0 : 4, 4, 0);
}

INLINE void coded_nibbles_at(struct packed in, size_t offset, const int8_t codes[16],
                             vword values[8]) {
    nibbles_at(in, offset, values);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] = lookup_bytes(codes, values[i]);
}

INLINE void five_bits_at(struct packed in, size_t offset, vword values[8]) {
    nibbles_at(in, offset + 4, values);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] |= spread_bits(bits_at(in, offset, 4 * i, 4)) << 4;
}

INLINE void bytes_at(struct packed in, size_t offset, vword values[8]) {
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] = word_at(in, offset + 4 * i);
}

INLINE vword add_to_bytes(vword words, uint8_t amount) {
    return (vword)((vbyte)words + amount);
}

/* Blocks of 32 */

INLINE void unpack_q4_0(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0);
    nibbles_at(in, 2, out->values);
}

INLINE void unpack_q4_1(struct packed in, struct unpacked *out) {
    scale_and_min_at(in, 0, 1, out);
    nibbles_at(in, 4, out->values);
}

INLINE void unpack_q5_0(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0);
    five_bits_at(in, 2, out->values);
}

INLINE void unpack_q5_1(struct packed in, struct unpacked *out) {
    scale_and_min_at(in, 0, 1, out);
    five_bits_at(in, 4, out->values);
}

INLINE void unpack_q8_0(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0);
    bytes_at(in, 2, out->values);
}

INLINE void unpack_f8q8(struct packed in, struct unpacked *out) {
    /* In an F16's place, E4M3's bits are worth 1/256 as much. */
    vword byte = load_u8(field_at(in, 0, 1)), magnitude = byte & 0x7f;
    vword half = choose(magnitude == 0x7f, splat_word(0x7e00), magnitude << 7);
    out->scale = widen_f16(half | (byte & 0x80) << 8) * 256 / 416;
    bytes_at(in, 1, out->values);
}

INLINE void unpack_iq4_nl(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0);
    coded_nibbles_at(in, 2, iq4_values, out->values);
}

INLINE void unpack_mxfp4(struct packed in, struct unpacked *out) {
    vword exponent = load_u8(field_at(in, 0, 1));
    out->scale = (vfloat)choose((vint)exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23);
    coded_nibbles_at(in, 1, mxfp4_values, out->values);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = add_to_bytes(out->values[i], 16);
}

/* The K types */

/* Each 32 bytes from `offset` hold `width` bits of several consecutive chunks. */
INLINE vword chunk_bits(struct packed in, size_t offset, size_t i, int width, int to) {
    size_t first_bit = in.chunk * (size_t)width;
    return byte_bits(word_at(in, offset + first_bit / 8 * 32 + i * 4), (int)(first_bit % 8), width,
                     to);
}

INLINE void unpack_q2_k(struct packed in, struct unpacked *out) {
    scale_and_min_at(in, 80, -1, out);
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        out->group_scales[half] = (vint)bits_at(in, 0, 16 * in.chunk + 8 * half, 4);
        out->group_mins[half] = (vint)bits_at(in, 0, 16 * in.chunk + 8 * half + 4, 4);
    }
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = chunk_bits(in, 16, i, 2, 0);
}

INLINE void unpack_q3_k(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 108);
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        size_t group = 2 * in.chunk + half;
        vword low = bits_at(in, 96, group % 8 * 8 + group / 8 * 4, 4);
        vword high = bits_at(in, 104, group % 4 * 8 + group / 4 * 2, 2);
        out->group_scales[half] = (vint)(low | high << 4) - 32;
    }
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = chunk_bits(in, 32, i, 2, 0) | chunk_bits(in, 0, i, 1, 2);
}

/* Eight scales and eight minimums of 6 bits, in 12 bytes. */
INLINE void unpack_k_scales(struct packed in, struct unpacked *out) {
    scale_and_min_at(in, 0, -1, out);
    vword scales = word_at(in, 4), mins = word_at(in, 8);
    if (in.chunk >= 4) {
        scales = byte_bits(word_at(in, 12), 0, 4, 0) | byte_bits(scales, 6, 2, 4);
        mins = byte_bits(word_at(in, 12), 4, 4, 0) | byte_bits(mins, 6, 2, 4);
    }
    out->group_scales[0] = (vint)(scales >> (in.chunk % 4 * 8) & 63);
    out->group_mins[0] = (vint)(mins >> (in.chunk % 4 * 8) & 63);
}

INLINE void unpack_q4_k(struct packed in, struct unpacked *out) {
    unpack_k_scales(in, out);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = chunk_bits(in, 16, i, 4, 0);
}

INLINE void unpack_q5_k(struct packed in, struct unpacked *out) {
    unpack_k_scales(in, out);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = chunk_bits(in, 48, i, 4, 0) | chunk_bits(in, 16, i, 1, 4);
}

INLINE void unpack_q6_k(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 208);
    UNROLL
    for (size_t half = 0; half < 2; half++)
        out->group_scales[half] =
            (vint)(word_at(in, 192 + in.chunk / 2 * 4) << (24 - in.chunk % 2 * 16 - half * 8)) >>
            24;
    UNROLL
    for (size_t i = 0; i < 8; i++) {
        vword low = word_at(in, in.chunk / 4 * 64 + in.chunk % 2 * 32 + i * 4);
        out->values[i] =
            byte_bits(low, in.chunk % 4 < 2 ? 0 : 4, 4, 0) | chunk_bits(in, 128, i, 2, 4);
    }
}

INLINE void unpack_iq4_xs(struct packed in, struct unpacked *out) {
    out->scale = widen_f16(word_at(in, 0));
    vword scale = bits_at(in, 4, 4 * in.chunk, 4) | bits_at(in, 0, 16 + 2 * in.chunk, 2) << 4;
    out->group_scales[0] = (vint)scale - 32;
    coded_nibbles_at(in, 8 + 16 * in.chunk, iq4_values, out->values);
}

/* The codebook types, whose entries hold 4 or 8 values. */

INLINE vint odd_scale(vword stored) {
    return (vint)(2 * stored + 1);
}

/* The eighth sign makes the count of minus signs even. */
INLINE vword complete_signs(vword seven) {
    vword parity = seven ^ seven >> 4;
    parity ^= parity >> 2;
    parity ^= parity >> 1;
    return seven | (parity & 1) << 7;
}

/* Writes two words of values from the codebook's words, their eight signs and a bias. */
INLINE void signed_entries(const void *codebook, vword first, vword second, vword signs,
                           uint8_t bias, vword values[2]) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        vbyte magnitudes = (vbyte)lookup_words(codebook, half ? second : first);
        vbyte negate = -(vbyte)spread_bits(signs >> 4 * half & 15);
        values[half] = (vword)((magnitudes ^ negate) - negate + bias);
    }
}

INLINE void iq2_entry(const void *codebook, vword index, vword signs, vword values[2]) {
    signed_entries(codebook, 2 * index, 2 * index + 1, signs, 64, values);
}

INLINE void iq2_scales_at(struct packed in, size_t offset, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0) * 0.125f;
    out->group_scales[0] = odd_scale(bits_at(in, offset, 8 * in.chunk, 4));
    out->group_scales[1] = odd_scale(bits_at(in, offset, 8 * in.chunk + 4, 4));
}

INLINE void unpack_iq2_xxs(struct packed in, struct unpacked *out) {
    size_t indices = 2 + 8 * in.chunk, signs = indices + 4;
    out->scale = lone_f16_at(in, 0) * 0.125f;
    out->group_scales[0] = odd_scale(bits_at(in, signs, 28, 4));
    for (size_t i = 0; i < 4; i++)
        iq2_entry(iq2_xxs_grid, bits_at(in, indices, 8 * i, 8),
                  complete_signs(bits_at(in, signs, 7 * i, 7)), &out->values[2 * i]);
}

INLINE void unpack_iq2_xs(struct packed in, struct unpacked *out) {
    size_t entries = 2 + 8 * in.chunk;
    iq2_scales_at(in, 66, out);
    for (size_t i = 0; i < 4; i++)
        iq2_entry(iq2_xs_grid, bits_at(in, entries, 16 * i, 9),
                  complete_signs(bits_at(in, entries, 16 * i + 9, 7)), &out->values[2 * i]);
}

INLINE void unpack_iq2_s(struct packed in, struct unpacked *out) {
    iq2_scales_at(in, 74, out);
    for (size_t i = 0, entry = 4 * in.chunk; i < 4; i++, entry++)
        iq2_entry(iq2_s_grid, bits_at(in, 2, 8 * entry, 8) | bits_at(in, 66, 2 * entry, 2) << 8,
                  bits_at(in, 34, 8 * entry, 8), &out->values[2 * i]);
}

INLINE void unpack_iq3_xxs(struct packed in, struct unpacked *out) {
    size_t indices = 2 + 8 * in.chunk, signs = 66 + 4 * in.chunk;
    out->scale = lone_f16_at(in, 0) * 0.25f;
    out->group_scales[0] = odd_scale(bits_at(in, signs, 28, 4));
    for (size_t i = 0; i < 4; i++)
        signed_entries(iq3_xxs_grid, bits_at(in, indices, 16 * i, 8),
                       bits_at(in, indices, 16 * i + 8, 8),
                       complete_signs(bits_at(in, signs, 7 * i, 7)), 64, &out->values[2 * i]);
}

INLINE void unpack_iq3_s(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0);
    out->group_scales[0] = odd_scale(bits_at(in, 106, 4 * in.chunk, 4));
    for (size_t i = 0, entry = 8 * in.chunk; i < 8; i += 2, entry += 2)
        signed_entries(iq3_s_grid, bits_at(in, 2, 8 * entry, 8) | bits_at(in, 66, entry, 1) << 8,
                       bits_at(in, 2, 8 * entry + 8, 8) | bits_at(in, 66, entry + 1, 1) << 8,
                       bits_at(in, 74, 4 * entry, 8), 16, &out->values[i]);
}

/* A value is 8 (entry - 1) plus or minus 1, and here is biased by 16. */
INLINE void iq1_entry(vword index, vword minus, vword values[2]) {
    vword rest = choose(minus != 0, splat_word(7 * EACH_BYTE), splat_word(9 * EACH_BYTE));
    values[0] = (lookup_words(iq1_grid, 2 * index) << 3) + rest;
    values[1] = (lookup_words(iq1_grid, 2 * index + 1) << 3) + rest;
}

INLINE void unpack_iq1_s(struct packed in, struct unpacked *out) {
    vword high = bits_at(in, 34, 16 * in.chunk, 16);
    out->scale = lone_f16_at(in, 0) * 0.125f;
    out->group_scales[0] = odd_scale(high >> 12 & 7);
    for (size_t i = 0; i < 4; i++)
        iq1_entry(bits_at(in, 2 + 4 * in.chunk, 8 * i, 8) | (high >> 3 * i & 7) << 8, high >> 15,
                  &out->values[2 * i]);
}

INLINE void unpack_iq1_m(struct packed in, struct unpacked *out) {
    vword half = {0};
    for (size_t i = 0; i < 4; i++)
        half |= bits_at(in, 48, 16 * i + 12, 4) << 4 * i;
    out->scale = widen_f16(half) * 0.125f;
    for (size_t i = 0; i < 2; i++)
        out->group_scales[i] =
            odd_scale(bits_at(in, 48, in.chunk / 2 * 16 + in.chunk % 2 * 6 + 3 * i, 3));
    for (size_t i = 0, entry = 4 * in.chunk; i < 4; i++, entry++) {
        vword high = bits_at(in, 32, 4 * entry, 4);
        iq1_entry(bits_at(in, 0, 8 * entry, 8) | (high & 7) << 8, high & 8, &out->values[2 * i]);
    }
}

#endif
