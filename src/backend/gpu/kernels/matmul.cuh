/* What all matmuls share, and those for a few tokens, which memory bandwidth limits.
 *
 * The grid is runs of tokens by tasks. Here a task is one panel: neighbouring threads take its
 * rows, so that their loads coalesce, and the block's 16 slices of threads share out its columns.
 */
#ifndef QUERN_BACKEND_GPU_KERNELS_MATMUL_CUH
#define QUERN_BACKEND_GPU_KERNELS_MATMUL_CUH

#include "backend/gpu/kernels/unpack.cuh"

/* An integer sum that starts from this float's bits stays this float plus the sum. */
constexpr float INTEGER_BASE = 0x1.8p23f;

constexpr int HALF_QUADS = HALF_CHUNK / 4;

DEVICE void load_normed(const float *values, int column, gpu_norm norm, scaling by, quad *out) {
    UNROLL for (int i = 0; i < HALF_QUADS; i++) {
        out[i] = load_quad(values + column + 4 * i);
    }
    if (norm.kind == GPU_NORM_NONE)
        return;
    UNROLL for (int i = 0; i < HALF_QUADS; i++) {
        quad weights = load_quad(norm.weights + column + 4 * i);
        quad bias = norm.bias ? load_quad(norm.bias + column + 4 * i) : quad{};
        UNROLL for (int j = 0; j < 4; j++) {
            out[i].at[j] = (out[i].at[j] - by.mean) * by.factor * weights.at[j] + bias.at[j];
        }
    }
}

/* The whole block quantizes the norm of a row, with two threads to a chunk. */
DEVICE void quantize_row(const matmul_input &input, int row, chunk *out) {
    const float *values = row_of(input.rows, row);
    scaling by = measure<BLOCK_THREADS>(values, input.columns, input.norm);
    for (int first = 0; first < input.columns; first += HALF_CHUNK * BLOCK_THREADS) {
        int column = first + HALF_CHUNK * thread_index(), half = thread_index() % 2, sum = 0;
        quad own[HALF_QUADS];
        uint32_t words[HALF_QUADS];
        load_normed(values, min_of(column, input.columns - HALF_CHUNK), input.norm, by, own);
        /* Without its last two bits, the scale times INTEGER_BASE is exact. */
        float scale = __uint_as_float(__float_as_uint(round_chunk<HALF_QUADS>(own, words)) & ~3u);
        if (column >= input.columns)
            continue;
        chunk &to = out[column / CHUNK];
        UNROLL for (int i = 0; i < HALF_QUADS; i++) {
            to.words[HALF_QUADS * half + i] = words[i];
            sum = dot4(words[i], EACH_BYTE, sum);
        }
        to.scales[half] = half ? -INTEGER_BASE * scale : scale;
        to.offsets[half] = (float)sum * scale;
    }
}

/* These two have a block for each row. */
KERNEL(1) prepare_chunks(matmul_input input) {
    quantize_row(input, (int)blockIdx.x,
                 static_cast<chunk *>(input.prepared) + (size_t)blockIdx.x * input.chunks);
}

KERNEL(1) prepare_floats(matmul_input input) {
    const float *values = row_of(input.rows, (int)blockIdx.x);
    float *out = static_cast<float *>(input.prepared) + (size_t)blockIdx.x * input.chunks * CHUNK;
    scaling by = measure<BLOCK_THREADS>(values, input.columns, input.norm);
    for (int i = thread_index(); i < input.chunks * CHUNK; i += BLOCK_THREADS)
        out[i] = i < input.columns ? normed(values, i, input.norm, by) : 0;
}

