#include "base/portable_math.h"
#include "scratch.h"

#include <float.h>
#include <math.h>

enum { STEPS = 200000 };

static void assert_close(double argument, double found, long double exact, long double scale) {
    if (!(fabsl(found - exact) <= 1e-15 * scale + DBL_TRUE_MIN))
        fail_msg("at %a: %a, not %La", argument, found, exact);
}

static void exp_agrees_with_libm(UNUSED_STATE) {
    for (int i = 0; i <= STEPS; i++) {
        double x = -745.5 + 1455.2 * i / STEPS;
        assert_close(x, portable_exp(x), expl(x), expl(x));
    }
    assert_true(portable_exp(0) == 1);
    assert_true(portable_exp(-1e300) == 0 && portable_exp(-INFINITY) == 0);
    assert_true(portable_exp(709.9) == INFINITY && portable_exp(INFINITY) == INFINITY);
    assert_true(isnan(portable_exp(NAN)));
}

static void log_agrees_with_libm(UNUSED_STATE) {
    for (int i = 0; i <= STEPS; i++) {
        const double points[] = {exp(-744 + 1453.0 * i / STEPS), 0.5 + 1.5 * i / STEPS,
                                 1 + (i - 1000) * DBL_EPSILON};
        for (int k = 0; k < 3; k++)
            assert_close(points[k], portable_log(points[k]), logl(points[k]),
                         fabsl(logl(points[k])));
    }
    assert_true(portable_log(0) == -INFINITY && portable_log(INFINITY) == INFINITY);
    assert_true(isnan(portable_log(-1)) && isnan(portable_log(NAN)));
}

static void assert_sincos_up_to(double largest, double scale) {
    for (int i = -STEPS / 2; i <= STEPS / 2; i++) {
        double angle = 2 * largest * i / (STEPS + 1), sine, cosine;
        portable_sincos(angle, &sine, &cosine);
        assert_close(angle, sine, sinl(angle), scale);
        assert_close(angle, cosine, cosl(angle), scale);
    }
}

static void sincos_agrees_with_libm(UNUSED_STATE) {
    assert_sincos_up_to(7, 1);
    assert_sincos_up_to(1e7, 1);
    /* Rounding in the reduction of the angle grows with the angle, to 1e-23 of it. */
    assert_sincos_up_to(1e9, 10);
    double sine, cosine;
    portable_sincos(NAN, &sine, &cosine);
    assert_true(isnan(sine) && isnan(cosine));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(exp_agrees_with_libm),
                                       cmocka_unit_test(log_agrees_with_libm),
                                       cmocka_unit_test(sincos_agrees_with_libm)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
