/* Rounded activations keep the limits that int16 sums rely on, and give up little for them. */
#include "backend/cpu/scalar/formulas.h"
#include "tiny_model.h"

enum { COUNT = 256, TRIALS = 2000 };

static struct kernels scalar;

/* Values that are alike, uneven, or large only at some places of each 16. */
static void draw_values(uint64_t *seed, float *values) {
    size_t kind = (next_random(seed) >> 8) % 3, places = next_random(seed) >> 8;
    for (size_t i = 0; i < COUNT; i++) {
        float unit = (float)((next_random(seed) >> 8) % 2001) / 1000 - 1;
        values[i] = kind == 0   ? unit
                    : kind == 1 ? powf(unit, 9)
                                : (float)(places >> i % 16 & 1) + unit / 50;
    }
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

static int pair_size(const int8_t *pair) {
    return larger(larger(abs(pair[0]), abs(pair[1])), abs(pair[0] + pair[1]));
}

static void a_superblock_s_pairs_reach_their_limits_and_no_further(UNUSED_STATE) {
    uint64_t seed = 1;
    int one = 0, two = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        float values[COUNT];
        struct input_superblock block;
        draw_values(&seed, values);
        scalar.quantize_superblocks(values, COUNT, &block);
        for (size_t i = 0; i < COUNT; i += 2) {
            one = larger(one, pair_size(block.values + i));
            two = larger(two, pair_size(block.values + i) + pair_size(block.values + (i ^ 4)));
        }
    }
    /* The largest weights of IQ4_XS and of IQ3_XXS, once they are made unsigned. */
    assert_in_range(one, 134, INT16_MAX / 241);
    assert_in_range(two, 258, INT16_MAX / 126);
}

static void a_block_s_pairs_are_within_128_and_its_scale_is_fitted(UNUSED_STATE) {
    uint64_t seed = 2;
    for (int trial = 0; trial < TRIALS; trial++) {
        float values[COUNT];
        struct input_block block;
        draw_values(&seed, values);
        scalar.quantize_blocks(values, 32, &block);
        double products = 0, squares = 0, sizes = 0;
        for (size_t i = 0; i < 32; i++) {
            assert_in_range(pair_size(block.values + i / 2 * 2), 0, 128);
            products += values[i] * (double)block.values[i];
            squares += block.values[i] * block.values[i];
            sizes += abs(block.values[i]);
        }
        /* The fit knows each error to half of a 16th. */
        assert_true(fabs(products / squares / block.scale - 1) <= sizes / 32 / squares * 1.01);
    }
}

int main(void) {
    install_scalar(&scalar);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_superblock_s_pairs_reach_their_limits_and_no_further),
        cmocka_unit_test(a_block_s_pairs_are_within_128_and_its_scale_is_fitted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
