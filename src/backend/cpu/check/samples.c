/* Data for the comparison of kernels. Blocks are found by search, so a new type needs no code. */
#include "backend/cpu/check/cases.h"

#include "backend/cpu/scalar/inputs.h"
#include "base/bytes.h"
#include "base/memory.h"

#include <math.h>

const char *const pattern_names[PATTERN_COUNT] = {"ordinary", "extreme",      "zero",
                                                  "tied",     "wide-ranging", "non-finite"};

static uint32_t draw(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 32);
}

static float draw_value(uint64_t *state, enum pattern pattern, size_t index) {
    static const float not_finite[] = {INFINITY, -INFINITY, NAN};
    uint32_t bits = draw(state);
    float unit = (float)(draw(state) >> 8) * 0x1p-23f - 1;
    size_t row = index / SAMPLE_COLUMNS;
    switch (pattern) {
    case PATTERN_EXTREME:
        if (row % 8 == 5 && index / 4 % 2) /* lets the other pairs reach MAX_PAIR */
            return 0;
        return (row % 4 == 3 ? bits : row % 4 == 2 ? row / 4 + index : row) % 2 ? -127 : 127;
    case PATTERN_ZEROS:
        return index / 256 % 3 == 2 && bits % 4 == 0 ? unit : copysignf(0, unit);
    case PATTERN_TIES:
        if (index % 32 / 2 == 3)
            return index % 2 ? 127 : -0.5f; /* makes the block's multiplier 1 */
        if (index / 32 % 2)                 /* with few ties, no other scale does better */
            return floorf(unit * 63) + (bits % 16 ? 0 : 0.5f);
        return bits % 2 ? floorf(unit * 63) + 0.5f : (floorf(unit * 4000) + 0.5f) / 64;
    case PATTERN_WIDE: {
        static const int exponents[] = {7, 17, -100, -14, -130, 60, -24, 127, -99};
        return ldexpf(unit, exponents[index / 256 % COUNT_OF(exponents)] - (int)(bits % 3));
    }
    case PATTERN_NOT_FINITE:
        return bits % 293 ? unit : not_finite[draw(state) % COUNT_OF(not_finite)];
    default:
        return 4 * unit;
    }
}

static void draw_bytes(uint64_t *state, uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(draw(state) >> 24);
}

static bool is_moderate(float scale) {
    return fabsf(scale) > 0x1p-10f && fabsf(scale) < 4;
}

static bool has_moderate_scales(const struct weight_type *type,
                                const struct unpacked_block *block) {
    for (size_t i = 0; has_half_scales(type) && i < COUNT_OF(block->half_scales); i++)
        if (!is_moderate(block->half_scales[i]))
            return false;
    return is_moderate(block->scale) && (!type->has_mins || is_moderate(block->min_scale));
}

/* With scales of like size, no block's error can hide in the rounding of another's term. */
static void draw_moderate_block(uint64_t *state, const struct weight_type *type, uint8_t *bytes) {
    struct unpacked_block block;
    do {
        draw_bytes(state, bytes, type->block_bytes);
        type->unpack(bytes, &block);
    } while (!has_moderate_scales(type, &block));
}

/* Each of a corner's two bits says whether values, or sub-scales, should be high or low. */
#define CORNERS 4

static int height(const struct weight_type *type, const struct unpacked_block *block, int corner) {
    int values = 0, scales = 0;
    for (size_t i = 0; i < type->block_values; i++)
        values += block->values[i];
    for (int i = 0; i < type->block_values / type->group_values; i++)
        scales += block->group_scales[i] + (type->has_mins ? block->group_mins[i] : 0);
    return (corner & 1 ? values : -values) + (corner & 2 ? scales : -scales);
}

