/* The cache of experts under chosen routings: what it keeps, and what it reads. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/paging/paging.h"
#include "os/clock.h"
#include "os/machine.h"
#include "os/thread.h"
#include "scratch.h"

#include <stdatomic.h>

enum { LAYERS = 4, EXPERTS = 32, WIDTH = 32, HIDDEN = 64, MAX_TOKENS = 32, MATRICES = 2 * LAYERS };
/* Both of an expert's matrices have this size. */
enum { SLAB_BYTES = WIDTH * HIDDEN * 34 / 32, ALL_SLABS = MATRICES * EXPERTS };

static atomic_size_t rows_read[MATRICES][EXPERTS];

static float noise(size_t index) {
    return (float)(index * 2654435761u % 1009) / 1009 - 0.5f;
}

/* Each matrix starts at a block of its own. */
static uint8_t stock[EXPERTS * SLAB_BYTES + 34 * MATRICES];

static void fill_stock(void) {
    for (size_t block = 0; block < sizeof stock / 34; block++) {
        float values[32];
        for (size_t i = 0; i < 32; i++)
            values[i] = noise(32 * block + i);
        type_encode(type_by_name("Q8_0"), values, NULL, 32, stock + 34 * block);
    }
}

static bool read_noise(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                       quern_error *unused) {
    (void)unused;
    size_t matrix = (size_t)((const atomic_size_t *)tensor->source - rows_read[0]) / EXPERTS;
    rows_read[matrix][first / tensor->shape[1]] += count;
    size_t row_bytes = tensor_row_bytes(tensor);
    memcpy(rows, stock + 34 * matrix + first * row_bytes, count * row_bytes);
    return true;
}

struct expert_layers {
    struct pool *pool;
    struct backend *cpu;
    struct tensor tensors[MATRICES];
    const struct matrix *matrices[MATRICES];
    struct rows *in, *logits, *hidden, *out;
    bool is_paged;
};

/* With no slots, all are resident. */
static void start(struct expert_layers *rig, size_t slots, int nodes) {
    struct numa_nodes numa = {.count = nodes};
    for (int i = 0; i < nodes; i++)
        assert_false(sched_getaffinity(0, sizeof(cpu_set_t), &numa.processors[i]));
    rig->pool = pool_new_on(&numa, 2 * nodes, NULL);
    struct backend *cpu = rig->cpu = cpu_backend_new(rig->pool, NULL, NULL);
    const struct tensor *tensors[MATRICES];
    enum residence residences[MATRICES];
    for (size_t i = 0; i < MATRICES; i++) {
        rig->tensors[i] =
            (struct tensor){.type = type_by_name("Q8_0"),
                            .rank = 3,
                            .shape = {i % 2 ? HIDDEN : WIDTH, i % 2 ? WIDTH : HIDDEN, EXPERTS, 1},
                            .read = read_noise,
                            .source = rows_read[i]};
        tensors[i] = &rig->tensors[i];
        residences[i] = slots ? IN_SLABS : RESIDENT;
    }
    const struct paging_sizes sizes = {
        .expert_bytes = slots * SLAB_BYTES, .readers = 3, .piece_bytes = SLAB_BYTES / 2};
    assert_true(
        cpu_load_paged(cpu, tensors, residences, MATRICES, &sizes, rig->matrices, NULL, NULL));
    rig->is_paged = slots;
    rig->in = cpu->rows_new(cpu, MAX_TOKENS, WIDTH, NULL);
    rig->logits = cpu->rows_new(cpu, MAX_TOKENS, EXPERTS, NULL);
    rig->hidden = cpu->rows_new(cpu, (size_t)2 * MAX_TOKENS, HIDDEN, NULL);
    rig->out = cpu->rows_new(cpu, MAX_TOKENS, WIDTH, NULL);
    for (size_t token = 0; token < MAX_TOKENS; token++) {
        float values[WIDTH];
        for (size_t i = 0; i < WIDTH; i++)
            values[i] = noise(7 * token + 3 * i);
        cpu->rows_write(rig->in, token, values);
    }
}