/* A block for each row. */
KERNEL(1) rotate_rows(rotate_arguments job) {
    const float *in = row_of(job.in, (int)blockIdx.x);
    float *out = row_of(job.out, (int)blockIdx.x), factor = 1 / sqrtf((float)job.block);
    scaling by = measure<BLOCK_THREADS>(in, job.columns, job.norm);
    int size = job.columns / job.heads, sharing = job.heads / job.groups;
    for (int i = thread_index(); i < job.columns; i += BLOCK_THREADS) {
        int head = i / size, dealt = head % sharing * job.groups + head / sharing;
        out[i] = normed(in, dealt * size + i % size, job.norm, by) *
                 (job.undone ? factor : factor * (float)job.signs[i]);
    }
    for (int span = 1; span < job.block; span *= 2) {
        __syncthreads();
        for (int pair = thread_index(); pair < job.columns / 2; pair += BLOCK_THREADS) {
            float *first = out + 2 * pair - pair % span, a = first[0], b = first[span];
            first[0] = a + b;
            first[span] = a - b;
        }
    }
    __syncthreads();
    for (int i = thread_index(); job.undone && i < job.columns; i += BLOCK_THREADS)
        out[i] *= (float)job.signs[i];
}

DEVICE expert_run run_of_block(const matmul_arguments &job, int tokens) {
    int first = (int)blockIdx.x * tokens;
    return job.runs ? job.runs[blockIdx.x]
                    : expert_run{0, first, min_of(tokens, job.tokens - first)};
}

/* Past the run's end, its last token stands in. */
DEVICE int input_row(const matmul_arguments &job, expert_run run, int token) {
    token = run.first + min_of(token, run.count - 1);
    return job.input_rows ? (int)job.input_rows[token] : token;
}

struct task_place {
    int task, part, index; /* the last within the part */
};

DEVICE task_place find_task(const matmul_arguments &job, int task) {
    task_place at = {task, 0, task};
    for (; task < job.tasks && at.index >= job.parts[at.part].tasks; at.part++)
        at.index -= job.parts[at.part].tasks;
    return at;
}

DEVICE bool is_followed(const matmul_arguments &job, task_place at) {
    return at.part + 1 < job.part_count && !job.parts[at.part + 1].tasks;
}

DEVICE task_place next_task(const matmul_arguments &job, task_place at) {
    return is_followed(job, at) ? task_place{at.task, at.part + 1, at.index}
                                : find_task(job, at.task + (int)gridDim.y);
}

DEVICE void finish(const matmul_part &part, expert_run run, int token, int row, float value) {
    if (token >= run.count || row >= part.matrix.rows)
        return;
    float *out = row_of(part.out, run.first + token) + row;
    if (part.matrix.scales)
        value *= part.matrix.scales[run.expert];
    if (part.bias.data)
        value += row_of(part.bias, run.expert)[row];
    if (part.activation != ACTIVATION_NONE)
        value = activate(value, part.activation, part.limit);
    if (part.combine != COMBINE_STORE)
        value = part.combine == COMBINE_ADD ? *out + value : *out * value;
    *out = value;
}

constexpr int SLICES = BLOCK_THREADS / PANEL;

/* Adds up the slices' sums, and finishes a panel. */
template <int TOKENS>
DEVICE void finish_panel(const matmul_part &part, expert_run run, int panel, const float *sums) {
    typedef float of_threads[TOKENS][BLOCK_THREADS + PANEL];
    SHARED(of_threads, all);
    UNROLL for (int token = 0; token < TOKENS; token++) {
        all[token][thread_index()] = sums[token];
    }
    __syncthreads();
    int row = thread_index() % PANEL, token = thread_index() / PANEL;
    float sum = 0;
    if (token < TOKENS) {
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
            sum += all[token][slice * PANEL + row];
        }
    }
    __syncthreads();
    finish(part, run, token, panel * PANEL + row, sum);
}

DEVICE float multiply_chunks(const chunk &weights, chunk input) {
    int dots[2] = {0, 0};
    UNROLL for (int i = 0; i < CHUNK / 4; i++) {
        dots[i / 4] = dot4(weights.words[i], input.words[i], dots[i / 4]);
    }
    return (weights.scales[0] * (float)dots[0] + weights.scales[1] * (float)dots[1]) *
               input.scales[0] +
           weights.offsets[0] * input.offsets[0] + weights.offsets[1] * input.offsets[1];
}