/* Flips each bit that takes the block further into the corner. */
static void climb(const struct weight_type *type, int corner, uint8_t *bytes) {
    struct unpacked_block block;
    type->unpack(bytes, &block);
    int best = height(type, &block, corner);
    for (int bit = 0; bit < 8 * type->block_bytes; bit++) {
        bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        type->unpack(bytes, &block);
        int reached = height(type, &block, corner);
        if (reached > best)
            best = reached;
        else
            bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
}

static void fill_blocks(struct sample *sample, enum pattern pattern, uint64_t *state) {
    /* Rows draw from a stock, which is quicker than finding each block anew. */
    enum { STOCK = 64 };
    const struct weight_type *type = sample->type;
    size_t kinds = pattern == PATTERN_EXTREME ? CORNERS : STOCK, size = type->block_bytes;
    uint8_t stock[STOCK][MAX_BLOCK_BYTES] = {0}, rows[PANEL_ROWS * MAX_BLOCK_BYTES];
    for (size_t i = 0; i < kinds; i++) {
        if (pattern == PATTERN_WIDE || pattern == PATTERN_NOT_FINITE)
            draw_bytes(state, stock[i], size);
        else if (pattern != PATTERN_ZEROS || i % 2)
            draw_moderate_block(state, type, stock[i]);
        if (pattern == PATTERN_EXTREME)
            climb(type, (int)i, stock[i]);
    }
    for (size_t block = 0; block < SAMPLE_PANELS * SAMPLE_COLUMNS / type->block_values; block++) {
        for (size_t row = 0; row < PANEL_ROWS; row++)
            memcpy(rows + row * size, stock[draw(state) % kinds], size);
        panel_pack(type, rows, 1, sample->panels + block * PANEL_ROWS * size);
    }
}

/* The top bits of an F16 make an E4M3 number, whose extremes are its own. */
static uint8_t e4m3_like(float value, enum pattern pattern) {
    uint16_t half =
        float_to_f16(pattern == PATTERN_EXTREME ? value * 448 / 127 / 256 : value / 256);
    uint8_t sign = half >> 8 & 0x80;
    return sign | (isfinite(value) ? (uint8_t)min_size((half & 0x7fff) >> 7, 0x7e) : 0x7f);
}

static void fill_floats(struct sample *sample, enum pattern pattern, uint64_t *state) {
    enum type_id type = sample->type->id;
    for (size_t i = 0; i < SAMPLE_PANELS * PANEL_ROWS * SAMPLE_COLUMNS; i++) {
        float value = draw_value(state, pattern, i);
        if (type == TYPE_F32)
            store_le32(sample->panels + 4 * i, float_to_bits(value));
        else if (type == TYPE_F8_E4M3)
            sample->panels[i] = e4m3_like(value, pattern);
        else
            store_le16(sample->panels + 2 * i,
                       type == TYPE_F16 ? float_to_f16(value) : float_to_bf16(value));
    }
}

void sample_fill(struct sample *sample, enum pattern pattern, const struct kernels *reference) {
    uint64_t state = pattern;
    for (size_t i = 0; i < SAMPLE_VALUES; i++) {
        sample->values[i] = draw_value(&state, pattern, i);
        sample->others[i] = draw_value(&state, pattern, i);
    }
    if (!sample->type) {
        span_sample_fill(&sample->i16, KV_I16, pattern, sample, reference);
        span_sample_fill(&sample->q8, KV_Q8, pattern, sample, reference);
        return;
    }
    (sample->type->unpack ? fill_blocks : fill_floats)(sample, pattern, &state);
    if (sample->type->block_bytes <= 2)
        measure_rows(reference, sample, SAMPLE_COLUMNS, sample->multipliers);
    for (size_t token = 0; token < SAMPLE_INPUTS; token++) {
        const float *values = (token < SAMPLE_TOKENS ? sample->values : sample->others) +
                              token % SAMPLE_TOKENS * SAMPLE_COLUMNS;
        void *input = sample->inputs + token * SAMPLE_INPUT_STRIDE;
        struct input_i16_block *block = input;
        if (sample->type->block_values == 1)
            for (size_t i = 0; i < SAMPLE_COLUMNS; i += I16_BLOCK, block++)
                block->scale = reference->quantize_i16(values + i, I16_BLOCK, block->values);
        else if (sample->type->block_values < 256)
            reference->quantize_blocks(values, SAMPLE_COLUMNS, input);
        else
            reference->quantize_superblocks(values, SAMPLE_COLUMNS, input);
        if (has_half_scales(sample->type))
            sum_input_halves(input, SAMPLE_COLUMNS);
    }
}
