/* Encodes and decodes one head's key or value. The bytes are the same on every host. */
#ifndef QUERN_BACKEND_KV_TYPES_H
#define QUERN_BACKEND_KV_TYPES_H

#include "backend/kv_format.h"
#include "base/bytes.h"
#include "base/sizes.h"

#include <math.h>
#include <stdbool.h>

/* A latent serves as both, and so keeps the limits of both. */
enum kv_part { KV_KEY, KV_VALUE, KV_LATENT };

/* The name that -ctk takes, or "unknown". */
const char *kv_type_name(uint32_t type);
/* NULL names the default. */
bool kv_type_named(const char *name, enum kv_type *type);

static inline bool kv_is_integer(enum kv_type type) {
    return type == KV_I16 || type == KV_Q8;
}

static inline size_t kv_number_bytes(enum kv_type type) {
    return type == KV_F32 ? 4 : type == KV_F16 || type == KV_I16 ? 2 : 1;
}

/* An int16 head is padded with zeros, to whole steps of the kernels and to hold its scale. */
static inline size_t kv_stored_channels(enum kv_type type, size_t channels) {
    return type == KV_I16 && channels ? round_up(max_size(channels, I16_SCALE_BITS), 8) : channels;
}

/* Of the scales that lie apart from the numbers. */
static inline size_t kv_scale_bytes(enum kv_type type, size_t channels) {
    return type == KV_Q8 && channels ? 2 : type == KV_Q8_BLOCKS ? channels / 32 * 2 : 0;
}

static inline size_t kv_head_bytes(enum kv_type type, size_t channels) {
    return kv_scale_bytes(type, channels) +
           kv_stored_channels(type, channels) * kv_number_bytes(type);
}

static inline float kv_scale_of(uint32_t code, int bits) {
    return float_from_bits(code << (31 - bits));
}

/* The scale of a vector that is all but zero is 0, and that of a damaged one is NaN. */
static inline float checked_scale(float scale, float largest, float squares) {
    return !(squares < INFINITY) ? NAN : largest < KV_MIN_MAGNITUDE ? 0 : scale;
}

/* For an int16 vector whose dot product with another such must fit an int32. */
static inline float scale_by_length(float largest, float squares) {
    float by_largest = largest / I16_MAX, by_length = sqrtf(squares) / I16_MAX_LENGTH;
    return checked_scale(by_largest > by_length ? by_largest : by_length, largest, squares);
}

/* For an integer type. It overwrites `values`, which must have room for the stored channels. An
 * infinity or a NaN makes the scale NaN. */
void kv_encode(enum kv_type type, enum kv_part part, float *values, size_t channels,
               uint8_t *bytes);
/* Of an encoded integer head. */
float kv_head_scale(enum kv_type type, const uint8_t *bytes);
/* For any type. */
void kv_decode(enum kv_type type, const uint8_t *bytes, size_t channels, float *values);

/* Multiplies a q8_0 head or its query by a Hadamard matrix of ones and minus ones. Twice over, that
 * multiplies it by Q8_ROTATION. */
void kv_rotate(float *values, size_t channels);

/* A query for integer keys. Its int16 numbers follow it. */
struct integer_query {
    float scale;
};

#endif
