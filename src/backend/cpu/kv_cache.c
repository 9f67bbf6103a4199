/* Pages of keys and values. */
#include "backend/cpu/state.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define Q8_VALUES ((size_t)32)
#define Q8_SCALE_BYTES ((size_t)2)

/* Lays out a plane of `channels` from *end on. */
static struct plane plane_from(const struct weight_type *type, size_t channels, size_t *end) {
    bool scaled = type->id == TYPE_Q8_0;
    struct plane plane = {type, scaled ? 1 : type->block_bytes, .numbers = *end};
    plane.scales = plane.numbers + PAGE_POSITIONS * channels * plane.size;
    *end = plane.numbers + PAGE_POSITIONS * type_bytes(type, channels);
    return plane;
}

struct kv_cache *cpu_kv_cache_new(struct backend *backend, const struct kv_layout *shape,
                                  quern_error *error) {
    (void)backend;
    struct kv_cache *cache = mem_alloc(1, sizeof *cache, error);
    if (!cache)
        return NULL;
    cache->shape = *shape;
    cache->padded_head = round_up(shape->key_size, 16);
    cache->keys = plane_from(shape->key_type, shape->key_size, &cache->head_bytes);
    cache->keys.position_stride = cache->keys.size;
    cache->keys.channel_stride = PAGE_POSITIONS * cache->keys.size;
    cache->values = plane_from(shape->value_type, cache->padded_head, &cache->head_bytes);
    cache->values.position_stride = cache->padded_head * cache->values.size;
    cache->values.channel_stride = cache->values.size;
    cache->page_bytes = shape->layers * shape->kv_heads * cache->head_bytes;
    return cache;
}

void cpu_kv_cache_free(struct kv_cache *cache) {
    if (!cache)
        return;
    for (size_t i = 0; i < cache->page_count; i++)
        pages_free(cache->pages[i], cache->page_bytes);
    free(cache->pages);
    free(cache);
}

bool cpu_kv_cache_alloc_page(struct kv_cache *cache, uint32_t page, quern_error *error) {
    if (!mem_reserve(&cache->pages, &cache->page_capacity, (size_t)page + 1, sizeof *cache->pages,
                     error))
        return false;
    while (cache->page_count <= page)
        cache->pages[cache->page_count++] = NULL;
    if (!cache->pages[page])
        cache->pages[page] = pages_alloc(cache->page_bytes, error);
    return cache->pages[page] != NULL;
}

void cpu_kv_cache_free_page(struct kv_cache *cache, uint32_t page) {
    /* A small page goes back to the C library, which would keep its memory. */
    size_t unit = (size_t)sysconf(_SC_PAGESIZE), lead = -(uintptr_t)cache->pages[page] % unit;
    if (cache->page_bytes > lead)
        madvise(cache->pages[page] + lead, (cache->page_bytes - lead) / unit * unit, MADV_DONTNEED);
    pages_free(cache->pages[page], cache->page_bytes);
    cache->pages[page] = NULL;
}

void cpu_kv_cache_copy_page(struct kv_cache *cache, uint32_t to, uint32_t from) {
    memcpy(cache->pages[to], cache->pages[from], cache->page_bytes);
}

/* Copies numbers of `size` bytes between two strides. Constant sizes make each copy one move. */
static void copy_numbers(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride,
                         size_t count, size_t size) {
    if (to_stride == size && from_stride == size)
        memcpy(to, from, count * size);
    else if (size == 1)
        for (size_t i = 0; i < count; i++)
            to[i * to_stride] = from[i * from_stride];
    else if (size == 2)
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 2);
    else
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 4);
}

static size_t scale_offset(const struct plane *plane, size_t channel, size_t slot) {
    return plane->scales + (channel / Q8_VALUES * PAGE_POSITIONS + slot) * Q8_SCALE_BYTES;
}

void cache_store(const struct kv_cache *cache, const struct plane *plane, uint8_t *head,
                 size_t slot, const uint8_t *encoded) {
    uint8_t *numbers = head + plane->numbers + slot * plane->position_stride;
    size_t channels = cache->shape.key_size, stride = plane->channel_stride;
    if (plane->type->id != TYPE_Q8_0) {
        copy_numbers(numbers, stride, encoded, plane->size, channels, plane->size);
        return;
    }
    for (size_t i = 0; i < channels; i += Q8_VALUES, encoded += plane->type->block_bytes) {
        memcpy(head + scale_offset(plane, i, slot), encoded, Q8_SCALE_BYTES);
        copy_numbers(numbers + i * stride, stride, encoded + Q8_SCALE_BYTES, 1, Q8_VALUES, 1);
    }
}

static void cache_load(const struct kv_cache *cache, const struct plane *plane, const uint8_t *head,
                       size_t slot, uint8_t *encoded) {
    const uint8_t *numbers = head + plane->numbers + slot * plane->position_stride;
    size_t channels = cache->shape.key_size, stride = plane->channel_stride;
    if (plane->type->id != TYPE_Q8_0) {
        copy_numbers(encoded, plane->size, numbers, stride, channels, plane->size);
        return;
    }
    for (size_t i = 0; i < channels; i += Q8_VALUES, encoded += plane->type->block_bytes) {
        memcpy(encoded, head + scale_offset(plane, i, slot), Q8_SCALE_BYTES);
        copy_numbers(encoded + Q8_SCALE_BYTES, 1, numbers + i * stride, stride, Q8_VALUES, 1);
    }
}

/* In the canonical order. */
static uint8_t *nth_head(const struct kv_cache *cache, uint32_t page, size_t n) {
    return cache_head(cache, page, n / cache->shape.kv_heads, n % cache->shape.kv_heads);
}

void cpu_kv_cache_read(const struct kv_cache *cache, uint32_t page, size_t count, uint8_t *bytes) {
    size_t key_bytes = type_bytes(cache->keys.type, cache->shape.key_size);
    for (size_t slot = 0; slot < count; slot++) {
        for (size_t n = 0; n < cache->shape.layers * cache->shape.kv_heads; n++) {
            cache_load(cache, &cache->keys, nth_head(cache, page, n), slot, bytes);
            cache_load(cache, &cache->values, nth_head(cache, page, n), slot, bytes + key_bytes);
            bytes += key_bytes + type_bytes(cache->values.type, cache->shape.key_size);
        }
    }
}

void cpu_kv_cache_write(struct kv_cache *cache, uint32_t page, size_t count, const uint8_t *bytes) {
    size_t key_bytes = type_bytes(cache->keys.type, cache->shape.key_size);
    for (size_t slot = 0; slot < count; slot++) {
        for (size_t n = 0; n < cache->shape.layers * cache->shape.kv_heads; n++) {
            cache_store(cache, &cache->keys, nth_head(cache, page, n), slot, bytes);
            cache_store(cache, &cache->values, nth_head(cache, page, n), slot, bytes + key_bytes);
            bytes += key_bytes + type_bytes(cache->values.type, cache->shape.key_size);
        }
    }
}
