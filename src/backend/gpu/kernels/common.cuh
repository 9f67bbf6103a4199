/* Sums across threads, norms, activation functions and the rounding of activations. */
#ifndef QUERN_BACKEND_GPU_KERNELS_COMMON_CUH
#define QUERN_BACKEND_GPU_KERNELS_COMMON_CUH

#include "backend/gpu/kernels/vendor.cuh"
#include "backend/input_rounding.h"

/* Four floats that move as one. */
struct alignas(16) quad {
    float at[4];
};

struct alignas(8) word_pair {
    uint32_t low, high;
};

DEVICE int thread_index() {
    return (int)threadIdx.x;
}

template <typename T> DEVICE T min_of(T a, T b) {
    return a < b ? a : b;
}

template <typename T> DEVICE T max_of(T a, T b) {
    return a > b ? a : b;
}

DEVICE float *row_of(gpu_view rows, int row) {
    return rows.data + row * rows.stride;
}

DEVICE quad load_quad(const float *values) {
    return *reinterpret_cast<const quad *>(values);
}

DEVICE void store_quad(float *values, quad four) {
    *reinterpret_cast<quad *>(values) = four;
}

enum joining { SUM, MAXIMUM };

/* Gives each of WIDTH neighbouring threads their sum or maximum. WIDTH is at most TEAM, or else
 * the whole block. */
template <joining HOW, int WIDTH, typename T> DEVICE T join(T value) {
    UNROLL for (int lanes = min_of<int>(WIDTH, TEAM) / 2; lanes; lanes /= 2) {
        T other = shuffle_xor(value, lanes);
        value = HOW == SUM ? value + other : max_of(value, other);
    }
    if constexpr (WIDTH > TEAM) {
        typedef T of_teams[BLOCK_TEAMS];
        SHARED(of_teams, results);
        if (thread_index() % TEAM == 0)
            results[thread_index() / TEAM] = value;
        __syncthreads();
        value = results[0];
        UNROLL for (int team = 1; team < BLOCK_TEAMS; team++) {
            value = HOW == SUM ? value + results[team] : max_of(value, results[team]);
        }
        __syncthreads();
    }
    return value;
}

/* One of `count` items for each team. A spare team repeats the last item but must store nothing,
 * since it cannot leave while its warp shuffles. */
struct team_work {
    int item, lane;
    bool is_spare;
};

DEVICE team_work work_of_team(int count) {
    int item = (int)blockIdx.x * BLOCK_TEAMS + thread_index() / TEAM;
    return {min_of(item, count - 1), thread_index() % TEAM, item >= count};
}

struct scaling {
    float mean, factor;
};

/* By WIDTH threads. Teams may have different norms, so they skip no step. */
template <int WIDTH> DEVICE scaling measure(const float *values, int count, gpu_norm norm) {
    if (WIDTH > TEAM && norm.kind == GPU_NORM_NONE)
        return {0, 1};
    float sum = 0, squares = 0;
    if (WIDTH <= TEAM || norm.kind == GPU_NORM_LAYER) {
        for (int i = thread_index() % WIDTH; i < count && norm.kind == GPU_NORM_LAYER; i += WIDTH)
            sum += values[i];
        sum = join<SUM, WIDTH>(sum);
    }
    float mean = sum / (float)count;
    for (int i = thread_index() % WIDTH; i < count; i += WIDTH) {
        squares += (values[i] - mean) * (values[i] - mean);
    }
    squares = join<SUM, WIDTH>(squares);
    return {mean,
            norm.kind == GPU_NORM_NONE ? 1 : 1 / sqrtf(squares / (float)count + norm.epsilon)};
}

DEVICE float normed(const float *values, int i, gpu_norm norm, scaling by) {
    float value = (values[i] - by.mean) * by.factor;
    value = norm.weights ? value * norm.weights[i] : value;
    return norm.bias ? value + norm.bias[i] : value;
}

DEVICE float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

DEVICE float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

