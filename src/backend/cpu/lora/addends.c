/* Adds scale x B x A x input to a matmul. The product with A comes first, as a job of its own. The
 * one with B continues the matmul's own sums while they are in the cache, by one fused multiply-add
 * for each rank, in order. So a row's result does not depend on the other rows. */
#include "backend/cpu/lora/low_rank.h"
#include "backend/cpu/state.h"

#define TILE_TOKENS ((size_t)6)
#define PREFETCH_BYTES 2048

size_t addend_thread_bytes(const struct batch_needs *needs) {
    return TILE_TOKENS * needs->addend_columns * sizeof(float);
}

bool reduced_inputs_reserve(struct reduced_inputs *reduced, size_t count,
                            const struct batch_needs *needs, quern_error *error) {
    reduced->stride = needs->addend_ranks;
    return !reduced->stride || scratch_reserve(&reduced->memory,
                                               count * max_size(needs->experts_used, 1) *
                                                   reduced->stride * sizeof(float),
                                               error);
}

static float *reduced_at(const struct reduced_inputs *reduced, const struct addend *addend,
                         size_t token) {
    return (float *)reduced->memory.data + token * reduced->stride + addend->first_rank;
}

/* The part of a run that the addend is for. An expert's assignments ascend by row. */
static struct token_run tokens_of(const struct addend *addend, const uint32_t *rows,
                                  struct token_run run) {
    while (run.first < run.end && (rows ? rows[run.first] : run.first) < addend->first_row)
        run.first++;
    while (run.first < run.end && (rows ? rows[run.end - 1] : run.end - 1) >= addend->end_row)
        run.end--;
    return run;
}

/* The terms of a matmul by `outputs` rows of a factor, from `first` on. */
static struct float_matmul by_factor(const struct low_rank_factor *factor, struct token_run run,
                                     size_t first, size_t outputs) {
    size_t depth_stride = PANEL_ROWS * factor->type->block_bytes;
    size_t panel = (run.expert * factor->outputs + first) / PANEL_ROWS;
    const uint8_t *terms = factor->panels + panel * factor->inputs * depth_stride;
    return (struct float_matmul){.rows = run.end - run.first,
                                 .depth = factor->inputs,
                                 .terms = terms,
                                 .format = term_format_of(factor->type),
                                 .groups = outputs / PANEL_ROWS,
                                 .group_stride = factor->inputs * depth_stride,
                                 .depth_stride = depth_stride,
                                 .ahead = terms + PREFETCH_BYTES};
}

void add_addend(const struct kernels *kernels, const struct reduced_inputs *reduced,
                const struct addend *addend, struct token_run run, size_t row, size_t rows,
                float *sums) {
    struct token_run own = tokens_of(addend, reduced->rows, run);
    if (own.first == own.end)
        return;
    struct float_matmul matmul = by_factor(&addend->update->b, own, row, rows);
    matmul.factors = reduced_at(reduced, addend, own.first);
    matmul.factor_stride = reduced->stride;
    matmul.sums = sums + (own.first - run.first) * rows;
    matmul.sum_stride = rows;
    matmul.resume = true;
    kernels->multiply_floats(&matmul);
}

struct reduce_job {
    const struct cpu *cpu;
    const struct reduction *reduction;
    size_t run_tokens; /* for a plain matrix */
    size_t part_ranks, parts;
};

static void reduce_tile(const struct reduce_job *job, const struct addend *addend,
                        struct token_run tile, size_t rank, float *normed) {
    const struct kernels *kernels = &job->cpu->kernels;
    const struct reduced_inputs *reduced = &job->cpu->reduced;
    const struct reduction *reduction = job->reduction;
    const struct low_rank_factor *a = &addend->update->a;
    size_t ranks = min_size(job->part_ranks, a->outputs - rank);
    for (size_t t = tile.first; t < tile.end; t++)
        apply_norm(kernels, reduction->norm,
                   row_at(reduction->in, reduction->path == TO_EXPERTS ? reduced->rows[t] : t),
                   a->inputs, normed + (t - tile.first) * a->inputs);
    struct float_matmul matmul = by_factor(a, tile, rank, ranks);
    matmul.factors = normed;
    matmul.factor_stride = a->inputs;
    matmul.sums = reduced_at(reduced, addend, tile.first) + rank;
    matmul.sum_stride = reduced->stride;
    kernels->multiply_floats(&matmul);
    for (size_t t = 0; t < matmul.rows; t++)
        kernels->scale(matmul.sums + t * reduced->stride, ranks, addend->scale,
                       matmul.sums + t * reduced->stride);
}

