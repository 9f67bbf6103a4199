/* What the files of the CPU back end share. */
#ifndef QUERN_BACKEND_CPU_STATE_H
#define QUERN_BACKEND_CPU_STATE_H

#include "backend/cpu/cpu.h"
#include "backend/cpu/kernels.h"
#include "base/memory.h"

struct matrix {
    const struct weight_type *type;
    size_t rows, columns, row_bytes;
    uint8_t *panels;
};

/* Rows are padded to a whole band, so that products need no partial stores. */
struct rows {
    float *data;
    size_t count, width, stride;
};

static inline float *row_at(const struct rows *rows, size_t row) {
    return rows->data + row * rows->stride;
}

/* A page holds, for each layer and head, keys as [channel][position] and then values as
 * [position][channel], with channels padded to a multiple of 16. */
struct cache {
    struct cache_shape shape;
    size_t key_size, value_size; /* of one number */
    size_t padded_head, key_bytes, head_bytes, page_bytes;
    uint8_t **pages;
    size_t page_count, page_capacity;
};

static inline uint8_t *cache_keys(const struct cache *cache, uint32_t page, size_t layer,
                                  size_t head) {
    return cache->pages[page] + (layer * cache->shape.kv_heads + head) * cache->head_bytes;
}

/* Memory that only grows. Growing loses its contents. */
struct scratch {
    uint8_t *data;
    size_t size;
};

bool scratch_reserve(struct scratch *scratch, size_t size, quern_error *error);

/* How activations are prepared for a type. */
enum input_format { INPUT_FLOATS, INPUT_BLOCKS, INPUT_SUPERBLOCKS, INPUT_FORMATS };

/* The sizes that a model's products need. */
struct product_needs {
    size_t input_stride[INPUT_FORMATS]; /* of the widest row */
    size_t thread_bytes;
};

struct cpu {
    struct backend backend; /* first, so that each converts to the other */
    struct pool *pool;
    struct kernels kernels;

    struct matrix *matrices;
    struct scratch weights;
    struct product_needs needs;

    const struct batch *batch;
    struct scratch inputs[INPUT_FORMATS];
    struct scratch threads;
    size_t thread_bytes;

    struct scratch query_tiles, span_results;
    size_t query_tile_count;
    size_t shared_spans; /* if not 0, a task is one of this many spans, not all of them */
};

static inline struct cpu *cpu_of(struct backend *backend) {
    return (struct cpu *)backend;
}

static inline void *thread_scratch(const struct cpu *cpu, int thread) {
    return cpu->threads.data + (size_t)thread * cpu->thread_bytes;
}

/* matrices.c */
bool cpu_load_matrices(struct backend *backend, const struct tensor *const *tensors, size_t count,
                       const struct matrix **matrices, const quern_reporter *reporter,
                       quern_error *error);
bool cpu_lock_matrices(struct backend *backend, quern_error *error);
void cpu_matrix_read(const struct matrix *matrix, size_t row, uint8_t *blocks);
void cpu_embed(struct backend *backend, const struct matrix *embedding, struct rows *out);

/* project.c */
struct product_needs product_needs(const struct kernels *kernels,
                                   const struct tensor *const *tensors, size_t count);
void cpu_project(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                 const struct projection *projections, size_t projection_count);

/* cache.c */
struct cache *cpu_cache_new(struct backend *backend, const struct cache_shape *shape,
                            quern_error *error);
void cpu_cache_free(struct cache *cache);
bool cpu_cache_add_page(struct cache *cache, quern_error *error);
void cpu_cache_copy_page(struct cache *cache, uint32_t to, uint32_t from);
void cpu_cache_read(const struct cache *cache, uint32_t page, size_t count, uint8_t *bytes);
void cpu_cache_write(struct cache *cache, uint32_t page, size_t count, const uint8_t *bytes);
/* Stores one head's key and value, which are already in the cache's types. */
void cache_store(const struct cache *cache, uint8_t *head, size_t slot, const uint8_t *key,
                 const uint8_t *value);

/* attention.c */
size_t attention_thread_bytes(const struct cache *cache);
bool attention_plan(struct cpu *cpu, const struct cache *cache, size_t heads, quern_error *error);
void cpu_attend(struct backend *backend, const struct attention *attention);

#endif