/* Not inlined, since every matmul has it several times. */
static __device__ __attribute__((noinline)) float activate(float x, int activation, float limit) {
    float capped = limit < x ? limit : x;
    switch (activation) {
    case ACTIVATION_SILU:
        return x * sigmoid(x);
    case ACTIVATION_SIGMOID:
        return sigmoid(x);
    case ACTIVATION_GELU:
        return 0.5f * x * (1 + erff(x * 0.70710678f));
    case ACTIVATION_GELU_TANH:
        return 0.5f * x * (1 + tanhf(0.79788456f * x * (1 + 0.044715f * x * x)));
    case ACTIVATION_TANH:
        return limit * tanhf(x / limit);
    case ACTIVATION_CLAMPED_GATE:
        return capped * sigmoid(1.702f * capped);
    case ACTIVATION_CLAMPED_UP:
        return (-limit > capped ? -limit : capped) + 1;
    case ACTIVATION_RELU:
        return 0 > x ? 0 : x;
    case ACTIVATION_RELU_SQUARED:
        return 0 > x ? 0 : x * x;
    case ACTIVATION_CLAMP:
        return -limit > capped ? -limit : capped;
    case ACTIVATION_SILU_OF_CAPPED:
        return capped * sigmoid(capped);
    case ACTIVATION_CAPPED_SILU:
        return limit < x * sigmoid(x) ? limit : x * sigmoid(x);
    default:
        return x;
    }
}

/* The factor of the best of input_rounding.h's trials, by the threads of round_chunk. */
template <int QUADS> DEVICE float best_trial(const quad *values, float multiplier) {
    constexpr uint64_t TABLE = [] {
        constexpr int costs[] = ERROR_COSTS;
        uint64_t nibbles = 0;
        for (int i = 0; i < ERROR_STEPS; i++)
            nibbles |= (uint64_t)costs[i] << 4 * i;
        return nibbles;
    }();
    uint32_t costs = 0, best = ~0u;
    UNROLL for (int i = 0; i < 4 * QUADS * SCALE_TRIALS; i++) {
        int trial = i % SCALE_TRIALS, at = i / SCALE_TRIALS;
        float fine = multiplier * TRIAL_FACTOR(trial) * ERROR_STEPS;
        uint32_t steps = __float_as_uint(fmaf(values[at / 4].at[at % 4], fine, INTEGER_ROUNDER));
        costs += (uint32_t)(TABLE >> steps % ERROR_STEPS * 4 & 15) << 8 * trial;
    }
    costs = join<SUM, CHUNK / 4 / QUADS>(costs);
    UNROLL for (uint32_t trial = 0; trial < SCALE_TRIALS; trial++) {
        best = min_of(best, TRIAL_RANK(costs, trial));
    }
    return TRIAL_FACTOR(best % SCALE_TRIALS);
}

/* Neighbouring threads, each with QUADS of it, round a chunk to int8 as the CPU does. Returns the
 * scale, which a NaN or an infinity reaches. */
template <int QUADS> DEVICE float round_chunk(const quad *values, uint32_t *words) {
    uint32_t bits = 0;
    UNROLL for (int i = 0; i < 4 * QUADS; i++) {
        float value = values[i / 4].at[i % 4], pair = value + values[i / 4].at[i % 4 ^ 1];
        bits = max_of(bits, max_of(__float_as_uint(value) & 0x7fffffffu,
                                   __float_as_uint(pair) & 0x7fffffffu));
        words[i / 4] = 0;
    }
    float largest = __uint_as_float(join<MAXIMUM, CHUNK / 4 / QUADS>(bits));
    float factor = best_trial<QUADS>(values, 127 / largest);
    int errors = 0, squares = 0;
    if (largest >= MIN_SCALED_MAGNITUDE && largest < INFINITY) {
        float multiplier = 127 / largest * factor;
        UNROLL for (int i = 0; i < 4 * QUADS; i++) {
            float scaled = values[i / 4].at[i % 4] * multiplier;
            int rounded = __float2int_rn(scaled);
            words[i / 4] |= ((uint32_t)rounded & 255) << i % 4 * 8;
            errors += rounded * __float2int_rn((scaled - (float)rounded) * ERROR_STEPS);
            squares += rounded * rounded;
        }
    }
    errors = join<SUM, CHUNK / 4 / QUADS>(errors);
    squares = join<SUM, CHUNK / 4 / QUADS>(squares);
    float scale = largest < MIN_SCALED_MAGNITUDE ? 0 : largest / 127 / factor;
    return FITTED_SCALE(scale, errors, squares);
}

#endif
