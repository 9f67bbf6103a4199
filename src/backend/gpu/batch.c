/* Plans a batch, and sends its arrays to the device in one copy. */
#include "backend/gpu/state.h"

#define MAX_SPLITS ((size_t)64)
/* Segments this short have too few queries to fill the larger attention kernel. */
#define GENERATING_TOKENS ((size_t)2)

/* The batch is laid out twice: first with no memory, to learn its size. */
struct batch_writer {
    uint8_t *host, *device;
    size_t size;
};

/* Returns its place on the device. */
static const void *put(struct batch_writer *writer, const void *bytes, size_t size) {
    size_t offset = writer->size;
    writer->size += size;
    if (writer->host && size)
        memcpy(writer->host + offset, bytes, size);
    return writer->device ? writer->device + offset : NULL;
}

static const void *start_array(struct batch_writer *writer) {
    writer->size = round_up(writer->size, 16);
    return put(writer, NULL, 0);
}

static size_t end_page(const struct segment *segment) {
    return divide_up(segment->position + segment->count, PAGE_POSITIONS);
}

static void plan_attention(struct batch_writer *writer, const struct batch *batch,
                           size_t processors, struct gpu_attention_plan *plan) {
    const struct kv_layout *layout = &plan->cache->layout;
    size_t longest = 0, pages = 0, group = layout->heads / layout->kv_heads;
    for (const struct segment *own = batch->segments; own < batch->segments + batch->segment_count;
         own++) {
        longest = max_size(longest, own->count);
        pages = max_size(pages, end_page(own) - first_visible_page(layout, own->position));
    }
    size_t size = plan->span_queries = longest <= GENERATING_TOKENS ? FEW_QUERIES : MANY_QUERIES;
    plan->spans = start_array(writer);
    plan->span_count = 0;
    for (size_t i = 0; i < batch->segment_count; i++) {
        size_t queries = batch->segments[i].count * group;
        for (size_t first = 0; first < queries; first += size, plan->span_count++)
            put(writer,
                &(struct query_span){(int)i, (int)first, (int)min_size(size, queries - first)},
                sizeof(struct query_span));
    }
    /* A power of two, so that a growing context seldom changes the step's launches. */
    size_t blocks =
        plan->span_count * layout->kv_heads * divide_up(layout->value_size, VALUE_SLICE);
    plan->splits = 1;
    while (plan->splits < min_size(pages, MAX_SPLITS) && blocks * plan->splits < 2 * processors)
        plan->splits *= 2;
}

/* Pages that the window has left may have been freed. */
static void put_pages(struct batch_writer *writer, const struct kv_cache *cache, size_t index,
                      const struct segment *segment) {
    size_t first = first_visible_page(&cache->layout, segment->position);
    for (size_t i = 0; i < end_page(segment); i++) {
        const uint8_t *page = i < first ? NULL : cache->pages[segment->pages[index][i]];
        put(writer, (const void *)&page, sizeof page);
    }
}

/* The page tables grow as a sequence does, so they come last, where they move nothing else. */
static void put_segments(struct batch_writer *writer, const struct batch *batch,
                         struct batch_plan *plan) {
    plan->segments = start_array(writer);
    struct batch_writer table = *writer;
    writer->size += batch->segment_count * sizeof(struct gpu_segment);
    for (size_t i = 0; i < batch->segment_count; i++) {
        const struct segment *segment = &batch->segments[i];
        struct gpu_segment own = {.state = view_of(segment->state, 0),
                                  .first_row = (int)segment->first_row,
                                  .count = (int)segment->count,
                                  .position = (int)segment->position,
                                  .is_block = segment->block_end != 0};
        for (size_t index = 0; index < MAX_KV_CACHES; index++) {
            if (!plan->attention[index].cache)
                continue;
            own.pages[index] = (uint8_t *const *)start_array(writer);
            put_pages(writer, plan->attention[index].cache, index, segment);
        }
        put(&table, &own, sizeof own);
    }
}

static void lay_out(struct gpu *gpu, const struct batch *batch, struct batch_writer *writer) {
    struct batch_plan *plan = &gpu->batch;
    for (int lookup = 0; lookup < LOOKUP_EARLIER; lookup++)
        plan->ids[lookup] = put(writer, batch->ids[lookup], batch->count * sizeof(int32_t));
    plan->output_rows = put(writer, batch->output_rows, batch->output_count * sizeof(uint32_t));
    plan->row_segments = start_array(writer);
    for (uint32_t i = 0; i < batch->segment_count; i++)
        for (size_t token = 0; token < batch->segments[i].count; token++)
            put(writer, &i, sizeof i);
    for (size_t index = 0; index < MAX_KV_CACHES; index++)
        if (plan->attention[index].cache)
            plan_attention(writer, batch, gpu->device.processors, &plan->attention[index]);
    put_segments(writer, batch, plan);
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
    struct batch_writer sizing = {0};
    lay_out(gpu, batch, &sizing);
    struct batch_writer writer = {.host = mem_alloc(sizing.size, 1, error)};
    if (!writer.host)
        return false;
    writer.device = gpu_scratch(gpu, SCRATCH_BATCH, sizing.size);
    lay_out(gpu, batch, &writer);
    gpu_write(gpu, writer.device, writer.host, writer.size);
    free(writer.host);
    return gpu_report(gpu, error);
}
