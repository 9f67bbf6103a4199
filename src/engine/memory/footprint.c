#include "engine/memory/footprint.h"

#include "engine/memory/journal.h"

static size_t host_layers(const quern_context *context, size_t cache) {
    return context->model->weights[HOST].slots[cache].count;
}

static uint64_t page_bytes(const quern_context *context, const struct page_pool *pool) {
    struct kv_layout layout = pool->layout;
    layout.layers = host_layers(context, pool->cache);
    return (uint64_t)kv_position_bytes(&layout) * PAGE_POSITIONS;
}

static size_t pages_for(const struct page_pool *pool, size_t count) {
    return divide_up(kv_entries(&pool->layout, count), PAGE_POSITIONS);
}

uint64_t rows_footprint(size_t rows, size_t width) {
    return (uint64_t)rows * width * sizeof(float);
}

static uint64_t state_footprint(const quern_context *context) {
    return rows_footprint(host_layers(context, RECURRENT), context->model->config.recurrent_floats);
}

/* A sequence's hidden rows that its MTP head has not read. */
static uint64_t unread_footprint(const quern_context *context) {
    const quern_context *head = context->mtp.head;
    return head ? rows_footprint(MAX_UNREAD_ROWS, head->model->config.mtp.hidden_width) : 0;
}

uint64_t fork_footprint(const quern_context *context) {
    const quern_context *head = context->mtp.head;
    return state_footprint(context) + unread_footprint(context) +
           (head ? state_footprint(head) : 0);
}

uint64_t context_footprint(const quern_context *context) {
    const struct forward *forward = &context->runner.forward;
    uint64_t bytes = rows_footprint(forward->output_capacity, forward->output_width) +
                     journal_bytes(context, forward->devices[HOST].journal_capacity);
    for (const struct page_pool *pool = context->pools; pool < context->pools + context->pool_count;
         pool++)
        bytes += (pages_used(pool) + pool->spare_count) * page_bytes(context, pool);
    for (size_t i = 0; i < context->state_count; i++)
        bytes += context->states[i] ? state_footprint(context) : 0;
    return bytes + (context->mtp.head ? context_footprint(context->mtp.head) +
                                            context->mtp.tracks * unread_footprint(context)
                                      : 0);
}

void context_trim(quern_context *context) {
    for (size_t i = 0; i < context->pool_count; i++)
        pages_free_spares(&context->pools[i]);
    journal_release(context);
    if (context->mtp.head)
        context_trim(context->mtp.head);
    context->result_count = 0;
    if (context->runner.forward.output_capacity)
        runner_reserve_results(&context->runner, 0, 0, NULL);
}

uint64_t sequence_footprint(const quern_context *context, size_t count, size_t shared,
                            size_t pending) {
    uint64_t bytes = state_footprint(context);
    if (context->mtp.head)
        bytes += unread_footprint(context) +
                 sequence_footprint(context->mtp.head, count,
                                    shared - min_size(shared, MAX_UNREAD_ROWS + 1), pending);
    for (const struct page_pool *pool = context->pools; pool < context->pools + context->pool_count;
         pool++) {
        size_t pages = pages_for(pool, count), window = pool->layout.window;
        /* A window starts and ends within a page, and has another to go back by. */
        if (window)
            pages = min_size(pages,
                             pages_for(pool, window + min_size(pending, context->micro_batch)) + 2);
        else
            pages -= kv_entries(&pool->layout, shared) / PAGE_POSITIONS;
        bytes += pages * page_bytes(context, pool);
    }
    return bytes;
}

static uint64_t track_growth(const quern_sequence *sequence, size_t more) {
    const struct mtp_track *track = &sequence->mtp;
    size_t unread = track->row_count + more;
    return (track->rows ? 0 : unread_footprint(sequence->context)) +
           (track->sequence ? sequence_growth(track->sequence, unread)
                            : sequence_footprint(sequence->context->mtp.head, unread, 0, unread));
}

uint64_t sequence_growth(const quern_sequence *sequence, size_t more) {
    const quern_context *context = sequence->context;
    uint64_t bytes = sequence->state ? 0 : state_footprint(context);
    if (context->mtp.head)
        bytes += track_growth(sequence, more);
    for (size_t i = 0; i < context->pool_count; i++) {
        const struct page_pool *pool = &context->pools[i];
        const struct page_table *table = &sequence->tables[i];
        size_t end = max_size(table->end, pages_for(pool, sequence->count + more));
        bool copies = kv_entries(&pool->layout, sequence->count) % PAGE_POSITIONS &&
                      pool->users[table->pages[table->end - 1]] > 1;
        bytes += (end - table->end + copies) * page_bytes(context, pool);
    }
    return bytes;
}

size_t sequences_overlap(const quern_sequence *a, const quern_sequence *b) {
    size_t overlap = 0;
    bool has_pages = false;
    for (size_t i = 0; i < a->context->pool_count; i++) {
        const struct kv_layout *layout = &a->context->pools[i].layout;
        if (layout->window)
            continue;
        /* Forks part for good, so the pages that they share come first. */
        size_t same = 0, end = min_size(a->tables[i].end, b->tables[i].end);
        while (same < end) {
            size_t middle = (same + end) / 2;
            if (a->tables[i].pages[middle] == b->tables[i].pages[middle])
                same = middle + 1;
            else
                end = middle;
        }
        overlap = max_size(overlap, same * PAGE_POSITIONS * max_size(layout->ratio, 1));
        has_pages = true;
    }
    /* A model that keeps nothing for early tokens loses nothing by counting them once. */
    return has_pages ? min_size(overlap, min_size(a->count, b->count))
                     : shared_prefix(sequence_content(a), sequence_content(b));
}