static void reduce_task(void *argument, size_t task, int thread) {
    const struct reduce_job *job = argument;
    const struct reduction *reduction = job->reduction;
    const struct matmul *matmul = &reduction->matmuls[task / job->parts % reduction->matmul_count];
    size_t index = task / job->parts / reduction->matmul_count;
    size_t rank = task % job->parts * job->part_ranks;
    struct token_run run = {0, index * job->run_tokens,
                            min_size((index + 1) * job->run_tokens, reduction->count)};
    if (reduction->path != NO_EXPERTS)
        run = job->cpu->assignments.runs[index];
    for (size_t i = 0; i < matmul->addend_count; i++) {
        const struct addend *addend = &matmul->addends[i];
        struct token_run own = tokens_of(addend, job->cpu->reduced.rows, run);
        for (; own.first < own.end && rank < addend->update->a.outputs; own.first += TILE_TOKENS)
            reduce_tile(job, addend,
                        (struct token_run){own.expert, own.first,
                                           min_size(own.first + TILE_TOKENS, own.end)},
                        rank, thread_scratch(job->cpu, thread));
    }
}

void reduce_inputs(struct cpu *cpu, const struct reduction *reduction) {
    size_t ranks = 0;
    for (size_t i = 0; i < reduction->matmul_count; i++)
        for (size_t j = 0; j < reduction->matmuls[i].addend_count; j++)
            ranks = max_size(ranks, reduction->matmuls[i].addends[j].update->a.outputs);
    if (!ranks)
        return;
    bool is_plain = reduction->path == NO_EXPERTS;
    cpu->reduced.rows = is_plain ? NULL : cpu->assignments.rows;
    size_t threads = (size_t)pool_size(cpu->pool);
    struct reduce_job job = {
        .cpu = cpu,
        .reduction = reduction,
        .run_tokens =
            min_size(TILE_TOKENS, divide_up(reduction->count * reduction->matmul_count, threads))};
    size_t runs =
        is_plain ? divide_up(reduction->count, job.run_tokens) : cpu->assignments.run_count;
    size_t whole = runs * reduction->matmul_count;
    /* With few tokens, the threads share out the ranks too. */
    job.part_ranks = round_up(divide_up(ranks, divide_up(threads, whole)), PANEL_ROWS);
    job.parts = divide_up(ranks, job.part_ranks);
    pool_run(cpu->pool, reduce_task, &job, whole * job.parts);
}

struct embedding_addends_job {
    const struct cpu *cpu;
    const struct addend *addends;
    size_t count;
    const int32_t *ids;
    struct rows *out;
};

/* A token picks one input of A. */
static void add_to_row(void *argument, size_t row, int thread) {
    (void)thread;
    const struct embedding_addends_job *job = argument;
    const struct cpu *cpu = job->cpu;
    struct token_run run = {0, row, row + 1};
    for (const struct addend *addend = job->addends; addend < job->addends + job->count; addend++) {
        if (row < addend->first_row || row >= addend->end_row)
            continue;
        struct float_matmul pick = by_factor(&addend->update->a, run, 0, addend->update->a.outputs);
        pick.terms += (size_t)job->ids[row] * pick.depth_stride;
        pick.depth = 1;
        pick.factors = &addend->scale;
        pick.sums = reduced_at(&cpu->reduced, addend, row);
        cpu->kernels.multiply_floats(&pick);
        add_addend(&cpu->kernels, &cpu->reduced, addend, run, 0, addend->update->b.outputs,
                   row_at(job->out, row));
    }
}

void cpu_embed_addends(struct backend *backend, const struct addend *addends, size_t count,
                       enum lookup lookup, struct rows *out) {
    struct cpu *cpu = cpu_of(backend);
    struct embedding_addends_job job = {cpu, addends, count, cpu->batch->ids[lookup], out};
    cpu->reduced.rows = NULL;
    pool_run(cpu->pool, add_to_row, &job, cpu->batch->count);
}
