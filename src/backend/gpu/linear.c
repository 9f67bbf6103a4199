/* Chooses the kernels and grids of matmuls, plain or by experts. */
#include "backend/gpu/state.h"

#include "backend/cpu/panel.h"

/* With more tokens than this, a tile is full enough to beat reading the weights several times. */
#define MAX_FEW_KERNEL_TOKENS ((size_t)32)
#define MAX_GRID_ROWS ((size_t)65535)

static bool is_float(const struct matrix *matrix) {
    return matrix->type->block_values == 1;
}

static bool is_rotated(const struct matrix *matrix) {
    return weights_of(matrix)->rotation.block;
}

static void rotate(struct gpu *gpu, const struct matrix *matrix, size_t rows,
                   struct rotate_arguments job) {
    const struct rotation *rotation = &weights_of(matrix)->rotation;
    job.signs = rotation->signs;
    job.columns = (int)matrix->columns;
    job.block = (int)rotation->block;
    job.heads = (int)rotation->heads;
    job.groups = (int)rotation->groups;
    LAUNCH(gpu, KERNEL_ROTATE_ROWS, job, rows, 1, 1);
}

/* A rotated embedding is never added to other rows. */
void gpu_embed(struct backend *backend, const struct matrix *embedding, enum lookup lookup,
               float scale, bool add, struct rows *out) {
    struct gpu *gpu = gpu_of(backend);
    struct embed_arguments job = {weights_of(embedding)->on_device,
                                  gpu->batch.ids[lookup],
                                  view_of(out, 0),
                                  scale,
                                  (int)embedding->columns,
                                  is_float(embedding),
                                  add};
    LAUNCH(gpu, KERNEL_EMBED, job, gpu->batch.count, 1, 1);
    if (is_rotated(embedding))
        rotate(gpu, embedding, gpu->batch.count,
               (struct rotate_arguments){.in = job.out, .out = job.out, .undone = true});
}

/* The inputs of one call, and how they are cut into runs. */
struct linear_call {
    struct matmul_arguments job; /* but for its parts */
    size_t run_tokens, run_count;
};

static void prepare(struct gpu *gpu, struct matmul_input *input, size_t rows, bool floats) {
    size_t chunk_bytes = floats ? CHUNK * sizeof(float) : sizeof(struct chunk);
    input->prepared = gpu_scratch(gpu, SCRATCH_INPUTS, rows * (size_t)input->chunks * chunk_bytes);
    LAUNCH(gpu, floats ? KERNEL_PREPARE_FLOATS : KERNEL_PREPARE_CHUNKS, *input, rows, 1, 1);
}

static void rotate_input(struct gpu *gpu, const struct matrix *matrix, size_t rows,
                         struct matmul_input *input) {
    size_t stride = round_up(matrix->columns, CHUNK);
    struct gpu_view rotated = {gpu_scratch(gpu, SCRATCH_ROTATED, rows * stride * sizeof(float)),
                               stride};
    rotate(gpu, matrix, rows,
           (struct rotate_arguments){.in = input->rows, .out = rotated, .norm = input->norm});
    input->rows = rotated;
    input->norm = gpu_norm_of((struct norm){0});
}

static bool share_input(const struct matrix *a, const struct matrix *b) {
    return is_float(a) == is_float(b) && is_rotated(a) == is_rotated(b);
}

