/* Machines with several memory nodes: finding them, and sharing matrices among them. */
#include "backend/cpu/cpu.h"
#include "os/linux/machine.h"
#include "scratch.h"

#include "backend/cpu/matmul_task.h"

#include <sys/stat.h>

static cpu_set_t processors_below(size_t end) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (size_t i = 0; i < end; i++)
        CPU_SET(i, &set);
    return set;
}

static void threads_spread_only_where_they_fit(UNUSED_STATE) {
    assert_false(mkdir("node0", 0700) || mkdir("node1", 0700) || mkdir("node4", 0700));
    write_text("online", "0-1,4\n");
    write_text("node0/cpulist", "0-31,64-95\n");
    write_text("node1/cpulist", "\n"); /* memory alone */
    write_text("node4/cpulist", "32-63,96-127\n");
    const struct {
        size_t allowed;
        int threads, nodes;
    } cases[] = {{128, 64, 2}, {128, 4, 2}, {128, 3, 1}, {128, 129, 1},
                 {32, 32, 1},  {34, 34, 1}, {64, 64, 2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cpu_set_t allowed = processors_below(cases[i].allowed);
        assert_int_equal(nodes_for_threads(".", &allowed, cases[i].threads).count, cases[i].nodes);
    }
    cpu_set_t allowed = processors_below(100);
    struct numa_nodes nodes = nodes_for_threads(".", &allowed, 64);
    assert_int_equal(CPU_COUNT(&nodes.processors[1]), 36);
    assert_true(CPU_ISSET(96, &nodes.processors[1]));
    assert_int_equal(nodes_for_threads("absent", &allowed, 64).count, 1);
}

/* Columns past 4096 make the input's preparation cut its rows too. */
enum { COLUMNS = 4352, ROWS = 150, EXPERTS = 3, USED = 2, TOKENS = 13, RESULTS = 2 };

static float noise(size_t index) {
    return (float)(index * 2654435761u % 1009) / 1009 - 0.5f;
}

static bool read_noise(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                       quern_error *unused) {
    (void)unused;
    float values[COLUMNS];
    for (size_t row = 0; row < count; row++) {
        for (size_t i = 0; i < tensor->shape[0]; i++)
            values[i] = noise((first + row) * COLUMNS + i);
        type_encode(tensor->type, values, NULL, tensor->shape[0],
                    rows + row * tensor_row_bytes(tensor));
    }
    return true;
}

static struct pool *pool_on(int node_count, int threads) {
    struct numa_nodes nodes = {.count = node_count};
    for (int i = 0; i < node_count; i++)
        assert_false(sched_getaffinity(0, sizeof(cpu_set_t), &nodes.processors[i]));
    struct pool *pool = pool_new_on(&nodes, threads, NULL);
    assert_int_equal(pool_numa_nodes(pool), node_count);
    return pool;
}

/* A plain product, and one through experts. */
static void multiply_on(int node_count, int threads, size_t tokens,
                        float results[RESULTS][TOKENS][ROWS]) {
    struct pool *pool = pool_on(node_count, threads);
    struct backend *cpu = cpu_backend_new(pool, NULL, NULL);
    const struct weight_type *q8 = type_by_name("Q8_0"), *f16 = type_by_name("F16");
    const struct tensor plain = {"plain", q8, 2, .shape = {COLUMNS, ROWS, 1, 1},
                                 .read = read_noise},
                        up = {"up", f16, 3, .shape = {COLUMNS, 64, EXPERTS, 1}, .read = read_noise},
                        down = {"down", q8, 3, .shape = {64, ROWS, EXPERTS, 1}, .read = read_noise};
    const struct matrix *matrices[3];
    assert_true(cpu->load_matrices(cpu, (const struct tensor *[]){&plain, &up, &down}, 3, matrices,
                                   NULL, NULL));
    uint8_t loaded[2 * COLUMNS], stored[2 * COLUMNS];
    cpu->matrix_read(matrices[2], EXPERTS * ROWS - 1, loaded);
    read_noise(&down, EXPERTS * ROWS - 1, 1, stored, NULL);
    assert_memory_equal(loaded, stored, tensor_row_bytes(&down));

    struct rows *in = cpu->rows_new(cpu, tokens, COLUMNS, NULL),
                *chosen = cpu->rows_new(cpu, tokens * USED, 64, NULL),
                *out[RESULTS] = {cpu->rows_new(cpu, tokens, ROWS, NULL),
                                 cpu->rows_new(cpu, tokens, ROWS, NULL)};
    float values[COLUMNS];
    for (size_t token = 0; token < tokens; token++) {
        for (size_t i = 0; i < COLUMNS; i++)
            values[i] = noise(7 * token + 3 * i);
        cpu->rows_write(in, token, values);
    }
    const struct batch batch = {.count = tokens};
    const struct router router = {{EXPERTS, USED, .scale = 1}, in, .logit_scale = 1};
    assert_true(cpu->begin_batch(cpu, &batch, &(struct batch_needs){.experts_used = USED}, NULL));
    cpu->linear(cpu, in, tokens, (struct norm){0}, &(struct matmul){matrices[0], .out = out[0]}, 1);
    cpu->route(cpu, &router, tokens);
    cpu->linear_to_experts(cpu, in, tokens, (struct norm){0},
                           &(struct matmul){matrices[1], .out = chosen}, 1);
    cpu->linear_from_experts(cpu, chosen, &(struct matmul){matrices[2], .out = out[1]});
    for (size_t i = 0; i < RESULTS; i++) {
        for (size_t token = 0; token < tokens; token++)
            memcpy(results[i][token], cpu->rows_read(out[i], token), sizeof results[i][token]);
        cpu->rows_free(out[i]);
    }
    cpu->rows_free(in);
    cpu->rows_free(chosen);
    cpu->free(cpu);
    pool_free(pool);
}

static void shares_change_no_result(UNUSED_STATE) {
    static float expected[RESULTS][TOKENS][ROWS], results[RESULTS][TOKENS][ROWS];
    for (size_t tokens = 1; tokens <= TOKENS; tokens += TOKENS - 1) {
        multiply_on(1, 1, tokens, expected);
        double last = 0;
        for (size_t i = 0; i < COLUMNS; i++)
            last += noise((ROWS - (size_t)1) * COLUMNS + i) * noise(3 * i);
        assert_float_equal(expected[0][0][ROWS - 1], last, 0.2);
        for (int nodes = 2; nodes <= 4; nodes++) {
            multiply_on(nodes, 2 * nodes + 1, tokens, results);
            assert_memory_equal(results, expected, sizeof results);
        }
    }
}

/* A gated pair, with more rows than one token's tasks may be joined into. A batch joins none. */
static void check_tall_product(int node_count, int threads) {
    enum { WIDTH = 160, HEIGHT = 2 * MAX_JOINED_ROWS + 500 };
    struct pool *pool = pool_on(node_count, threads);
    struct backend *cpu = cpu_backend_new(pool, NULL, NULL);
    const struct tensor tall = {"tall", type_by_name("Q8_0"), 2, .shape = {WIDTH, HEIGHT, 1, 1},
                                .read = read_noise};
    const struct matrix *matrices[2];
    assert_true(
        cpu->load_matrices(cpu, (const struct tensor *[]){&tall, &tall}, 2, matrices, NULL, NULL));
    struct rows *in = cpu->rows_new(cpu, 2, WIDTH, NULL), *out[2];
    float values[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        values[i] = noise(3 * i);
    assert_true(cpu->begin_batch(cpu, &(struct batch){.count = 2}, &(struct batch_needs){0}, NULL));
    for (size_t last = 0; last < 2; last++) {
        cpu->rows_write(in, last, values);
        out[last] = cpu->rows_new(cpu, 2, HEIGHT, NULL);
        const struct matmul pair[] = {{matrices[0], .out = out[last]},
                                      {matrices[1], .out = out[last], .combine = COMBINE_MULTIPLY}};
        cpu->linear(cpu, in, last + 1, (struct norm){0}, pair, 2);
    }
    assert_true(cpu->rows_read(out[0], 0)[HEIGHT - 1] > 0);
    assert_memory_equal(cpu->rows_read(out[0], 0), cpu->rows_read(out[1], 0),
                        HEIGHT * sizeof(float));
    cpu->rows_free(in);
    cpu->rows_free(out[0]);
    cpu->rows_free(out[1]);
    cpu->free(cpu);
    pool_free(pool);
}

static void joined_tasks_change_no_result(UNUSED_STATE) {
    check_tall_product(1, 1);
    check_tall_product(2, 2);
    check_tall_product(3, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(threads_spread_only_where_they_fit),
                                       cmocka_unit_test(shares_change_no_result),
                                       cmocka_unit_test(joined_tasks_change_no_result)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
