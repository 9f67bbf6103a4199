/* Linear layers: prepares the input once, and shares the outputs among threads. */
#include "backend/cpu/paging/waves.h"
#include "backend/cpu/scalar/inputs.h"

enum {
    /* Values that one task normalises and quantizes: a microsecond or two. */
    PREPARE_VALUES = 4096,
    /* A run of tokens is as long as keeps its inputs in the second-level cache. */
    RUN_BYTES = 384 << 10,
    /* For one token, a task is this much of the weights: a few microseconds. */
    TASK_BYTES = 32 << 10,
    MAX_TASK_ROWS = 256,
    /* With fewer, those that end first would wait long for the rest. */
    TASKS_PER_THREAD = 4,
    /* Unpacking would dominate a shorter run. */
    MIN_RUN_TOKENS = 60,
};

static size_t prepared_bytes(enum input_format format, size_t columns) {
    return format == INPUT_FLOATS ? columns * sizeof(float)
           : format == INPUT_I16  ? divide_up(columns, I16_BLOCK) * sizeof(struct input_i16_block)
           : format == INPUT_SUPERBLOCKS ? columns / 256 * sizeof(struct input_superblock)
                                         : columns / 32 * sizeof(struct input_block);
}

size_t input_stride(enum input_format format, size_t columns) {
    return round_up(prepared_bytes(format, columns), 128) + 64;
}

void prepare_input(const struct kernels *kernels, enum input_format format, const float *values,
                   size_t count, void *out) {
    struct input_i16_block *block = out;
    for (size_t i = 0; format == INPUT_I16 && i < count; i += I16_BLOCK, block++)
        block->scale =
            kernels->quantize_i16(values + i, min_size(I16_BLOCK, count - i), block->values);
    if (format == INPUT_FLOATS)
        memcpy(out, values, count * sizeof *values);
    else if (format == INPUT_SUPERBLOCKS)
        kernels->quantize_superblocks(values, count, out);
    else if (format != INPUT_I16)
        kernels->quantize_blocks(values, count, out);
    if (format == INPUT_HALF_BLOCKS)
        sum_input_halves(out, count);
}

struct matmul_needs matmul_needs(const struct kernels *kernels, const struct tensor *const *tensors,
                                 size_t count) {
    struct matmul_needs needs = {0};
    for (size_t i = 0; i < count; i++) {
        const struct weight_type *type = tensors[i]->type;
        enum input_format format = input_format_for(type, tensors[i]->shape[0]);
        /* A row of an embedding, or of rotated inputs, passes through a thread's memory twice. */
        size_t columns = tensors[i]->shape[0], bytes = 2 * columns * sizeof(float);
        size_t *widest = tensors[i]->shape[2] > 1 ? needs.expert_stride : needs.input_stride;
        widest[format] = max_size(widest[format], input_stride(format, columns));
        if (format == INPUT_I16)
            bytes = max_size(bytes, I16_SCRATCH_BYTES);
        else if (format != INPUT_FLOATS)
            bytes = columns / type->block_values *
                    max_size(kernels_for(kernels, type, 2)->unpacked_block_bytes,
                             kernels_for(kernels, type, SIZE_MAX)->unpacked_block_bytes);
        needs.thread_bytes = max_size(needs.thread_bytes, bytes);
    }
    return needs;
}

struct linear_job {
    const struct cpu *cpu;
    const struct rows *in;
    size_t count;
    struct norm norm;
    const struct rotation *rotation; /* or NULL */
    const struct matmul *matmuls;
    size_t matmul_count;
    bool to_experts; /* each row is prepared once, and copied to each of its assignments */

    /* Of the prepared input; the stride is 0 for a format that nothing reads. */
    uint8_t *inputs[INPUT_FORMATS];
    size_t strides[INPUT_FORMATS];
    size_t prepare_rows, prepare_columns; /* of a task */
    /* Tasks are ordered by NUMA node, run, matmul and rows. */
    size_t task_rows, run_tokens, tasks_in_run, runs;
};

