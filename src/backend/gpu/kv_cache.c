/* A KV cache's pages on the device. */
#include "backend/gpu/state.h"

/* With groups of four channels, neighbouring threads read neighbouring bytes of keys and values. */
struct kv_cache *gpu_kv_cache_new(struct backend *backend, const struct kv_layout *layout,
                                  quern_error *error) {
    struct kv_arrangement arrangement = {.group_channels = 4, .value_padding = 4};
    struct kv_cache *cache = kv_cache_create(backend, layout, arrangement, error);
    if (cache && (cache->staging = pages_alloc(cache->page_bytes, error)))
        return cache;
    kv_cache_destroy(cache);
    return NULL;
}

bool gpu_kv_cache_alloc_page(struct kv_cache *cache, uint32_t page, quern_error *error) {
    struct gpu *gpu = gpu_of(cache->backend);
    if (!kv_cache_list_page(cache, page, error))
        return false;
    if (!cache->pages[page])
        cache->pages[page] = gpu_allocate(gpu, cache->page_bytes, "the context");
    return gpu_report(gpu, error);
}

void gpu_kv_cache_free_page(struct kv_cache *cache, uint32_t page) {
    gpu_release(gpu_of(cache->backend), cache->pages[page]);
    cache->pages[page] = NULL;
}

void gpu_kv_cache_copy_page(struct kv_cache *cache, uint32_t to, uint32_t from) {
    gpu_copy(gpu_of(cache->backend), cache->pages[to], cache->pages[from], cache->page_bytes);
}

void gpu_kv_cache_read(const struct kv_cache *cache, uint32_t page, size_t count, uint8_t *bytes) {
    gpu_read(gpu_of(cache->backend), cache->staging, cache->pages[page], cache->page_bytes);
    kv_page_read(cache, page, count, bytes);
}

void gpu_kv_cache_write(struct kv_cache *cache, uint32_t page, size_t count, const uint8_t *bytes) {
    memset(cache->staging, 0, cache->page_bytes);
    kv_page_write(cache, page, count, bytes);
    gpu_write(gpu_of(cache->backend), cache->pages[page], cache->staging, cache->page_bytes);
}
