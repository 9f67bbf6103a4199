#include "backend/kv_types.h"

#include "backend/constants.h"
#include "backend/input_rounding.h"
#include "base/c_locale.h"
#include "quant/weight_type.h"

static const struct {
    const char *name;
    enum kv_type type;
} names[] = {{"i16", KV_I16}, {"f16", KV_F16}, {"f32", KV_F32}, {"q8_0", KV_Q8}};

const char *kv_type_name(uint32_t type) {
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].type == (type == KV_Q8_BLOCKS ? KV_Q8 : type))
            return names[i].name;
    return "unknown";
}

bool kv_type_named(const char *name, enum kv_type *type) {
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        *type = names[i].type;
        if (!name || equal_in_any_case(name, names[i].name))
            return true;
    }
    return false;
}

/* Every processor has vectors of four floats, so this one version is fast on all of them. */
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

static quad larger_magnitudes(quad largest, quad values) {
    for (int i = 0; i < 4; i++)
        largest[i] = largest[i] > fabsf(values[i]) ? largest[i] : fabsf(values[i]);
    return largest;
}

static float larger(float a, float b) {
    return a > b ? a : b;
}

static float largest_of(quad values) {
    return larger(larger(values[0], values[1]), larger(values[2], values[3]));
}

static quad swap_neighbours(quad values) {
    return (quad){values[1], values[0], values[3], values[2]};
}

void kv_rotate(float *values, size_t channels) {
    for (quad *run = (quad *)values; run < (quad *)(values + channels); run += 8) {
        quad own[8];
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            quad twos = swap_neighbours(run[i]) + run[i] * (quad){1, -1, 1, -1};
            own[i] = (quad){twos[2], twos[3], twos[0], twos[1]} + twos * (quad){1, 1, -1, -1};
        }
#pragma GCC unroll 12
        for (int step = 0; step < 12; step++) {
            int gap = 1 << step / 4, i = step % 4 / gap * 2 * gap + step % gap;
            quad sum = own[i] + own[i + gap];
            own[i + gap] = own[i] - own[i + gap];
            own[i] = sum;
        }
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            run[i] = own[i];
        if (Q8_ROTATION(channels) == 32 || (run - (quad *)values) % 16 == 0)
            continue;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            run[i] = run[i - 8] - own[i];
            run[i - 8] += own[i];
        }
    }
}

static float sum_of(quad values) {
    return (values[0] + values[2]) + (values[1] + values[3]);
}

static float scale_for(enum kv_type type, enum kv_part part, const float *values, size_t count) {
    quad largest[2] = {0}, squares[2] = {0};
    for (const quad *next = (const quad *)values; next < (const quad *)(values + count);
         next += 2) {
#pragma GCC unroll 2
        for (int i = 0; i < 2; i++) {
            largest[i] = larger_magnitudes(largest[i], next[i]);
            squares[i] += next[i] * next[i];
        }
    }
    float top = largest_of(larger_magnitudes(largest[0], largest[1]));
    float sum = sum_of(squares[0] + squares[1]);
    float of_value = type == KV_Q8 ? top / Q8_MAX : part == KV_KEY ? 0 : top / I16_MAX_VALUE;
    float of_key = type == KV_I16 && part != KV_VALUE ? scale_by_length(top, sum) : 0;
    return checked_scale(larger(of_key, of_value), top, sum);
}

/* Rounds up, so that the numbers stay within their limits. */
static uint32_t scale_code(float scale, int bits) {
    return (float_to_bits(scale) + (1u << (31 - bits)) - 1) >> (31 - bits);
}

/* Multiplying by 0 would leave a NaN, so a head with no scale is cleared. */
static float multiplier_for(float scale, float *values, size_t count) {
    if (scale > 0)
        return 1 / scale;
    memset(values, 0, count * sizeof *values);
    return 0;
}

/* To nearest even, in the low bits of the result. */
static uint32_t rounded(float small) {
    return float_to_bits(small + INTEGER_ROUNDER);
}

static void round_to_i16(const float *restrict values, size_t count, float multiplier,
                         uint16_t *restrict numbers) {
    for (size_t first = 0; first < count; first += 8)
        for (size_t i = 0; i < 8; i++)
            numbers[first + i] = (uint16_t)rounded(values[first + i] * multiplier);
}

static void round_run(const float *restrict values, float multiplier, uint8_t *restrict numbers) {
    for (size_t i = 0; i < Q8_RUN; i++)
        numbers[i] = (uint8_t)rounded(values[i] * multiplier);
}

/* Returns the count of stored channels. */
static size_t prepare(enum kv_type type, float *values, size_t channels) {
    size_t count = kv_stored_channels(type, channels);
    for (size_t i = channels; i < count; i++)
        values[i] = 0;
    if (type == KV_Q8)
        kv_rotate(values, count);
    return count;
}

static void encode_i16(enum kv_part part, float *values, size_t count, uint8_t *bytes) {
    uint32_t code = scale_code(scale_for(KV_I16, part, values, count), I16_SCALE_BITS);
    float multiplier = multiplier_for(kv_scale_of(code, I16_SCALE_BITS), values, count);
    uint16_t numbers[MAX_HEAD_SIZE];
    round_to_i16(values, count, multiplier, numbers);
    /* These take the nearest number that is odd or even as the scale needs. */
    for (uint32_t i = 0; i < I16_SCALE_BITS; i++) {
        uint32_t bit = code >> i & 1;
        numbers[i] = (uint16_t)(2 * rounded((values[i] * multiplier - (float)bit) / 2) + bit);
    }
    for (size_t first = 0; first < count; first += 8)
        for (size_t i = first; i < first + 8; i++)
            store_le16(bytes + 2 * i, numbers[i]);
}

static void encode_q8(enum kv_part part, float *values, size_t count, uint8_t *bytes) {
    uint32_t code = scale_code(scale_for(KV_Q8, part, values, count), Q8_SCALE_BITS);
    float multiplier = multiplier_for(kv_scale_of(code, Q8_SCALE_BITS), values, count);
    store_le16(bytes, (uint16_t)code);
    for (size_t i = 0; i < count; i += Q8_RUN)
        round_run(values + i, multiplier, bytes + 2 + i);
}

void kv_encode(enum kv_type type, enum kv_part part, float *values, size_t channels,
               uint8_t *bytes) {
    size_t count = prepare(type, values, channels);
    (type == KV_I16 ? encode_i16 : encode_q8)(part, values, count, bytes);
}

float kv_head_scale(enum kv_type type, const uint8_t *bytes) {
    if (type == KV_Q8)
        return kv_scale_of(load_le16(bytes), Q8_SCALE_BITS);
    uint32_t code = 0;
    for (size_t i = 0; i < I16_SCALE_BITS; i++)
        code |= (bytes[2 * i] & 1u) << i;
    return kv_scale_of(code, I16_SCALE_BITS);
}

void kv_decode(enum kv_type type, const uint8_t *bytes, size_t channels, float *values) {
    if (type == KV_I16) {
        float scale = kv_head_scale(type, bytes);
        for (size_t i = 0; i < channels; i++)
            values[i] = (float)(int16_t)load_le16(bytes + 2 * i) * scale;
    } else if (type == KV_Q8) {
        float scale = kv_head_scale(type, bytes) / (float)Q8_ROTATION(channels);
        for (size_t i = 0; i < channels; i++)
            values[i] = (float)(int8_t)bytes[2 + i] * scale;
        kv_rotate(values, channels);
    } else {
        type_decode(type_by_id(type), bytes, channels, values);
    }
}
