/* Calibration's linear algebra, against the definitions in double precision. */
#include "scratch.h"
#include "tools/calibration/dense.h"

#include <math.h>

/* No multiples of a tile, a strip or a step. */
enum { SIZE = 301, INPUTS = 450, TARGETS = 70 };

static struct dense noise(size_t rows, size_t columns, uint32_t seed) {
    struct dense matrix;
    assert_true(dense_new(&matrix, rows, columns, NULL));
    for (size_t i = 0; seed && i < rows * columns; i++) {
        seed = seed * 1664525u + 1013904223u;
        dense_row(matrix, i / columns)[i % columns] = (float)(seed >> 8) * 0x1p-23f - 1;
    }
    return matrix;
}

static double product_of_columns(struct dense matrix, size_t i, size_t j) {
    double sum = 0;
    for (size_t k = 0; k < matrix.rows; k++)
        sum += (double)dense_row(matrix, k)[i] * dense_row(matrix, k)[j];
    return sum;
}

/* U'D x values, from the factors' upper triangle. */
static double multiply_back(struct dense factors, const float *pivots, struct dense values,
                            size_t i, size_t j, size_t depth) {
    double sum = 0;
    for (size_t k = 0; k < depth; k++)
        sum += (double)dense_row(factors, k)[i] * pivots[k] * dense_row(values, k)[j];
    return sum;
}

static void factors_and_substitution_multiply_back(UNUSED_STATE) {
    struct pool *pool = pool_new(3, NULL);
    struct dense inputs = noise(INPUTS, SIZE, 1), turned = noise(SIZE, INPUTS, 0);
    struct dense factors = noise(SIZE, SIZE, 0);
    struct dense targets = noise(SIZE, TARGETS, 2), solved = noise(SIZE, TARGETS, 2);
    float pivots[SIZE] = {0};
    dense_transpose(pool, turned, inputs, 1);
    dense_multiply_add(pool, factors, turned, inputs, DENSE_UPPER);
    assert_true(dense_factor(pool, factors, pivots, NULL));
    dense_substitute(pool, factors, pivots, solved);
    /* Each sum has up to INPUTS roundings, and the diagonal is about INPUTS / 3. */
    const double rounding = INPUTS * 0x1p-24;
    for (size_t i = 0; i < SIZE; i++) {
        for (size_t j = i; j < SIZE; j += 7)
            assert_true(fabs(multiply_back(factors, pivots, factors, i, j, i + 1) -
                             product_of_columns(inputs, i, j)) < rounding * INPUTS / 3);
        for (size_t j = 0; j < TARGETS; j++)
            assert_true(fabs(multiply_back(factors, pivots, solved, i, j, i + 1) -
                             dense_row(targets, i)[j]) < rounding);
    }
    struct dense all[] = {inputs, turned, factors, targets, solved};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        dense_free(&all[i]);
    pool_free(pool);
}

static void a_singular_matrix_gets_the_least_pivots(UNUSED_STATE) {
    struct dense ones = noise(3, 3, 0);
    for (size_t i = 0; i < 9; i++)
        dense_row(ones, i / 3)[i % 3] = 1;
    float pivots[] = {0.25f, 0.25f, 0.25f};
    assert_true(dense_factor(NULL, ones, pivots, NULL));
    assert_true(pivots[0] == 1 && pivots[1] == 0.25f && pivots[2] == 0.25f);
    dense_free(&ones);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(factors_and_substitution_multiply_back),
                                       cmocka_unit_test(a_singular_matrix_gets_the_least_pivots)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
