/* Pages of keys and values. */
#include "backend/cpu/state.h"

#include <string.h>

struct cache *cpu_cache_new(struct backend *backend, const struct cache_shape *shape,
                            quern_error *error) {
    (void)backend;
    struct cache *cache = mem_alloc(1, sizeof *cache, error);
    if (!cache)
        return NULL;
    cache->shape = *shape;
    cache->key_size = shape->key_type->block_bytes;
    cache->value_size = shape->value_type->block_bytes;
    cache->padded_head = round_up(shape->head_size, 16);
    cache->key_bytes = PAGE_POSITIONS * shape->head_size * cache->key_size;
    cache->head_bytes = cache->key_bytes + PAGE_POSITIONS * cache->padded_head * cache->value_size;
    cache->page_bytes = shape->layers * shape->kv_heads * cache->head_bytes;
    return cache;
}

void cpu_cache_free(struct cache *cache) {
    if (!cache)
        return;
    for (size_t i = 0; i < cache->page_count; i++)
        pages_free(cache->pages[i], cache->page_bytes);
    free(cache->pages);
    free(cache);
}

bool cpu_cache_add_page(struct cache *cache, quern_error *error) {
    if (!mem_reserve(&cache->pages, &cache->page_capacity, cache->page_count + 1,
                     sizeof *cache->pages, error))
        return false;
    uint8_t *page = pages_alloc(cache->page_bytes, error);
    if (page)
        cache->pages[cache->page_count++] = page;
    return page != NULL;
}

void cpu_cache_copy_page(struct cache *cache, uint32_t to, uint32_t from) {
    memcpy(cache->pages[to], cache->pages[from], cache->page_bytes);
}

/* Copies a key's channels, of 2 or 4 bytes, between two strides. */
static void copy_channels(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride,
                          size_t count, size_t size) {
    if (size == 2)
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 2);
    else
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 4);
}

static size_t value_offset(const struct cache *cache, size_t slot) {
    return cache->key_bytes + slot * cache->padded_head * cache->value_size;
}

void cache_store(const struct cache *cache, uint8_t *head, size_t slot, const uint8_t *key,
                 const uint8_t *value) {
    size_t size = cache->key_size, channels = cache->shape.head_size;
    copy_channels(head + slot * size, PAGE_POSITIONS * size, key, size, channels, size);
    memcpy(head + value_offset(cache, slot), value, channels * cache->value_size);
}

void cpu_cache_read(const struct cache *cache, uint32_t page, size_t count, uint8_t *bytes) {
    size_t size = cache->key_size, channels = cache->shape.head_size;
    for (size_t slot = 0; slot < count; slot++) {
        for (size_t offset = 0; offset < cache->page_bytes; offset += cache->head_bytes) {
            const uint8_t *head = cache->pages[page] + offset;
            copy_channels(bytes, size, head + slot * size, PAGE_POSITIONS * size, channels, size);
            memcpy(bytes + channels * size, head + value_offset(cache, slot),
                   channels * cache->value_size);
            bytes += channels * (size + cache->value_size);
        }
    }
}

void cpu_cache_write(struct cache *cache, uint32_t page, size_t count, const uint8_t *bytes) {
    size_t channels = cache->shape.head_size;
    for (size_t slot = 0; slot < count; slot++) {
        for (size_t offset = 0; offset < cache->page_bytes; offset += cache->head_bytes) {
            cache_store(cache, cache->pages[page] + offset, slot, bytes,
                        bytes + channels * cache->key_size);
            bytes += channels * (cache->key_size + cache->value_size);
        }
    }
}