/* One launch, for matrices that share their input. */
static void multiply_together(struct gpu *gpu, struct linear_call call,
                              const struct matmul *matmuls, size_t count) {
    struct matmul_arguments *job = &call.job;
    bool floats = is_float(matmuls->matrix), tiles = call.run_tokens == TILE_TOKENS;
    if (is_rotated(matmuls->matrix))
        rotate_input(gpu, matmuls->matrix, (size_t)job->tokens, &job->input);
    bool one = call.run_tokens == 1 && !floats && job->input.chunks <= ONE_MAX_CHUNKS;
    for (size_t i = 0; i < count; i++) {
        const struct matmul *own = &matmuls[i];
        size_t tasks = divide_up(own->matrix->rows, tiles ? TILE_ROWS : PANEL_ROWS);
        bool follows = i && own->combine == COMBINE_MULTIPLY;
        job->parts[job->part_count++] = (struct matmul_part){weights_of(own->matrix)->on_device,
                                                             view_of(own->bias, 0),
                                                             view_of(own->out, own->first_out_row),
                                                             (int)own->combine,
                                                             (int)own->activation,
                                                             own->limit,
                                                             follows ? 0 : (int)tasks};
        job->tasks += job->parts[i].tasks;
        /* That kernel reads the input while it writes. */
        one = one && own->out->data != job->input.rows.data;
    }
    size_t tasks = (size_t)job->tasks;
    if (one) {
        /* Each block repeats the quantizing, so there are only as many as run at once. */
        size_t rounds = divide_up(tasks * call.run_count, ONE_BLOCKS * gpu->device.processors);
        LAUNCH(gpu, KERNEL_MULTIPLY_ONE, *job, call.run_count, divide_up(tasks, rounds), 1);
        return;
    }
    static const enum kernel kernels[2][2] = {{KERNEL_MULTIPLY_FEW, KERNEL_MULTIPLY_FEW_FLOATS},
                                              {KERNEL_MULTIPLY_TILE, KERNEL_MULTIPLY_TILE_FLOATS}};
    prepare(gpu, &job->input, (size_t)job->tokens, floats);
    LAUNCH(gpu, kernels[tiles][floats], *job, call.run_count,
           tiles ? tasks : min_size(tasks, MAX_GRID_ROWS), 1);
}

static void multiply(struct gpu *gpu, struct linear_call call, const struct rows *in, size_t rows,
                     struct norm norm, const struct matmul *matmuls, size_t count) {
    size_t columns = matmuls->matrix->columns;
    call.job.tokens = (int)rows;
    call.job.input = (struct matmul_input){view_of(in, 0), gpu_norm_of(norm), NULL, (int)columns,
                                           (int)divide_up(columns, CHUNK)};
    for (size_t first = 0, end = 1; rows && first < count; first = end++) {
        while (end < min_size(count, first + MAX_MATMUL_PARTS) &&
               share_input(matmuls[end].matrix, matmuls[first].matrix))
            end++;
        multiply_together(gpu, call, matmuls + first, end - first);
    }
}

void gpu_linear(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                const struct matmul *matmuls, size_t matmul_count) {
    size_t tokens = count == 1 ? 1 : count <= MAX_FEW_KERNEL_TOKENS ? FEW_TOKENS : TILE_TOKENS;
    struct linear_call call = {.run_tokens = tokens, .run_count = divide_up(count, tokens)};
    multiply(gpu_of(backend), call, in, count, norm, matmuls, matmul_count);
}

static bool place_assignments(struct gpu *gpu, const struct routing *routing, size_t rows) {
    size_t count = rows * routing->used, experts = routing->experts;
    /* By how many tokens an expert can expect. */
    size_t tokens = rows == 1 || 2 * count <= experts              ? 1
                    : 2 * count <= MAX_FEW_KERNEL_TOKENS * experts ? FEW_TOKENS
                                                                   : TILE_TOKENS;
    size_t runs = tokens == 1 ? count : count / tokens + experts, sorted = experts + 1 + count;
    uint32_t *words =
        gpu_scratch(gpu, SCRATCH_ASSIGNMENTS,
                    (3 * count + sorted) * sizeof(uint32_t) + runs * sizeof(struct expert_run));
    gpu->experts = experts;
    gpu->assignments_are_read = false;
    if (!words || !gpu_reserve_on_host(gpu, &gpu->assignments_mirror, &gpu->assignments_capacity,
                                       sorted, sizeof(uint32_t)))
        return false;
    gpu->assignments =
        (struct gpu_assignments){.experts = words,
                                 .places = words + count,
                                 .weights = (float *)(words + 2 * count),
                                 .starts = words + 3 * count,
                                 .rows = words + 3 * count + experts + 1,
                                 .runs = (struct expert_run *)(words + 3 * count + sorted),
                                 .count = (int)count,
                                 .used = (int)routing->used,
                                 .run_tokens = (int)tokens,
                                 .run_count = (int)runs};
    return true;
}

