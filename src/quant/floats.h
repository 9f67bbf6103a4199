/* The float types, in loops without branches, which the compiler vectorises. */
#ifndef QUERN_QUANT_FLOATS_H
#define QUERN_QUANT_FLOATS_H

#include "base/bytes.h"
#include "quant/block_format.h"

/* E4M3's bits in an F16's place, where they are worth 1/256 as much. */
static inline float e4m3_to_float(uint8_t byte) {
    uint16_t half = (uint16_t)((byte & 0x80) << 8 | (byte & 0x7f) << 7);
    return 256 * f16_to_float((byte & 0x7f) == 0x7f ? half | 0x7e00 : half);
}

/* Not for F8_E4M3. */
void encode_floats(enum type_id id, const float *values, size_t count, uint8_t *bytes);
void decode_floats(enum type_id id, const uint8_t *bytes, size_t count, float *values);
/* NaN if any value is. */
float largest_magnitude(const float *values, size_t count);
bool all_finite(const float *values, size_t count);

#endif