/* Plain floats are read where they lie. */
static bool is_in_place(const struct linear_job *job, enum input_format format) {
    return format == INPUT_FLOATS && !job->norm.weights && !job->rotation && !job->to_experts;
}

static void prepare_part(const struct linear_job *job, size_t row, size_t column, size_t width,
                         int thread) {
    const struct kernels *kernels = &job->cpu->kernels;
    const struct expert_assignments *assignments = &job->cpu->assignments;
    const uint32_t *places =
        job->to_experts ? assignments->of_rows + row * assignments->used : NULL;
    size_t place = places ? places[0] : row;
    uint8_t *out[INPUT_FORMATS] = {0};
    for (enum input_format format = 0; format < INPUT_FORMATS; format++)
        if (job->strides[format] && !is_in_place(job, format))
            out[format] =
                job->inputs[format] + place * job->strides[format] + prepared_bytes(format, column);
    const float *values = row_at(job->in, row) + column;
    float *scratch = thread_scratch(job->cpu, thread);
    float *floats = out[INPUT_FLOATS] ? (float *)out[INPUT_FLOATS] : scratch;
    if (job->rotation) {
        apply_norm(kernels, job->norm, values, width, scratch + width);
        rotate_input(job->rotation, scratch + width, width, floats);
        values = floats;
    } else if (job->norm.weights || out[INPUT_FLOATS]) {
        apply_norm(kernels, job->norm, values, width, floats);
        values = floats;
    }
    for (enum input_format format = INPUT_I16; format < INPUT_FORMATS; format++)
        if (out[format])
            prepare_input(kernels, format, values, width, out[format]);
    for (enum input_format format = 0; places && format < INPUT_FORMATS; format++)
        for (size_t i = 1; out[format] && i < assignments->used; i++)
            memcpy(job->inputs[format] + places[i] * job->strides[format] +
                       prepared_bytes(format, column),
                   out[format], prepared_bytes(format, width));
}

static void prepare_task(void *argument, size_t task, int thread) {
    const struct linear_job *job = argument;
    size_t width = job->matmuls->matrix->columns;
    size_t parts = divide_up(width, job->prepare_columns), first = task / parts * job->prepare_rows;
    size_t column = task % parts * job->prepare_columns;
    for (size_t row = first; row < min_size(job->count, first + job->prepare_rows); row++)
        prepare_part(job, row, column, min_size(job->prepare_columns, width - column), thread);
}

static void prepare_inputs(struct linear_job *job) {
    for (size_t i = 0; i < job->matmul_count; i++) {
        const struct matrix *matrix = job->matmuls[i].matrix;
        enum input_format format = format_of(matrix);
        bool in_place = is_in_place(job, format);
        job->inputs[format] = in_place ? (uint8_t *)job->in->data : job->cpu->inputs[format].data;
        job->strides[format] =
            in_place ? job->in->stride * sizeof(float) : input_stride(format, matrix->columns);
    }
    /* Narrow rows are grouped and wide ones cut, so that a batch of any shape is shared out. Only a
     * norm or a rotation needs its whole row. */
    size_t width = job->matmuls->matrix->columns;
    job->prepare_rows = max_size(PREPARE_VALUES / width, 1);
    job->prepare_columns = job->norm.weights || job->rotation ? width : PREPARE_VALUES;
    pool_run(job->cpu->pool, prepare_task, job,
             divide_up(job->count, job->prepare_rows) * divide_up(width, job->prepare_columns));
}

