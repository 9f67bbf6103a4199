/* What the files of the GPU back end share. */
#ifndef QUERN_BACKEND_GPU_STATE_H
#define QUERN_BACKEND_GPU_STATE_H

#include "backend/gpu/driver.h"
#include "backend/gpu/gpu.h"
#include "backend/gpu/launch.h"
#include "base/memory.h"

#include <pthread.h>

struct matrix {
    struct gpu *gpu;
    struct gpu_matrix on_device;
    const struct weight_type *type;
    size_t columns, experts;
};

struct rows {
    struct gpu *gpu;
    struct gpu_view on_device;
    size_t count, width;
    /* What has been read, and the gpu's epoch when each row of it was. */
    float *mirror;
    uint64_t *epochs;
};

struct kv_cache {
    struct gpu *gpu;
    struct kv_layout shape;
    struct gpu_plane keys, values;
    size_t quads, head_bytes, page_bytes;
    uint8_t **pages; /* NULL for one without memory */
    size_t page_count, page_capacity;
    uint8_t *staging; /* a page on the host */
};

/* Device memory that only grows. Growing loses its contents. */
enum scratch_use {
    SCRATCH_BATCH,
    SCRATCH_INPUTS,  /* of the operation under way, as prepared */
    SCRATCH_RESULTS, /* of that operation, before they are joined */
    SCRATCH_ASSIGNMENTS,
    SCRATCH_USES
};

struct attention_plan {
    const struct kv_cache *cache;
    const struct query_span *spans;
    size_t span_count, span_queries, splits;
};

/* The batch, with its arrays on the device. */
struct batch_plan {
    size_t count, segment_count, output_count;
    bool outputs_move;
    const int32_t *ids[LOOKUPS];
    const uint32_t *output_rows, *row_segments;
    const struct gpu_segment *segments;
    struct attention_plan attention[MAX_KV_CACHES];
};

/* Launches that were sent together. They become a graph when they are sent again. */
struct replay {
    struct launch *launches;
    size_t count;
    struct gpu_graph *graph;
    uint64_t last_use;
};

/* A step that leaves its experts to the CPU has a few for each layer. */
#define REPLAYS 512
#define WEIGHT_WINDOWS 32

/* Some panels of a matrix on the host, since matrix_read asks for a row at a time. */
struct weight_window {
    const struct matrix *matrix;
    size_t first, end, filling;
};

struct gpu {
    struct backend backend; /* first, so that each converts to the other */
    struct device device;
    struct gpu_stream *stream;
    struct pool *pool;
    pthread_mutex_t lock; /* for the calls that many threads may make */

    /* Nothing is sent between a failure and its report, nor ever again to a lost device. */
    bool failed, lost;
    quern_error failure;

    /* What is not yet sent: either launches or one write. */
    struct launch *queue;
    size_t queue_count, queue_capacity;
    uint8_t *write_target;
    struct buffer write;
    uint64_t epoch; /* counts the changes to the device's memory */
    struct replay replays[REPLAYS];
    bool lacks_graphs;

    struct {
        void *data;
        size_t size;
    } scratch[SCRATCH_USES];

    uint8_t *weights;
    struct matrix *matrices;
    struct weight_window windows[WEIGHT_WINDOWS];
    uint8_t *window_bytes;
    size_t window_size, fillings;

    struct batch_plan batch;
    struct gpu_assignments assignments;
    uint32_t *assignments_mirror; /* of its starts and rows */
    size_t assignments_capacity, experts;
    bool assignments_are_read;
};

static inline struct gpu *gpu_of(struct backend *backend) {
    return (struct gpu *)backend;
}

/* queue.c. A failure of these is kept for gpu_report. */

/* `what` names it in the error. Not zeroed. NULL after any failure, as is scratch. */
void *gpu_allocate(struct gpu *gpu, size_t size, const char *what);
void gpu_release(struct gpu *gpu, void *memory);
void *gpu_scratch(struct gpu *gpu, enum scratch_use use, size_t size);
/* As mem_reserve. */
bool gpu_reserve_on_host(struct gpu *gpu, void *items_address, size_t *capacity, size_t count,
                         size_t size);
