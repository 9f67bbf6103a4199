/* Little-endian numbers at any alignment, and the 16-bit float formats, on any host. */
#ifndef QUERN_BASE_BYTES_H
#define QUERN_BASE_BYTES_H

#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define LITTLE_ENDIAN_OF(bits, value) __builtin_bswap##bits(value)
#else
#define LITTLE_ENDIAN_OF(bits, value) (value)
#endif

static inline uint16_t load_le16(const void *bytes) {
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return LITTLE_ENDIAN_OF(16, value);
}

static inline uint32_t load_le32(const void *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return LITTLE_ENDIAN_OF(32, value);
}

static inline uint64_t load_le64(const void *bytes) {
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return LITTLE_ENDIAN_OF(64, value);
}

static inline void store_le16(void *bytes, uint16_t value) {
    value = LITTLE_ENDIAN_OF(16, value);
    memcpy(bytes, &value, sizeof value);
}

static inline void store_le32(void *bytes, uint32_t value) {
    value = LITTLE_ENDIAN_OF(32, value);
    memcpy(bytes, &value, sizeof value);
}

static inline void store_le64(void *bytes, uint64_t value) {
    value = LITTLE_ENDIAN_OF(64, value);
    memcpy(bytes, &value, sizeof value);
}

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* It has no branch, so that loops over it are vectorised. */
static inline float f16_to_float(uint16_t half) {
    int32_t magnitude = half & 0x7fff;
    uint32_t subnormal = float_to_bits((float)magnitude * 0x1p-24f);
    uint32_t normal = ((uint32_t)magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    uint32_t is_subnormal = -(uint32_t)(magnitude < 0x0400);
    return float_from_bits((uint32_t)(half & 0x8000) << 16 | (subnormal & is_subnormal) |
                           (normal & ~is_subnormal));
}

/* Rounds to nearest even. Saturates at 65504, infinities too; NaN stays NaN. */
static inline uint16_t float_to_f16(float value) {
    uint32_t bits = float_to_bits(value), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000)
        return (uint16_t)(sign | 0x7e00 | (magnitude >> 13 & 0x3ff));
    if (magnitude >= 0x477fe000)
        return (uint16_t)(sign | 0x7bff);
    if (magnitude < 0x38800000) /* adding 0.5 leaves the subnormal's bits, rounded, at the bottom */
        return (uint16_t)(sign | (float_to_bits(float_from_bits(magnitude) + 0.5f) - 0x3f000000));
    return (uint16_t)(sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

static inline float bf16_to_float(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

/* Rounds to nearest even; NaN stays NaN. */
static inline uint16_t float_to_bf16(float value) {
    uint32_t bits = float_to_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif
