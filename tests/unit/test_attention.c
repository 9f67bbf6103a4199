/* A back end's attention against plain double-precision arithmetic. It tests the first GPU if
 * QUERN_GPU_PLUGIN is set, and otherwise the CPU. */
#include "backend/cpu/cpu.h"
#include "backend/gpu/gpu.h"
#include "backend/plugin.h"
#include "base/memory.h"
#include "tiny_model.h"

#include <math.h>

/* The batches are a prompt, and then single tokens whose positions threads share out. */
enum { PROMPT = 258, TOKENS = PROMPT + 2, PAGES = 5, LAYERS = 2, ROW_WIDTH = 1024 };
static const uint32_t page_table[PAGES] = {3, 0, 6, 1, 4};
static uint32_t live_pages[MAX_KV_CACHES][PAGES]; /* the same, with NO_PAGE for those freed */
#define NO_PAGE UINT32_MAX

struct layer {
    size_t cache, heads, kv_heads, key_size, value_size, window;
    enum kv_type key_type, value_type;
    bool gated;
};

struct inputs {
    float queries[TOKENS][ROW_WIDTH], keys[TOKENS][ROW_WIDTH], values[TOKENS][ROW_WIDTH];
};

/* Whole 128ths, which F16 holds exactly. */
static void fill(float rows[TOKENS][ROW_WIDTH], uint64_t seed) {
    for (size_t token = 0; token < TOKENS; token++) {
        for (size_t i = 0; i < ROW_WIDTH; i++) {
            int drawn = (int)(next_random(&seed) >> 8);
            rows[token][i] = (float)(drawn % 255 - 127) / 128;
        }
    }
}

/* Results are at most 1, and a float's last bit there is 1e-7. int16 must stay within F16's last
 * bit. q8_0's step is 1/127, and these scores, of up to 8 or so, multiply a key's error. */
static double tolerance_of(enum kv_type type) {
    return type == KV_Q8 ? 1.0 / 16 : type == KV_I16 ? 1.0 / 1024 : 1e-5;
}

static size_t query_size(const struct layer *layer) {
    return layer->key_size + (layer->gated ? layer->value_size : 0);
}

static float scale_of(const struct layer *layer) {
    return 6 / sqrtf((float)layer->key_size);
}

static void assert_head(const struct layer *layer, const struct inputs *in, size_t token,
                        size_t head, const float *result) {
    const float *query = in->queries[token] + head * query_size(layer);
    size_t kv_head = head / (layer->heads / layer->kv_heads);
    size_t first = layer->window && token >= layer->window ? token + 1 - layer->window : 0;
    double tolerance = fmax(tolerance_of(layer->key_type), tolerance_of(layer->value_type));
    double sums[ROW_WIDTH] = {0}, total = 0;
    for (size_t position = first; position <= token; position++) {
        double score = 0;
        for (size_t i = 0; i < layer->key_size; i++)
            score += (double)query[i] * in->keys[position][kv_head * layer->key_size + i];
        double weight = exp(score * scale_of(layer));
        total += weight;
        for (size_t i = 0; i < layer->value_size; i++)
            sums[i] += weight * in->values[position][kv_head * layer->value_size + i];
    }
    for (size_t i = 0; i < layer->value_size; i++) {
        double gate = layer->gated ? 1 / (1 + exp(-(double)query[layer->key_size + i])) : 1;
        if (!(fabs(result[i] - gate * sums[i] / total) < tolerance))
            fail_msg("cache %zu, token %zu, head %zu, channel %zu: %g is not %g", layer->cache,
                     token, head, i, result[i], gate * sums[i] / total);
    }
}

static struct rows *rows_of(struct backend *backend, float (*values)[ROW_WIDTH], size_t count,
                            size_t width) {
    struct rows *rows = backend->rows_new(backend, count, width, &error);
    assert_ok(rows);
    for (size_t row = 0; row < count; row++)
        backend->rows_write(rows, row, values[row]);
    return rows;
}

static struct kv_layout layout_of(const struct layer *layer) {
    return (struct kv_layout){.layers = LAYERS,
                              .heads = layer->heads,
                              .kv_heads = layer->kv_heads,
                              .key_size = layer->key_size,
                              .value_size = layer->value_size,
                              .window = layer->window,
                              .key_type = layer->key_type,
                              .value_type = layer->value_type};
}

