/* Which of a KV cache's pages are in use, and which of them a sequence holds. */
#ifndef QUERN_ENGINE_MEMORY_PAGES_H
#define QUERN_ENGINE_MEMORY_PAGES_H

#include "engine/runner.h"

/* A pool keeps the memory of this many unused pages, so that a sliding window or a chat's turns
 * do not free and allocate at every step. */
#define MAX_SPARE_PAGES 16

struct page_pool {
    struct runner *runner;
    uint32_t cache;
    struct kv_layout layout;
    uint32_t *users; /* how many tables hold each page */
    size_t count, capacity;
    size_t first_free;                /* none before it is free, but for spare ones */
    uint32_t spares[MAX_SPARE_PAGES]; /* unused pages that still have memory */
    size_t spare_count;
};

/* Holds pages[first] to pages[end - 1]. Start from {0}. */
struct page_table {
    uint32_t *pages;
    size_t first, end, capacity;
};

size_t pages_used(const struct page_pool *pool);
void pages_free_spares(struct page_pool *pool);

/* Gives a table of `count` positions room for `more`, in pages that it shares with no other. */
bool pages_reserve(struct page_pool *pool, struct page_table *table, size_t count, size_t more,
                   quern_error *error);
/* Makes an empty table hold the same pages as another. */
bool pages_share(struct page_pool *pool, struct page_table *copy, const struct page_table *table,
                 quern_error *error);
/* Releases the pages past `count` positions, and those before page `first`. */
void pages_keep(struct page_pool *pool, struct page_table *table, size_t first, size_t count);

#endif