static void stop(struct expert_layers *rig) {
    struct rows *rows[] = {rig->in, rig->logits, rig->hidden, rig->out};
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        rig->cpu->rows_free(rows[i]);
    rig->cpu->free(rig->cpu);
    pool_free(rig->pool);
}

/* Token t takes the experts first + t and the one after it. */
static struct router router_from(struct expert_layers *rig, size_t first, size_t tokens) {
    for (size_t token = 0; token < tokens; token++) {
        float logits[EXPERTS] = {0};
        logits[(first + token) % EXPERTS] = logits[(first + token + 1) % EXPERTS] = 1;
        rig->cpu->rows_write(rig->logits, token, logits);
    }
    return (struct router){.routing = {.experts = EXPERTS, .used = 2, .scale = 1},
                           .logits = rig->logits,
                           .logit_scale = 1};
}

#define LAYER(rig, layer)                                                                          \
    ((const struct matrix *[]){(rig)->matrices[2 * (layer)], NULL,                                 \
                               (rig)->matrices[2 * (layer) + 1]})

static void guess(struct expert_layers *rig, size_t layer, size_t first, size_t tokens) {
    struct router router = router_from(rig, first, tokens);
    cpu_guess_experts(rig->cpu, LAYER(rig, layer), &router, tokens);
}

static void run_layer(struct expert_layers *rig, size_t layer, size_t first, size_t tokens,
                      bool guesses) {
    static struct batch batch;
    struct backend *cpu = rig->cpu;
    batch.count = tokens;
    assert_true(cpu->begin_batch(cpu, &batch, &(struct batch_needs){.experts_used = 2}, NULL));
    struct router router = router_from(rig, first, tokens);
    cpu->route(cpu, &router, tokens);
    if (rig->is_paged)
        cpu_fetch_experts(cpu, LAYER(rig, layer), tokens);
    if (guesses && layer + 1 < LAYERS)
        guess(rig, layer + 1, first + 5, tokens / 2);
    cpu->linear_to_experts(cpu, rig->in, tokens, (struct norm){0},
                           &(struct matmul){.matrix = rig->matrices[2 * layer], .out = rig->hidden},
                           1);
    cpu->linear_from_experts(
        cpu, rig->hidden,
        &(struct matmul){.matrix = rig->matrices[2 * layer + 1], .out = rig->out});
    assert_true(cpu->finish(cpu, NULL));
}

/* Returns the misses. */
static uint64_t run_pass(struct expert_layers *rig, size_t first, size_t tokens) {
    uint64_t before = cpu_paging_counts(rig->cpu).misses;
    for (size_t layer = 0; layer < LAYERS; layer++)
        run_layer(rig, layer, first, tokens, false);
    return cpu_paging_counts(rig->cpu).misses - before;
}

static void a_batch_reads_each_expert_once_whatever_the_cache(UNUSED_STATE) {
    static const size_t sizes[] = {1, 2, 5, 13, 40, 100};
    struct expert_layers whole, paged;
    start(&whole, 0, 1);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        start(&paged, sizes[i], 1 + (int)i % 3);
        for (size_t pass = 0; pass < 2; pass++) {
            for (size_t slab = 0; slab < ALL_SLABS; slab++)
                rows_read[slab / EXPERTS][slab % EXPERTS] = 0;
            for (size_t layer = 0; layer < LAYERS; layer++) {
                run_layer(&whole, layer, pass, EXPERTS, false);
                run_layer(&paged, layer, pass, EXPERTS, true);
                for (size_t row = 0; row < EXPERTS; row++)
                    assert_memory_equal(paged.cpu->rows_read(paged.out, row),
                                        whole.cpu->rows_read(whole.out, row),
                                        WIDTH * sizeof(float));
            }
            for (size_t slab = 0; slab < ALL_SLABS; slab++) {
                size_t height = whole.tensors[slab / EXPERTS].shape[1];
                assert_in_range(rows_read[slab / EXPERTS][slab % EXPERTS], pass ? 0 : height,
                                height);
            }
        }
        stop(&paged);
    }
    stop(&whole);
}