void gpu_route(struct backend *backend, const struct router *router, size_t count) {
    struct gpu *gpu = gpu_of(backend);
    const struct routing *routing = &router->routing;
    if (!place_assignments(gpu, routing, count))
        return;
    struct route_arguments job = {.logits = view_of(router->logits, 0),
                                  .selection_bias = view_of(router->selection_bias, 0).data,
                                  .expert_scales = view_of(router->expert_scales, 0).data,
                                  .assignments = gpu->assignments,
                                  .experts = (int)routing->experts,
                                  .groups = (int)routing->groups,
                                  .groups_used = (int)routing->groups_used,
                                  .gating = (int)routing->gating,
                                  .normalize = routing->normalize,
                                  .scale = routing->scale,
                                  .logit_scale = router->logit_scale};
    LAUNCH(gpu, KERNEL_CHOOSE, job, count, 1, 1);
    LAUNCH(gpu, KERNEL_SORT_ASSIGNMENTS, job.assignments, routing->experts, 1, 1);
}

static struct linear_call experts_call(const struct gpu_assignments *assignments) {
    return (struct linear_call){.job.runs = assignments->runs,
                                .run_tokens = (size_t)assignments->run_tokens,
                                .run_count = (size_t)assignments->run_count};
}

void gpu_linear_to_experts(struct backend *backend, const struct rows *in, size_t count,
                           struct norm norm, const struct matmul *matmuls, size_t matmul_count) {
    struct gpu *gpu = gpu_of(backend);
    if (gpu->failed)
        return;
    struct linear_call call = experts_call(&gpu->assignments);
    call.job.input_rows = gpu->assignments.rows;
    multiply(gpu, call, in, count, norm, matmuls, matmul_count);
}

void gpu_linear_from_experts(struct backend *backend, const struct rows *in,
                             const struct matmul *matmul) {
    struct gpu *gpu = gpu_of(backend);
    size_t count = (size_t)gpu->assignments.count, width = matmul->matrix->rows;
    struct rows results = {.data = gpu_scratch(gpu, SCRATCH_RESULTS, count * width * sizeof(float)),
                           .stride = width};
    if (gpu->failed)
        return;
    struct matmul each = *matmul;
    each.out = &results;
    each.first_out_row = 0;
    each.combine = COMBINE_STORE;
    multiply(gpu, experts_call(&gpu->assignments), in, count, (struct norm){0}, &each, 1);
    struct sum_arguments job = {view_of(&results, 0), view_of(matmul->out, matmul->first_out_row),
                                gpu->assignments, width};
    LAUNCH(gpu, KERNEL_SUM_EXPERTS, job, count / (size_t)gpu->assignments.used,
           divide_up(width, BLOCK_THREADS), 1);
}

const uint32_t *gpu_expert_assignments(struct backend *backend, size_t expert, size_t *count) {
    struct gpu *gpu = gpu_of(backend);
    uint32_t *starts = gpu->assignments_mirror;
    if (!gpu->assignments_are_read && !gpu->failed)
        gpu_read(gpu, starts, gpu->assignments.starts,
                 (gpu->experts + 1 + (size_t)gpu->assignments.count) * sizeof(uint32_t));
    gpu->assignments_are_read = true;
    *count = gpu->failed ? 0 : starts[expert + 1] - starts[expert];
    return gpu->failed ? NULL : starts + gpu->experts + 1 + starts[expert];
}
