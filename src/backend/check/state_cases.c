/* Cases for attention, the delta net and whole steps, each over several batches. */
#include "backend/check/test_harness.h"

#include <math.h>
#include <string.h>

enum { SEQUENCES = 2, LAYERS = 2, BATCHES = 4 };

/* Each sequence's pages are scattered. */
static const uint32_t page_tables[SEQUENCES][RIG_PAGES / SEQUENCES] = {{5, 0, 3, 6}, {1, 7, 2, 4}};

static struct kv_cache *add_cache(struct rig *rig, const struct kv_layout *shape, size_t index) {
    struct backend *backend = rig->backend;
    struct kv_cache *cache = rig->failed ? NULL : backend->kv_cache_new(backend, shape, rig->error);
    rig->needs.caches[index] = cache;
    rig->failed = !cache;
    for (uint32_t i = 0; i < RIG_PAGES; i++)
        rig->failed = rig->failed || !backend->kv_cache_alloc_page(cache, i, rig->error);
    for (size_t i = 0; i < SEQUENCES; i++)
        rig->segments[i].pages[index] = page_tables[i];
    return cache;
}

/* A last bit that differs can move a stored number by one step of its type. */
static float cache_tolerance(const struct weight_type *type) {
    return type->id == TYPE_Q8_0  ? 1.1f / 127
           : type->id == TYPE_F16 ? 1.1f / 1024
                                  : USUAL_TOLERANCE;
}

/* Keeps the first sequence's first page, and puts it back by way of another. */
static void keep_page(struct rig *rig, struct kv_cache *cache, const struct kv_layout *shape) {
    size_t count = min_size(PAGE_POSITIONS, rig->segments[0].position + rig->segments[0].count);
    uint8_t *bytes = mem_alloc(PAGE_POSITIONS, kv_position_bytes(shape), rig->error);
    rig->failed = rig->failed || !bytes;
    if (!bytes)
        return;
    uint32_t page = page_tables[0][0], spare = page_tables[1][3];
    rig->backend->kv_cache_read(cache, page, count, bytes);
    const uint8_t *head = bytes;
    for (size_t i = 0; i < 2 * count * LAYERS * shape->kv_heads; i++) {
        const struct weight_type *type = i % 2 ? shape->value_type : shape->key_type;
        if (i / 2 / shape->kv_heads % LAYERS == LAYERS - 1)
            rig_keep_blocks(rig, type, head, shape->key_size, cache_tolerance(type));
        head += type_bytes(type, shape->key_size);
    }
    rig->backend->kv_cache_free_page(cache, spare);
    rig->failed = rig->failed || !rig->backend->kv_cache_alloc_page(cache, spare, rig->error);
    if (!rig->failed) {
        rig->backend->kv_cache_write(cache, spare, count, bytes);
        memset(bytes, 0, count * kv_position_bytes(shape));
        rig->backend->kv_cache_write(cache, page, count, bytes);
        rig->backend->kv_cache_copy_page(cache, page, spare);
    }
    free(bytes);
}

enum {
    NORMS = 1 << 0,
    ADJACENT = 1 << 1,
    GATED = 1 << 2,
    SINKS = 1 << 3,
    ENCODER = 1 << 4, /* with slopes */
    BORROWS = 1 << 5
};

static const struct attention_sample {
    size_t heads, kv_heads, size, rotated, window;
    enum type_id keys, values;
    int features;
    size_t counts[BATCHES][RIG_SEGMENTS];
} attention_samples[] = {
    {2, 1, 32, 32, 0, TYPE_F16, TYPE_F16, NORMS, {{65}, {1}}},
    {8, 2, 128, 128, 0, TYPE_F32, TYPE_F32, ADJACENT, {{70, 3}, {61, 1}, {1, 1}, {2}}},
    {6, 2, 64, 16, 0, TYPE_Q8_0, TYPE_Q8_0, NORMS | BORROWS, {{9, 66}, {1, 2}}},
    {2, 1, 288, 64, 0, TYPE_Q8_0, TYPE_F16, NORMS | GATED, {{67}, {1}}},
    {12, 1, 18, 12, 40, TYPE_F32, TYPE_F32, SINKS | GATED | NORMS, {{100, 5}, {45, 1}, {1, 1}}},
    {1, 1, 16, 0, 70, TYPE_F32, TYPE_F32, SINKS, {{150}, {50}, {1}}},
    {3, 3, 26, 0, 0, TYPE_F32, TYPE_F32, ENCODER, {{75, 20}}},
};

