/* The CPU back end's table, its rows and its working memory. */
#include "backend/cpu/state.h"

#include "backend/cpu/isa.h"

#include <string.h>

bool scratch_reserve(struct scratch *scratch, size_t size, quern_error *error) {
    if (scratch->data && size <= scratch->size)
        return true;
    pages_free(scratch->data, scratch->size);
    scratch->data = pages_alloc(size, error);
    scratch->size = scratch->data ? size : 0;
    return scratch->data != NULL;
}

static struct rows *rows_new(struct backend *backend, size_t count, size_t width,
                             quern_error *error) {
    (void)backend;
    struct rows *rows = mem_alloc(1, sizeof *rows, error);
    if (!rows)
        return NULL;
    /* An odd number of cache lines keeps a column from falling into one cache set. */
    *rows = (struct rows){NULL, count, width, round_up(width, BAND_ROWS) + 16};
    rows->data = pages_alloc(count * rows->stride * sizeof(float), error);
    if (rows->data)
        return rows;
    free(rows);
    return NULL;
}

static void rows_free(struct rows *rows) {
    if (rows)
        pages_free(rows->data, rows->count * rows->stride * sizeof(float));
    free(rows);
}

static void rows_write(struct rows *rows, size_t row, const float *values) {
    memcpy(row_at(rows, row), values, rows->width * sizeof(float));
}

static const float *rows_read(const struct rows *rows, size_t row) {
    return row_at(rows, row);
}

static void keep_output_rows(struct backend *backend, struct rows *rows) {
    const struct batch *batch = cpu_of(backend)->batch;
    for (size_t i = 0; i < batch->output_count; i++)
        if (batch->output_rows[i] != i)
            rows_write(rows, i, row_at(rows, batch->output_rows[i]));
}

static void normalize(struct backend *backend, const struct rows *in, size_t count,
                      struct norm norm, struct rows *out) {
    for (size_t row = 0; row < count; row++)
        cpu_of(backend)->kernels.rms_norm(row_at(in, row), norm.weights->data, in->width,
                                          norm.epsilon, row_at(out, row));
}

static bool begin_batch(struct backend *backend, const struct batch *batch,
                        const struct cache *cache, size_t heads, quern_error *error) {
    struct cpu *cpu = cpu_of(backend);
    cpu->batch = batch;
    for (int format = 0; format < INPUT_FORMATS; format++)
        if (!scratch_reserve(&cpu->inputs[format], batch->count * cpu->needs.input_stride[format],
                             error))
            return false;
    cpu->thread_bytes =
        round_up(max_size(cpu->needs.thread_bytes, attention_thread_bytes(cache)), PAGES_ALIGNMENT);
    return scratch_reserve(&cpu->threads, cpu->thread_bytes * (size_t)pool_size(cpu->pool),
                           error) &&
           attention_plan(cpu, cache, heads, error);
}

size_t cpu_scratch_bytes(const struct tensor *const *tensors, size_t tensor_count, size_t count,
                         int threads) {
    size_t isa;
    struct kernels kernels;
    isa_choose(NULL, &isa, NULL);
    isa_kernels(isa, &kernels);
    struct product_needs needs = product_needs(&kernels, tensors, tensor_count);
    size_t bytes = needs.thread_bytes * (size_t)threads;
    for (int format = 0; format < INPUT_FORMATS; format++)
        bytes += count * needs.input_stride[format];
    return bytes;
}

static void cpu_free(struct backend *backend) {
    struct cpu *cpu = cpu_of(backend);
    const struct scratch *all[] = {&cpu->weights, &cpu->threads, &cpu->query_tiles,
                                   &cpu->span_results};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        pages_free(all[i]->data, all[i]->size);
    for (int format = 0; format < INPUT_FORMATS; format++)
        pages_free(cpu->inputs[format].data, cpu->inputs[format].size);
    free(cpu->matrices);
    free(cpu);
}

struct backend *cpu_backend_new(struct pool *pool, const char *isa_cap, quern_error *error) {
    size_t isa;
    struct cpu *cpu = isa_choose(isa_cap, &isa, error) ? mem_alloc(1, sizeof *cpu, error) : NULL;
    if (!cpu)
        return NULL;
    cpu->pool = pool;
    isa_kernels(isa, &cpu->kernels);
    cpu->backend = (struct backend){
        .name = isa_name(isa),
        .free = cpu_free,
        .load_matrices = cpu_load_matrices,
        .lock_matrices = cpu_lock_matrices,
        .matrix_read = cpu_matrix_read,
        .rows_new = rows_new,
        .rows_free = rows_free,
        .rows_write = rows_write,
        .rows_read = rows_read,
        .cache_new = cpu_cache_new,
        .cache_free = cpu_cache_free,
        .cache_add_page = cpu_cache_add_page,
        .cache_copy_page = cpu_cache_copy_page,
        .cache_read = cpu_cache_read,
        .cache_write = cpu_cache_write,
        .begin_batch = begin_batch,
        .embed = cpu_embed,
        .project = cpu_project,
        .normalize = normalize,
        .attend = cpu_attend,
        .keep_output_rows = keep_output_rows,
    };
    return &cpu->backend;
}
