/* What the files of the GPU back end share. */
#ifndef QUERN_BACKEND_GPU_STATE_H
#define QUERN_BACKEND_GPU_STATE_H

#include "backend/gpu/driver.h"
#include "backend/gpu/launch.h"
#include "backend/handles.h"
#include "base/pool.h"
#include "os/thread.h"

struct gpu_weights {
    struct matrix matrix;
    struct gpu *gpu;
    struct gpu_matrix on_device;
    size_t panel_count;       /* of all experts */
    struct rotation rotation; /* whose signs are on the device */
};

static inline const struct gpu_weights *weights_of(const struct matrix *matrix) {
    return (const struct gpu_weights *)matrix;
}

/* Device memory that only grows. Growing loses its contents. */
enum scratch_use {
    SCRATCH_BATCH,
    SCRATCH_INPUTS,  /* of the operation under way, as prepared */
    SCRATCH_RESULTS, /* of that operation, before they are joined */
    SCRATCH_ROTATED, /* its inputs, for rotated weights */
    SCRATCH_ASSIGNMENTS,
    SCRATCH_USES
};

struct gpu_attention_plan {
    const struct kv_cache *cache;
    const struct query_span *spans;
    size_t span_count, span_queries, splits;
};

/* The batch, with its arrays on the device. */
struct batch_plan {
    size_t count, segment_count, output_count;
    bool outputs_move;
    const int32_t *ids[LOOKUP_EARLIER];
    const uint32_t *output_rows, *row_segments;
    const struct gpu_segment *segments;
    struct gpu_attention_plan attention[MAX_KV_CACHES];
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
    const struct gpu_weights *weights;
    size_t first, end, filling;
};

struct gpu {
    struct backend backend; /* first, so that each converts to the other */
    struct device device;
    struct gpu_stream *stream;
    struct pool *pool;
    os_mutex lock; /* for the calls that many threads may make */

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
    struct gpu_weights *matrices;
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

/* Gives memory that is not zeroed, or NULL after any failure. `what` names it in the error. */
void *gpu_allocate(struct gpu *gpu, size_t size, const char *what);
void gpu_release(struct gpu *gpu, void *memory);
/* NULL after any failure. */
void *gpu_scratch(struct gpu *gpu, enum scratch_use use, size_t size);
/* As mem_reserve. */
bool gpu_reserve_on_host(struct gpu *gpu, void *items_address, size_t *capacity, size_t count,
                         size_t size);
void gpu_write(struct gpu *gpu, void *to, const void *from, size_t size);
/* Joins the last write if that ends at `to`, and so must not be for an allocation's first byte:
 * one copy cannot span two. */
void gpu_write_more(struct gpu *gpu, void *to, const void *from, size_t size);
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
OPERATION(finish) gpu_finish;
void gpu_free_queue(struct gpu *gpu);

/* batch.c */
OPERATION(begin_batch) gpu_begin_batch;

/* matrices.c */
OPERATION(load_matrices) gpu_load_matrices;
OPERATION(matrix_read) gpu_matrix_read;

/* rows.c */
OPERATION(rows_new) gpu_rows_new;
OPERATION(rows_free) gpu_rows_free;
OPERATION(rows_write) gpu_rows_write;
OPERATION(rows_copy) gpu_rows_copy;
OPERATION(rows_read) gpu_rows_read;
OPERATION(keep_output_rows) gpu_keep_output_rows;
OPERATION(norm_add) gpu_norm_add;
/* Empty for NULL. */
struct gpu_view view_of(const struct rows *rows, size_t first_row);
struct gpu_norm gpu_norm_of(struct norm norm);

/* linear.c */
OPERATION(embed) gpu_embed;
OPERATION(linear) gpu_linear;
OPERATION(route) gpu_route;
OPERATION(linear_to_experts) gpu_linear_to_experts;
OPERATION(linear_from_experts) gpu_linear_from_experts;
OPERATION(expert_assignments) gpu_expert_assignments;

/* kv_cache.c */
OPERATION(kv_cache_new) gpu_kv_cache_new;
OPERATION(kv_cache_alloc_page) gpu_kv_cache_alloc_page;
OPERATION(kv_cache_free_page) gpu_kv_cache_free_page;
OPERATION(kv_cache_copy_page) gpu_kv_cache_copy_page;
OPERATION(kv_cache_read) gpu_kv_cache_read;
OPERATION(kv_cache_write) gpu_kv_cache_write;

/* mixers.c */
OPERATION(attend) gpu_attend;
OPERATION(delta_net) gpu_delta_net;

#endif
