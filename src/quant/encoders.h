/* Each type's `encode`, and the decoders of the float types. For src/quant alone. */
#ifndef QUERN_QUANT_ENCODERS_H
#define QUERN_QUANT_ENCODERS_H

#include "quant/weight_type.h"

typedef void type_encoder(const float *values, const float *importance, size_t count,
                          uint8_t *blocks);
type_encoder encode_f32, encode_f16, encode_bf16;
type_encoder encode_q4_0, encode_q4_1, encode_q5_0, encode_q5_1, encode_q8_0, encode_f8q8,
    encode_mxfp4, encode_iq4_nl, encode_iq4_xs, encode_q2_k, encode_q3_k, encode_q4_k, encode_q5_k,
    encode_q6_k;

void decode_floats(enum type_id id, const uint8_t *bytes, size_t count, float *values);

#endif
