/* The types that store each value by itself. One layout for each drives packing and unpacking. */
#include "quant/blocks.h"

#include "quant/codebooks.h"
#include "quant/floats.h"

/* Inlined where the layout is a constant, the loops below become a few vector operations. */
#define SPECIALISED static inline __attribute__((always_inline))

/* Some bits of every number in an array. The first `run` numbers take the lowest bits of `run`
 * bytes, the next `run` the bits above those, and so on until the bytes are full. */
struct number_bits {
    int offset, bits, run;
};

/* Numbers stored with `zero` added, and split into low and perhaps high bits. */
struct bit_field {
    int count, zero;
    struct number_bits low, high;
};

SPECIALISED void read_plane(struct number_bits plane, int count, int shift,
                            const uint8_t *restrict block, uint8_t *restrict numbers) {
    for (int byte = 0; byte < count * plane.bits / 8; byte += plane.run) {
        const uint8_t *bytes = block + plane.offset + byte;
        for (int bit = 0; bit < 8; bit += plane.bits, numbers += plane.run)
            for (int i = 0; i < plane.run; i++)
                numbers[i] |= (uint8_t)((bytes[i] >> bit & ((1 << plane.bits) - 1)) << shift);
    }
}

SPECIALISED void write_plane(struct number_bits plane, int count, int shift,
                             const uint8_t *restrict numbers, uint8_t *restrict block) {
    memset(block + plane.offset, 0, (size_t)(count * plane.bits / 8));
    for (int byte = 0; byte < count * plane.bits / 8; byte += plane.run) {
        uint8_t *bytes = block + plane.offset + byte;
        for (int bit = 0; bit < 8; bit += plane.bits, numbers += plane.run)
            for (int i = 0; i < plane.run; i++)
                bytes[i] |= (uint8_t)((numbers[i] >> shift & ((1 << plane.bits) - 1)) << bit);
    }
}

SPECIALISED void read_field(struct bit_field field, const uint8_t *block, int8_t *numbers) {
    memset(numbers, 0, (size_t)field.count);
    read_plane(field.low, field.count, 0, block, (uint8_t *)numbers);
    read_plane(field.high, field.count, field.low.bits, block, (uint8_t *)numbers);
    for (int i = 0; i < field.count; i++)
        numbers[i] = (int8_t)(numbers[i] - field.zero);
}

SPECIALISED void write_field(struct bit_field field, const int8_t *numbers, uint8_t *block) {
    uint8_t stored[MAX_BLOCK_VALUES] = {0};
    for (int i = 0; i < field.count; i++)
        stored[i] = (uint8_t)(numbers[i] + field.zero);
    write_plane(field.low, field.count, 0, stored, block);
    write_plane(field.high, field.count, field.low.bits, stored, block);
}

/* Eight scales and eight minimums of six bits. The first four of each have a byte, whose top two
 * bits go to the last four. */
static void read_six_bit_groups(const uint8_t *bytes, struct unpacked_block *out) {
    for (int g = 0; g < 4; g++) {
        out->group_scales[g] = (int8_t)(bytes[g] & 63);
        out->group_mins[g] = (int8_t)(bytes[g + 4] & 63);
        out->group_scales[g + 4] = (int8_t)((bytes[g + 8] & 15) | bytes[g] >> 6 << 4);
        out->group_mins[g + 4] = (int8_t)(bytes[g + 8] >> 4 | bytes[g + 4] >> 6 << 4);
    }
}

static void write_six_bit_groups(const struct unpacked_block *in, uint8_t *bytes) {
    const int8_t *scales = in->group_scales, *mins = in->group_mins;
    for (int g = 0; g < 4; g++) {
        bytes[g] = (uint8_t)(scales[g] | scales[g + 4] >> 4 << 6);
        bytes[g + 4] = (uint8_t)(mins[g] | mins[g + 4] >> 4 << 6);
        bytes[g + 8] = (uint8_t)((scales[g + 4] & 15) | (mins[g + 4] & 15) << 4);
    }
}

/* An E4M3 number over 416. */
float f8q8_scale(uint8_t byte) {
    return e4m3_to_float(byte) / 416.0f;
}

