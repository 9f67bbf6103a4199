/* Rows of floats on the device, and their mirror on the host. */
#include "backend/gpu/state.h"

/* A read brings this much of the batch's later rows with it, since each copy costs a wait. */
#define READ_AHEAD_BYTES ((size_t)1 << 20)

struct gpu_rows {
    struct rows rows;
    struct gpu *gpu;
    /* What has been read, and the gpu's epoch when each row of it was. */
    float *mirror;
    uint64_t *epochs;
};

static const struct gpu_rows *own_part(const struct rows *rows) {
    return (const struct gpu_rows *)rows;
}

static size_t row_bytes(const struct rows *rows) {
    return rows->stride * sizeof(float);
}

struct gpu_view view_of(const struct rows *rows, size_t first_row) {
    return rows ? (struct gpu_view){rows->data + first_row * rows->stride, rows->stride}
                : (struct gpu_view){0};
}

struct gpu_norm gpu_norm_of(struct norm norm) {
    if (!norm.weights)
        return (struct gpu_norm){.kind = GPU_NORM_NONE};
    return (struct gpu_norm){norm.weights->data, view_of(norm.bias, 0).data, norm.epsilon,
                             norm.type == NORM_LAYER ? GPU_NORM_LAYER : GPU_NORM_RMS};
}

struct rows *gpu_rows_new(struct backend *backend, size_t count, size_t width, quern_error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct gpu_rows *own = mem_alloc(1, sizeof *own, error);
    if (!own)
        return NULL;
    *own = (struct gpu_rows){.rows = {NULL, count, width, round_up(width, 4)}, .gpu = gpu};
    struct rows *rows = &own->rows;
    rows->data = gpu_allocate(gpu, count * row_bytes(rows), "activations");
    gpu_zero(gpu, rows->data, count * row_bytes(rows));
    if (gpu_report(gpu, error) && (own->mirror = pages_alloc(count * row_bytes(rows), error)) &&
        (own->epochs = mem_alloc(count, sizeof *own->epochs, error)))
        return rows;
    gpu_rows_free(rows);
    return NULL;
}

void gpu_rows_free(struct rows *rows) {
    if (!rows)
        return;
    gpu_release(own_part(rows)->gpu, rows->data);
    pages_free(own_part(rows)->mirror, rows->count * row_bytes(rows));
    free(own_part(rows)->epochs);
    free(rows);
}

void gpu_rows_write(struct rows *rows, size_t row, const float *values) {
    static const float padding[4];
    struct gpu *gpu = own_part(rows)->gpu;
    float *to = view_of(rows, row).data;
    size_t size = rows->width * sizeof(float);
    if (row)
        gpu_write_more(gpu, to, values, size);
    else
        gpu_write(gpu, to, values, size);
    gpu_write_more(gpu, to + rows->width, padding, row_bytes(rows) - size);
}

void gpu_rows_copy(struct rows *to, const struct rows *from) {
    gpu_copy(own_part(to)->gpu, to->data, from->data, from->count * row_bytes(from));
}

const float *gpu_rows_read(const struct rows *rows, size_t row) {
    struct gpu *gpu = own_part(rows)->gpu;
    float *mirror = own_part(rows)->mirror + row * rows->stride;
    os_lock(&gpu->lock);
    size_t limit = min_size(gpu->batch.count, row + READ_AHEAD_BYTES / row_bytes(rows)), end = row;
    limit = min_size(max_size(limit, row + 1), rows->count);
    while (end < limit && own_part(rows)->epochs[end] != gpu->epoch)
        own_part(rows)->epochs[end++] = gpu->epoch;
    if (end > row)
        gpu_read(gpu, mirror, view_of(rows, row).data, (end - row) * row_bytes(rows));
    os_unlock(&gpu->lock);
    return mirror;
}

void gpu_keep_output_rows(struct backend *backend, struct rows *rows) {
    struct gpu *gpu = gpu_of(backend);
    struct keep_arguments job = {view_of(rows, 0), gpu->batch.output_rows,
                                 (int)gpu->batch.output_count, (int)rows->width};
    if (gpu->batch.outputs_move)
        LAUNCH(gpu, KERNEL_KEEP_ROWS, job, divide_up(rows->width, BLOCK_THREADS), 1, 1);
}

void gpu_norm_add(struct backend *backend, const struct norm_add *norm_add, size_t count) {
    size_t width = norm_add_width(norm_add), norm_width = norm_add_part(norm_add);
    struct norm_add_arguments job = {.in = view_of(norm_add->in, 0),
                                     .gates = view_of(norm_add->gates, 0),
                                     .out = view_of(norm_add->out, norm_add->first_out_row),
                                     .norm = gpu_norm_of(norm_add->norm),
                                     .scale = norm_add->scale,
                                     .norm_width = (int)norm_width,
                                     .add = norm_add->add,
                                     .gate_step = norm_add->part > 0,
                                     .gate_activation = (int)norm_add->gate_activation};
    job.in.data += norm_add->first_column;
    LAUNCH(gpu_of(backend), KERNEL_NORM_ADD, job, count, width / norm_width, 1);
}