/* Some parts of a NUMA node's share of a matmul's rows. The last node's may be empty. */
static struct matmul_task task_of(const struct linear_job *job, const struct matmul *matmul,
                                  size_t node, size_t part, size_t parts, struct token_run run) {
    const struct matrix *matrix = matmul->matrix;
    enum input_format format = format_of(matrix);
    size_t share_rows = cpu_matrix_of(matrix)->share_rows;
    size_t end = min_size((node + 1) * share_rows, round_up(matrix->rows, BAND_ROWS));
    size_t first = min_size(node * share_rows + part * job->task_rows, end);
    return (struct matmul_task){.kernels = &job->cpu->kernels,
                                .matmul = matmul,
                                .first_row = first,
                                .end_row = min_size(first + parts * job->task_rows, end),
                                .run = run,
                                .inputs = job->inputs[format],
                                .input_stride = job->strides[format],
                                .reduced = &job->cpu->reduced};
}

/* Such a matmul has no tasks of its own: each task of the one before it goes on to it. */
static bool follows(const struct linear_job *job, size_t index) {
    return index && index < job->matmul_count && job->matmuls[index].combine == COMBINE_MULTIPLY;
}

static size_t task_count(const struct linear_job *job, size_t index) {
    size_t rows = cpu_matrix_of(job->matmuls[index].matrix)->share_rows;
    return follows(job, index) ? 0 : divide_up(rows, job->task_rows);
}

static struct token_run run_at(const struct linear_job *job, size_t index) {
    if (job->to_experts)
        return job->cpu->assignments.runs[index];
    return (struct token_run){0, index * job->run_tokens,
                              min_size((index + 1) * job->run_tokens, job->count)};
}

/* Does up to `max` tasks from `task` on, joined into one, and returns how many. */
static size_t multiply_tasks(const struct linear_job *job, size_t task, size_t max, int thread) {
    size_t node = task / job->tasks_in_run / job->runs;
    struct token_run run = run_at(job, task / job->tasks_in_run % job->runs);
    size_t index = 0, part = task % job->tasks_in_run;
    for (; part >= task_count(job, index); index++)
        part -= task_count(job, index);
    size_t parts =
        min_size(min_size(max, task_count(job, index) - part), MAX_JOINED_ROWS / job->task_rows);
    do {
        struct matmul_task joined = task_of(job, &job->matmuls[index], node, part, parts, run);
        matmul_task_run(&joined, thread_scratch(job->cpu, thread));
    } while (follows(job, ++index));
    return parts;
}

static void multiply_task(void *job, size_t task, int thread) {
    multiply_tasks(job, task, 1, thread);
}

static void multiply_stretch(void *job, size_t task, size_t end_task, int thread) {
    while (task < end_task)
        task += multiply_tasks(job, task, end_task - task, thread);
}

static size_t wanted_tasks(const struct linear_job *job) {
    return TASKS_PER_THREAD * (size_t)pool_size(job->cpu->pool);
}

static size_t count_tasks(struct linear_job *job) {
    job->tasks_in_run = 0;
    for (size_t i = 0; i < job->matmul_count; i++)
        job->tasks_in_run += task_count(job, i);
    return pool_numa_nodes(job->cpu->pool) * job->runs * job->tasks_in_run;
}

/* Cuts each of `runs` runs into tasks of about `rows` rows, or of fewer if threads would lack work,
 * and returns how many there are. */
static size_t plan_tasks(struct linear_job *job, size_t rows, size_t runs, bool is_one_token) {
    size_t unit = job->strides[INPUT_FLOATS] || job->strides[INPUT_I16] ? FLOAT_ROWS : BAND_ROWS;
    size_t smallest =
        is_one_token && job->matmuls->matrix->rows > BAND_ROWS ? PANEL_ROWS : BAND_ROWS;
    job->task_rows = min_size(round_up(max_size(rows, 1), unit), MAX_TASK_ROWS);
    job->runs = runs;
    while (count_tasks(job) < wanted_tasks(job) && job->task_rows > smallest)
        job->task_rows = round_up(job->task_rows / 2, smallest);
    return count_tasks(job);
}

