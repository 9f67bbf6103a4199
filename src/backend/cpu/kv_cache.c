/* A KV cache's pages in the host's memory. */
#include "backend/cpu/state.h"

#include "os/memory.h"

/* From this size on, a page comes straight from the system: malloc would not give it back. */
#define MIN_MAPPED_BYTES ((size_t)64 << 10)

/* Heads come first because threads share them out, so that a head tends to lie on its thread's
 * NUMA node. */
struct kv_cache *cpu_kv_cache_new(struct backend *backend, const struct kv_layout *layout,
                                  quern_error *error) {
    struct kv_arrangement arrangement = {
        .group_channels = 1, .value_padding = 16, .heads_first = true};
    return kv_cache_create(backend, layout, arrangement, error);
}

bool cpu_kv_cache_alloc_page(struct kv_cache *cache, uint32_t page, quern_error *error) {
    size_t size = cache->page_bytes;
    if (!kv_cache_list_page(cache, page, error))
        return false;
    if (!cache->pages[page])
        cache->pages[page] = size < MIN_MAPPED_BYTES ? pages_alloc(size, NULL) : os_map_pages(size);
    if (!cache->pages[page])
        error_shortage(error, "out of memory: could not get %.1f MB", (double)size / 1e6);
    return cache->pages[page] != NULL;
}

void cpu_kv_cache_free_page(struct kv_cache *cache, uint32_t page) {
    if (cache->page_bytes < MIN_MAPPED_BYTES)
        pages_free(cache->pages[page], cache->page_bytes);
    else
        os_unmap_pages(cache->pages[page], cache->page_bytes);
    cache->pages[page] = NULL;
}

void cpu_kv_cache_copy_page(struct kv_cache *cache, uint32_t to, uint32_t from) {
    memcpy(cache->pages[to], cache->pages[from], cache->page_bytes);
}