bool attention_case(struct rig *rig, size_t index) {
    if (index >= COUNT_OF(attention_samples))
        return false;
    const struct attention_sample *own = &attention_samples[index];
    const struct kv_layout shape = {
        LAYERS,    own->heads,  own->kv_heads,         own->size,
        own->size, own->window, type_by_id(own->keys), type_by_id(own->values)};
    rig_name(rig, "%zu heads of %zu, with %s keys", own->heads, own->size, shape.key_type->name);
    size_t rows = own->counts[0][0] + own->counts[0][1], width = own->heads * own->size;
    struct attention attention = {.normalize_values = own->features & NORMS,
                                  .gated = own->features & GATED,
                                  .adjacent_pairs = own->features & ADJACENT,
                                  .bidirectional = own->features & ENCODER,
                                  .cache = index % MAX_KV_CACHES,
                                  .layer = LAYERS - 1,
                                  .scale = 2 / sqrtf((float)own->size)};
    struct rows *keys = rig_rows(rig, rows, own->kv_heads * own->size, FILL_RANDOM);
    struct rows *values = rig_rows(rig, rows, own->kv_heads * own->size, FILL_RANDOM);
    attention.queries = rig_rows(rig, rows, attention.gated ? 2 * width : width, FILL_RANDOM);
    attention.out = rig_rows(rig, rows, width, FILL_RANDOM);
    attention.rope_cos_sin =
        own->rotated ? rig_rows(rig, rows, 2 * own->rotated, FILL_SIGNS) : NULL;
    attention.sinks = own->features & SINKS ? rig_rows(rig, 1, own->heads, FILL_RANDOM) : NULL;
    attention.slopes = attention.bidirectional ? rig_rows(rig, 1, own->heads, FILL_RANDOM) : NULL;
    if (own->features & NORMS) {
        attention.query_norm =
            (struct norm){rig_rows(rig, 1, own->size, FILL_RANDOM), .epsilon = 0.01f};
        attention.key_norm =
            (struct norm){rig_rows(rig, 1, own->size, FILL_RANDOM), .epsilon = 0.02f};
    }
    struct kv_cache *cache = add_cache(rig, &shape, attention.cache);
    float tolerance = fmaxf(cache_tolerance(shape.key_type), cache_tolerance(shape.value_type));
    for (size_t i = 0; i < BATCHES && own->counts[i][0] && rig_begin(rig, own->counts[i], 1); i++) {
        rig_refill(rig, keys, FILL_RANDOM);
        rig_refill(rig, values, FILL_RANDOM);
        attention.keys = keys;
        attention.values = values;
        rig->backend->attend(rig->backend, &attention);
        if (own->features & BORROWS) {
            rig_refill(rig, keys, FILL_RANDOM);
            attention.keys = NULL;
            rig->backend->attend(rig->backend, &attention);
        }
        rig_keep(rig, attention.out, tolerance);
        if (i == 0)
            keep_page(rig, cache, &shape);
    }
    return true;
}