/* Frees the pages that the token at `position` no longer sees. */
static void slide_window(struct backend *backend, struct kv_cache *cache, const struct layer *layer,
                         size_t position) {
    struct kv_layout layout = layout_of(layer);
    uint32_t *pages = live_pages[layer->cache];
    for (size_t i = 0; i < first_visible_page(&layout, position); i++) {
        if (pages[i] != NO_PAGE)
            backend->kv_cache_free_page(cache, pages[i]);
        pages[i] = NO_PAGE;
    }
}

static void attend(struct backend *backend, struct kv_cache *cache, const struct layer *layer,
                   struct inputs *in, size_t first, size_t count) {
    struct rows *rows[] = {
        rows_of(backend, in->queries + first, count, layer->heads * query_size(layer)),
        rows_of(backend, in->keys + first, count, layer->kv_heads * layer->key_size),
        rows_of(backend, in->values + first, count, layer->kv_heads * layer->value_size),
        rows_of(backend, in->values, count, layer->heads * layer->value_size)};
    backend->attend(backend, &(struct attention){.queries = rows[0],
                                                 .keys = rows[1],
                                                 .values = rows[2],
                                                 .gated = layer->gated,
                                                 .cache = layer->cache,
                                                 .layer = LAYERS - 1,
                                                 .scale = scale_of(layer),
                                                 .out = rows[3]});
    /* Before any read, so that a GPU has the launches that need those pages still queued. */
    slide_window(backend, cache, layer, first + count);
    for (size_t row = 0; row < count; row++)
        for (size_t head = 0; head < layer->heads; head++)
            assert_head(layer, in, first + row, head,
                        backend->rows_read(rows[3], row) + head * layer->value_size);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        backend->rows_free(rows[i]);
}

/* Returns the end of the head. */
static const uint8_t *assert_stored(enum kv_type type, const uint8_t *bytes, size_t size,
                                    const float *wanted) {
    float found[ROW_WIDTH];
    kv_decode(type, bytes, size, found);
    for (size_t i = 0; i < size; i++)
        assert_true(fabsf(found[i] - wanted[i]) <= (kv_is_integer(type) ? tolerance_of(type) : 0));
    return bytes + kv_head_bytes(type, size);
}

/* Checks the last full page's canonical form, and writes it back into fresh memory. */
static void reload_page(struct backend *backend, struct kv_cache *cache, const struct layer *layer,
                        const struct inputs *in) {
    enum { INDEX = PROMPT / PAGE_POSITIONS - 1, FIRST = INDEX * PAGE_POSITIONS };
    struct kv_layout layout = layout_of(layer);
    size_t size = kv_position_bytes(&layout);
    uint8_t *bytes = test_malloc(PAGE_POSITIONS * size);
    backend->kv_cache_read(cache, page_table[INDEX], PAGE_POSITIONS, bytes);
    for (size_t position = 0; position < PAGE_POSITIONS; position++) {
        const uint8_t *next = bytes + position * size + (LAYERS - 1) * (size / LAYERS);
        for (size_t head = 0; head < layer->kv_heads; head++) {
            next = assert_stored(layout.key_type, next, layer->key_size,
                                 in->keys[FIRST + position] + head * layer->key_size);
            next = assert_stored(layout.value_type, next, layer->value_size,
                                 in->values[FIRST + position] + head * layer->value_size);
        }
    }
    backend->kv_cache_free_page(cache, page_table[INDEX]);
    assert_ok(backend->kv_cache_alloc_page(cache, page_table[INDEX], &error));
    backend->kv_cache_write(cache, page_table[INDEX], PAGE_POSITIONS, bytes);
    test_free(bytes);
}

static struct backend *open_backend(struct pool *pool) {
    struct device devices[MAX_DEVICES];
    if (!getenv("QUERN_GPU_PLUGIN"))
        return cpu_backend_new(pool, NULL, &error);
    assert_ok(devices_list(devices, &error));
    print_message("on %s\n", devices->name);
    return gpu_backend_new(devices, pool, &error);
}