/* A few tokens wait on memory, and each pause in their reading lets the stream run dry. */
static void multiply_all(struct linear_job *job, size_t tasks) {
    if (job->count <= STREAMING_TOKENS)
        pool_run_stretches(job->cpu->pool, multiply_stretch, job, tasks);
    else
        pool_run(job->cpu->pool, multiply_task, job, tasks);
}

static const struct rotation *rotation_of(const struct matmul *matmul) {
    const struct rotation *rotation = &cpu_matrix_of(matmul->matrix)->rotation;
    return rotation->block ? rotation : NULL;
}

/* Takes the first matmuls that share an input: all of them, unless only some are rotated. */
static struct linear_job job_for(struct backend *backend, const struct rows *in, size_t count,
                                 struct norm norm, const struct matmul *matmuls,
                                 size_t matmul_count) {
    size_t taken = 1;
    while (taken < matmul_count && !rotation_of(matmuls + taken) == !rotation_of(matmuls))
        taken++;
    return (struct linear_job){.cpu = cpu_of(backend),
                               .in = in,
                               .count = count,
                               .norm = norm,
                               .rotation = rotation_of(matmuls),
                               .matmuls = matmuls,
                               .matmul_count = taken};
}

_Static_assert(SHORTLIST_ROWS == BAND_ROWS, "a task of a shortlist is one band");

/* Neighbouring bands of one NUMA node's share are joined. */
static void multiply_shortlist(void *argument, size_t task, size_t end_task, int thread) {
    const struct linear_job *job = argument;
    const uint32_t *bands = job->matmuls->shortlist;
    size_t share = cpu_matrix_of(job->matmuls->matrix)->share_rows / BAND_ROWS;
    for (size_t count; task < end_task; task += count) {
        size_t part = bands[task] % share;
        size_t max = min_size(min_size(end_task - task, share - part), MAX_JOINED_ROWS / BAND_ROWS);
        for (count = 1; count < max && bands[task + count] == bands[task] + count;)
            count++;
        struct matmul_task joined = task_of(job, job->matmuls, bands[task] / share, part, count,
                                            (struct token_run){.end = job->count});
        matmul_task_run(&joined, thread_scratch(job->cpu, thread));
    }
}

static bool is_paged(const struct matmul *matmul) {
    return cpu_matrix_of(matmul->matrix)->paged;
}

/* For all of the first `count` inputs. */
static struct matmul_task whole_task(const struct linear_job *job, const struct matmul *matmul,
                                     size_t count) {
    return task_of(job, matmul, 0, 0, 0, (struct token_run){.end = count});
}

static void multiply_plain(struct linear_job job) {
    const struct matrix *first = job.matmuls->matrix;
    size_t count = job.count;
    if (job.matmuls->shortlist) {
        job.task_rows = BAND_ROWS;
        pool_run_stretches(job.cpu->pool, multiply_shortlist, &job, job.matmuls->shortlist_count);
        return;
    }
    size_t longest = format_of(first) == INPUT_I16 ? I16_TOKENS /* it takes a block at a time */
                                                   : RUN_BYTES / job.strides[format_of(first)];
    size_t for_threads = count / divide_up(wanted_tasks(&job), divide_up(first->rows, BAND_ROWS));
    longest = max_size(min_size(longest, for_threads), MIN_RUN_TOKENS);
    size_t unit = job.cpu->kernels.for_prompts ? MAX_TILE_TOKENS : 24; /* suits every tile */
    job.run_tokens = round_up(divide_up(count, divide_up(count, longest)), unit);
    if (is_paged(job.matmuls)) {
        struct matmul_task whole = whole_task(&job, job.matmuls, count);
        multiply_in_waves(job.cpu, &whole, job.run_tokens);
        return;
    }
    size_t rows = count <= STREAMING_TOKENS ? TASK_BYTES / first->row_bytes : 0;
    multiply_all(&job, plan_tasks(&job, rows, divide_up(count, job.run_tokens), count == 1));
}

