/* Open files and the tensors that lie in them. Every kind of weight file is read into one. */
#ifndef QUERN_FORMATS_TENSOR_STORE_H
#define QUERN_FORMATS_TENSOR_STORE_H

#include "base/file.h"
#include "formats/strips.h"

#define GGUF_MAX_TENSORS 100000
/* A quantized folder has up to four arrays for each matrix of each expert. */
#define STORE_MAX_TENSORS 1000000
#define ARRAY_MAX_RANK 8

struct store_file {
    struct input_file input;
    bool big_endian;
    size_t tensor_count;
};

/* Start from {0}. */
struct tensor_store {
    struct tensor *tensors; /* file after file */
    size_t tensor_count, tensor_capacity;
    struct store_file **files;
    size_t file_count, file_capacity;
    bool is_gguf_shards;
    struct buffer input_paths; /* each followed by a NUL */
    /* A hash of each input's identity, size and time, as they were when it was opened. */
    uint64_t stamp;
    struct direct_buffers direct_buffers;
    struct strip_cache strips; /* for views of the tensors */
    void **allocations;
    size_t allocation_count, allocation_capacity;
};

/* The source of a tensor that store_add made. */
struct stored_tensor {
    const struct store_file *file;
    uint64_t offset;
    const void *parts; /* of a tensor that is joined from several, whose first lies here */
    char name[];
};

void store_free(struct tensor_store *store);
/* Zeroed memory that lives as long as the store. */
void *store_alloc(struct tensor_store *store, size_t size, quern_error *error);
struct store_file *store_open_file(struct tensor_store *store, const char *path,
                                   quern_error *error);
/* Counts a file that was read in some other way among those that store_reads_file knows. */
bool store_note_input(struct tensor_store *store, const char *path, quern_error *error);
bool store_reads_file(const struct tensor_store *store, const char *path);
/* For weights that are read long after loading. From now on, a read of a changed file fails. */
void store_watch(struct tensor_store *store);
/* From now on, large reads leave no copy in the page cache. So many of `size` bytes can be under
 * way at once. Only the first call counts. */
bool store_bypass_cache(struct tensor_store *store, size_t readers, size_t size,
                        quern_error *error);

/* Adds a tensor with the name, type and shape of `description`, whose rows start at `offset`.
 * Checks that the shape is sound and that all rows are inside the file. */
bool store_add(struct tensor_store *store, struct store_file *file, uint64_t offset,
               const struct tensor *description, quern_error *error);
/* The same for an array as PyTorch describes it: `shape` starts with the outermost dimension, and
 * `element` is a name such as "BF16". An element that is no float type of ours gets a type that has
 * only that name and its size, and an array with no elements is skipped. */
bool store_add_array(struct tensor_store *store, struct store_file *file, uint64_t offset,
                     const char *name, const char *element, const uint64_t *shape, size_t rank,
                     quern_error *error);
bool tensor_is_readable(const struct tensor *tensor);
bool store_check_unique_names(const struct tensor_store *store, quern_error *error);
/* Compares one row of each tensor whose name both stores have. The rounding of one float type to
 * another is no difference. */
bool stores_differ(const struct tensor_store *a, const struct tensor_store *b, bool *differ,
                   quern_error *error);

const struct tensor *tensor_find(const struct tensor *tensors, size_t count, const char *name);

#endif
