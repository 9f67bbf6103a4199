#include "base/bytes.h"
#include "quant/encoders.h"

void decode_floats(enum type_id id, const uint8_t *bytes, size_t count, float *values) {
    for (size_t i = 0; i < count; i++)
        values[i] = id == TYPE_F32   ? float_from_bits(load_le32(bytes + 4 * i))
                    : id == TYPE_F16 ? f16_to_float(load_le16(bytes + 2 * i))
                                     : bf16_to_float(load_le16(bytes + 2 * i));
}

void encode_f32(const float *values, const float *importance, size_t count, uint8_t *blocks) {
    (void)importance;
    for (size_t i = 0; i < count; i++)
        store_le32(blocks + 4 * i, float_to_bits(values[i]));
}

void encode_f16(const float *values, const float *importance, size_t count, uint8_t *blocks) {
    (void)importance;
    for (size_t i = 0; i < count; i++)
        store_le16(blocks + 2 * i, float_to_f16(values[i]));
}

void encode_bf16(const float *values, const float *importance, size_t count, uint8_t *blocks) {
    (void)importance;
    for (size_t i = 0; i < count; i++)
        store_le16(blocks + 2 * i, float_to_bf16(values[i]));
}
