/* Rearranges a span's entries in a thread's memory, so that the usual kernels can read them. */
#include "backend/cpu/attention/job.h"

/* Constant sizes make each copy one move. */
static inline void copy_strided(uint8_t *to, size_t to_stride, const uint8_t *from,
                                size_t from_stride, size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, size);
}

/* Copies `run` neighbouring entries of a page: all but their integer values. */
static void copy_run(const struct kv_cache *cache, uint8_t *to, size_t to_slot, const uint8_t *from,
                     size_t from_slot, size_t run) {
    const struct kv_plane *keys = &cache->keys, *values = &cache->values;
    size_t groups = keys->padded_channels * kv_number_bytes(keys->type) / keys->group_bytes;
    size_t size = run * keys->group_bytes, stride = keys->group_stride;
    uint8_t *to_keys = to + keys->numbers + to_slot * keys->group_bytes;
    const uint8_t *from_keys = from + keys->numbers + from_slot * keys->group_bytes;
    if (size == 4)
        copy_strided(to_keys, stride, from_keys, stride, groups, 4);
    else if (size == 16)
        copy_strided(to_keys, stride, from_keys, stride, groups, 16);
    else
        copy_strided(to_keys, stride, from_keys, stride, groups, size);
    for (size_t i = 0; i < 2; i++) {
        const struct kv_plane *plane = i ? values : keys;
        size = kv_scale_bytes(plane->type, plane->channels);
        memcpy(to + plane->scales + to_slot * size, from + plane->scales + from_slot * size,
               run * size);
    }
    size = values->position_stride;
    if (!kv_is_integer(values->type))
        memcpy(to + values->numbers + to_slot * size, from + values->numbers + from_slot * size,
               run * size);
}

/* Integer values lie in pairs of positions. This makes a new pair, from one half of each of two. */
static void join_halves(uint8_t *restrict to, const uint8_t *const pairs[2], const size_t halves[2],
                        size_t size, size_t bits) {
    const uint8_t *restrict first = pairs[0], *restrict second = pairs[1];
    uint64_t mask = bits == 16 ? 0x0000ffff0000ffff : 0x00ff00ff00ff00ff;
    size_t first_shift = halves[0] * bits, second_shift = halves[1] * bits;
    for (size_t start = 0; start < size; start += 32)
        for (size_t i = 0; i < 4; i++)
            store_le64(to + start + 8 * i,
                       (load_le64(first + start + 8 * i) >> first_shift & mask) |
                           (load_le64(second + start + 8 * i) >> second_shift & mask) << bits);
}

void gather_entries(const struct tile_work *work, const uint32_t *list, size_t count,
                    uint8_t *page) {
    const struct kv_cache *cache = work->job->cache;
    const struct kv_plane *values = &cache->values;
    const uint8_t *heads[PAGE_POSITIONS];
    for (size_t slot = 0; slot < count; slot++)
        heads[slot] = head_at(work->job, work->tile.segment, list[slot], work->kv_head);
    for (size_t slot = 0, run; slot < count; slot += run) {
        for (run = 1; slot + run < count && list[slot + run] == list[slot] + run &&
                      heads[slot + run] == heads[slot];)
            run++;
        copy_run(cache, page, slot, heads[slot], list[slot] % PAGE_POSITIONS, run);
    }
    for (size_t slot = 0; kv_is_integer(values->type) && slot < count; slot += 2) {
        const uint8_t *pairs[2];
        size_t halves[2];
        for (size_t i = 0; i < 2; i++) {
            size_t own = min_size(slot + i, count - 1);
            pairs[i] = heads[own] + values->numbers +
                       list[own] % PAGE_POSITIONS / 2 * values->position_stride;
            halves[i] = list[own] % 2;
        }
        join_halves(page + values->numbers + slot / 2 * values->position_stride, pairs, halves,
                    values->position_stride, 8 * kv_number_bytes(values->type));
    }
}

typedef uint16_t eight_halves __attribute__((vector_size(16), aligned(2), may_alias));
typedef uint64_t two_blocks __attribute__((vector_size(16), aligned(2), may_alias));

/* A block is two channels at two positions. Values have it by channel, and keys by position. */
static two_blocks turn_blocks(const uint8_t *from) {
    eight_halves halves = *(const eight_halves *)from;
    return (two_blocks)__builtin_shufflevector(halves, halves, 0, 2, 1, 3, 4, 6, 5, 7);
}

/* Takes 16 positions at a time, which fill a cache line of each pair of channels. */
static void transpose_i16(const uint8_t *from, size_t channels, size_t count, uint8_t *to) {
    size_t stride = 4 * channels;
    for (size_t first = 0; first < count; first += 16) {
        for (size_t channel = 0; channel < channels; channel += 4) {
            const uint8_t *pairs = from + first / 2 * stride + 4 * channel;
            two_blocks *out = (two_blocks *)(to + 2 * channel * PAGE_POSITIONS + 4 * first);
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++) {
                two_blocks a = turn_blocks(pairs + 2 * i * stride);
                two_blocks b = turn_blocks(pairs + (2 * i + 1) * stride);
                out[i] = (two_blocks){a[0], b[0]};
                out[i + PAGE_POSITIONS / 4] = (two_blocks){a[1], b[1]};
            }
        }
    }
}

static void transpose_q8(const uint8_t *from, size_t channels, size_t count, uint8_t *to) {
    for (size_t slot = 0; slot < count; slot += 2) {
        for (size_t channel = 0; channel < channels; channel += 2) {
            uint32_t block = load_le32(from + slot * channels + 2 * channel);
            uint32_t change = (block ^ block >> 8) & 0xff00;
            store_le32(to + channel * PAGE_POSITIONS + 2 * slot, block ^ change ^ change << 8);
        }
    }
}

void values_as_keys(const struct kv_plane *values, const uint8_t *from, size_t count, uint8_t *to) {
    size_t channels = values->padded_channels, stride = values->position_stride;
    if (values->type == KV_I16)
        transpose_i16(from, channels, count, to);
    else if (values->type == KV_Q8)
        transpose_q8(from, channels, count, to);
    for (size_t i = 0; values->type == KV_F16 && i < channels; i++)
        copy_strided(to + 2 * i * PAGE_POSITIONS, 2, from + 2 * i, stride, count, 2);
    for (size_t i = 0; values->type == KV_F32 && i < channels; i++)
        copy_strided(to + 4 * i * PAGE_POSITIONS, 4, from + 4 * i, stride, count, 4);
}
