/* The types that store four or eight values as one point of a grid. Each loop below takes the
 * block's 32 octets, or runs of eight values, in turn. */
#include "quant/blocks.h"

#include "base/bytes.h"
#include "quant/codebooks.h"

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
