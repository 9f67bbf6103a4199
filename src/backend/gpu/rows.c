/* Rows of floats on the device, and their mirror on the host. */
#include "backend/gpu/state.h"

/* A read brings this much of the batch's later rows with it, since each copy costs a wait. */
#define READ_AHEAD_BYTES ((size_t)1 << 20)

static size_t row_bytes(const struct rows *rows) {
    return rows->on_device.stride * sizeof(float);
}

struct gpu_view view_of(const struct rows *rows, size_t first_row) {
    struct gpu_view view = rows ? rows->on_device : (struct gpu_view){0};
    if (rows)
        view.data += first_row * view.stride;
    return view;
}

struct gpu_norm gpu_norm_of(struct norm norm) {
    if (!norm.weights)
        return (struct gpu_norm){.kind = GPU_NORM_NONE};
    return (struct gpu_norm){norm.weights->on_device.data, view_of(norm.bias, 0).data, norm.epsilon,
                             norm.type == NORM_LAYER ? GPU_NORM_LAYER : GPU_NORM_RMS};
}

struct rows *gpu_rows_new(struct backend *backend, size_t count, size_t width, quern_error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct rows *rows = mem_alloc(1, sizeof *rows, error);
    if (!rows)
        return NULL;
    *rows = (struct rows){gpu, {NULL, round_up(width, 4)}, count, .width = width};
    rows->on_device.data = gpu_allocate(gpu, count * row_bytes(rows), "activations");
    gpu_zero(gpu, rows->on_device.data, count * row_bytes(rows));
    if (gpu_report(gpu, error) && (rows->mirror = pages_alloc(count * row_bytes(rows), error)) &&
        (rows->epochs = mem_alloc(count, sizeof *rows->epochs, error)))
        return rows;
    gpu_rows_free(rows);
    return NULL;
}

void gpu_rows_free(struct rows *rows) {
    if (!rows)
        return;
    gpu_release(rows->gpu, rows->on_device.data);
    pages_free(rows->mirror, rows->count * row_bytes(rows));
    free(rows->epochs);
    free(rows);
}

void gpu_rows_write(struct rows *rows, size_t row, const float *values) {
    static const float padding[4];
    float *to = view_of(rows, row).data;
    size_t size = rows->width * sizeof(float);
    if (row && gpu_write_reaches(rows->gpu, to))
        gpu_write_more(rows->gpu, values, size);
    else
        gpu_write(rows->gpu, to, values, size);
    gpu_write_more(rows->gpu, padding, row_bytes(rows) - size);
}

void gpu_rows_copy(struct rows *to, const struct rows *from) {
    gpu_copy(to->gpu, to->on_device.data, from->on_device.data, from->count * row_bytes(from));
}

const float *gpu_rows_read(const struct rows *rows, size_t row) {
    struct gpu *gpu = rows->gpu;
    float *mirror = rows->mirror + row * rows->on_device.stride;
    pthread_mutex_lock(&gpu->lock);
    size_t limit = min_size(gpu->batch.count, row + READ_AHEAD_BYTES / row_bytes(rows)), end = row;
    limit = min_size(max_size(limit, row + 1), rows->count);
    while (end < limit && rows->epochs[end] != gpu->epoch)
        rows->epochs[end++] = gpu->epoch;
    if (end > row)
        gpu_read(gpu, mirror, view_of(rows, row).data, (end - row) * row_bytes(rows));
    pthread_mutex_unlock(&gpu->lock);
    return mirror;
}

void gpu_keep_output_rows(struct backend *backend, struct rows *rows) {
    struct gpu *gpu = gpu_of(backend);
    struct keep_arguments job = {rows->on_device, gpu->batch.output_rows,
                                 (int)gpu->batch.output_count, (int)rows->width};
    if (gpu->batch.outputs_move)
        LAUNCH(gpu, KERNEL_KEEP_ROWS, job, divide_up(rows->width, BLOCK_THREADS), 1, 1);
}

void gpu_norm_add(struct backend *backend, const struct norm_add *norm_add, size_t count) {
    size_t width = norm_add->out->width;
    size_t piece = norm_add->norm.weights ? norm_add->norm.weights->width : width;
    struct norm_add_arguments job = {.in = norm_add->in->on_device,
                                     .gates = view_of(norm_add->gates, 0),
                                     .out = view_of(norm_add->out, norm_add->first_out_row),
                                     .norm = gpu_norm_of(norm_add->norm),
                                     .scale = norm_add->scale,
                                     .piece = (int)piece,
                                     .add = norm_add->add};
    job.in.data += norm_add->first_column;
    LAUNCH(gpu_of(backend), KERNEL_NORM_ADD, job, count, width / piece, 1);
}
