#include "engine/memory/pages.h"

#include "base/memory.h"
#include "engine/pipeline/ranks.h"

size_t pages_used(const struct page_pool *pool) {
    size_t count = 0;
    for (size_t i = 0; i < pool->count; i++)
        count += pool->users[i] > 0;
    return count;
}

static bool take_page(struct page_pool *pool, uint32_t *page, quern_error *error) {
    if (pool->spare_count) {
        *page = pool->spares[--pool->spare_count];
        pool->users[*page] = 1;
        return true;
    }
    size_t index = pool->first_free;
    while (index < pool->count && pool->users[index])
        index++;
    struct memory_op op = {.kind = ALLOC_PAGE, .which = pool->cache, .target = (uint32_t)index};
    if (!mem_reserve(&pool->users, &pool->capacity, index + 1, sizeof *pool->users, error) ||
        !ranks_apply(pool->runner, op, error))
        return FAIL_IN(error, "cannot grow the cache past %zu tokens",
                       pages_used(pool) * PAGE_POSITIONS * max_size(pool->layout.ratio, 1));
    pool->count = max_size(pool->count, index + 1);
    pool->users[index] = 1;
    pool->first_free = index + 1;
    *page = (uint32_t)index;
    return true;
}

static void free_page(struct page_pool *pool, uint32_t page) {
    /* If this fails, a pipeline rank keeps the memory for the page's next use. */
    ranks_apply(pool->runner,
                (struct memory_op){.kind = FREE_PAGE, .which = pool->cache, .target = page}, NULL);
    pool->first_free = min_size(pool->first_free, page);
}

static void release_page(struct page_pool *pool, uint32_t page) {
    if (--pool->users[page])
        return;
    if (pool->spare_count < MAX_SPARE_PAGES)
        pool->spares[pool->spare_count++] = page;
    else
        free_page(pool, page);
}

void pages_free_spares(struct page_pool *pool) {
    while (pool->spare_count)
        free_page(pool, pool->spares[--pool->spare_count]);
}

/* A shared page is copied before it is written. */
static bool own_page(struct page_pool *pool, uint32_t *page, quern_error *error) {
    uint32_t shared = *page, copy;
    if (pool->users[shared] == 1)
        return true;
    if (!take_page(pool, &copy, error))
        return false;
    bool ok =
        ranks_apply(pool->runner,
                    (struct memory_op){
                        .kind = COPY_PAGE, .which = pool->cache, .target = copy, .source = shared},
                    error);
    *page = ok ? copy : shared;
    release_page(pool, ok ? shared : copy);
    return ok;
}

bool pages_reserve(struct page_pool *pool, struct page_table *table, size_t count, size_t more,
                   quern_error *error) {
    size_t entries = kv_entries(&pool->layout, count + more),
           end = divide_up(entries, PAGE_POSITIONS);
    count = kv_entries(&pool->layout, count);
    if (count == entries)
        return true;
    if (!mem_reserve(&table->pages, &table->capacity, end, sizeof *table->pages, error) ||
        (count % PAGE_POSITIONS && !own_page(pool, &table->pages[count / PAGE_POSITIONS], error)))
        return false;
    for (; table->end < end; table->end++)
        if (!take_page(pool, &table->pages[table->end], error))
            return false;
    return true;
}

bool pages_share(struct page_pool *pool, struct page_table *copy, const struct page_table *table,
                 quern_error *error) {
    if (!mem_reserve(&copy->pages, &copy->capacity, table->end, sizeof *copy->pages, error))
        return false;
    for (copy->end = copy->first = table->first; copy->end < table->end; copy->end++) {
        copy->pages[copy->end] = table->pages[copy->end];
        pool->users[copy->pages[copy->end]]++;
    }
    return true;
}

void pages_keep(struct page_pool *pool, struct page_table *table, size_t first, size_t count) {
    count = kv_entries(&pool->layout, count);
    while (table->end > max_size(table->first, divide_up(count, PAGE_POSITIONS)))
        release_page(pool, table->pages[--table->end]);
    while (table->first < min_size(first, table->end))
        release_page(pool, table->pages[table->first++]);
    if (!count)
        table->first = table->end = 0;
}