bool delta_net_case(struct rig *rig, size_t index) {
    static const struct {
        struct delta_shape shape;
        size_t counts[BATCHES][RIG_SEGMENTS];
    } cases[] = {
        {{1, 2, 16, 4}, {{5, 1}, {1, 2}}},
        {{2, 4, 128, 4}, {{9}, {1}}},
        {{1, 1, 176, 2}, {{3, 2}, {1, 1}}},
    };
    if (index >= COUNT_OF(cases))
        return false;
    struct delta_net net = {cases[index].shape, .norm.epsilon = 1e-3f, .layer = LAYERS - 1};
    size_t heads = net.shape.value_heads, size = net.shape.head_size;
    size_t rows = cases[index].counts[0][0] + cases[index].counts[0][1];
    rig_name(rig, "%zu heads of %zu", heads, size);
    net.inputs = rig_rows(rig, rows, delta_channels(&net.shape), FILL_RANDOM);
    net.gates = rig_rows(rig, rows, heads * size, FILL_RANDOM);
    net.alphas = rig_rows(rig, rows, heads, FILL_RANDOM);
    net.betas = rig_rows(rig, rows, heads, FILL_RANDOM);
    net.conv_weights = rig_rows(rig, net.shape.conv_size, delta_channels(&net.shape), FILL_RANDOM);
    net.decays = rig_rows(rig, 1, heads, FILL_NEGATIVE);
    net.step_biases = rig_rows(rig, 1, heads, FILL_RANDOM);
    net.norm.weights = rig_rows(rig, 1, size, FILL_RANDOM);
    net.out = rig_rows(rig, rows, heads * size, FILL_RANDOM);
    for (size_t i = 0; i < SEQUENCES; i++)
        rig->segments[i].state = rig_rows(rig, LAYERS, delta_state_floats(&net.shape), FILL_RANDOM);
    for (size_t i = 0; cases[index].counts[i][0] && rig_begin(rig, cases[index].counts[i], 1);
         i++) {
        rig_refill(rig, net.inputs, FILL_RANDOM);
        rig->backend->delta_net(rig->backend, &net);
        rig_keep(rig, net.out, USUAL_TOLERANCE);
        for (size_t sequence = 0; sequence < SEQUENCES; sequence++)
            rig_keep(rig, rig->segments[sequence].state, USUAL_TOLERANCE);
    }
    return true;
}

/* Steps whose launches repeat, and so are replayed, while their tokens and positions change. The
 * second case passes the end of a page meanwhile. */
bool step_case(struct rig *rig, size_t index) {
    enum { WIDTH = 32, VOCABULARY = 50, STEPS = 5 };
    static const size_t prompts[] = {1, PAGE_POSITIONS - 3};
    if (index >= COUNT_OF(prompts))
        return false;
    rig_name(rig, "steps after %zu tokens", prompts[index]);
    const struct weight_type *f32 = type_by_id(TYPE_F32);
    add_cache(rig, &(struct kv_layout){1, 2, 2, WIDTH / 2, WIDTH / 2, 0, f32, f32}, 0);
    size_t embedding = rig_matrix(rig, TYPE_Q8_0, WIDTH, VOCABULARY, 1);
    size_t mixing = rig_matrix(rig, TYPE_F32, WIDTH, WIDTH, 1);
    struct rows *hidden = rig_rows(rig, prompts[index], WIDTH, FILL_RANDOM);
    struct rows *mixed = rig_rows(rig, prompts[index], WIDTH, FILL_RANDOM);
    struct rows *out = rig_rows(rig, prompts[index], WIDTH, FILL_RANDOM);
    struct backend *backend = rig->backend;
    rig_load(rig);
    for (size_t step = 0;
         step <= STEPS &&
         rig_begin(rig, (size_t[RIG_SEGMENTS]){step ? 1 : prompts[index]}, VOCABULARY);
         step++) {
        backend->embed(backend, rig->matrices[embedding], LOOKUP_TOKEN, 8, false, hidden);
        backend->linear(backend, hidden, rig->batch.count, (struct norm){0},
                        &(struct matmul){rig->matrices[mixing], .out = mixed}, 1);
        backend->attend(backend, &(struct attention){mixed, hidden, mixed, .scale = 1, .out = out});
        rig_keep(rig, out, USUAL_TOLERANCE);
    }
    return true;
}
