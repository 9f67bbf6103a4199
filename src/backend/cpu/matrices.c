/* Loads matrices into panels, and reads rows back. The file is never mapped, so there is only ever
 * one copy of the weights in the process. */
#include "backend/cpu/state.h"

#include "backend/cpu/paging/pager.h"
#include "backend/cpu/scalar/inputs.h"
#include "os/memory.h"

#include <errno.h>
#include <stdatomic.h>

/* Enough to make a read's overhead small, and little enough to stay in the cache until packed. */
#define LOAD_TASK_BYTES ((size_t)256 << 10)

struct load_task {
    size_t matrix, expert, first_row, rows;
};

struct load_job {
    const struct cpu *cpu;
    const struct tensor *const *tensors;
    struct load_task *tasks;
    size_t task_count, task_capacity;
    struct scratch staging;
    size_t staging_bytes; /* for each thread */
    atomic_size_t done;
    const quern_reporter *reporter;
};

static bool plan_share(struct load_job *job, size_t index, size_t node, quern_error *error) {
    const struct matrix *matrix = &job->cpu->matrices[index].matrix;
    size_t share_rows = job->cpu->matrices[index].share_rows;
    size_t step = round_up(divide_up(LOAD_TASK_BYTES, matrix->row_bytes), PANEL_ROWS);
    size_t end = min_size((node + 1) * share_rows, matrix->rows);
    job->staging_bytes = max_size(job->staging_bytes, step * matrix->row_bytes);
    for (size_t expert = 0; expert < job->tensors[index]->shape[2]; expert++) {
        for (size_t row = node * share_rows; row < end; row += step) {
            if (!mem_reserve(&job->tasks, &job->task_capacity, job->task_count + 1,
                             sizeof *job->tasks, error))
                return false;
            job->tasks[job->task_count++] =
                (struct load_task){index, expert, row, min_size(step, end - row)};
        }
    }
    return true;
}

/* A NUMA node's threads load its share, which places that memory there. */
static bool plan_load(struct load_job *job, size_t count, quern_error *error) {
    for (size_t node = 0; node < pool_numa_nodes(job->cpu->pool); node++)
        for (size_t i = 0; i < count; i++)
            if (job->cpu->matrices[i].panels && !plan_share(job, i, node, error))
                return false;
    return scratch_reserve(&job->staging, job->staging_bytes * (size_t)pool_size(job->cpu->pool),
                           error);
}

static bool load_rows(void *argument, size_t index, int thread, quern_error *error) {
    struct load_job *job = argument;
    struct load_task task = job->tasks[index];
    const struct tensor *tensor = job->tensors[task.matrix];
    const struct matrix *matrix = &job->cpu->matrices[task.matrix].matrix;
    uint8_t *staging = job->staging.data + (size_t)thread * job->staging_bytes;
    if (!tensor->read(tensor, task.expert * matrix->rows + task.first_row, task.rows, staging,
                      error))
        return false;
    pack_rows(&job->cpu->kernels, matrix, task.expert, task.first_row, task.rows, staging,
              panel_at(matrix, task.expert, task.first_row));
    size_t done = atomic_fetch_add(&job->done, 1);
    if (thread == 0)
        report_progress(job->reporter, "loading", done, job->task_count);
    return true;
}

static size_t multiplier_bytes(const struct matrix *matrix, size_t experts) {
    return format_of(matrix) == INPUT_I16 ? 2 * experts * round_up(matrix->rows, BAND_ROWS) : 0;
}

/* Of what a matrix keeps beside its panels: multipliers, scales and a rotation's signs. */
static size_t side_bytes(const struct matrix *matrix, const struct tensor *tensor) {
    return multiplier_bytes(matrix, tensor->shape[2]) +
           round_up((tensor->scales ? tensor->shape[2] * sizeof(float) : 0) +
                        (tensor->rotation ? matrix->columns : 0),
                    PAGES_ALIGNMENT / 2);
}

static void place_sides(struct cpu_matrix *own, const struct tensor *tensor, uint8_t *room) {
    size_t size = multiplier_bytes(&own->matrix, tensor->shape[2]);
    own->multipliers = memset(room, 0x3f, size); /* padding rows need any but 0 */
    float *scales = (float *)(room + size);
    own->scales = tensor->scales ? scales : NULL;
    for (size_t expert = 0; tensor->scales && expert < tensor->shape[2]; expert++)
        *scales++ = tensor_scale(tensor, expert * own->matrix.rows);
    if (tensor->rotation) {
        own->rotation = *tensor->rotation;
        own->rotation.signs = memcpy(scales, tensor->rotation->signs, own->matrix.columns);
    }
}

