/* A tensor whose rows are read on demand: from a file, or through a view of another tensor. */
#ifndef QUERN_FORMATS_TENSOR_H
#define QUERN_FORMATS_TENSOR_H

#include "quant/weight_type.h"

#define TENSOR_MAX_RANK 4

struct tensor;

/* Writes rows [first, first + count) as little-endian blocks. Safe from many threads. */
typedef bool tensor_reader(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                           quern_error *error);

struct tensor {
    const char *name;
    const struct weight_type *type;
    int rank;
    size_t shape[TENSOR_MAX_RANK]; /* the contiguous dimension first; 1 past the rank */
    tensor_reader *read;
    const void *source; /* the reader's own */
};

static inline size_t tensor_rows(const struct tensor *tensor) {
    return tensor->shape[1] * tensor->shape[2] * tensor->shape[3];
}

static inline size_t tensor_row_bytes(const struct tensor *tensor) {
    return type_bytes(tensor->type, tensor->shape[0]);
}

static inline size_t tensor_bytes(const struct tensor *tensor) {
    return tensor_rows(tensor) * tensor_row_bytes(tensor);
}

/* Reads and decodes rows. */
bool tensor_read_floats(const struct tensor *tensor, size_t first, size_t count, float *values,
                        quern_error *error);

/* The reader of an F32 tensor whose source is an array of floats in memory. */
bool tensor_read_memory(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error);

#endif
