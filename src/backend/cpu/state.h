/* What the files of the CPU back end share. */
#ifndef QUERN_BACKEND_CPU_STATE_H
#define QUERN_BACKEND_CPU_STATE_H

#include "backend/cpu/cpu.h"
#include "backend/cpu/kernels.h"
#include "base/memory.h"

/* Each node of the machine holds a share of every matrix's rows, which its threads multiply. */
struct matrix {
    const struct weight_type *type;
    size_t rows, columns, row_bytes; /* of each expert */
    size_t share_rows, share_stride;
    uint8_t *panels;
};

/* In one share. */
static inline size_t expert_bytes(const struct matrix *matrix) {
    return round_up(matrix->share_rows * matrix->row_bytes, PAGES_ALIGNMENT);
}

/* The panel that starts at `row`. */
static inline uint8_t *panel_at(const struct matrix *matrix, size_t expert, size_t row) {
    return matrix->panels + row / matrix->share_rows * matrix->share_stride +
           expert * expert_bytes(matrix) + row % matrix->share_rows * matrix->row_bytes;
}

/* Rows are padded to a whole band, so that products need no partial stores. */
struct rows {
    float *data;
    size_t count, width, stride;
};

static inline float *row_at(const struct rows *rows, size_t row) {
    return rows->data + row * rows->stride;
}

/* Where a head's keys, or its values, lie among its bytes. Q8_0's scales are apart from its
 * numbers, as [block][position]. */
struct plane {
    const struct weight_type *type;
    size_t size; /* of one number */
    size_t numbers, scales;
    size_t position_stride, channel_stride;
};

/* A page holds, for each head and layer, keys as [channel][position] and then values as
 * [position][channel], with channels padded to a multiple of 16. Heads come first because threads
 * share them out, and so a head tends to lie on its thread's node. */
struct kv_cache {
    struct kv_layout shape;
    struct plane keys, values;
    size_t padded_head, head_bytes, page_bytes;
    uint8_t **pages; /* NULL for one without memory */
    size_t page_count, page_capacity;
};

static inline uint8_t *cache_head(const struct kv_cache *cache, uint32_t page, size_t layer,
                                  size_t head) {
    return cache->pages[page] + (head * cache->shape.layers + layer) * cache->head_bytes;
}

/* Memory that only grows. Growing loses its contents. */
struct scratch {
    uint8_t *data;
    size_t size;
};

bool scratch_reserve(struct scratch *scratch, size_t size, quern_error *error);
void scratch_free(const struct scratch *scratch);

/* How activations are prepared for a type. */
enum input_format { INPUT_FLOATS, INPUT_BLOCKS, INPUT_SUPERBLOCKS, INPUT_FORMATS };

/* The sizes that a model's products need. */
struct matmul_needs {
    /* Of the widest row, for plain matrices and for experts. */
    size_t input_stride[INPUT_FORMATS], expert_stride[INPUT_FORMATS];
    size_t thread_bytes;
};

static inline size_t input_bytes(const struct matmul_needs *needs, enum input_format format,
                                 size_t count, size_t experts_used) {
    return count *
           max_size(needs->input_stride[format], experts_used * needs->expert_stride[format]);
}

/* How the batch's attention over one cache is shared out. */
struct attention_plan {
    const struct kv_cache *cache;
    struct scratch query_tiles, span_results;
    size_t query_tile_count;
    size_t shared_spans; /* if not 0, a task is one of this many spans, not all of them */
};

/* Consecutive inputs of one expert, or of a plain matrix. */
struct run {
    size_t expert, first, end;
};

/* The last routing. */
struct expert_assignments {
    struct scratch memory;
    size_t used;
    uint32_t *of_rows; /* [row][used] */
    uint32_t *rows;    /* for each choice */
    float *weights;    /* likewise */
    uint32_t starts[MAX_EXPERTS + 1];
    struct run *runs; /* by ascending expert */
    size_t run_count;
};

struct cpu {
    struct backend backend; /* first, so that each converts to the other */
    struct pool *pool;
    struct kernels kernels;

    struct matrix *matrices;
    struct scratch weights;
    struct matmul_needs needs;

    const struct batch *batch;
    struct scratch inputs[INPUT_FORMATS];
    struct scratch threads;
    size_t thread_bytes;
    struct attention_plan plans[MAX_KV_CACHES];
    struct expert_assignments assignments;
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
void cpu_embed(struct backend *backend, const struct matrix *embedding, enum lookup lookup,
               float scale, bool add, struct rows *out);

/* rows.c */
struct rows *cpu_rows_new(struct backend *backend, size_t count, size_t width, quern_error *error);
void cpu_rows_free(struct rows *rows);
void cpu_rows_write(struct rows *rows, size_t row, const float *values);
void cpu_rows_copy(struct rows *to, const struct rows *from);
const float *cpu_rows_read(const struct rows *rows, size_t row);
void cpu_keep_output_rows(struct backend *backend, struct rows *rows);
void cpu_norm_add(struct backend *backend, const struct norm_add *norm_add, size_t count);
/* Normalises or, with no weights, copies. `out` may be `values`. */
void apply_norm(const struct kernels *kernels, struct norm norm, const float *values, size_t count,
                float *out);

/* project.c */
struct matmul_needs matmul_needs(const struct kernels *kernels, const struct tensor *const *tensors,
                                 size_t count);
void cpu_linear(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                const struct matmul *matmuls, size_t matmul_count);
void cpu_linear_to_experts(struct backend *backend, const struct rows *in, size_t count,
                           struct norm norm, const struct matmul *matmuls, size_t matmul_count);
void cpu_linear_from_experts(struct backend *backend, const struct rows *in,
                             const struct matmul *matmul);

/* routing.c */
bool assignments_reserve(struct expert_assignments *assignments, size_t count, size_t used,
                         quern_error *error);
void cpu_route(struct backend *backend, const struct router *router, size_t count);
const uint32_t *cpu_expert_assignments(struct backend *backend, size_t expert, size_t *count);

/* delta_net.c */
void cpu_delta_net(struct backend *backend, const struct delta_net *net);

/* kv_cache.c */
struct kv_cache *cpu_kv_cache_new(struct backend *backend, const struct kv_layout *shape,
                                  quern_error *error);
void cpu_kv_cache_free(struct kv_cache *cache);
bool cpu_kv_cache_alloc_page(struct kv_cache *cache, uint32_t page, quern_error *error);
void cpu_kv_cache_free_page(struct kv_cache *cache, uint32_t page);
void cpu_kv_cache_copy_page(struct kv_cache *cache, uint32_t to, uint32_t from);
void cpu_kv_cache_read(const struct kv_cache *cache, uint32_t page, size_t count, uint8_t *bytes);
void cpu_kv_cache_write(struct kv_cache *cache, uint32_t page, size_t count, const uint8_t *bytes);
/* Stores one head's key or value, which is already in the plane's type. */
void cache_store(const struct kv_cache *cache, const struct plane *plane, uint8_t *head,
                 size_t slot, const uint8_t *encoded);

/* attention.c */
size_t attention_thread_bytes(const struct kv_cache *cache);
bool attention_plan(const struct cpu *cpu, struct attention_plan *plan, quern_error *error);
void cpu_attend(struct backend *backend, const struct attention *attention);

#endif