/* 2 to the power of byte - 128. */
float mxfp4_scale(uint8_t byte) {
    return float_from_bits(byte < 2 ? 0x00200000u << byte : (uint32_t)(byte - 1) << 23);
}

/* Allows for a `scale` that is off in its last bits. */
static uint8_t find_scale_byte(float scale, float (*scale_of)(uint8_t), int last) {
    int first = 0;
    while (first < last) {
        int middle = (first + last) / 2;
        if (scale_of((uint8_t)middle) < 0.999f * scale)
            first = middle + 1;
        else
            last = middle;
    }
    return (uint8_t)first;
}

struct block_layout {
    int scale_at; /* of an F16, which an F16 minimum follows if there is one */
    /* If not NULL, the scale is instead the first byte, which is at most max_scale_byte. */
    float (*scale_of_byte)(uint8_t byte);
    int max_scale_byte;
    int min_sign; /* 1 if the minimum is added, -1 if subtracted, 0 if there is none */
    struct bit_field values, group_scales;
    const int8_t *table; /* what the values index, if anything */
    int paired_bits;     /* 4 or 6 for groups that have a minimum beside their scale, else 0 */
};

SPECIALISED void unpack(struct block_layout layout, const uint8_t *block,
                        struct unpacked_block *out) {
    out->scale = layout.scale_of_byte ? layout.scale_of_byte(block[0])
                                      : f16_to_float(load_le16(block + layout.scale_at));
    if (layout.min_sign)
        out->min_scale =
            (float)layout.min_sign * f16_to_float(load_le16(block + layout.scale_at + 2));
    out->group_scales[0] = out->group_mins[0] = 1;
    read_field(layout.group_scales, block, out->group_scales);
    if (layout.paired_bits == 6)
        read_six_bit_groups(block + 4, out);
    for (int g = 0; layout.paired_bits == 4 && g < 16; g++) {
        out->group_scales[g] = (int8_t)(block[g] & 15);
        out->group_mins[g] = (int8_t)(block[g] >> 4);
    }
    read_field(layout.values, block, out->values);
    for (int i = 0; layout.table && i < layout.values.count; i++)
        out->values[i] = layout.table[out->values[i]];
}

SPECIALISED void find_indices(const int8_t *table, const int8_t *values, int count,
                              int8_t *indices) {
    for (int i = 0; i < count; i++) {
        indices[i] = 0;
        for (int8_t index = 15; index >= 0; index--)
            indices[i] = values[i] == table[index] ? index : indices[i];
    }
}

SPECIALISED void pack(struct block_layout layout, const struct unpacked_block *in, uint8_t *block) {
    if (layout.scale_of_byte)
        block[0] = find_scale_byte(in->scale, layout.scale_of_byte, layout.max_scale_byte);
    else
        store_le16(block + layout.scale_at, float_to_f16(in->scale));
    if (layout.min_sign)
        store_le16(block + layout.scale_at + 2,
                   float_to_f16((float)layout.min_sign * in->min_scale));
    write_field(layout.group_scales, in->group_scales, block);
    if (layout.paired_bits == 6)
        write_six_bit_groups(in, block + 4);
    for (int g = 0; layout.paired_bits == 4 && g < 16; g++)
        block[g] = (uint8_t)(in->group_scales[g] | in->group_mins[g] << 4);
    int8_t indices[MAX_BLOCK_VALUES];
    if (layout.table)
        find_indices(layout.table, in->values, layout.values.count, indices);
    write_field(layout.values, layout.table ? indices : in->values, block);
}

