/* attention_traffic HEADS KV_HEADS TOKENS DEPTH THREADS
 * Plans one layer's attention for TOKENS after DEPTH others, with heads of 128, and runs nothing.
 * Prints its tasks, the megabytes of KV cache that they read, and the megabytes of spans' results
 * that one thread writes and another reads. */
#include "backend/cpu/attention/job.h"
#include "backend/cpu/cpu.h"

#include <stdio.h>

enum { HEADS = 1, KV_HEADS, TOKENS, DEPTH, THREADS, ARGUMENTS };

static void report(const struct cpu_attention_plan *plan) {
    const struct kv_layout *layout = &plan->cache->layout;
    const struct query_tile *tiles = (const void *)plan->query_tiles.data;
    size_t positions = 0, results = 0, group = layout->heads / layout->kv_heads;
    for (const struct query_tile *tile = tiles; tile < tiles + plan->query_tile_count; tile++) {
        positions += tile->segment->position + divide_up(tile->first + tile->count, group);
        results += tile->count * plan->shared_spans * layout->kv_heads;
    }
    printf("tasks: %zu\nKV cache: %.1f\nresults: %.1f\n",
           plan->query_tile_count * layout->kv_heads * max_size(plan->shared_spans, 1),
           (double)(positions * kv_position_bytes(layout)) / 1e6,
           (double)(2 * results * result_stride(plan->cache) * sizeof(float)) / 1e6);
}

int main(int argc, char **argv) {
    size_t sizes[ARGUMENTS];
    if (argc != ARGUMENTS)
        return 2;
    for (int i = HEADS; i < ARGUMENTS; i++)
        sizes[i] = strtoul(argv[i], NULL, 10);
    const struct kv_layout layout = {.layers = 1,
                                     .heads = sizes[HEADS],
                                     .kv_heads = sizes[KV_HEADS],
                                     .key_size = 128,
                                     .value_size = 128,
                                     .key_type = KV_I16,
                                     .value_type = KV_I16};
    const struct segment segment = {.count = sizes[TOKENS], .position = sizes[DEPTH]};
    const struct batch batch = {.count = segment.count, .segments = &segment, .segment_count = 1};
    quern_error error;
    struct pool *pool = pool_new((int)sizes[THREADS], &error);
    struct backend *backend = pool ? cpu_backend_new(pool, NULL, &error) : NULL;
    struct batch_needs needs = {
        .caches = {backend ? backend->kv_cache_new(backend, &layout, &error) : NULL}};
    bool ok = needs.caches[0] && backend->begin_batch(backend, &batch, &needs, &error);
    if (ok)
        report(cpu_of(backend)->plans);
    else
        fprintf(stderr, "%s\n", error.message);
    if (backend) {
        backend->kv_cache_free(needs.caches[0]);
        backend->free(backend);
    }
    pool_free(pool);
    return ok ? 0 : 1;
}
