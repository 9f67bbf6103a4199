/* A KV cache's pages in the host's memory. */
#include "backend/cpu/state.h"

#include "backend/cpu/cpu.h"

#include "os/memory.h"

/* Heads come first because threads share them out, so that a head tends to lie on its thread's
 * NUMA node. */
struct kv_cache *cpu_kv_cache_new(struct backend *backend, const struct kv_layout *layout,
                                  quern_error *error) {
    struct kv_arrangement arrangement = {
        .group_channels = 1, .value_padding = 16, .heads_first = true, .pairs_integers = true};
    return kv_cache_create(backend, layout, arrangement, error);
}

bool cpu_kv_cache_alloc_page(struct kv_cache *cache, uint32_t page, quern_error *error) {
    if (!kv_cache_list_page(cache, page, error))
        return false;
    if (!cache->pages[page])
        cache->pages[page] = pages_alloc(cache->page_bytes, error);
    return cache->pages[page] != NULL;
}

void cpu_kv_cache_free_page(struct kv_cache *cache, uint32_t page) {
    /* A small page is from malloc, which would keep its memory. */
    os_discard_pages(cache->pages[page], cache->page_bytes);
    pages_free(cache->pages[page], cache->page_bytes);
    cache->pages[page] = NULL;
}

void cpu_kv_cache_copy_page(struct kv_cache *cache, uint32_t to, uint32_t from) {
    memcpy(cache->pages[to], cache->pages[from], cache->page_bytes);
}

void cpu_kv_cache_borrow(struct kv_cache *cache, const struct kv_cache *lender) {
    cache->pages = lender ? lender->pages : NULL;
    cache->page_count = lender ? lender->page_count : 0;
    if (lender) {
        cache->layer_stride = lender->layer_stride;
        cache->head_stride = lender->head_stride;
    }
}
