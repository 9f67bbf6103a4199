/* A weight that a folder stores as small numbers with scales, read as rows of one of GGUF's types.
 */
#ifndef QUERN_MODEL_HF_QUANTIZED_WEIGHT_H
#define QUERN_MODEL_HF_QUANTIZED_WEIGHT_H

#include "model/hf/quantized/field.h"

enum number_format { NUMBERS_INTEGER, NUMBERS_E2M1, NUMBERS_E4M3, NUMBERS_E5M2 };

/* A value is its group's scale times its number, which for an integer is less its zero point. */
struct quantized_weight {
    enum number_format format;
    struct field values, scales;
    struct field zeros;         /* if absent, they are the middle of the integers' range */
    struct field groups;        /* of each column; if absent, neighbours share a group */
    size_t rows, group_columns; /* the first is of each matrix */
    struct strip_cache *strips; /* if the values are transposed */
};

/* The smallest type that holds the weight's values, or else F32. An integer's scale may have to be
 * rounded to F16. */
const struct weight_type *quantized_type(const struct quantized_weight *weight, bool is_symmetric,
                                         bool reorders_columns);

/* How many rows are read at once, if the values are transposed. */
size_t quantized_strip_rows(const struct tensor *tensor);

/* For a tensor of that type, whose source is a stored_tensor with the weight for its parts. */
tensor_reader quantized_read;

#endif
