/* One of the arrays that a quantized weight is stored as: its values, scales, zero points or
 * groups. Each holds some numbers for every row of the weight, however they are packed and laid
 * out. */
#ifndef QUERN_MODEL_HF_QUANTIZED_FIELD_H
#define QUERN_MODEL_HF_QUANTIZED_FIELD_H

#include "formats/tensor_store.h"

struct field {
    struct tensor stored; /* its name is NULL if the weight has no such array */
    size_t bits;          /* of a number. Narrow ones are packed densely, from the lowest bit. */
    size_t count, share;  /* each `share` of the weight's rows have `count` numbers */
    bool is_transposed;   /* the weight's rows go along the array's contiguous dimension */
    bool packs_rows;      /* an I32 holds a number of several rows, and not several of one row */
    bool is_interleaved;  /* then AWQ puts the even rows first */
    bool is_lowered;      /* or GPTQ takes 1 from each number */
    size_t height, width; /* of each matrix, in the array's elements */
};

/* Sets the height and width, and checks that the array has that shape. */
bool field_fit(struct field *field, size_t rows, size_t matrices, quern_error *error);

/* What a field has for some rows of one matrix. */
struct field_slice {
    const struct field *field;
    uint8_t *data; /* to be freed; NULL for an absent field */
    size_t first, row_stride, number_stride;
};

bool field_read(const struct field *field, size_t matrix, size_t first_row, size_t rows,
                struct field_slice *slice, quern_error *error);
/* For numbers of up to 8 bits. */
void field_numbers(const struct field_slice *slice, size_t row, uint8_t *numbers);

/* Whether an array's elements can be scales. A U8 is an exponent. */
bool is_scale_type(const struct weight_type *type);
void field_floats(const struct field_slice *slice, size_t row, float *values);

static inline bool has_type(const struct tensor *tensor, const char *name) {
    return strcmp(tensor->type->name, name) == 0;
}

#endif
