/* What a folder's settings say of its quantized weights. The tensors' own types and shapes tell the
 * rest, which may differ from one weight to the next. */
#ifndef QUERN_MODEL_HF_QUANTIZED_SCHEME_H
#define QUERN_MODEL_HF_QUANTIZED_SCHEME_H

#include "base/json.h"

enum quant_method {
    METHOD_NONE,
    METHOD_FLOATS, /* FP8 or FP4 with scales, as transformers and ModelOpt write them */
    METHOD_GPTQ,
    METHOD_AWQ,
    METHOD_COMPRESSED_TENSORS
};

struct quant_scheme {
    enum quant_method method;
    size_t block[2];       /* the rows and columns that share a scale; 0 where it is not stated */
    unsigned widths;       /* bit n is set if some weights are integers of n bits */
    bool is_symmetric;     /* every zero point is in the middle of its range */
    bool reorders_columns; /* GPTQ's act-order: a group's columns are not neighbours */
    bool lowers_zeros;     /* GPTQ's first format stores each zero point less 1 */
};

/* Reads a quantization_config, and refuses by name what is not supported. It needs no tensors. */
bool scheme_parse(json_object *config, struct quant_scheme *scheme, quern_error *error);

/* From config.json, or else from the file of its own that a quantizer has left beside that. */
bool scheme_read(const char *folder, struct quant_scheme *scheme, quern_error *error);

#endif
