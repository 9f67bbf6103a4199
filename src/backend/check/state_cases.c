/* Cases for attention, the delta net and whole steps, each over several batches. */
#include "backend/check/test_harness.h"

#include <math.h>

enum { SEQUENCES = 2, LAYERS = 2, BATCHES = 4 };

/* Each sequence's pages are scattered. */
static const uint32_t page_tables[SEQUENCES][TEST_PAGES / SEQUENCES] = {{5, 0, 3, 6}, {1, 7, 2, 4}};

static void add_cache(struct test_harness *test, struct kv_layout layout, size_t index) {
    struct backend *backend = test->backend;
    struct kv_cache *cache =
        test->failed ? NULL : backend->kv_cache_new(backend, &layout, test->error);
    test->needs.caches[index] = cache;
    test->failed = !cache;
    for (uint32_t i = 0; i < TEST_PAGES; i++)
        test->failed = test->failed || !backend->kv_cache_alloc_page(cache, i, test->error);
    for (size_t i = 0; i < SEQUENCES; i++)
        test->segments[i].pages[index] = page_tables[i];
}

/* A last bit that differs can move a stored number by a step or two of its type. */
static float cache_tolerance(enum kv_type type) {
    return type == KV_Q8 ? 1.1f / 127 : type == KV_F32 ? USUAL_TOLERANCE : 1.1f / 1024;
}

/* Keeps the first sequence's first page, and puts it back by way of another. */
static void keep_page(struct test_harness *test, struct kv_cache *cache) {
    const struct kv_layout *layout = &cache->layout;
    size_t count = min_size(PAGE_POSITIONS, test->segments[0].position + test->segments[0].count);
    uint8_t *bytes = mem_alloc(PAGE_POSITIONS, kv_position_bytes(layout), test->error);
    test->failed = test->failed || !bytes;
    if (!bytes)
        return;
    uint32_t page = page_tables[0][0], spare = page_tables[1][3];
    test->backend->kv_cache_read(cache, page, count, bytes);
    const uint8_t *head = bytes;
    for (size_t i = 0; i < 2 * count * LAYERS * layout->kv_heads; i++) {
        const struct kv_plane *plane = i % 2 ? &cache->values : &cache->keys;
        if (i / 2 / layout->kv_heads % LAYERS == LAYERS - 1) {
            float values[MAX_HEAD_SIZE];
            kv_decode(plane->type, head, plane->channels, values);
            test_keep_values(test, values, plane->channels, cache_tolerance(plane->type));
        }
        head += kv_head_bytes(plane->type, plane->channels);
    }
    test->backend->kv_cache_free_page(cache, spare);
    test->failed = test->failed || !test->backend->kv_cache_alloc_page(cache, spare, test->error);
    if (!test->failed) {
        test->backend->kv_cache_write(cache, spare, count, bytes);
        memset(bytes, 0, count * kv_position_bytes(layout));
        test->backend->kv_cache_write(cache, page, count, bytes);
        test->backend->kv_cache_copy_page(cache, page, spare);
    }
    free(bytes);
}

enum {
    NORMS = 1 << 0,
    ADJACENT = 1 << 1,
    GATED = 1 << 2,
    SINKS = 1 << 3,
    ENCODER = 1 << 4, /* with slopes */
    BORROWS = 1 << 5,
    BALANCED = 1 << 6,
    IMAGE = 1 << 7 /* the first segment's tokens see each other */
};

/* Those without counts share the batches of the last that has them, each in a cache of its own. */
static const struct attention_sample {
    size_t heads, kv_heads, key_size, value_size, rotated, window;
    enum kv_type keys, values;
    int features;
    size_t counts[BATCHES][TEST_SEGMENTS];
} attention_samples[] = {
    {2, 1, 32, 32, 32, 0, KV_I16, KV_I16, NORMS | BALANCED, {{65}, {1}}},
    {8, 2, 128, 128, 128, 0, KV_F32, KV_F32, ADJACENT, {{70, 3}, {61, 1}, {1, 1}, {2}}},
    {6, 2, 64, 64, 16, 0, KV_Q8, KV_Q8, NORMS | BORROWS | BALANCED, {{9, 66}, {1, 2}}},
    {2, 1, 288, 288, 64, 0, KV_Q8, KV_F16, NORMS | GATED, {{67}, {1}}},
    {12, 1, 18, 18, 12, 40, KV_F32, KV_F32, SINKS | GATED | NORMS, {{100, 5}, {45, 1}, {1, 1}}},
    {1, 1, 16, 16, 0, 70, KV_F32, KV_F32, SINKS, {{150}, {50}, {1}}},
    {3, 3, 26, 26, 0, 0, KV_F32, KV_F32, ENCODER, {{75, 20}}},
    {4, 2, 96, 32, 32, 0, KV_Q8, KV_Q8, NORMS | GATED, {{66, 3}, {1, 1}}},
    {2, 1, 22, 150, 0, 40, KV_F32, KV_F16, SINKS | GATED, {{0}}},
    {3, 1, 192, 26, 64, 0, KV_F16, KV_F32, BORROWS, {{0}}},
    {1, 1, 32, 160, 0, 0, KV_F32, KV_Q8, NORMS, {{0}}},
    {4, 2, 10, 6, 0, 0, KV_I16, KV_I16, SINKS, {{66, 3}, {1, 1}}},
    {2, 1, 132, 70, 64, 40, KV_I16, KV_I16, NORMS | BALANCED, {{0}}},
    {2, 2, 64, 64, 0, 0, KV_F16, KV_F16, BALANCED, {{0}}},
    {2, 1, 16, 16, 16, 40, KV_F32, KV_F32, IMAGE, {{70, 3}, {9, 2}}},
};

