/* A tensor whose rows are read on demand: from a file, or through a view of another tensor. */
#ifndef QUERN_FORMATS_TENSOR_H
#define QUERN_FORMATS_TENSOR_H

#include "quant/weight_type.h"

#define TENSOR_MAX_RANK 4

struct tensor;

/* Writes rows [first, first + count) as little-endian blocks. Safe from many threads. */
typedef bool tensor_reader(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                           quern_error *error);

/* Marks a matrix whose rows are stored rotated. Its input must be rotated alike: multiplied by the
 * signs, and then by a normalised Walsh-Hadamard matrix in blocks. An embedding's rows are rotated
 * back once they are looked up. */
struct rotation {
    size_t block;        /* a power of two; 0 if the rows are not rotated */
    const int8_t *signs; /* for each column */
    /* The input's heads are dealt out to this many groups, and must first be sorted by group. Both
     * are 1 if the input is in order. */
    size_t heads, groups;
};

struct tensor {
    const char *name;
    const struct weight_type *type;
    int rank;
    bool from_quantized_folder;
    size_t shape[TENSOR_MAX_RANK]; /* the contiguous dimension first; 1 past the rank */
    tensor_reader *read;
    const void *source; /* the reader's own */
    /* What multiplies the values that `read` gives: each scale serves an equal share of the rows,
     * which is all of them or an expert's. NULL stands for 1. */
    const float *scales;
    size_t scale_count;
    const struct rotation *rotation; /* or NULL */
    size_t strip_bytes; /* the most that a read leaves in its store's cache of strips */
};

static inline size_t tensor_rows(const struct tensor *tensor) {
    return tensor->shape[1] * tensor->shape[2] * tensor->shape[3];
}

static inline size_t tensor_values(const struct tensor *tensor) {
    return tensor->shape[0] * tensor_rows(tensor);
}

static inline size_t tensor_row_bytes(const struct tensor *tensor) {
    return type_bytes(tensor->type, tensor->shape[0]);
}

static inline size_t tensor_bytes(const struct tensor *tensor) {
    return tensor_rows(tensor) * tensor_row_bytes(tensor);
}

static inline float tensor_scale(const struct tensor *tensor, size_t row) {
    return tensor->scales ? tensor->scales[row * tensor->scale_count / tensor_rows(tensor)] : 1;
}

/* Reads, decodes and scales rows. */
bool tensor_read_floats(const struct tensor *tensor, size_t first, size_t count, float *values,
                        quern_error *error);

/* The reader of an F32 tensor whose source is an array of floats in memory. */
bool tensor_read_memory(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error);

#endif