/* Memory is only kept busy by many loads that wait together, and hints need no registers. They run
 * this many chunks ahead. */
constexpr int AHEAD = 4 * SLICES;

DEVICE matrix_row panel_row(const matmul_arguments &job, expert_run run, task_place at) {
    return row_of(job.parts[at.part].matrix, run.expert, at.index * PANEL + thread_index() % PANEL);
}

DEVICE void prefetch_start(const matmul_arguments &job, expert_run run, task_place at) {
    if (at.task >= job.tasks)
        return;
    matrix_row row = panel_row(job, run, at);
    for (int i = thread_index() / PANEL; i < min_of(AHEAD, job.input.chunks); i += SLICES)
        prefetch_chunk(row, i, job.input.chunks);
}

/* One token. Each block quantizes the input for itself, which saves a launch, while the start of
 * its weights is on the way. */
KERNEL(ONE_BLOCKS) multiply_one(matmul_arguments job) {
    typedef chunk whole_row[ONE_MAX_CHUNKS];
    SHARED(whole_row, input);
    expert_run run = run_of_block(job, 1);
    task_place at = find_task(job, (int)blockIdx.y);
    prefetch_start(job, run, at);
    quantize_row(job.input, input_row(job, run, 0), input);
    __syncthreads();
    while (at.task < job.tasks) {
        matrix_row row = panel_row(job, run, at);
        float sum = with_unpacker(row.type, [&](auto type) INLINED {
            float total = 0;
            UNROLL_BY(decltype(type)::chunks == 1 ? 4 : 1)
            for (int i = thread_index() / PANEL; i < job.input.chunks; i += SLICES) {
                prefetch_chunk(row, i + AHEAD, job.input.chunks);
                total += multiply_chunks(type.unpack(row, (uint32_t)i), input[i]);
            }
            return total;
        });
        task_place done = at;
        at = next_task(job, at);
        prefetch_start(job, run, at);
        finish_panel<1>(job.parts[done.part], run, done.index, &sum);
    }
}

DEVICE float multiply_halves(const float *weights, const float *input) {
    float sum = 0;
    UNROLL for (int i = 0; i < HALF_CHUNK; i += 4) {
        quad four = load_quad(input + i);
        UNROLL for (int j = 0; j < 4; j++) {
            sum += weights[i + j] * four.at[j];
        }
    }
    return sum;
}

template <bool FLOATS> KERNEL(2) multiply_few(matmul_arguments job) {
    expert_run run = run_of_block(job, FEW_TOKENS);
    if (!run.count)
        return;
    int steps = FLOATS ? 2 * job.input.chunks : job.input.chunks, starts[FEW_TOKENS];
    UNROLL for (int token = 0; token < FEW_TOKENS; token++) {
        starts[token] = input_row(job, run, token) * steps;
    }
    for (task_place at = find_task(job, (int)blockIdx.y); at.task < job.tasks;
         at = next_task(job, at)) {
        matrix_row row = panel_row(job, run, at);
        prefetch_start(job, run, at);
        float sums[FEW_TOKENS] = {};
        for (int i = thread_index() / PANEL; i < steps; i += SLICES) {
            prefetch_chunk(row, (FLOATS ? i / 2 : i) + AHEAD, job.input.chunks);
            float values[HALF_CHUNK];
            chunk weights;
            if constexpr (FLOATS)
                widen(row, i, values);
            else
                weights = unpack(row, i);
            UNROLL for (int token = 0; token < FEW_TOKENS; token++) {
                size_t step = (size_t)starts[token] + i;
                if (token >= run.count)
                    break;
                if constexpr (FLOATS)
                    sums[token] += multiply_halves(
                        values, static_cast<const float *>(job.input.prepared) + step * HALF_CHUNK);
                else
                    sums[token] += multiply_chunks(
                        weights, static_cast<const chunk *>(job.input.prepared)[step]);
            }
        }
        finish_panel<FEW_TOKENS>(job.parts[at.part], run, at.index, sums);
    }
}

#endif