void gpu_write(struct gpu *gpu, void *to, const void *from, size_t size);
/* Continue the last write, if it ends at `next`. One copy cannot span two allocations. */
bool gpu_write_reaches(const struct gpu *gpu, const void *next);
void gpu_write_more(struct gpu *gpu, const void *from, size_t size);
/* After a failure, it gives bytes of all ones, which are NaN. */
void gpu_read(struct gpu *gpu, void *to, const void *from, size_t size);
void gpu_copy(struct gpu *gpu, void *to, const void *from, size_t size);
void gpu_zero(struct gpu *gpu, void *memory, size_t size);
/* An empty grid launches nothing. */
void gpu_launch(struct gpu *gpu, enum kernel kernel, const void *arguments, size_t size, size_t x,
                size_t y, size_t z);
#define LAUNCH(gpu, kernel, arguments, x, y, z)                                                    \
    gpu_launch(gpu, kernel, &(arguments), sizeof(arguments), x, y, z)
/* False, with the cause, if anything has failed since the last report. */
bool gpu_report(struct gpu *gpu, quern_error *error);
bool gpu_finish(struct backend *backend, quern_error *error);
void gpu_free_queue(struct gpu *gpu);

/* batch.c */
bool gpu_begin_batch(struct backend *backend, const struct batch *batch,
                     const struct batch_needs *needs, quern_error *error);

/* matrices.c */
bool gpu_load_matrices(struct backend *backend, const struct tensor *const *tensors, size_t count,
                       const struct matrix **matrices, const quern_reporter *reporter,
                       quern_error *error);
void gpu_matrix_read(const struct matrix *matrix, size_t row, uint8_t *blocks);

/* rows.c */
struct rows *gpu_rows_new(struct backend *backend, size_t count, size_t width, quern_error *error);
void gpu_rows_free(struct rows *rows);
void gpu_rows_write(struct rows *rows, size_t row, const float *values);
void gpu_rows_copy(struct rows *to, const struct rows *from);
const float *gpu_rows_read(const struct rows *rows, size_t row);
void gpu_keep_output_rows(struct backend *backend, struct rows *rows);
void gpu_norm_add(struct backend *backend, const struct norm_add *norm_add, size_t count);
/* Empty for NULL. */
struct gpu_view view_of(const struct rows *rows, size_t first_row);
struct gpu_norm gpu_norm_of(struct norm norm);

/* products.c */
void gpu_embed(struct backend *backend, const struct matrix *embedding, enum lookup lookup,
               float scale, bool add, struct rows *out);
void gpu_linear(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                const struct matmul *matmuls, size_t matmul_count);
void gpu_route(struct backend *backend, const struct router *router, size_t count);
void gpu_linear_to_experts(struct backend *backend, const struct rows *in, size_t count,
                           struct norm norm, const struct matmul *matmuls, size_t matmul_count);
void gpu_linear_from_experts(struct backend *backend, const struct rows *in,
                             const struct matmul *matmul);
const uint32_t *gpu_expert_assignments(struct backend *backend, size_t expert, size_t *count);

/* kv_cache.c */
struct kv_cache *gpu_kv_cache_new(struct backend *backend, const struct kv_layout *shape,
                                  quern_error *error);
void gpu_kv_cache_free(struct kv_cache *cache);
bool gpu_kv_cache_alloc_page(struct kv_cache *cache, uint32_t page, quern_error *error);
void gpu_kv_cache_free_page(struct kv_cache *cache, uint32_t page);
void gpu_kv_cache_copy_page(struct kv_cache *cache, uint32_t to, uint32_t from);
void gpu_kv_cache_read(const struct kv_cache *cache, uint32_t page, size_t count, uint8_t *bytes);
void gpu_kv_cache_write(struct kv_cache *cache, uint32_t page, size_t count, const uint8_t *bytes);

/* mixers.c */
void gpu_attend(struct backend *backend, const struct attention *attention);
void gpu_delta_net(struct backend *backend, const struct delta_net *net);

#endif
