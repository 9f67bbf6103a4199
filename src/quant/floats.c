#include "quant/floats.h"

void decode_floats(enum type_id id, const uint8_t *bytes, size_t count, float *values) {
    if (id == TYPE_F16)
        for (size_t i = 0; i < count; i++)
            values[i] = f16_to_float(load_le16(bytes + 2 * i));
    else if (id == TYPE_BF16)
        for (size_t i = 0; i < count; i++)
            values[i] = bf16_to_float(load_le16(bytes + 2 * i));
    else if (id == TYPE_I32)
        for (size_t i = 0; i < count; i++)
            values[i] = (float)(int32_t)load_le32(bytes + 4 * i);
    else if (id == TYPE_F8_E4M3)
        for (size_t i = 0; i < count; i++)
            values[i] = e4m3_to_float(bytes[i]);
    else
        for (size_t i = 0; i < count; i++)
            values[i] = float_from_bits(load_le32(bytes + 4 * i));
}

float largest_magnitude(const float *values, size_t count) {
    int32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)(float_to_bits(values[i]) & 0x7fffffff);
        largest = bits > largest ? bits : largest;
    }
    return float_from_bits((uint32_t)largest);
}

/* Only an exponent of all ones carries into the sign. That needs no vector maximum of integers,
 * which a baseline processor lacks. */
bool all_finite(const float *values, size_t count) {
    uint32_t carried = 0;
    for (size_t i = 0; i < count; i++)
        carried |= (float_to_bits(values[i]) & 0x7f800000) + 0x00800000;
    return !(carried >> 31);
}

void encode_floats(enum type_id id, const float *values, size_t count, uint8_t *bytes) {
    if (id == TYPE_F16)
        for (size_t i = 0; i < count; i++)
            store_le16(bytes + 2 * i, float_to_f16(values[i]));
    else if (id == TYPE_BF16)
        for (size_t i = 0; i < count; i++) {
            uint16_t half = float_to_bf16(values[i]);
            bool rounded_to_infinity = (half & 0x7fff) == 0x7f80;
            store_le16(bytes + 2 * i, half - rounded_to_infinity);
        }
    else
        for (size_t i = 0; i < count; i++)
            store_le32(bytes + 4 * i, float_to_bits(values[i]));
}
