/* Prepares queries, keys and values, and stores and reads the last two in the KV cache. */
#ifndef QUERN_BACKEND_GPU_KERNELS_HEADS_CUH
#define QUERN_BACKEND_GPU_KERNELS_HEADS_CUH

#include "backend/gpu/kernels/common.cuh"

constexpr int PAGE = (int)PAGE_POSITIONS;

DEVICE uint8_t *cached_head(const attention_arguments &job, int segment, int page, int kv_head) {
    return job.segments[segment].pages[job.cache][page] + job.layer_offset +
           kv_head * job.head_bytes;
}

DEVICE int quad_offset(gpu_plane plane, int slot, int index) {
    return plane.numbers + slot * plane.position_stride + index * plane.quad_stride;
}

/* Saturates, but an infinity becomes NaN, so that damage reaches the logits. */
DEVICE uint32_t saturated_half(float value) {
    return float_to_half(fabsf(value) < INFINITY ? fminf(fmaxf(value, -65504.0f), 65504.0f) : NAN);
}

DEVICE const float *raw_query(const attention_arguments &job, int row, int head) {
    return row_of(job.queries, row) +
           head * (job.key_plane.channels + (job.gated ? job.value_plane.channels : 0));
}

/* From a prepared query's quad to its next. */
DEVICE size_t query_stride(const attention_arguments &job) {
    return (size_t)job.rows * (job.heads / job.kv_heads);
}

DEVICE quad *prepared_query(const attention_arguments &job, int kv_head, int query) {
    return reinterpret_cast<quad *>(job.prepared) +
           query_stride(job) * job.key_plane.quads * kv_head + query;
}

struct raw_head {
    const float *values, *rotation, *balance;
    int size;
    bool is_value;
    gpu_norm norm;
    scaling by;
};

DEVICE quad rotated_quad(const attention_arguments &job, raw_head head, int index) {
    quad out = {};
    UNROLL for (int j = 0; j < 4; j++) {
        int i = 4 * index + j, half = job.rotated / 2;
        if (i < head.size)
            out.at[j] = normed(head.values, i, head.norm, head.by);
        if (head.rotation && i < job.rotated) {
            int partner = job.adjacent_pairs ? i ^ 1 : i < half ? i + half : i - half;
            out.at[j] =
                out.at[j] * head.rotation[i] +
                normed(head.values, partner, head.norm, head.by) * head.rotation[job.rotated + i];
        }
        if (head.balance && i < head.size)
            out.at[j] *= head.balance[i];
    }
    return out;
}

/* The Hadamard matrix of q8_0 heads. Neighbouring threads have a block's quads. The teams of a
 * warp shuffle together, so each takes as many steps as the largest block needs. */
DEVICE quad spread_outliers(quad four, int channels) {
    float sums[] = {four.at[0] + four.at[1], four.at[0] - four.at[1], four.at[2] + four.at[3],
                    four.at[2] - four.at[3]};
    four = {{sums[0] + sums[2], sums[1] + sums[3], sums[0] - sums[2], sums[1] - sums[3]}};
    for (int gap = 1; gap < Q8_ROTATION(64) / 4; gap *= 2) {
        UNROLL for (float &value : four.at) {
            float other = shuffle_xor(value, gap);
            if (gap < Q8_ROTATION(channels) / 4)
                value = thread_index() & gap ? other - value : value + other;
        }
    }
    return four;
}

DEVICE quad prepared_quad(const attention_arguments &job, raw_head head, int index) {
    quad four = rotated_quad(job, head, index);
    if (job.key_plane.type != KV_Q8 && job.value_plane.type != KV_Q8)
        return four;
    quad spread = spread_outliers(four, head.size);
    return (head.is_value ? job.value_plane : job.key_plane).type == KV_Q8 ? spread : four;
}

DEVICE bool is_integer(gpu_plane plane) {
    return plane.type == KV_I16 || plane.type == KV_Q8;
}

DEVICE int scale_shift(int type) {
    return 31 - (type == KV_I16 ? I16_SCALE_BITS : Q8_SCALE_BITS);
}

/* The stored bits of an integer head's scale, within the limits of kv_format.h. */
DEVICE uint32_t scale_code(const attention_arguments &job, raw_head head, int type, int quads) {
    float largest = 0, squares = 0;
    for (int first = 0; first < quads; first += TEAM) {
        quad four = prepared_quad(job, head, first + thread_index() % TEAM);
        UNROLL for (float value : four.at) {
            largest = fmaxf(largest, fabsf(value));
            squares += value * value;
        }
    }
    largest = join<MAXIMUM, TEAM>(largest);
    squares = join<SUM, TEAM>(squares);
    int limit = type == KV_Q8 ? Q8_MAX : head.is_value ? I16_MAX_VALUE : I16_MAX;
    float by_length = limit == I16_MAX ? sqrtf(squares) / (float)I16_MAX_LENGTH : 0;
    float scale = fmaxf(largest / (float)limit, by_length);
    uint32_t bits = !(squares < INFINITY)        ? 0x7fc00000
                    : largest < KV_MIN_MAGNITUDE ? 0
                                                 : __float_as_uint(scale);
    return (bits + (1u << scale_shift(type)) - 1) >> scale_shift(type);
}

