/* Importance matrices: for each weight, how strongly a text drove each of its columns. */
#ifndef QUERN_FORMATS_IMATRIX_FILE_H
#define QUERN_FORMATS_IMATRIX_FILE_H

#include "base/error.h"

struct imatrix_entry {
    char *name; /* the weight's */
    size_t columns;
    size_t matrices; /* a weight's experts, or 1. A .dat file has 1, and all experts as columns. */
    float *sums;     /* [matrices][columns] of squared inputs */
    float *counts;   /* [matrices] of the inputs summed */
};

/* Start from {0}. */
struct imatrix {
    struct imatrix_entry *entries;
    size_t count, capacity;
    char *dataset; /* the name of the text, or NULL */
    uint32_t chunk_count, chunk_size;
};

void imatrix_free(struct imatrix *imatrix);
struct imatrix_entry *imatrix_find(const struct imatrix *imatrix, const char *name);
/* Adds an entry of zeros. Earlier entries may move. After a failure, only free the matrix. */
struct imatrix_entry *imatrix_add(struct imatrix *imatrix, const char *name, size_t columns,
                                  size_t matrices, quern_error *error);
/* Drops the entries that `keeps` is false for. It may also shorten their names. */
void imatrix_keep(struct imatrix *imatrix, bool (*keeps)(const void *context, char *name),
                  const void *context);

/* Value `index` of matrices × columns: the mean squared input, or 1 where none was seen. */
static inline float imatrix_importance(const struct imatrix_entry *entry, size_t index) {
    float count = entry->counts[index / entry->columns];
    return count > 0 ? entry->sums[index] / count : 1;
}

/* Reads GGUF or the older .dat, and refuses values that are negative or not finite. The matrix
 * needs imatrix_free even after a failure. */
bool imatrix_read(const char *path, struct imatrix *imatrix, quern_error *error);
/* Writes GGUF. */
bool imatrix_write(const struct imatrix *imatrix, const char *path, quern_error *error);

#endif