/* Each layer has a cache and inputs of its own, and all share the batches. */
static void assert_agrees(const struct layer *layers, size_t count) {
    struct pool *pool = pool_new(2, &error);
    assert_ok(pool);
    struct backend *backend = open_backend(pool);
    assert_ok(backend);
    static struct inputs inputs[MAX_KV_CACHES];
    assert_in_range(count, 1, COUNT_OF(inputs));
    struct batch_needs needs = {0};
    struct segment segment = {.count = PROMPT};
    for (size_t i = 0; i < count; i++) {
        fill(inputs[i].queries, 3 * i);
        fill(inputs[i].keys, 3 * i + 1);
        fill(inputs[i].values, 3 * i + 2);
        struct kv_layout layout = layout_of(&layers[i]);
        struct kv_cache *cache = backend->kv_cache_new(backend, &layout, &error);
        assert_ok(cache);
        for (size_t page = 0; page < PAGES; page++)
            assert_ok(backend->kv_cache_alloc_page(cache, page_table[page], &error));
        needs.caches[layers[i].cache] = cache;
        segment.pages[layers[i].cache] =
            memcpy(live_pages[layers[i].cache], page_table, sizeof page_table);
    }
    static const int32_t ids[PROMPT];
    for (; segment.position < TOKENS; segment.position += segment.count, segment.count = 1) {
        struct batch batch = {.count = segment.count,
                              .ids = {ids, ids, ids},
                              .segments = &segment,
                              .segment_count = 1};
        assert_ok(backend->begin_batch(backend, &batch, &needs, &error));
        for (size_t i = 0; i < count; i++) {
            struct kv_cache *cache = needs.caches[layers[i].cache];
            attend(backend, cache, &layers[i], &inputs[i], segment.position, segment.count);
            reload_page(backend, cache, &layers[i], &inputs[i]);
        }
    }
    assert_ok(backend->finish(backend, &error));
    for (size_t i = 0; i < MAX_KV_CACHES; i++)
        backend->kv_cache_free(needs.caches[i]);
    backend->free(backend);
    pool_free(pool);
}

static const enum kv_type cache_types[] = {KV_F32, KV_F16, KV_I16, KV_Q8};

static void values_may_be_narrower_than_keys(UNUSED_STATE) {
    for (const enum kv_type *type = cache_types; type < cache_types + COUNT_OF(cache_types); type++)
        assert_agrees(&(struct layer){0, 2, 2, 96, 32, 0, *type, *type, *type != KV_F16}, 1);
}

static void values_may_be_wider_than_keys(UNUSED_STATE) {
    for (const enum kv_type *type = cache_types; type < cache_types + COUNT_OF(cache_types); type++)
        assert_agrees(&(struct layer){0, 2, 2, 32, 160, 0, *type, *type, *type != KV_F32}, 1);
}

static void caches_of_different_layouts_share_a_batch(UNUSED_STATE) {
    static const struct layer layers[] = {
        {MAX_KV_CACHES - 1, 4, 2, 22, 10, 0, KV_F16, KV_F32, true},
        {1, 3, 1, 32, 45, 70, KV_Q8, KV_F16, false},
        {4, 1, 1, 147, 64, 20, KV_F32, KV_Q8, true},
        {2, 2, 2, 16, 16, 0, KV_F16, KV_F16, false},
        {3, 7, 1, 6, 10, 33, KV_I16, KV_I16, false},
        {5, 3, 1, 64, 45, 0, KV_Q8, KV_I16, true},
        {6, 2, 1, 22, 32, 100, KV_I16, KV_Q8, false},
    };
    assert_agrees(layers, COUNT_OF(layers));
}

static size_t count_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    size_t count = 0;
    for (int byte; (byte = fgetc(maps)) != EOF;)
        count += byte == '\n';
    fclose(maps);
    return count;
}

/* Linux allows a process 65,530 mappings, which would be only 4 GiB of these 64 KiB pages. */
static void small_pages_do_not_each_take_a_mapping(UNUSED_STATE) {
    enum { COUNT = 200 };
    struct pool *pool = pool_new(1, &error);
    assert_ok(pool);
    struct backend *backend = cpu_backend_new(pool, NULL, &error);
    assert_ok(backend);
    struct kv_layout layout = layout_of(&(struct layer){0, 2, 2, 64, 64, 0, KV_F16, KV_F16, false});
    struct kv_cache *cache = backend->kv_cache_new(backend, &layout, &error);
    assert_ok(cache);
    size_t before = count_mappings();
    for (uint32_t page = 0; page < COUNT; page++)
        assert_ok(backend->kv_cache_alloc_page(cache, page, &error));
    assert_in_range(count_mappings(), 0, before + COUNT / 2);
    backend->kv_cache_free(cache);
    backend->free(backend);
    pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(values_may_be_narrower_than_keys),
                                       cmocka_unit_test(values_may_be_wider_than_keys),
                                       cmocka_unit_test(caches_of_different_layouts_share_a_batch),
                                       cmocka_unit_test(small_pages_do_not_each_take_a_mapping)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