static const struct block_layout
    q4_0 = {.values = {32, 8, {2, 4, 16}, {0}}},
    q4_1 = {.min_sign = 1, .values = {32, 0, {4, 4, 16}, {0}}},
    q5_0 = {.values = {32, 16, {6, 4, 16}, {2, 1, 1}}},
    q5_1 = {.min_sign = 1, .values = {32, 0, {8, 4, 16}, {4, 1, 1}}},
    q8_0 = {.values = {32, 0, {2, 8, 32}, {0}}},
    f8q8 = {.scale_of_byte = f8q8_scale,
            .max_scale_byte = 0x7e,
            .values = {32, 0, {1, 8, 32}, {0}}},
    mxfp4 = {.scale_of_byte = mxfp4_scale,
             .max_scale_byte = 0xfe,
             .values = {32, 0, {1, 4, 16}, {0}},
             .table = mxfp4_values},
    iq4_nl = {.values = {32, 0, {2, 4, 16}, {0}}, .table = iq4_values},
    iq4_xs = {.values = {256, 0, {8, 4, 16}, {0}},
              .group_scales = {8, 32, {4, 4, 1}, {2, 2, 1}},
              .table = iq4_values},
    q2_k = {.scale_at = 80, .min_sign = -1, .paired_bits = 4, .values = {256, 0, {16, 2, 32}, {0}}},
    q3_k = {.scale_at = 108,
            .values = {256, 4, {32, 2, 32}, {0, 1, 32}},
            .group_scales = {16, 32, {96, 4, 8}, {104, 2, 4}}},
    q4_k = {.min_sign = -1, .paired_bits = 6, .values = {256, 0, {16, 4, 32}, {0}}},
    q5_k = {.min_sign = -1, .paired_bits = 6, .values = {256, 0, {48, 4, 32}, {16, 1, 32}}},
    q6_k = {.scale_at = 208,
            .values = {256, 32, {0, 4, 64}, {128, 2, 32}},
            .group_scales = {16, 0, {192, 8, 16}, {0}}};

#define DEFINE_TYPE(unpacker, packer, layout)                                                      \
    void unpacker(const uint8_t *block, struct unpacked_block *out) {                              \
        unpack(layout, block, out);                                                                \
    }                                                                                              \
    void packer(const struct unpacked_block *in, uint8_t *block) {                                 \
        pack(layout, in, block);                                                                   \
    }

DEFINE_TYPE(unpack_q4_0, pack_q4_0, q4_0)
DEFINE_TYPE(unpack_q4_1, pack_q4_1, q4_1)
DEFINE_TYPE(unpack_q5_0, pack_q5_0, q5_0)
DEFINE_TYPE(unpack_q5_1, pack_q5_1, q5_1)
DEFINE_TYPE(unpack_q8_0, pack_q8_0, q8_0)
DEFINE_TYPE(unpack_iq4_nl, pack_iq4_nl, iq4_nl)
DEFINE_TYPE(unpack_iq4_xs, pack_iq4_xs, iq4_xs)
DEFINE_TYPE(unpack_q3_k, pack_q3_k, q3_k)
DEFINE_TYPE(unpack_q6_k, pack_q6_k, q6_k)
DEFINE_TYPE(unpack_q2_k, pack_q2_k, q2_k)
DEFINE_TYPE(unpack_q4_k, pack_q4_k, q4_k)
DEFINE_TYPE(unpack_q5_k, pack_q5_k, q5_k)
DEFINE_TYPE(unpack_f8q8, pack_f8q8, f8q8)
DEFINE_TYPE(unpack_mxfp4, pack_mxfp4, mxfp4)

/* No block_layout describes the types below. */

static void set_unit_groups(struct unpacked_block *out) {
    memset(out->group_scales, 1, sizeof out->group_scales);
}

/* The values are multiplied by 8, so that kernels undo the same bias as for Q4_0. */
SPECIALISED void unpack_few_bits(int count, int bits, const uint8_t *block,
                                 struct unpacked_block *out) {
    out->scale = f16_to_float(load_le16(block)) / 8;
    set_unit_groups(out);
    read_field((struct bit_field){count, 0, {2, bits, 1}, {0}}, block, out->values);
    for (int i = 0; i < count; i++)
        out->values[i] = (int8_t)(16 / bits * out->values[i] - 8);
}

