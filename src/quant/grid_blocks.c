/* The types that store four or eight values as one point of a grid. Each loop below takes the
 * block's 32 octets, or runs of eight values, in turn. */
#include "quant/blocks.h"

#include "base/bytes.h"
#include "quant/codebooks.h"
#include "quant/grids.h"

#define OCTETS 32

static float leading_scale(const uint8_t *block) {
    return f16_to_float(load_le16(block));
}

static int8_t odd_scale(unsigned stored) {
    return (int8_t)(2 * stored + 1);
}

static unsigned nibble(const uint8_t *bytes, size_t index) {
    return bytes[index / 2] >> index % 2 * 4 & 15u;
}

/* Seven sign bits are stored, and the eighth makes their count even. */
static unsigned even_signs(unsigned bits) {
    return (bits & 127) | (unsigned)__builtin_parity(bits & 127) << 7;
}

static void put_octet(struct unpacked_block *out, size_t octet, const uint8_t *first_four,
                      const uint8_t *last_four, unsigned signs) {
    for (size_t i = 0; i < 8; i++) {
        int magnitude = i < 4 ? first_four[i] : last_four[i - 4];
        out->values[8 * octet + i] = (int8_t)(signs >> i & 1 ? -magnitude : magnitude);
    }
}

void unpack_iq2_xxs(const uint8_t *block, struct unpacked_block *out) {
    out->scale = leading_scale(block) * 0.125f;
    for (size_t o = 0; o < OCTETS; o++) {
        const uint8_t *group = block + 2 + o / 4 * 8, *point = iq2_xxs_grid[group[o % 4]];
        uint32_t word = load_le32(group + 4);
        out->group_scales[o / 4] = odd_scale(word >> 28);
        put_octet(out, o, point, point + 4, even_signs(word >> o % 4 * 7));
    }
}

void unpack_iq2_xs(const uint8_t *block, struct unpacked_block *out) {
    out->scale = leading_scale(block) * 0.125f;
    for (size_t o = 0; o < OCTETS; o++) {
        unsigned word = load_le16(block + 2 + 2 * o);
        const uint8_t *point = iq2_xs_grid[word & 511];
        out->group_scales[o / 2] = odd_scale(nibble(block + 66, o / 2));
        put_octet(out, o, point, point + 4, even_signs(word >> 9));
    }
}

void unpack_iq2_s(const uint8_t *block, struct unpacked_block *out) {
    out->scale = leading_scale(block) * 0.125f;
    for (size_t o = 0; o < OCTETS; o++) {
        const uint8_t *point = iq2_s_grid[block[2 + o] | (block[66 + o / 4] >> o % 4 * 2 & 3) << 8];
        out->group_scales[o / 2] = odd_scale(nibble(block + 74, o / 2));
        put_octet(out, o, point, point + 4, block[34 + o]);
    }
}

void unpack_iq3_xxs(const uint8_t *block, struct unpacked_block *out) {
    out->scale = leading_scale(block) * 0.25f;
    for (size_t o = 0; o < OCTETS; o++) {
        uint32_t word = load_le32(block + 66 + o / 4 * 4);
        out->group_scales[o / 4] = odd_scale(word >> 28);
        put_octet(out, o, iq3_xxs_grid[block[2 + 2 * o]], iq3_xxs_grid[block[3 + 2 * o]],
                  even_signs(word >> o % 4 * 7));
    }
}

void unpack_iq3_s(const uint8_t *block, struct unpacked_block *out) {
    out->scale = leading_scale(block);
    for (size_t o = 0; o < OCTETS; o++) {
        int high = block[66 + o / 4] >> o % 4 * 2;
        out->group_scales[o / 4] = odd_scale(nibble(block + 106, o / 4));
        put_octet(out, o, iq3_s_grid[block[2 + 2 * o] | (high & 1) << 8],
                  iq3_s_grid[block[3 + 2 * o] | (high & 2) << 7], block[74 + o]);
    }
}

/* Values of -1, 0 and 1, all shifted up or down by an eighth; in eighths. */
static void put_ternary_octet(struct unpacked_block *out, size_t octet, unsigned index, bool down) {
    for (size_t i = 0; i < 8; i++)
        out->values[8 * octet + i] = (int8_t)(8 * (iq1_grid[index][i] - 1) + (down ? -1 : 1));
}

void unpack_iq1_s(const uint8_t *block, struct unpacked_block *out) {
    out->scale = leading_scale(block) * 0.125f;
    for (size_t o = 0; o < OCTETS; o++) {
        unsigned word = load_le16(block + 34 + o / 4 * 2);
        out->group_scales[o / 4] = odd_scale(word >> 12 & 7);
        put_ternary_octet(out, o, block[2 + o] | (word >> o % 4 * 3 & 7) << 8, word >> 15);
    }
}

void unpack_iq1_m(const uint8_t *block, struct unpacked_block *out) {
    unsigned half = 0; /* the F16 scale is spread over the tops of four words */
    for (size_t w = 0; w < 4; w++) {
        unsigned word = load_le16(block + 48 + 2 * w);
        half |= word >> 12 << 4 * w;
        for (size_t g = 0; g < 4; g++)
            out->group_scales[4 * w + g] = odd_scale(word >> 3 * g & 7);
    }
    out->scale = f16_to_float((uint16_t)half) * 0.125f;
    for (size_t o = 0; o < OCTETS; o++) {
        unsigned high = nibble(block + 32, o);
        put_ternary_octet(out, o, block[o] | (high & 7) << 8, high >> 3);
    }
}

