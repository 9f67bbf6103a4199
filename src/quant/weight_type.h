/* Finds weight types, and encodes and decodes their blocks. */
#ifndef QUERN_QUANT_WEIGHT_TYPE_H
#define QUERN_QUANT_WEIGHT_TYPE_H

#include "base/error.h"
#include "quant/floats.h"

/* NULL if there is none. Names match in either letter case. */
const struct weight_type *type_by_id(uint32_t id);
const struct weight_type *type_by_name(const char *name);
/* For walking all the types of weights: NULL past the last. */
const struct weight_type *type_at(size_t index);
/* As type_by_id, but says what an id that we cannot read is: retired, unsupported or unknown. */
const struct weight_type *type_require(uint32_t id, quern_error *error);

bool type_is_writable(const struct weight_type *type);
/* `count` is a multiple of block_values, and `importance` is NULL or a weight for each value.
 * Values must be finite, and saturate at the type's range. The bytes are the same on every host,
 * and however a row is divided among calls. */
void type_encode(const struct weight_type *type, const float *values, const float *importance,
                 size_t count, uint8_t *blocks);
/* Stores a block whose scales and values the writable, quantized type can hold. */
void type_pack(const struct weight_type *type, const struct unpacked_block *block, uint8_t *bytes);
void type_decode(const struct weight_type *type, const uint8_t *blocks, size_t count,
                 float *values);
/* Turns `count` values' blocks from one byte order to the other, in place. */
void type_swap(const struct weight_type *type, uint8_t *blocks, size_t count);

#endif