SPECIALISED void pack_few_bits(int count, int bits, const struct unpacked_block *in,
                               uint8_t *block) {
    int8_t numbers[MAX_BLOCK_VALUES];
    for (int i = 0; i < count; i++)
        numbers[i] = (int8_t)((in->values[i] + 8) / (16 / bits));
    store_le16(block, float_to_f16(in->scale * 8));
    write_field((struct bit_field){count, 0, {2, bits, 1}, {0}}, numbers, block);
}

void pack_q1_0(const struct unpacked_block *in, uint8_t *block) {
    pack_few_bits(128, 1, in, block);
}

void pack_q2_0(const struct unpacked_block *in, uint8_t *block) {
    pack_few_bits(64, 2, in, block);
}

void unpack_q1_0(const uint8_t *block, struct unpacked_block *out) {
    unpack_few_bits(128, 1, block, out);
}

void unpack_q2_0(const uint8_t *block, struct unpacked_block *out) {
    unpack_few_bits(64, 2, block, out);
}

static const struct bit_field tq2_0_values = {256, 1, {0, 2, 32}, {0}};

void pack_tq2_0(const struct unpacked_block *in, uint8_t *block) {
    store_le16(block + 64, float_to_f16(in->scale));
    write_field(tq2_0_values, in->values, block);
}

void unpack_tq2_0(const uint8_t *block, struct unpacked_block *out) {
    out->scale = f16_to_float(load_le16(block + 64));
    set_unit_groups(out);
    read_field(tq2_0_values, block, out->values);
}

/* A byte is a fraction of 256, whose digits in base 3 go to values `run` apart. */
SPECIALISED void read_trits(const uint8_t *restrict bytes, int run, int digits,
                            int8_t *restrict values) {
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < run; i++)
            values[digit * run + i] = (int8_t)(((uint8_t)(bytes[i] * power) * 3 >> 8) - 1);
}

/* Rounds the fraction up, since reading rounds each digit down. */
SPECIALISED void write_trits(const int8_t *restrict values, int run, int digits,
                             uint8_t *restrict bytes) {
    for (int i = 0; i < run; i++) {
        int number = 0;
        for (int digit = 0; digit < 5; digit++)
            number = 3 * number + (digit < digits ? values[digit * run + i] + 1 : 0);
        bytes[i] = (uint8_t)((number * 256 + 242) / 243);
    }
}

void pack_tq1_0(const struct unpacked_block *in, uint8_t *block) {
    store_le16(block + 52, float_to_f16(in->scale));
    write_trits(in->values, 32, 5, block);
    write_trits(in->values + 160, 16, 5, block + 32);
    write_trits(in->values + 240, 4, 4, block + 48);
}

void unpack_tq1_0(const uint8_t *block, struct unpacked_block *out) {
    out->scale = f16_to_float(load_le16(block + 52));
    set_unit_groups(out);
    read_trits(block, 32, 5, out->values);
    read_trits(block + 32, 16, 5, out->values + 160);
    read_trits(block + 48, 4, 4, out->values + 240);
}

/* Half of an E4M3 number, since the values are doubled. As in llama.cpp, a sign is ignored, and
 * 0x7f is 0. */
static float nvfp4_scale(uint8_t byte) {
    return byte == 0x7f ? 0 : 128 * f16_to_float((uint16_t)((byte & 0x7f) << 7));
}

static const struct bit_field nvfp4_values = {64, 0, {4, 4, 8}, {0}};

void pack_nvfp4(const struct unpacked_block *in, uint8_t *block) {
    for (int group = 0; group < 4; group++)
        block[group] = in->half_scales[group] == nvfp4_scale(0xff)
                           ? 0xff
                           : find_scale_byte(in->half_scales[group], nvfp4_scale, 0x7e);
    int8_t indices[64];
    find_indices(mxfp4_values, in->values, 64, indices);
    write_field(nvfp4_values, indices, block);
}

void unpack_nvfp4(const uint8_t *block, struct unpacked_block *out) {
    out->scale = 1;
    set_unit_groups(out);
    for (int group = 0; group < 4; group++)
        out->half_scales[group] = nvfp4_scale(block[group]);
    read_field(nvfp4_values, block, out->values);
    for (int i = 0; i < 64; i++)
        out->values[i] = mxfp4_values[out->values[i]];
}
