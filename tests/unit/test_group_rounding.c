/* Rounding a group with error feedback, in every quantized type. */
#include "base/memory.h"
#include "quant/feedback.h"
#include "quant/weight_type.h"
#include "scratch.h"

#include <float.h>
#include <math.h>

struct rounded_rows {
    struct group_task task;
    struct unpacked_block blocks[FEEDBACK_ROWS];
    uint8_t places[MAX_GROUP_VALUES];
};

/* In [-1, 1), and exact on every host. */
static float uniform(uint32_t *seed) {
    *seed = *seed * 1664525 + 1013904223;
    return (float)(*seed >> 8) * 0x1p-23f - 1;
}

/* The block's last group. Row 0 is all zeros. */
static void prepare(struct rounded_rows *rows, const struct weight_type *type, float strength) {
    size_t size = type->group_values, count = type->block_values;
    struct group_task *task = &rows->task;
    float values[FEEDBACK_ROWS * MAX_BLOCK_VALUES];
    uint8_t bytes[FEEDBACK_ROWS * MAX_BLOCK_BYTES];
    uint32_t seed = 7;
    memset(rows, 0, sizeof *rows);
    *task = (struct group_task){.type = type, .group = count / size - 1, .places = rows->places};
    for (size_t i = 0; i < FEEDBACK_ROWS * count; i++) {
        values[i] = 0;
        for (int term = 0; i >= count && term < 3; term++)
            values[i] += uniform(&seed);
    }
    for (size_t k = 0; k < size; k++) {
        rows->places[k] = (uint8_t)(type_has_grid(type) ? k : k * 5 % size);
        task->weights[k] = 0.75f + 0.25f * uniform(&seed);
        for (size_t j = 0; j < k; j++)
            task->feedback[k][j] = strength * uniform(&seed);
    }
    type_encode(type, values, NULL, FEEDBACK_ROWS * count, bytes);
    for (size_t row = 0; row < FEEDBACK_ROWS; row++) {
        task->blocks[row] = &rows->blocks[row];
        type->unpack(bytes + row * type->block_bytes, task->blocks[row]);
        for (size_t k = 0; k < size; k++)
            task->targets[k][row] = values[(row + 1) * count - size + rows->places[k]];
    }
}

static void decode_row(const struct rounded_rows *rows, size_t row, float *values) {
    uint8_t bytes[MAX_BLOCK_BYTES];
    type_pack(rows->task.type, &rows->blocks[row], bytes);
    type_decode(rows->task.type, bytes, rows->task.type->block_values, values);
}

static void test_rounded_values_are_what_the_block_decodes_to(UNUSED_STATE) {
    for (size_t index = 0; type_at(index); index++) {
        const struct weight_type *type = type_at(index);
        if (!type->unpack)
            continue;
        struct rounded_rows rows;
        float before[FEEDBACK_ROWS][MAX_BLOCK_VALUES], after[MAX_BLOCK_VALUES];
        size_t first = type->block_values - type->group_values;
        /* The search multiplies by 1/416 where F8Q8 divides by 416, which rounds otherwise. */
        float slack = type->id == TYPE_F8Q8 ? 3 * FLT_EPSILON : 0;
        prepare(&rows, type, 0.15f);
        rows.task.targets[3][1] = 40; /* beyond what the block was made for */
        rows.task.targets[5][2] = -FLT_MAX;
        for (size_t row = 0; row < FEEDBACK_ROWS; row++)
            decode_row(&rows, row, before[row]);
        type_round_group(&rows.task);
        for (size_t row = 0; row < FEEDBACK_ROWS; row++) {
            decode_row(&rows, row, after);
            if (memcmp(before[row], after, first * sizeof(float)) != 0)
                fail_msg("%s changes other groups of row %zu", type->name, row);
            for (size_t k = 0; k < type->group_values; k++)
                if (!(fabsf(after[first + rows.places[k]] - rows.task.rounded[k][row]) <=
                      slack * fabsf(rows.task.rounded[k][row])))
                    fail_msg("%s decodes row %zu to other values", type->name, row);
        }
    }
}

/* By the first task's measure, of the second's values. */
static double cost_of(const struct group_task *task, const struct group_task *result) {
    double cost = 0;
    for (size_t row = 0; row < FEEDBACK_ROWS; row++)
        for (size_t k = 0; k < task->type->group_values; k++) {
            double felt = task->targets[k][row] - result->rounded[k][row];
            for (size_t j = 0; j < k; j++)
                felt += task->feedback[k][j] * (task->targets[j][row] - result->rounded[j][row]);
            cost += task->weights[k] * felt * felt;
        }
    return cost;
}

static void test_feedback_lowers_the_cost(UNUSED_STATE) {
    for (size_t index = 0; type_at(index); index++) {
        const struct weight_type *type = type_at(index);
        if (!type->unpack)
            continue;
        struct rounded_rows fed, plain;
        prepare(&fed, type, 0.3f);
        prepare(&plain, type, 0);
        type_round_group(&fed.task);
        type_round_group(&plain.task);
        if (!(cost_of(&fed.task, &fed.task) < cost_of(&fed.task, &plain.task)))
            fail_msg("feedback does not help %s", type->name);
    }
}

#ifdef __x86_64__
static void check_rounders(group_rounder *of_levels, group_rounder *of_grids) {
    for (size_t index = 0; type_at(index); index++) {
        const struct weight_type *type = type_at(index);
        if (!type->unpack)
            continue;
        struct rounded_rows expected, actual;
        prepare(&expected, type, 0.15f);
        prepare(&actual, type, 0.15f);
        (type_has_grid(type) ? round_grid_group_portable
                             : round_level_group_portable)(&expected.task);
        (type_has_grid(type) ? of_grids : of_levels)(&actual.task);
        assert_memory_equal(actual.task.rounded, expected.task.rounded, sizeof actual.task.rounded);
        assert_memory_equal(actual.blocks, expected.blocks, sizeof actual.blocks);
    }
}

static void test_avx2_equals_portable(UNUSED_STATE) {
    if (!__builtin_cpu_supports("avx2"))
        skip();
    check_rounders(round_level_group_avx2, round_grid_group_avx2);
}

static void test_avx512_equals_portable(UNUSED_STATE) {
    if (!__builtin_cpu_supports("avx512f"))
        skip();
    check_rounders(round_level_group_avx512, round_grid_group_avx512);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rounded_values_are_what_the_block_decodes_to),
        cmocka_unit_test(test_feedback_lowers_the_cost),
#ifdef __x86_64__
        cmocka_unit_test(test_avx2_equals_portable),
        cmocka_unit_test(test_avx512_equals_portable),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
