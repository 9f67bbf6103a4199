/* Chooses each token's experts, and sorts the assignments by expert. */
#include "backend/cpu/state.h"

#include "backend/cpu/scalar/formulas.h"

#define ROUTE_ROWS ((size_t)8)

bool assignments_reserve(struct expert_assignments *assignments, size_t count, size_t used,
                         quern_error *error) {
    size_t total = count * used;
    if (!scratch_reserve(&assignments->memory,
                         total * (sizeof(struct token_run) + 5 * sizeof(float)), error))
        return false;
    assignments->runs = (void *)assignments->memory.data;
    assignments->of_rows = (uint32_t *)(assignments->runs + total);
    assignments->rows = assignments->of_rows + total;
    assignments->weights = (float *)(assignments->rows + total);
    return true;
}

struct route_job {
    const struct kernels *kernels;
    const struct router *router;
    const struct batch *batch;
    size_t count;
    /* Both [row][used], until they are sorted. */
    uint32_t *experts;
    float *weights;
};

static void softmax(const struct kernels *kernels, float *values, size_t count) {
    float sum = kernels->exp_sum(values, count, kernels->maximum(values, count), values);
    kernels->scale(values, count, 1 / sum, values);
}

/* Takes the best that is not yet taken. Ties go to the lower index. */
static size_t take_best(const float *scores, bool *taken, size_t count) {
    size_t best = 0;
    while (taken[best])
        best++;
    for (size_t i = best + 1; i < count; i++)
        if (scores[i] > scores[best] && !taken[i])
            best = i;
    taken[best] = true;
    return best;
}

/* Marks as taken the experts outside the best groups. */
static void exclude_groups(const struct routing *routing, const float *ranks, bool *taken) {
    size_t size = routing->experts / routing->groups;
    float totals[MAX_EXPERTS] = {0};
    bool kept[MAX_EXPERTS] = {0};
    for (size_t group = 0; group < routing->groups; group++) {
        const float *own = ranks + group * size;
        for (size_t i = 0; i < min_size(routing->groups_by_best ? 1 : 2, size); i++)
            totals[group] += own[take_best(own, taken + group * size, size)];
    }
    for (size_t i = 0; i < routing->groups_used; i++)
        take_best(totals, kept, routing->groups);
    for (size_t group = 0; group < routing->groups; group++)
        memset(taken + group * size, !kept[group], size);
}

static void score_experts(const struct route_job *job, size_t row, float *scores) {
    const struct router *router = job->router;
    size_t experts = router->routing.experts;
    enum gating gating = router->routing.gating;
    job->kernels->scale(row_at(router->logits, row), experts, router->logit_scale, scores);
    if (gating == GATING_SOFTMAX)
        softmax(job->kernels, scores, experts);
    for (size_t i = 0; gating == GATING_SIGMOID && i < experts; i++)
        scores[i] = times_sigmoid(1, scores[i]);
    for (size_t i = 0; gating == GATING_ROOT_SOFTPLUS && i < experts; i++)
        scores[i] = sqrtf(softplus(scores[i]));
}

/* In the last layer, only the batch's output rows are left. */
static const float *listed_experts(const struct route_job *job, size_t row) {
    const struct batch *batch = job->batch;
    int32_t token =
        batch->ids[LOOKUP_TOKEN][job->count < batch->count ? batch->output_rows[row] : row];
    return job->router->table->data + (size_t)token * job->router->routing.used;
}

