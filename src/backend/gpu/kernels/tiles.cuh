/* Matmuls for prompts. A block unpacks a few columns of TILE_ROWS rows into shared memory, and
 * multiplies them by TILE_TOKENS tokens.
 *
 * Each 32 threads own a square of 32 rows and 32 tokens, dealt out as tensor cores want it: thread
 * 4 g + t has rows g + 8 i and tokens 2 t + 8 j + k. Without them, the same thread computes the
 * same sums by itself, and so needs no warp. */
#ifndef QUERN_BACKEND_GPU_KERNELS_TILES_CUH
#define QUERN_BACKEND_GPU_KERNELS_TILES_CUH

#include "backend/gpu/kernels/matmul.cuh"

constexpr int SQUARE = 32;
constexpr int STAGE_CHUNKS = BLOCK_THREADS / TILE_ROWS;

struct square_place {
    int first_row, first_token, g, t;
    int tokens; /* that the run has from first_token on, if any */
};

DEVICE square_place place_in_tile(expert_run run) {
    int square = thread_index() / 32, lane = thread_index() % 32, across = TILE_ROWS / SQUARE;
    int first_token = square / across * SQUARE;
    return {square % across * SQUARE, first_token, lane / 4, lane % 4, run.count - first_token};
}

typedef float square_sums[4][8]; /* [i][2 j + k] */

/* From the thread's first token to that of a column of its sums. */
DEVICE int token_step(int column) {
    return column / 2 * 8 + column % 2;
}

DEVICE int own_token(square_place at) {
    return at.first_token + 2 * at.t;
}

DEVICE int own_row(square_place at) {
    return at.first_row + at.g;
}

/* Adds to dots[2 i + k], for two values of i, the products over HALVES halves of a chunk. */
template <int HALVES>
DEVICE void use_tensor_cores(int *dots, const uint32_t *a, const uint32_t *b) {
    if (TENSOR_CORES < 80) {
        UNROLL for (int i = 0; i < 2 * HALVES; i++) {
            mma_m8n8k16(dots + i % 2 * 2, a[i], b[i / 2]);
        }
    } else if constexpr (HALVES == 2) {
        mma_m16n8k32(dots, a, b);
    } else {
        mma_m16n8k16(dots, a, b[0]);
    }
}

/* For HALVES halves of a chunk from `half` on, which share a scale. */
template <int HALVES>
DEVICE void add_products(const chunk *weights, const chunk *inputs, square_place at, int half,
                         square_sums sums) {
    uint32_t fragments[2][2 * HALVES], words[4][4 * HALVES];
    float scales[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const chunk &own = (weights + own_row(at))[8 * i];
        scales[i] = own.scales[half];
        UNROLL for (int w = 0; w < 4 * HALVES; w++) {
            if (!TENSOR_CORES)
                words[i][w] = own.words[4 * half + w];
            else if (w < HALVES)
                fragments[i / 2][2 * w + i % 2] = (own.words + 4 * half + at.t)[4 * w];
        }
    }
    UNROLL for (int j = 0; j < 4; j++) {
        if (8 * j == SQUARE / 2 && at.tokens <= SQUARE / 2)
            break;
        int dots[8];
        UNROLL for (int &dot : dots) {
            dot = (int)__float_as_uint(INTEGER_BASE);
        }
        if (TENSOR_CORES) {
            const uint32_t *own = (inputs + at.first_token + at.g)[8 * j].words + 4 * half + at.t;
            uint32_t b[2] = {own[0], own[4 * (HALVES - 1)]};
            use_tensor_cores<HALVES>(dots, fragments[0], b);
            use_tensor_cores<HALVES>(dots + 4, fragments[1], b);
        }
        UNROLL for (int k = 0; k < 2; k++) {
            const chunk &input = (inputs + own_token(at))[token_step(2 * j + k)];
            UNROLL for (int i = 0; i < 4; i++) {
                int dot = dots[2 * i + k];
                UNROLL for (int w = 0; w < 4 * HALVES; w++) {
                    if (!TENSOR_CORES)
                        dot = dot4(words[i][w], input.words[4 * half + w], dot);
                }
                /* This converts and scales at once, where a conversion would be the bottleneck. */
                float scaled =
                    fmaf(__uint_as_float((uint32_t)dot), input.scales[0], input.scales[1]);
                sums[i][2 * j + k] += scaled * scales[i];
            }
        }
    }
}

DEVICE void add_offsets(const chunk *weights, const chunk *inputs, square_place at, bool halves,
                        square_sums sums) {
    UNROLL_BY(1) for (int half = 0; half <= (int)halves; half++) {
        UNROLL for (int column = 0; column < 8; column++) {
            const float *own = (inputs + own_token(at))[token_step(column)].offsets;
            float sum = halves ? own[half] : own[0] + own[1];
            UNROLL for (int i = 0; i < 4; i++) {
                sums[i][column] += (weights + own_row(at))[8 * i].offsets[half] * sum;
            }
        }
    }
}

/* A chunk is 12 words long, which spreads a fragment's loads over all the banks. */
struct chunk_stage {
    chunk weights[STAGE_CHUNKS][TILE_ROWS], inputs[STAGE_CHUNKS][TILE_TOKENS];
};