static struct rows *row_if(struct test_harness *test, bool wanted, size_t width) {
    return wanted ? test_rows(test, 1, width, FILL_RANDOM) : NULL;
}

static struct attention make_attention(struct test_harness *test, size_t sample, size_t rows) {
    const struct attention_sample *own = &attention_samples[sample];
    struct attention attention = {.normalize_values = own->features & NORMS,
                                  .query_norm.epsilon = 0.01f,
                                  .key_norm.epsilon = 0.02f,
                                  .gated = own->features & GATED,
                                  .adjacent_pairs = own->features & ADJACENT,
                                  .bidirectional = own->features & ENCODER,
                                  .unmasks_blocks = own->features & IMAGE,
                                  .cache = 3 * sample % MAX_KV_CACHES,
                                  .layer = LAYERS - 1,
                                  .scale = 2 / sqrtf((float)own->key_size)};
    size_t query_size = own->key_size + (attention.gated ? own->value_size : 0);
    attention.keys = test_rows(test, rows, own->kv_heads * own->key_size, FILL_RANDOM);
    attention.values = test_rows(test, rows, own->kv_heads * own->value_size, FILL_RANDOM);
    attention.queries = test_rows(test, rows, own->heads * query_size, FILL_RANDOM);
    attention.out = test_rows(test, rows, own->heads * own->value_size, FILL_RANDOM);
    attention.rope_cos_sin =
        own->rotated ? test_rows(test, rows, 2 * own->rotated, FILL_SIGNS) : NULL;
    if (own->features & BALANCED)
        attention.balance =
            test_rows(test, BALANCE_ROWS, own->kv_heads * own->key_size, FILL_SIGNS);
    attention.sinks = row_if(test, own->features & SINKS, own->heads);
    attention.slopes = row_if(test, attention.bidirectional, own->heads);
    attention.query_norm.weights = row_if(test, own->features & NORMS, own->key_size);
    attention.key_norm.weights = row_if(test, own->features & NORMS, own->key_size);
    struct kv_layout layout = {.layers = LAYERS,
                               .heads = own->heads,
                               .kv_heads = own->kv_heads,
                               .key_size = own->key_size,
                               .value_size = own->value_size,
                               .window = own->window,
                               .key_type = own->keys,
                               .value_type = own->values};
    add_cache(test, layout, attention.cache);
    return attention;
}

static void attend(struct test_harness *test, const struct attention_sample *own,
                   struct attention attention) {
    test_refill(test, attention.keys, FILL_RANDOM);
    test_refill(test, attention.values, FILL_RANDOM);
    test->backend->attend(test->backend, &attention);
    if (own->features & BORROWS) {
        test_refill(test, attention.keys, FILL_RANDOM);
        attention.keys = NULL;
        test->backend->attend(test->backend, &attention);
    }
    test_keep(test, attention.out, fmaxf(cache_tolerance(own->keys), cache_tolerance(own->values)));
    if (test->segments[0].position == 0)
        keep_page(test, test->needs.caches[attention.cache]);
}

bool attention_case(struct test_harness *test, size_t index) {
    const struct attention_sample *own = &attention_samples[index];
    if (index >= COUNT_OF(attention_samples) || !own->counts[0][0])
        return false;
    test_name(test, "%zu heads of %zu, with %s keys", own->heads, own->key_size,
              kv_type_name(own->keys));
    struct attention layers[MAX_KV_CACHES];
    size_t count = 0, rows = own->counts[0][0] + own->counts[0][1];
    do
        layers[count] = make_attention(test, index + count, rows);
    while (index + ++count < COUNT_OF(attention_samples) && !own[count].counts[0][0]);
    for (size_t i = 0; i < BATCHES && own->counts[i][0] && !test->failed; i++) {
        if (own->features & IMAGE) {
            test->segments->block_begin = test->segments->block_end;
            test->segments->block_end += own->counts[i][0];
        }
        test_begin(test, own->counts[i], 1);
        for (size_t layer = 0; layer < count && !test->failed; layer++)
            attend(test, &own[layer], layers[layer]);
    }
    return true;
}