/* An octet as it is stored. */
struct stored_octet {
    unsigned first, last; /* the indices of its two points, or `first` of its only one */
    unsigned signs, down;
    unsigned scale; /* its group's */
};

static struct stored_octet store_octet(enum type_id id, const struct unpacked_block *in,
                                       size_t octet, size_t group_octets) {
    const struct grid *grid = grid_of(id);
    const int8_t *values = in->values + 8 * octet;
    struct stored_octet out = {.first = grid_index(grid, values),
                               .last = grid->point_values == 4 ? grid_index(grid, values + 4) : 0,
                               .down = (values[0] & 7) == 7,
                               .scale = (unsigned)in->group_scales[octet / group_octets] / 2};
    for (size_t i = 0; i < 8; i++)
        out.signs |= (unsigned)(values[i] < 0) << i;
    return out;
}

static void start_block(uint8_t *block, size_t size, float scale) {
    memset(block, 0, size);
    store_le16(block, float_to_f16(scale));
}

static void add_nibble(uint8_t *bytes, size_t index, unsigned value) {
    bytes[index / 2] |= (uint8_t)(value << index % 2 * 4);
}

static void add_to_le16(uint8_t *word, unsigned bits) {
    store_le16(word, (uint16_t)(load_le16(word) | bits));
}

static void add_signs_and_scale(uint8_t *word, size_t o, struct stored_octet octet) {
    store_le32(word, load_le32(word) | (octet.signs & 127) << o % 4 * 7 | octet.scale << 28);
}

void pack_iq2_xxs(const struct unpacked_block *in, uint8_t *block) {
    start_block(block, 66, in->scale * 8);
    for (size_t o = 0; o < OCTETS; o++) {
        struct stored_octet octet = store_octet(TYPE_IQ2_XXS, in, o, 4);
        uint8_t *group = block + 2 + o / 4 * 8;
        group[o % 4] = (uint8_t)octet.first;
        add_signs_and_scale(group + 4, o, octet);
    }
}

void pack_iq2_xs(const struct unpacked_block *in, uint8_t *block) {
    start_block(block, 74, in->scale * 8);
    for (size_t o = 0; o < OCTETS; o++) {
        struct stored_octet octet = store_octet(TYPE_IQ2_XS, in, o, 2);
        add_to_le16(block + 2 + 2 * o, octet.first | octet.signs << 9);
        add_nibble(block + 66, o / 2, octet.scale);
    }
}

void pack_iq2_s(const struct unpacked_block *in, uint8_t *block) {
    start_block(block, 82, in->scale * 8);
    for (size_t o = 0; o < OCTETS; o++) {
        struct stored_octet octet = store_octet(TYPE_IQ2_S, in, o, 2);
        block[2 + o] = (uint8_t)octet.first;
        block[34 + o] = (uint8_t)octet.signs;
        block[66 + o / 4] |= (uint8_t)(octet.first >> 8 << o % 4 * 2);
        add_nibble(block + 74, o / 2, octet.scale);
    }
}

void pack_iq3_xxs(const struct unpacked_block *in, uint8_t *block) {
    start_block(block, 98, in->scale * 4);
    for (size_t o = 0; o < OCTETS; o++) {
        struct stored_octet octet = store_octet(TYPE_IQ3_XXS, in, o, 4);
        block[2 + 2 * o] = (uint8_t)octet.first;
        block[3 + 2 * o] = (uint8_t)octet.last;
        add_signs_and_scale(block + 66 + o / 4 * 4, o, octet);
    }
}

void pack_iq3_s(const struct unpacked_block *in, uint8_t *block) {
    start_block(block, 110, in->scale);
    for (size_t o = 0; o < OCTETS; o++) {
        struct stored_octet octet = store_octet(TYPE_IQ3_S, in, o, 4);
        block[2 + 2 * o] = (uint8_t)octet.first;
        block[3 + 2 * o] = (uint8_t)octet.last;
        block[66 + o / 4] |= (uint8_t)((octet.first >> 8 | octet.last >> 8 << 1) << o % 4 * 2);
        block[74 + o] = (uint8_t)octet.signs;
        add_nibble(block + 106, o / 4, octet.scale);
    }
}

void pack_iq1_s(const struct unpacked_block *in, uint8_t *block) {
    start_block(block, 50, in->scale * 8);
    for (size_t o = 0; o < OCTETS; o++) {
        struct stored_octet octet = store_octet(TYPE_IQ1_S, in, o, 4);
        block[2 + o] = (uint8_t)octet.first;
        add_to_le16(block + 34 + o / 4 * 2,
                    octet.first >> 8 << o % 4 * 3 | octet.scale << 12 | octet.down << 15);
    }
}

void pack_iq1_m(const struct unpacked_block *in, uint8_t *block) {
    unsigned half = float_to_f16(in->scale * 8);
    memset(block, 0, 56);
    for (size_t o = 0; o < OCTETS; o++) {
        struct stored_octet octet = store_octet(TYPE_IQ1_M, in, o, 2);
        block[o] = (uint8_t)octet.first;
        add_nibble(block + 32, o, octet.first >> 8 | octet.down << 3);
        add_to_le16(block + 48 + o / 8 * 2, octet.scale << o / 2 % 4 * 3 | (half >> o / 8 * 4 & 15)
                                                                               << 12);
    }
}
