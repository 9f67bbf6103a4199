/* Pages of keys and values. A page holds, for each layer and head, keys as [quad][position] and
 * values as [position][quad], so that neighbouring threads read neighbouring bytes of both. */
#include "backend/gpu/state.h"

#include <string.h>

#define SCALE_BYTES ((size_t)2)

static size_t number_bytes(const struct weight_type *type) {
    return type->id == TYPE_Q8_0 ? 1 : type->block_bytes;
}

/* Adds a plane to the end of a head. */
static struct gpu_plane add_plane(struct kv_cache *cache, const struct weight_type *type,
                                  bool keys) {
    size_t quad = 4 * number_bytes(type), start = cache->head_bytes;
    cache->head_bytes += PAGE_POSITIONS * type_bytes(type, 4 * cache->quads);
    return (struct gpu_plane){
        (int)type->id, (int)start, (int)(start + PAGE_POSITIONS * cache->quads * quad),
        (int)(keys ? quad : cache->quads * quad), (int)(keys ? PAGE_POSITIONS * quad : quad)};
}

struct kv_cache *gpu_kv_cache_new(struct backend *backend, const struct kv_layout *shape,
                                  quern_error *error) {
    struct kv_cache *cache = mem_alloc(1, sizeof *cache, error);
    if (!cache)
        return NULL;
    *cache = (struct kv_cache){gpu_of(backend), *shape, .quads = divide_up(shape->key_size, 4)};
    cache->keys = add_plane(cache, shape->key_type, true);
    cache->values = add_plane(cache, shape->value_type, false);
    cache->page_bytes = shape->layers * shape->kv_heads * cache->head_bytes;
    if ((cache->staging = pages_alloc(cache->page_bytes, error)))
        return cache;
    free(cache);
    return NULL;
}

void gpu_kv_cache_free(struct kv_cache *cache) {
    if (!cache)
        return;
    while (cache->page_count)
        gpu_release(cache->gpu, cache->pages[--cache->page_count]);
    pages_free(cache->staging, cache->page_bytes);
    free((void *)cache->pages);
    free(cache);
}

bool gpu_kv_cache_alloc_page(struct kv_cache *cache, uint32_t page, quern_error *error) {
    if (!mem_reserve((void *)&cache->pages, &cache->page_capacity, (size_t)page + 1,
                     sizeof *cache->pages, error))
        return false;
    while (cache->page_count <= page)
        cache->pages[cache->page_count++] = NULL;
    if (!cache->pages[page])
        cache->pages[page] = gpu_allocate(cache->gpu, cache->page_bytes, "the context");
    return gpu_report(cache->gpu, error);
}

void gpu_kv_cache_free_page(struct kv_cache *cache, uint32_t page) {
    gpu_release(cache->gpu, cache->pages[page]);
    cache->pages[page] = NULL;
}

void gpu_kv_cache_copy_page(struct kv_cache *cache, uint32_t to, uint32_t from) {
    gpu_copy(cache->gpu, cache->pages[to], cache->pages[from], cache->page_bytes);
}

/* Walks the canonical form, which it reads from `from` or else writes to `to`. */
struct conversion {
    const uint8_t *from;
    uint8_t *to;
};

static void exchange(struct conversion *conversion, uint8_t *staged, size_t size) {
    if (conversion->from) {
        memcpy(staged, conversion->from, size);
        conversion->from += size;
    } else if (conversion->to) {
        memcpy(conversion->to, staged, size);
        conversion->to += size;
    }
}

static void convert_head(struct conversion *conversion, const struct kv_cache *cache, bool keys,
                         uint8_t *head, size_t slot) {
    const struct weight_type *type = keys ? cache->shape.key_type : cache->shape.value_type;
    const struct gpu_plane *plane = keys ? &cache->keys : &cache->values;
    uint8_t *quad = head + plane->numbers + slot * (size_t)plane->position_stride;
    for (size_t channel = 0; channel < cache->shape.key_size; channel += 4) {
        if (type->id == TYPE_Q8_0 && channel % CHUNK == 0)
            exchange(conversion,
                     head + plane->scales + (channel / CHUNK * PAGE_POSITIONS + slot) * SCALE_BYTES,
                     SCALE_BYTES);
        exchange(conversion, quad + channel / 4 * (size_t)plane->quad_stride,
                 min_size(4, cache->shape.key_size - channel) * number_bytes(type));
    }
}

static void convert(struct conversion conversion, const struct kv_cache *cache, size_t count) {
    for (size_t slot = 0; slot < count; slot++) {
        for (size_t offset = 0; offset < cache->page_bytes; offset += cache->head_bytes) {
            convert_head(&conversion, cache, true, cache->staging + offset, slot);
            convert_head(&conversion, cache, false, cache->staging + offset, slot);
        }
    }
}

void gpu_kv_cache_read(const struct kv_cache *cache, uint32_t page, size_t count, uint8_t *bytes) {
    gpu_read(cache->gpu, cache->staging, cache->pages[page], cache->page_bytes);
    convert((struct conversion){.to = bytes}, cache, count);
}

void gpu_kv_cache_write(struct kv_cache *cache, uint32_t page, size_t count, const uint8_t *bytes) {
    memset(cache->staging, 0, cache->page_bytes);
    convert((struct conversion){.from = bytes}, cache, count);
    gpu_write(cache->gpu, cache->pages[page], cache->staging, cache->page_bytes);
}