void cpu_linear(struct backend *backend, const struct rows *in, size_t count, struct norm norm,
                const struct matmul *matmuls, size_t matmul_count) {
    reduce_inputs(cpu_of(backend),
                  &(struct reduction){NO_EXPERTS, in, count, norm, matmuls, matmul_count});
    for (size_t done = 0; done < matmul_count;) {
        struct linear_job job =
            job_for(backend, in, count, norm, matmuls + done, matmul_count - done);
        prepare_inputs(&job);
        const struct matmul *end = job.matmuls + job.matmul_count;
        done += job.matmul_count;
        /* Beside a paged matrix, each goes alone. */
        for (const struct matmul *matmul = job.matmuls; matmul < end; matmul++)
            job.matmul_count = is_paged(matmul) ? 1 : job.matmul_count;
        for (; job.matmuls < end; job.matmuls += job.matmul_count)
            multiply_plain(job);
    }
}

void cpu_linear_to_experts(struct backend *backend, const struct rows *in, size_t count,
                           struct norm norm, const struct matmul *matmuls, size_t matmul_count) {
    reduce_inputs(cpu_of(backend),
                  &(struct reduction){TO_EXPERTS, in, count, norm, matmuls, matmul_count});
    for (size_t done = 0; done < matmul_count;) {
        struct linear_job job =
            job_for(backend, in, count, norm, matmuls + done, matmul_count - done);
        job.to_experts = true;
        prepare_inputs(&job);
        size_t rows = TASK_BYTES / job.matmuls->matrix->row_bytes;
        for (size_t i = 0; is_paged(matmuls) && i < job.matmul_count; i++) {
            struct matmul_task whole = whole_task(&job, job.matmuls + i, 0);
            multiply_in_waves(job.cpu, &whole, RUN_ASSIGNMENTS);
        }
        if (!is_paged(matmuls))
            multiply_all(&job, plan_tasks(&job, rows, job.cpu->assignments.run_count, count == 1));
        done += job.matmul_count;
    }
}

/* A task owns some outputs of every row, so that it can add the experts in order. */
static void sum_experts_task(void *argument, size_t task, int thread) {
    const struct linear_job *job = argument;
    const struct expert_assignments *assignments = &job->cpu->assignments;
    struct matmul_task work = task_of(job, job->matmuls, task / job->tasks_in_run,
                                      task % job->tasks_in_run, 1, assignments->runs[0]);
    work.assignments = assignments;
    for (size_t row = 0; row < job->count / assignments->used; row++)
        memset(row_at(job->matmuls->out, row) + work.first_row, 0,
               (work.end_row - work.first_row) * sizeof(float));
    for (size_t i = 0; i < assignments->run_count; i++) {
        work.run = assignments->runs[i];
        matmul_task_run(&work, thread_scratch(job->cpu, thread));
    }
}

void cpu_linear_from_experts(struct backend *backend, const struct rows *in,
                             const struct matmul *matmul) {
    const struct cpu *cpu = cpu_of(backend);
    struct linear_job job =
        job_for(backend, in, cpu->assignments.runs[cpu->assignments.run_count - 1].end,
                (struct norm){0}, matmul, 1);
    reduce_inputs(cpu_of(backend),
                  &(struct reduction){FROM_EXPERTS, in, job.count, job.norm, matmul, 1});
    prepare_inputs(&job);
    if (is_paged(matmul)) {
        struct matmul_task whole = whole_task(&job, matmul, job.count);
        whole.assignments = &cpu->assignments;
        multiply_in_waves(cpu, &whole, RUN_ASSIGNMENTS);
        return;
    }
    bool is_one_token = job.count == cpu->assignments.used;
    pool_run(cpu->pool, sum_experts_task, &job, plan_tasks(&job, MAX_TASK_ROWS, 1, is_one_token));
}