DEVICE void sum_chunks(const matmul_arguments &job, const gpu_matrix &matrix, matrix_row row,
                       expert_run run, square_sums sums) {
    SHARED(chunk_stage, stage);
    square_place at = place_in_tile(run);
    int chunks = job.input.chunks, own = thread_index() / TILE_ROWS,
        item = thread_index() % TILE_ROWS;
    const chunk *source =
        static_cast<const chunk *>(job.input.prepared) + (size_t)input_row(job, run, item) * chunks;
    for (int first = 0; first < chunks; first += STAGE_CHUNKS) {
        int index = min_of(first + own, chunks - 1);
        prefetch_chunk(row, index + 4 * STAGE_CHUNKS, chunks);
        chunk input = {};
        if (item < TILE_TOKENS)
            input = source[index];
        chunk weights = unpack(row, index);
        __syncthreads();
        stage.weights[own][item] = weights;
        if (item < TILE_TOKENS)
            stage.inputs[own][item] = input;
        __syncthreads();
        if (at.tokens <= 0)
            continue;
        UNROLL_BY(1) for (int i = 0; i < min_of(STAGE_CHUNKS, chunks - first); i++) {
            if (!matrix.has_halves)
                add_products<2>(stage.weights[i], stage.inputs[i], at, 0, sums);
            UNROLL_BY(1) for (int half = 0; half < 2 && matrix.has_halves; half++) {
                add_products<1>(stage.weights[i], stage.inputs[i], at, half, sums);
            }
            if (matrix.has_mins)
                add_offsets(stage.weights[i], stage.inputs[i], at, matrix.has_halves, sums);
        }
    }
}

/* The spare quad spreads rows over the banks. */
struct float_stage {
    quad weights[TILE_ROWS][CHUNK / 4 + 1], inputs[TILE_TOKENS][CHUNK / 4 + 1];
};

DEVICE void sum_floats(const matmul_arguments &job, matrix_row row, expert_run run,
                       square_sums sums) {
    SHARED(float_stage, stage);
    square_place at = place_in_tile(run);
    int half = thread_index() / TILE_ROWS, token = thread_index() / 4,
        pair = thread_index() % 4 * 2;
    const float *source = static_cast<const float *>(job.input.prepared) +
                          (size_t)input_row(job, run, token) * job.input.chunks * CHUNK + 4 * pair;
    for (int index = 0; index < job.input.chunks; index++, source += CHUNK) {
        float values[HALF_CHUNK];
        quad inputs[2] = {load_quad(source), load_quad(source + 4)};
        widen(row, 2 * index + half, values);
        __syncthreads();
        UNROLL for (int i = 0; i < HALF_CHUNK; i += 4) {
            stage.weights[thread_index() % TILE_ROWS][4 * half + i / 4] = {
                {values[i], values[i + 1], values[i + 2], values[i + 3]}};
        }
        stage.inputs[token][pair] = inputs[0];
        stage.inputs[token][pair + 1] = inputs[1];
        __syncthreads();
        for (int q = 0; q < CHUNK / 4 && at.tokens > 0; q++) {
            quad weights[4];
            UNROLL for (int i = 0; i < 4; i++) {
                weights[i] = (stage.weights + own_row(at))[8 * i][q];
            }
            UNROLL for (int column = 0; column < 8; column++) {
                quad input = (stage.inputs + own_token(at))[token_step(column)][q];
                UNROLL for (int i = 0; i < 16; i++) {
                    sums[i / 4][column] += weights[i / 4].at[i % 4] * input.at[i % 4];
                }
            }
        }
    }
}

/* A column at a time, with the rest moving up, since registers cannot be indexed and 32 copies of
 * finish would crowd the loops above. */
DEVICE void finish_square(const matmul_part &part, expert_run run, int tile, square_sums sums) {
    square_place at = place_in_tile(run);
    UNROLL_BY(1) for (int column = 0; column < 8; column++) {
        UNROLL for (int i = 0; i < 4; i++) {
            finish(part, run, own_token(at) + token_step(column),
                   tile * TILE_ROWS + own_row(at) + 8 * i, sums[i][0]);
            UNROLL for (int next = 1; next < 8; next++) {
                sums[i][next - 1] = sums[i][next];
            }
        }
    }
}

template <bool FLOATS> KERNEL(2) multiply_tile(matmul_arguments job) {
    expert_run run = run_of_block(job, TILE_TOKENS);
    if (!run.count)
        return;
    for (task_place at = find_task(job, (int)blockIdx.y);; at.part++) {
        const matmul_part &part = job.parts[at.part];
        int loaded =
            min_of(at.index * TILE_ROWS + thread_index() % TILE_ROWS, part.matrix.rows - 1);
        matrix_row row = row_of(part.matrix, run.expert, loaded);
        square_sums sums = {};
        if constexpr (FLOATS)
            sum_floats(job, row, run, sums);
        else
            sum_chunks(job, part.matrix, row, run, sums);
        finish_square(part, run, at.index, sums);
        if (!is_followed(job, at))
            return;
    }
}

#endif