static void choose(const struct route_job *job, size_t row) {
    const struct router *router = job->router;
    const struct routing *routing = &router->routing;
    float scores[MAX_EXPERTS], ranks[MAX_EXPERTS];
    bool taken[MAX_EXPERTS] = {0};
    score_experts(job, row, scores);
    memcpy(ranks, scores, routing->experts * sizeof(float));
    if (router->selection_bias)
        job->kernels->blend(router->selection_bias->data, routing->experts, 1, 1, ranks);
    if (routing->groups > 1)
        exclude_groups(routing, ranks, taken);

    uint32_t *experts = job->experts + row * routing->used;
    float *weights = job->weights + row * routing->used, sum = 0;
    for (size_t i = 0; i < routing->used; i++) {
        float expert = router->table ? listed_experts(job, row)[i]
                                     : (float)take_best(ranks, taken, routing->experts);
        /* A damaged table shows in the logits. */
        bool exists = expert >= 0 && expert < (float)routing->experts;
        experts[i] = exists ? (uint32_t)expert : 0;
        weights[i] = exists ? scores[experts[i]] : NAN;
    }
    if (routing->gating == GATING_SOFTMAX_OF_CHOSEN)
        softmax(job->kernels, weights, routing->used);
    for (size_t i = 0; i < routing->used; i++)
        sum += weights[i];
    float factor = routing->scale / (!routing->normalize ? 1 : sum < 0x1p-14f ? 0x1p-14f : sum);
    for (size_t i = 0; i < routing->used; i++)
        weights[i] *=
            router->expert_scales ? factor * router->expert_scales->data[experts[i]] : factor;
    if (router->input_weights) {
        *row_at(router->input_weights, row) = weights[0];
        weights[0] = 1;
    }
}

static void route_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct route_job *job = argument;
    for (size_t row = task * ROUTE_ROWS; row < min_size(job->count, (task + 1) * ROUTE_ROWS); row++)
        choose(job, row);
}

void cpu_route(struct backend *backend, const struct router *router, size_t count) {
    struct cpu *cpu = cpu_of(backend);
    struct expert_assignments *assignments = &cpu->assignments;
    assignments->used = router->routing.used;
    size_t experts = router->routing.experts, total = count * assignments->used;
    struct route_job job = {&cpu->kernels,        router,
                            cpu->batch,           count,
                            assignments->of_rows, assignments->weights + total};
    pool_run(cpu->pool, route_task, &job, divide_up(count, ROUTE_ROWS));

    uint32_t next[MAX_EXPERTS] = {0};
    for (size_t i = 0; i < total; i++)
        next[job.experts[i]]++;
    assignments->run_count = 0;
    for (size_t expert = 0; expert < experts; expert++) {
        size_t start = assignments->starts[expert], end = start + next[expert];
        assignments->starts[expert + 1] = (uint32_t)end;
        next[expert] = (uint32_t)start;
        for (size_t first = start; first < end; first += RUN_ASSIGNMENTS)
            assignments->runs[assignments->run_count++] =
                (struct token_run){expert, first, min_size(first + RUN_ASSIGNMENTS, end)};
    }
    for (size_t i = 0; i < total; i++) {
        uint32_t assignment = next[job.experts[i]]++;
        assignments->rows[assignment] = (uint32_t)(i / assignments->used);
        assignments->weights[assignment] = job.weights[i];
        assignments->of_rows[i] = assignment;
    }
}

void mark_chosen_experts(struct cpu *cpu, const struct router *router, size_t count, bool *flags) {
    size_t total = count * router->routing.used;
    float *spare = cpu->assignments.weights + count * cpu->assignments.used;
    struct route_job job = {.kernels = &cpu->kernels,
                            .router = router,
                            .batch = cpu->batch,
                            .count = count,
                            .experts = (uint32_t *)(spare + total),
                            .weights = spare};
    pool_run(cpu->pool, route_task, &job, divide_up(count, ROUTE_ROWS));
    for (size_t i = 0; i < total; i++)
        flags[job.experts[i]] = true;
}

const uint32_t *cpu_expert_assignments(struct backend *backend, size_t expert, size_t *count) {
    const struct expert_assignments *assignments = &cpu_of(backend)->assignments;
    *count = assignments->starts[expert + 1] - assignments->starts[expert];
    return assignments->rows + assignments->starts[expert];
}
