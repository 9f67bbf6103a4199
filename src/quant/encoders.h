/* The encoders, and the decoders of the float types. For src/quant alone. */
#ifndef QUERN_QUANT_ENCODERS_H
#define QUERN_QUANT_ENCODERS_H

#include "quant/block_format.h"

typedef void type_encoder(const float *values, const float *importance, size_t count,
                          uint8_t *blocks);
type_encoder encode_f32, encode_f16, encode_bf16;
/* For a quantized type that we write. */
void encode_blocks(const struct weight_type *type, const float *values, const float *importance,
                   size_t count, uint8_t *blocks);

void decode_floats(enum type_id id, const uint8_t *bytes, size_t count, float *values);

#endif
