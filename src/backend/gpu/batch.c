/* Plans a batch, and sends its arrays to the device in one copy. */
#include "backend/gpu/state.h"

#include <string.h>

#define MAX_SPLITS ((size_t)64)
/* Segments this short have too few queries to fill the larger attention kernel. */
#define GENERATING_TOKENS ((size_t)2)

/* The batch is laid out twice: first with no memory, to learn its size. */
struct layout {
    uint8_t *host, *device;
    size_t size;
};

/* Returns its place on the device. */
static const void *put(struct layout *layout, const void *bytes, size_t size) {
    size_t offset = layout->size;
    layout->size += size;
    if (layout->host && size)
        memcpy(layout->host + offset, bytes, size);
    return layout->device ? layout->device + offset : NULL;
}

static const void *start_array(struct layout *layout) {
    layout->size = round_up(layout->size, 16);
    return put(layout, NULL, 0);
}

static size_t end_page(const struct segment *segment) {
    return divide_up(segment->position + segment->count, PAGE_POSITIONS);
}

static void plan_attention(struct layout *layout, const struct batch *batch, size_t processors,
                           struct attention_plan *plan) {
    const struct kv_layout *shape = &plan->cache->shape;
    size_t longest = 0, pages = 0, group = shape->heads / shape->kv_heads;
    for (const struct segment *own = batch->segments; own < batch->segments + batch->segment_count;
         own++) {
        longest = max_size(longest, own->count);
        pages = max_size(pages, end_page(own) - first_visible_page(shape, own->position));
    }
    size_t size = plan->span_queries = longest <= GENERATING_TOKENS ? FEW_QUERIES : MANY_QUERIES;
    plan->spans = start_array(layout);
    plan->span_count = 0;
    for (size_t i = 0; i < batch->segment_count; i++) {
        size_t queries = batch->segments[i].count * group;
        for (size_t first = 0; first < queries; first += size, plan->span_count++)
            put(layout,
                &(struct query_span){(int)i, (int)first, (int)min_size(size, queries - first)},
                sizeof(struct query_span));
    }
    /* A power of two, so that a growing context seldom changes the step's launches. */
    size_t blocks = plan->span_count * shape->kv_heads * divide_up(shape->key_size, VALUE_SLICE);
    plan->splits = 1;
    while (plan->splits < min_size(pages, MAX_SPLITS) && blocks * plan->splits < 2 * processors)
        plan->splits *= 2;
}

/* Pages that the window has left may have been freed. */
static void put_pages(struct layout *layout, const struct kv_cache *cache, size_t index,
                      const struct segment *segment) {
    size_t first = first_visible_page(&cache->shape, segment->position);
    for (size_t i = 0; i < end_page(segment); i++) {
        const uint8_t *page = i < first ? NULL : cache->pages[segment->pages[index][i]];
        put(layout, (const void *)&page, sizeof page);
    }
}

/* The page tables grow as a sequence does, so they come last, where they move nothing else. */
static void put_segments(struct layout *layout, const struct batch *batch,
                         struct batch_plan *plan) {
    plan->segments = start_array(layout);
    struct layout table = *layout;
    layout->size += batch->segment_count * sizeof(struct gpu_segment);
    for (size_t i = 0; i < batch->segment_count; i++) {
        const struct segment *segment = &batch->segments[i];
        struct gpu_segment own = {.state = view_of(segment->state, 0),
                                  .first_row = (int)segment->first_row,
                                  .count = (int)segment->count,
                                  .position = (int)segment->position};
        for (size_t index = 0; index < MAX_KV_CACHES; index++) {
            if (!plan->attention[index].cache)
                continue;
            own.pages[index] = (uint8_t *const *)start_array(layout);
            put_pages(layout, plan->attention[index].cache, index, segment);
        }
        put(&table, &own, sizeof own);
    }
}

static void lay_out(struct gpu *gpu, const struct batch *batch, struct layout *layout) {
    struct batch_plan *plan = &gpu->batch;
    for (int lookup = 0; lookup < LOOKUPS; lookup++)
        plan->ids[lookup] = put(layout, batch->ids[lookup], batch->count * sizeof(int32_t));
    plan->output_rows = put(layout, batch->output_rows, batch->output_count * sizeof(uint32_t));
    plan->row_segments = start_array(layout);
    for (uint32_t i = 0; i < batch->segment_count; i++)
        for (size_t token = 0; token < batch->segments[i].count; token++)
            put(layout, &i, sizeof i);
    for (size_t index = 0; index < MAX_KV_CACHES; index++)
        if (plan->attention[index].cache)
            plan_attention(layout, batch, gpu->device.processors, &plan->attention[index]);
    put_segments(layout, batch, plan);
}

bool gpu_begin_batch(struct backend *backend, const struct batch *batch,
                     const struct batch_needs *needs, quern_error *error) {
    struct gpu *gpu = gpu_of(backend);
    if (!gpu_finish(backend, error))
        return false;
    size_t outputs = batch->output_count;
    gpu->batch = (struct batch_plan){.count = batch->count,
                                     .segment_count = batch->segment_count,
                                     .output_count = outputs,
                                     .outputs_move =
                                         outputs && batch->output_rows[outputs - 1] != outputs - 1};
    for (size_t index = 0; index < MAX_KV_CACHES; index++)
        gpu->batch.attention[index].cache = needs->caches[index];
    struct layout sizing = {0};
    lay_out(gpu, batch, &sizing);
    struct layout layout = {.host = mem_alloc(sizing.size, 1, error)};
    if (!layout.host)
        return false;
    layout.device = gpu_scratch(gpu, SCRATCH_BATCH, sizing.size);
    lay_out(gpu, batch, &layout);
    gpu_write(gpu, layout.device, layout.host, layout.size);
    free(layout.host);
    return gpu_report(gpu, error);
}