bool delta_net_case(struct test_harness *test, size_t index) {
    static const struct {
        struct delta_shape shape;
        size_t counts[BATCHES][TEST_SEGMENTS];
    } cases[] = {
        {{1, 2, 16, 4, false}, {{5, 1}, {1, 2}}},
        {{2, 4, 128, 4, false}, {{9}, {1}}},
        {{2, 6, 32, 4, true}, {{3}, {2}}},
        {{1, 1, 176, 2, false}, {{3, 2}, {1, 1}}},
    };
    if (index >= COUNT_OF(cases))
        return false;
    struct delta_net net = {
        .shape = cases[index].shape, .norm.epsilon = 1e-3f, .layer = LAYERS - 1};
    size_t heads = net.shape.value_heads, size = net.shape.head_size;
    size_t rows = cases[index].counts[0][0] + cases[index].counts[0][1];
    test_name(test, "%zu heads of %zu", heads, size);
    net.inputs = test_rows(test, rows, delta_channels(&net.shape), FILL_RANDOM);
    net.gates = test_rows(test, rows, heads * size, FILL_RANDOM);
    net.alphas = test_rows(test, rows, heads, FILL_RANDOM);
    net.betas = test_rows(test, rows, heads, FILL_RANDOM);
    net.conv_weights =
        test_rows(test, net.shape.conv_size, delta_channels(&net.shape), FILL_RANDOM);
    net.decays = test_rows(test, 1, heads, FILL_NEGATIVE);
    net.step_biases = test_rows(test, 1, heads, FILL_RANDOM);
    net.norm.weights = test_rows(test, 1, size, FILL_RANDOM);
    net.out = test_rows(test, rows, heads * size, FILL_RANDOM);
    for (size_t i = 0; i < SEQUENCES; i++)
        test->segments[i].state =
            test_rows(test, LAYERS, delta_state_floats(&net.shape), FILL_RANDOM);
    for (size_t i = 0; cases[index].counts[i][0] && test_begin(test, cases[index].counts[i], 1);
         i++) {
        test_refill(test, net.inputs, FILL_RANDOM);
        test->backend->delta_net(test->backend, &net);
        test_keep(test, net.out, USUAL_TOLERANCE);
        for (size_t sequence = 0; sequence < SEQUENCES; sequence++)
            test_keep(test, test->segments[sequence].state, USUAL_TOLERANCE);
    }
    return true;
}

/* Steps whose launches repeat, and so are replayed, while their tokens and positions change. The
 * second case passes the end of a page meanwhile. */
bool step_case(struct test_harness *test, size_t index) {
    enum { WIDTH = 32, VOCABULARY = 50, STEPS = 5 };
    static const size_t prompts[] = {1, PAGE_POSITIONS - 3};
    if (index >= COUNT_OF(prompts))
        return false;
    test_name(test, "steps after %zu tokens", prompts[index]);
    add_cache(test,
              (struct kv_layout){.layers = 1,
                                 .heads = 2,
                                 .kv_heads = 2,
                                 .key_size = WIDTH / 2,
                                 .value_size = WIDTH / 2,
                                 .key_type = KV_F32,
                                 .value_type = KV_F32},
              0);
    test_matrix(test, TYPE_Q8_0, WIDTH, VOCABULARY, 1);
    test_matrix(test, TYPE_F32, WIDTH, WIDTH, 1);
    struct rows *hidden = test_rows(test, prompts[index], WIDTH, FILL_RANDOM);
    struct rows *mixed = test_rows(test, prompts[index], WIDTH, FILL_RANDOM);
    struct rows *out = test_rows(test, prompts[index], WIDTH, FILL_RANDOM);
    struct backend *backend = test->backend;
    test_load(test);
    for (size_t step = 0;
         step <= STEPS &&
         test_begin(test, (size_t[TEST_SEGMENTS]){step ? 1 : prompts[index]}, VOCABULARY);
         step++) {
        backend->embed(backend, test->matrices[0], LOOKUP_TOKEN, 8, false, hidden);
        backend->linear(backend, hidden, test->batch.count, (struct norm){0},
                        &(struct matmul){.matrix = test->matrices[1], .out = mixed}, 1);
        backend->attend(
            backend,
            &(struct attention){
                .queries = mixed, .keys = hidden, .values = mixed, .scale = 1, .out = out});
        test_keep(test, out, USUAL_TOLERANCE);
    }
    return true;
}
