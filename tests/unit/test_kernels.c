/* The comparison of kernels must itself notice what goes wrong in them. */
#include "backend/cpu/check/cases.h"
#include "backend/cpu/check/check.h"
#include "base/memory.h"
#include "scratch.h"

#include <math.h>

static struct kernels scalar;

static void list_wrong(void *user, const struct kernel_verdict *verdict) {
    char line[256];
    snprintf(line, sizeof line, "%s %s: %s\n", verdict->kernel,
             verdict->type ? verdict->type->name : "-", verdict->difference);
    if (verdict->difference[0])
        assert_true(buffer_append_string(user, line, NULL));
}

static void scale_past_the_end(const float *values, size_t count, float factor, float *out) {
    scalar.scale(values, round_up(count, 8), factor, out);
}

static void blend_unfused(const float *values, size_t count, float factor, float out_factor,
                          float *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = out[i] * out_factor + values[i] * factor;
}

static float maximum_with_nan(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (isnan(values[i]))
            return NAN;
    return scalar.maximum(values, count);
}

static void quantize_ties_away(const float *values, size_t count, struct input_block *blocks) {
    scalar.quantize_blocks(values, count, blocks);
    for (size_t i = 0; i < count; i++)
        if (blocks[i / 32].scale == 1)
            blocks[i / 32].values[i % 32] = (int8_t)roundf(values[i]);
}

/* Wrong only for the largest sum that a Q6_K block can have. */
static void multiply_overflowing(const struct weight_type *type, const uint8_t *panels,
                                 size_t panel_count, size_t blocks, const void *input,
                                 float *sums) {
    scalar.for_type(type)->multiply_one(type, panels, panel_count, blocks, input, sums);
    for (size_t row = 0; row < PANEL_ROWS; row++) {
        uint8_t bytes[MAX_BLOCK_BYTES];
        struct unpacked_block block;
        panel_extract(type, panels, row, 1, bytes);
        type->unpack(bytes, &block);
        int32_t sum = 0;
        for (size_t i = 0; i < 256; i++)
            sum += block.group_scales[i / 16] * block.values[i] *
                   ((const struct input_superblock *)input)->values[i];
        if (sum == 256 * 128 * 32 * 64) /* two neighbours add up to at most 128 */
            sums[row] = nextafterf(sums[row], 0);
    }
}

static void tile_without_a_fifth_token(const struct weight_type *type, const struct tile *tile) {
    struct tile fewer = *tile;
    fewer.tokens -= tile->tokens == 5;
    scalar.for_type(type)->multiply_tile(type, &fewer);
}

static void few_with_a_repeated_fourth(const struct tile *tile) {
    const struct weight_type *type = type_by_name("Q4_0");
    for (size_t t = 0; t < tile->tokens; t++)
        scalar.for_type(type)->multiply_one(type, tile->weights, 2, tile->blocks,
                                            tile->inputs + (t - (t == 3)) * tile->input_stride,
                                            tile->sums + t * BAND_ROWS);
}

static const struct block_kernels *faulty_for_type(const struct weight_type *type) {
    static struct block_kernels kernels;
    kernels = *scalar.for_type(type);
    if (type->id == TYPE_Q6_K)
        kernels.multiply_one = multiply_overflowing;
    if (type->id == TYPE_Q4_1)
        kernels.multiply_tile = tile_without_a_fifth_token;
    if (type->id == TYPE_Q4_0)
        kernels.multiply_few = few_with_a_repeated_fourth;
    return &kernels;
}

static void subtle_faults_are_found_and_nothing_else(UNUSED_STATE) {
    struct kernels faulty = scalar;
    faulty.scale = scale_past_the_end;
    faulty.blend = blend_unfused;
    faulty.maximum = maximum_with_nan;
    faulty.quantize_blocks = quantize_ties_away;
    faulty.for_type = faulty_for_type;
    struct buffer wrong = {0};
    assert_true(check_kernels(&faulty, false, list_wrong, &wrong, NULL));
    static const char *const expected[] = {"scale -: ordinary values at size 1\n",
                                           "blend -: ordinary",
                                           "maximum -: non-finite",
                                           "quantize_blocks -: tied",
                                           "multiply_one Q6_K: extreme",
                                           "multiply_few Q6_K: extreme",
                                           "multiply_few Q4_0: ordinary values at size 4\n",
                                           "multiply_tile Q4_1: ordinary values at size 5\n"};
    size_t lines = 0;
    for (size_t i = 0; i < wrong.size; i++)
        lines += wrong.data[i] == '\n';
    assert_int_equal(lines, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_mentions(wrong.data, expected[i]);
    buffer_free(&wrong);
}

/* All but the two whose cases take blocks, and the two that measure limits. */
static void every_slot_of_the_table_has_a_case(UNUSED_STATE) {
    size_t slots = sizeof(struct kernels) / sizeof scalar.for_type, cases = 0;
    for (const struct kernel_case *kernel = kernel_cases; kernel->name; kernel++)
        cases += kernel->weights != TAKES_BLOCKS;
    assert_in_range(cases, slots - 4, SIZE_MAX);
}

int main(void) {
    install_scalar(&scalar);
    const struct CMUnitTest tests[] = {cmocka_unit_test(subtle_faults_are_found_and_nothing_else),
                                       cmocka_unit_test(every_slot_of_the_table_has_a_case)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
