/* The float types, in loops without branches, which the compiler vectorises. */
#ifndef QUERN_QUANT_FLOATS_H
#define QUERN_QUANT_FLOATS_H

#include "quant/block_format.h"

void encode_floats(enum type_id id, const float *values, size_t count, uint8_t *bytes);
void decode_floats(enum type_id id, const uint8_t *bytes, size_t count, float *values);
/* NaN if any value is. */
float largest_magnitude(const float *values, size_t count);

#endif