/* A quarter of the slots and eight more are for reading ahead. */
static void a_cycle_through_all_experts_has_hits(UNUSED_STATE) {
    enum { SLOTS = ALL_SLABS / 2 };
    struct expert_layers rig;
    start(&rig, SLOTS, 1);
    assert_int_equal(run_pass(&rig, 0, EXPERTS), ALL_SLABS);
    for (int i = 0; i < 5; i++)
        assert_in_range(ALL_SLABS - run_pass(&rig, 0, EXPERTS), SLOTS * 3 / 4 - 8, SLOTS);
    stop(&rig);
}

static void hot_experts_outlast_a_long_prompt_and_a_smaller_cache(UNUSED_STATE) {
    struct expert_layers rig;
    start(&rig, ALL_SLABS / 2, 1);
    run_pass(&rig, 0, MAX_TOKENS);
    for (size_t i = 0; i < 20; i++)
        run_pass(&rig, 20, 1);
    for (size_t i = 0; i < 8; i++)
        run_pass(&rig, i, MAX_TOKENS);
    assert_int_equal(run_pass(&rig, 20, 1), 0);
    struct expert_layers whole;
    start(&whole, 0, 1);
    cpu_resize_experts(rig.cpu, (size_t)2 * MATRICES * SLAB_BYTES);
    assert_int_equal(run_pass(&rig, 20, 1), 0);
    run_pass(&whole, 20, 1);
    assert_memory_equal(rig.cpu->rows_read(rig.out, 0), whole.cpu->rows_read(whole.out, 0),
                        WIDTH * sizeof(float));
    stop(&whole);
    stop(&rig);
}

static void newly_hot_experts_replace_old_ones(UNUSED_STATE) {
    struct expert_layers rig;
    start(&rig, (size_t)3 * MATRICES, 1);
    for (size_t i = 0; i < 100; i++)
        run_pass(&rig, i < 40 ? 0 : 10, 1);
    assert_int_equal(run_pass(&rig, 10, 1), 0);
    stop(&rig);
}

static bool reads_within(struct expert_layers *rig, uint64_t bytes, double seconds) {
    for (double end = clock_seconds() + seconds; clock_seconds() < end; os_sleep(0.001))
        if (cpu_paging_counts(rig->cpu).read_bytes >= bytes)
            return true;
    return false;
}

/* Each token has experts that the cache lacks, since the hot ones fill the rest of it. */
static void guesses_are_read_only_while_they_are_right(UNUSED_STATE) {
    struct expert_layers rig;
    start(&rig, 16, 1);
    for (size_t i = 0; i < 10; i++)
        for (size_t layer = 1; layer < LAYERS; layer++)
            run_layer(&rig, layer, 0, 1, false);
    for (size_t round = 0, token = 0; round < 3; round++) {
        bool is_right = round != 1;
        for (size_t end = token + 60; token < end; token++) {
            guess(&rig, 0, 2 * token + (is_right ? 0 : 8), 1);
            run_layer(&rig, 0, 2 * token, 1, false);
        }
        struct paging_counts before = cpu_paging_counts(rig.cpu);
        guess(&rig, 0, 2 * token, 1);
        assert_int_equal(
            reads_within(&rig, before.read_bytes + (size_t)4 * SLAB_BYTES, is_right ? 60 : 0.05),
            is_right);
        run_layer(&rig, 0, 2 * token++, 1, false);
        assert_int_equal(cpu_paging_counts(rig.cpu).early_misses - before.early_misses,
                         is_right ? 4 : 0);
    }
    stop(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_reads_each_expert_once_whatever_the_cache),
        cmocka_unit_test(a_cycle_through_all_experts_has_hits),
        cmocka_unit_test(hot_experts_outlast_a_long_prompt_and_a_smaller_cache),
        cmocka_unit_test(newly_hot_experts_replace_old_ones),
        cmocka_unit_test(guesses_are_read_only_while_they_are_right)};
    fill_stock();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
