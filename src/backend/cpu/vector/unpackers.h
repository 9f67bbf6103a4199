/* Each quantized type's unpacker. A lane is a row, so these read like code for a single block, and
 * their offsets are those of the type's block in a GGUF file, but for what panel_pack reorders. */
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

/* A chunk is 32 values. A block has up to eight. */
struct unpacked {
    vfloat scale, min_scale; /* of the whole block */
    vfloat second_scale;     /* of the chunk's second half, if `scale` is only the first's */
    vword values[8];         /* four to a word, plus the total_bias of the type's shape */
    /* Of the chunk's one or two groups. Blocks of under 256 have none. */
    vint group_scales[2], group_mins[2];
};

#define EACH_BYTE 0x01010101u

INLINE const uint8_t *field_at(struct packed in, size_t offset, size_t size) {
    return in.block + PANEL_ROWS * offset + size * in.first_row;
}

/* Four bytes, in their order in memory. */
INLINE vword word_at(struct packed in, size_t offset) {
    return load_words(field_at(in, offset, 4));
}

INLINE vword number_at(struct packed in, size_t offset) {
    return little_endian(word_at(in, offset));
}

/* For the odd bytes at a block's start or end. */
INLINE vfloat lone_f16_at(struct packed in, size_t offset) {
    return load_f16(field_at(in, offset, 2));
}

/* `width` bits of the array of words that starts at `offset`. */
INLINE vword bits_at(struct packed in, size_t offset, size_t first_bit, int width) {
    return number_at(in, offset + first_bit / 32 * 4) >> (first_bit % 32) & ((1u << width) - 1);
}

/* Moves `width` bits of each byte from one place to another, and clears the rest. */
INLINE vword byte_bits(vword words, int from, int width, int to) {
    if (SHIFTS_BYTES) {
        vbyte bytes = (vbyte)words;
        bytes = from > to ? bytes >> (uint8_t)(from - to) : bytes << (uint8_t)(to - from);
        bool is_alone = (from + width == 8 && to == 0) || (from == 0 && to + width == 8);
        return (vword)(is_alone ? bytes : bytes & (uint8_t)(((1u << width) - 1) << to));
    }
    vword moved = from > to ? words >> (from - to) : words << (to - from);
    return moved & (((1u << width) - 1) << to) * EACH_BYTE;
}

/* A nibble's four bits, one to a byte, at bit `to`. */
INLINE vword spread_bits(vword nibble, int to) {
    return little_endian(nibble * (0x00204081u << to) & EACH_BYTE << to);
}

INLINE void scale_and_min_at(struct packed in, size_t offset, float min_sign,
                             struct unpacked *out) {
    vword both = number_at(in, offset);
    out->scale = widen_f16(both);
    out->min_scale = widen_f16(both >> 16) * min_sign;
}

/* 16 bytes: values 0 to 15 in their low nibbles, and 16 to 31 in the high. */
INLINE void nibbles_at(struct packed in, size_t offset, vword values[8]) {
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] = byte_bits(word_at(in, offset + i % 4 * 4), i < 4 ? 0 : 4, 4, 0);
}

/* The bias is added to the table, and not to each value. */
INLINE void coded_nibbles_at(struct packed in, size_t offset, const int8_t codes[16], uint8_t bias,
                             vword values[8]) {
    uint8_t table __attribute__((vector_size(16)));
    memcpy(&table, codes, sizeof table);
    table += bias;
    nibbles_at(in, offset, values);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] = lookup_bytes((const int8_t *)&table, values[i]);
}

INLINE void five_bits_at(struct packed in, size_t offset, vword values[8]) {
    nibbles_at(in, offset + 4, values);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] |= spread_bits(bits_at(in, offset, 4 * i, 4), 4);
}

INLINE void bytes_at(struct packed in, size_t offset, vword values[8]) {
    UNROLL
    for (size_t i = 0; i < 8; i++)
        values[i] = word_at(in, offset + 4 * i) ^ DOT_BYTE_BIAS * EACH_BYTE;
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
    coded_nibbles_at(in, 2, iq4_values, DOT_BYTE_BIAS, out->values);
}

INLINE void unpack_mxfp4(struct packed in, struct unpacked *out) {
    vword exponent = load_u8(field_at(in, 0, 1));
    out->scale = (vfloat)choose((vint)exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23);
    coded_nibbles_at(in, 1, mxfp4_values, 16, out->values);
}

/* Blocks of 64 and 128 */

