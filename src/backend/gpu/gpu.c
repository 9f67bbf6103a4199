/* The GPU back end's table. */
#include "backend/gpu/gpu.h"

#include "backend/gpu/state.h"

static void gpu_free(struct backend *backend) {
    struct gpu *gpu = gpu_of(backend);
    gpu_release(gpu, gpu->weights);
    gpu_free_queue(gpu);
    gpu->device.driver->close(gpu->stream);
    free(gpu->matrices);
    free(gpu->window_bytes);
    free(gpu->assignments_mirror);
    free(gpu);
}

static const struct backend operations = {
    .free = gpu_free,
    .finish = gpu_finish,
    .load_matrices = gpu_load_matrices,
    .lock_matrices = nothing_to_do, /* a device's memory is never swapped out */
    .matrix_read = gpu_matrix_read,
    .rows_new = gpu_rows_new,
    .rows_free = gpu_rows_free,
    .rows_write = gpu_rows_write,
    .rows_copy = gpu_rows_copy,
    .rows_read = gpu_rows_read,
    .kv_cache_new = gpu_kv_cache_new,
    .kv_cache_free = kv_cache_destroy,
    .kv_cache_alloc_page = gpu_kv_cache_alloc_page,
    .kv_cache_free_page = gpu_kv_cache_free_page,
    .kv_cache_copy_page = gpu_kv_cache_copy_page,
    .kv_cache_read = gpu_kv_cache_read,
    .kv_cache_write = gpu_kv_cache_write,
    .begin_batch = gpu_begin_batch,
    .embed = gpu_embed,
    .linear = gpu_linear,
    .norm_add = gpu_norm_add,
    .attend = gpu_attend,
    .delta_net = gpu_delta_net,
    .route = gpu_route,
    .linear_to_experts = gpu_linear_to_experts,
    .linear_from_experts = gpu_linear_from_experts,
    .expert_assignments = gpu_expert_assignments,
    .keep_output_rows = gpu_keep_output_rows,
};

struct backend *gpu_backend_new(const struct device *device, struct pool *pool,
                                quern_error *error) {
    struct gpu *gpu = mem_alloc(1, sizeof *gpu, error);
    if (!gpu)
        return NULL;
    gpu_fault fault = device->driver->open(device->index, &gpu->stream);
    if (fault) {
        error_set(error, "%s cannot be opened: %s", device->name, fault);
        free(gpu);
        return NULL;
    }
    gpu->backend = operations;
    gpu->backend.name = device->vendor;
    gpu->device = *device;
    gpu->pool = pool;
    return &gpu->backend;
}