bool load_resident(struct cpu *cpu, const struct tensor *const *tensors,
                   const enum residence *residences, size_t count, const struct matrix **matrices,
                   const quern_reporter *reporter, quern_error *error) {
    cpu->needs = matmul_needs(&cpu->kernels, tensors, count);
    cpu->matrices = mem_alloc(count, sizeof *cpu->matrices, error);
    if (!cpu->matrices)
        return false;
    size_t numa_nodes = pool_numa_nodes(cpu->pool), share_bytes = 0, sides = 0;
    for (size_t i = 0; i < count; i++) {
        cpu->matrices[i].matrix = matrix_for(tensors[i]);
        cpu->matrices[i].share_rows =
            round_up(divide_up(tensors[i]->shape[1], numa_nodes), BAND_ROWS);
        matrices[i] = &cpu->matrices[i].matrix;
        if (!residences || residences[i] == RESIDENT)
            share_bytes += tensors[i]->shape[2] * expert_bytes(matrices[i]);
        sides += side_bytes(matrices[i], tensors[i]);
    }
    /* One allocation, so that small matrices get huge pages too. */
    if (!scratch_reserve(&cpu->weights, numa_nodes * share_bytes, error) ||
        !scratch_reserve(&cpu->multipliers, sides, error))
        return false;
    uint8_t *panels = cpu->weights.data;
    for (size_t i = 0, offset = 0; i < count; i++) {
        place_sides(&cpu->matrices[i], tensors[i], cpu->multipliers.data + offset);
        offset += side_bytes(matrices[i], tensors[i]);
        if (residences && residences[i] != RESIDENT)
            continue;
        cpu->matrices[i].share_stride = share_bytes;
        cpu->matrices[i].panels = panels;
        panels = panel_at(matrices[i], tensors[i]->shape[2], 0);
    }

    struct load_job job = {.cpu = cpu, .tensors = tensors, .reporter = reporter};
    bool ok = plan_load(&job, count, error) &&
              pool_try(cpu->pool, load_rows, &job, job.task_count, error);
    if (ok)
        report_progress(reporter, "loading", job.task_count, job.task_count);
    scratch_free(&job.staging);
    free(job.tasks);
    return ok;
}

bool cpu_load_matrices(struct backend *backend, const struct tensor *const *tensors, size_t count,
                       const struct matrix **matrices, const quern_reporter *reporter,
                       quern_error *error) {
    return load_resident(cpu_of(backend), tensors, NULL, count, matrices, reporter, error);
}

static bool lock(const struct scratch *weights, quern_error *error) {
    return os_lock_memory(weights->data, weights->size) ||
           FAIL(error, "cannot lock %zu MB of weights in memory (see ulimit -l): %s",
                weights->size / 1000000, strerror(errno));
}

bool cpu_lock_matrices(struct backend *backend, quern_error *error) {
    const struct cpu *cpu = cpu_of(backend);
    return lock(&cpu->weights, error) && (!cpu->pager || lock(pager_cache(cpu->pager), error));
}

void cpu_matrix_read(const struct matrix *matrix, size_t row, uint8_t *blocks) {
    size_t within = row % matrix->rows;
    panel_extract(matrix->type, panel_at(matrix, row / matrix->rows, within - within % PANEL_ROWS),
                  within % PANEL_ROWS, matrix->columns / matrix->type->block_values, blocks);
}

struct embed_job {
    const struct cpu *cpu;
    const struct matrix *embedding;
    const int32_t *ids;
    float scale;
    bool add;
    struct rows *out;
};

static void embed_row(void *argument, size_t row, int thread) {
    const struct embed_job *job = argument;
    const struct kernels *kernels = &job->cpu->kernels;
    size_t width = job->embedding->columns;
    float *values = thread_scratch(job->cpu, thread), *out = row_at(job->out, row);
    uint8_t *blocks = (uint8_t *)(values + width);
    const struct cpu_matrix *own = cpu_matrix_of(job->embedding);
    if (own->paged)
        pager_read_row(job->cpu->pager, own->paged, (size_t)job->ids[row], blocks);
    else
        cpu_matrix_read(job->embedding, (size_t)job->ids[row], blocks);
    type_decode(job->embedding->type, blocks, width, values);
    if (own->rotation.block)
        undo_rotation(&own->rotation, values, width);
    if (job->add)
        kernels->blend(values, width, job->scale, 1, out);
    else
        kernels->scale(values, width, job->scale, out);
}

void cpu_embed(struct backend *backend, const struct matrix *embedding, enum lookup lookup,
               float scale, bool add, struct rows *out) {
    const struct cpu *cpu = cpu_of(backend);
    struct embed_job job = {cpu, embedding, cpu->batch->ids[lookup], scale, add, out};
    pool_run(cpu->pool, embed_row, &job, cpu->batch->count);
}