INLINE void unpack_q1_0(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0) * 0.125f;
    UNROLL
    for (int i = 0; i < 8; i++)
        out->values[i] = byte_bits(word_at(in, 2 + 4 * in.chunk), i, 1, 4);
}

INLINE void unpack_q2_0(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 0) * 0.125f;
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] =
            byte_bits(word_at(in, 2 + 8 * in.chunk + i / 4 * 4), (int)(i % 4 * 2), 2, 3);
}

/* A denormal is taken for a normal number, and then loses its leading 1. */
INLINE vfloat nvfp4_scale_at(struct packed in, size_t group) {
    vbyte bytes = (vbyte)number_at(in, 0);
    vword scales = (vword)(bytes & (vbyte)(bytes != 0x7f));
    vword bits = (group < 3 ? scales << (20 - 8 * group) : scales >> 4) & 0x7f << 20;
    vfloat normal = (vfloat)(bits + (119 << 23));
    return smaller(normal, fused(normal, splat(2), splat(-0x1p-7f)));
}

INLINE void unpack_nvfp4(struct packed in, struct unpacked *out) {
    out->scale = nvfp4_scale_at(in, 2 * in.chunk);
    out->second_scale = nvfp4_scale_at(in, 2 * in.chunk + 1);
    vword nibbles[8];
    coded_nibbles_at(in, 4 + 16 * in.chunk, mxfp4_values, 16, nibbles);
    UNROLL
    for (size_t i = 0; i < 8; i++) /* each 8 bytes hold a group of their own */
        out->values[i] = nibbles[i % 2 + i / 4 * 2 + i / 2 % 2 * 4];
}

/* The K types, and others of 256 */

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
    vword scales = number_at(in, 4), mins = number_at(in, 8);
    if (in.chunk >= 4) {
        scales = byte_bits(number_at(in, 12), 0, 4, 0) | byte_bits(scales, 6, 2, 4);
        mins = byte_bits(number_at(in, 12), 4, 4, 0) | byte_bits(mins, 6, 2, 4);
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

/* In the order of panel_pack, not of the file. */
INLINE void unpack_q6_k(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 208);
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        size_t group = 2 * in.chunk + half;
        vword scales = number_at(in, q6_k_scales_offset(group)), words[3];
        out->group_scales[half] = (vint)(scales << (24 - group % 4 * 8)) >> 24;
        UNROLL
        for (size_t i = 0; i < 3; i++) {
            words[i] = word_at(in, q6_k_values_offset(group) + 4 * i);
            out->values[4 * half + i] = byte_bits(words[i], 0, 6, 0);
        }
        out->values[4 * half + 3] = join_top_bits(words[0], words[1], words[2]);
    }
}

INLINE void unpack_tq2_0(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 64);
    out->group_scales[0] = (vint){0} + 1;
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->values[i] = chunk_bits(in, 0, i, 2, 0);
}

/* One digit of each byte, as a fraction of 256 in base 3. Bytes are offset by 128, which tripling
 * keeps, since not every processor compares unsigned ones. */
INLINE vword trits_at(struct packed in, size_t offset, size_t digit) {
    typedef int8_t vsigned __attribute__((vector_size(4 * LANES)));
    vbyte rest = (vbyte)word_at(in, offset) ^ 0x80;
    UNROLL
    for (size_t i = 0; i < digit; i++)
        rest += rest + rest;
    return (vword)(-((vsigned)rest > 85 - 128) - ((vsigned)rest > 170 - 128));
}

INLINE void unpack_tq1_0(struct packed in, struct unpacked *out) {
    out->scale = lone_f16_at(in, 52);
    out->group_scales[0] = (vint){0} + 1;
    UNROLL
    for (size_t i = 0; i < 8; i++) {
        size_t word = 8 * in.chunk + i;
        out->values[i] = word < 40   ? trits_at(in, 4 * i, in.chunk)
                         : word < 60 ? trits_at(in, 32 + word % 4 * 4, (word - 40) / 4)
                                     : trits_at(in, 48, word - 60);
    }
}

INLINE void unpack_iq4_xs(struct packed in, struct unpacked *out) {
    out->scale = widen_f16(number_at(in, 0));
    vword scale = bits_at(in, 4, 4 * in.chunk, 4) | bits_at(in, 0, 16 + 2 * in.chunk, 2) << 4;
    out->group_scales[0] = (vint)scale - 32;
    coded_nibbles_at(in, 8 + 16 * in.chunk, iq4_values, DOT_BYTE_BIAS, out->values);
}

#endif