DEVICE void store_integers(uint8_t *to, int type, quad four, int index, uint32_t code) {
    float scale = __uint_as_float(code << scale_shift(type));
    uint32_t numbers[4];
    UNROLL for (int i = 0; i < 4; i++) {
        float value = scale > 0 ? four.at[i] * (1 / scale) : 0;
        uint32_t bit = code >> (4 * index + i) % 32 & 1;
        numbers[i] = type == KV_I16 && 4 * index < I16_SCALE_BITS
                         ? 2 * (uint32_t)__float2int_rn((value - (float)bit) / 2) + bit
                         : (uint32_t)__float2int_rn(value);
    }
    if (type == KV_I16)
        *reinterpret_cast<word_pair *>(to) = {(numbers[0] & 0xffff) | numbers[1] << 16,
                                              (numbers[2] & 0xffff) | numbers[3] << 16};
    else
        *reinterpret_cast<uint32_t *>(to) = (numbers[0] & 255) | (numbers[1] & 255) << 8 |
                                            (numbers[2] & 255) << 16 | numbers[3] << 24;
}

/* A team for each head of each row: its queries, and any keys and values, which go to the cache. */
KERNEL(1) prepare_heads(attention_arguments job) {
    int in_row = job.heads + (job.keys.data ? 2 * job.kv_heads : 0);
    team_work work = work_of_team(job.rows * in_row);
    int row = work.item / in_row, head = work.item % in_row, group = job.heads / job.kv_heads;
    bool is_query = head < job.heads, is_value = head >= job.heads + job.kv_heads;
    int kv_head = is_query ? head / group : (head - job.heads) % job.kv_heads;
    gpu_plane plane = is_value ? job.value_plane : job.key_plane;
    raw_head raw = {is_query
                        ? raw_query(job, row, head)
                        : row_of(is_value ? job.values : job.keys, row) + kv_head * plane.channels,
                    job.rotated && !is_value ? row_of(job.rope_cos_sin, row) : nullptr,
                    job.balance.data && !is_value
                        ? row_of(job.balance, is_query ? BALANCE_QUERIES : BALANCE_KEYS) +
                              kv_head * plane.channels
                        : nullptr,
                    plane.channels,
                    is_value,
                    is_query   ? job.query_norm
                    : is_value ? job.value_norm
                               : job.key_norm,
                    {}};
    int segment = (int)job.row_segments[row];
    int position = job.segments[segment].position + row - job.segments[segment].first_row;
    uint8_t *cached = cached_head(job, segment, position / PAGE, kv_head);
    raw.by = measure<TEAM>(raw.values, raw.size, raw.norm);

    /* The teams of a warp shuffle together, so each goes round as often as the widest. */
    int quads = max_of(job.key_plane.quads, job.value_plane.quads);
    uint32_t code = is_integer(job.key_plane) || is_integer(job.value_plane)
                        ? scale_code(job, raw, plane.type, quads)
                        : 0;
    for (int index = work.lane; index - work.lane < quads; index += TEAM) {
        quad four = prepared_quad(job, raw, index);
        if (work.is_spare || index >= plane.quads)
            continue;
        uint8_t *to = cached + quad_offset(plane, position % PAGE, index);
        if (is_query) {
            UNROLL for (float &value : four.at) {
                value *= job.scale / (float)(plane.type == KV_Q8 ? Q8_ROTATION(plane.channels) : 1);
            }
            prepared_query(job, kv_head, row * group + head % group)[index * query_stride(job)] =
                four;
        } else if (plane.type == KV_F32) {
            *reinterpret_cast<quad *>(to) = four;
        } else if (plane.type == KV_F16) {
            *reinterpret_cast<word_pair *>(to) = {
                saturated_half(four.at[0]) | saturated_half(four.at[1]) << 16,
                saturated_half(four.at[2]) | saturated_half(four.at[3]) << 16};
        } else {
            store_integers(to, plane.type, four, index, code);
            if (plane.type == KV_Q8 && index == 0)
                reinterpret_cast<uint16_t *>(cached + plane.scales)[position % PAGE] =
                    (uint16_t)code;
        }
    }
}

/* What multiplies the numbers that a cache_reader gives. */
DEVICE float cached_scale(const uint8_t *head, gpu_plane plane, int slot) {
    if (!is_integer(plane))
        return 1;
    uint32_t code = 0;
    if (plane.type == KV_Q8) {
        code = reinterpret_cast<const uint16_t *>(head + plane.scales)[slot];
    } else {
        UNROLL for (int i = 0; i < I16_SCALE_BITS; i++) {
            code |= (head[quad_offset(plane, slot, i / 4) + i % 4 * 2] & 1u) << i;
        }
    }
    return __uint_as_float(code << scale_shift(plane.type));
}

template <int TYPE> struct cache_reader {
    DEVICE quad read(const uint8_t *head, gpu_plane plane, int slot, int index) {
        const uint8_t *from = head + quad_offset(plane, slot, index);
        quad out;
        if constexpr (TYPE == KV_F32) {
            out = *reinterpret_cast<const quad *>(from);
        } else if constexpr (TYPE == KV_Q8) {
            uint32_t bytes = *reinterpret_cast<const uint32_t *>(from);
            UNROLL for (int i = 0; i < 4; i++) {
                out.at[i] = (float)(int8_t)(bytes >> 8 * i);
            }
        } else {
            word_pair halves = *reinterpret_cast<const word_pair *>(from);
            UNROLL for (int i = 0; i < 4; i++) {
                uint32_t half = (i < 2 ? halves.low : halves.high) >> i % 2 * 16;
                out.at[i] = TYPE == KV_F16 ? half_to_float(half) : (float)(int16_t)half;
            }
        }
        return out;
    }
};

template <typename F> DEVICE void with_reader(int type, F use) {
    if (type == KV_I16)
        use(cache_reader<KV_I16>());
    else if (type == KV_Q8)
        use(cache_reader<KV_Q8>());
    else if (type == KV_F16)
        use(cache_reader<KV_F16>());
    else
        use(cache_reader<KV_F32>());
}

#endif
