#include "backend/cpu/paging/waves.h"

#include "backend/cpu/paging/pager.h"

/* A wave holds its slots until it ends, so a longer one would hold up the readers. */
#define WAVE_SLABS 16
#define MAX_PART_ROWS ((size_t)256)
#define TASKS_PER_THREAD 4

struct wave {
    const struct cpu *cpu;
    const struct matmul_task *whole;
    struct slab *slabs[WAVE_SLABS];
    size_t count;
    size_t run_tokens, runs, part_rows, parts; /* the second and last are the most in any slab */
    bool is_first;
};

static struct token_run inputs_of(const struct wave *wave, const struct slab *slab) {
    const uint32_t *starts = wave->cpu->assignments.starts + slab_expert(slab);
    return slab->matrix->tensor->shape[2] > 1
               ? (struct token_run){slab_expert(slab), starts[0], starts[1]}
               : wave->whole->run;
}

static void multiply_part(const struct wave *wave, const struct slab *slab, size_t run, size_t part,
                          int thread) {
    struct matmul_task task = *wave->whole;
    task.slab = slab->panels;
    task.slab_row = slab_first_row(slab);
    task.first_row = task.slab_row + part * wave->part_rows;
    task.end_row = min_size(task.first_row + wave->part_rows,
                            task.slab_row + round_up(slab_height(slab), BAND_ROWS));
    task.run = inputs_of(wave, slab);
    task.run.first += run * wave->run_tokens;
    task.run.end = min_size(task.run.end, task.run.first + wave->run_tokens);
    if (task.first_row < task.end_row && task.run.first < task.run.end)
        matmul_task_run(&task, thread_scratch(wave->cpu, thread));
}

static void multiply_task(void *argument, size_t task, int thread) {
    const struct wave *wave = argument;
    multiply_part(wave, wave->slabs[task / wave->parts / wave->runs],
                  task / wave->parts % wave->runs, task % wave->parts, thread);
}

/* A task owns some outputs of every row, so that it can add the experts in order. */
static void sum_task(void *argument, size_t part, int thread) {
    const struct wave *wave = argument;
    const struct matmul *matmul = wave->whole->matmul;
    size_t first = part * wave->part_rows;
    size_t width = min_size(wave->part_rows, round_up(matmul->matrix->rows, BAND_ROWS) - first);
    size_t tokens = wave->whole->run.end / wave->whole->assignments->used;
    for (size_t row = 0; wave->is_first && row < tokens; row++)
        memset(row_at(matmul->out, row) + first, 0, width * sizeof(float));
    for (size_t i = 0; i < wave->count; i++)
        for (size_t run = 0; run < wave->runs; run++)
            multiply_part(wave, wave->slabs[i], run, part, thread);
}

static void run_wave(struct wave *wave) {
    size_t rows = 0, tokens = 0;
    for (size_t i = 0; i < wave->count; i++) {
        struct token_run inputs = inputs_of(wave, wave->slabs[i]);
        rows = max_size(rows, slab_height(wave->slabs[i]));
        tokens = max_size(tokens, inputs.end - inputs.first);
    }
    bool sums = wave->whole->assignments;
    size_t threads = (size_t)pool_size(wave->cpu->pool);
    size_t parts = divide_up(TASKS_PER_THREAD * threads, sums ? 1 : wave->count);
    wave->runs = divide_up(tokens, wave->run_tokens);
    wave->part_rows = min_size(round_up(divide_up(rows, parts), BAND_ROWS), MAX_PART_ROWS);
    wave->parts = divide_up(rows, wave->part_rows);
    pool_run(wave->cpu->pool, sums ? sum_task : multiply_task, wave,
             sums ? wave->parts : wave->count * wave->runs * wave->parts);
}

void multiply_in_waves(const struct cpu *cpu, const struct matmul_task *whole, size_t run_tokens) {
    struct paged_matrix *matrix = cpu_matrix_of(whole->matmul->matrix)->paged;
    struct wave wave = {.cpu = cpu, .whole = whole, .run_tokens = run_tokens, .is_first = true};
    bool is_plain = matrix->tensor->shape[2] == 1;
    if (is_plain)
        pager_stream(cpu->pager, matrix);
    /* A stream goes round in a ring, so it must be told where to stop. */
    for (size_t left = matrix->slab_count; left; left -= wave.count, wave.is_first = false) {
        wave.count = pager_take(cpu->pager, matrix, is_plain || whole->assignments, wave.slabs,
                                min_size(left, is_plain ? WAVE_SLABS / 4 : WAVE_SLABS));
        if (!wave.count)
            return;
        run_wave(&wave);
        pager_release(cpu->pager, wave.slabs, wave.count);
    }
}
