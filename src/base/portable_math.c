#include "base/portable_math.h"

#include <math.h>
#include <stdint.h>

/* Constants in two parts, the first short enough to multiply by an integer exactly. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define HALF_PI_HIGH 0x1.921fb4p0
#define HALF_PI_LOW 0x1.4442d18469899p-24

/* 1/n! for n from 0. */
static const double inverse_factorial[] = {
    1.0,
    1.0,
    1.0 / 2,
    1.0 / 6,
    1.0 / 24,
    1.0 / 120,
    1.0 / 720,
    1.0 / 5040,
    1.0 / 40320,
    1.0 / 362880,
    1.0 / 3628800,
    1.0 / 39916800,
    1.0 / 479001600,
    1.0 / 6227020800,
    1.0 / 87178291200,
    1.0 / 1307674368000,
    1.0 / 20922789888000,
};

/* The sum of x^k / (first + k * step)!, through the term of `last`. */
static double taylor(double x, int first, int step, int last) {
    double sum = inverse_factorial[last];
    for (int n = last - step; n >= first; n -= step)
        sum = sum * x + inverse_factorial[n];
    return sum;
}

double portable_exp(double x) {
    if (isnan(x))
        return x;
    if (x < -746 || x > 710)
        return x < 0 ? 0 : INFINITY;
    double twos = floor(x * (1 / (LN2_HIGH + LN2_LOW)) + 0.5);
    return ldexp(taylor(x - twos * LN2_HIGH - twos * LN2_LOW, 0, 1, 13), (int)twos);
}

double portable_log(double x) {
    if (!(x > 0))
        return x == 0 ? -INFINITY : NAN;
    if (isinf(x))
        return x;
    int twos;
    double mantissa = frexp(x, &twos);
    if (mantissa < 0.70710678118654752) {
        mantissa *= 2;
        twos--;
    }
    /* log m = 2 atanh((m - 1) / (m + 1)) */
    double ratio = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int n = 21; n >= 1; n -= 2)
        sum = sum * (ratio * ratio) + 1.0 / n;
    return twos * LN2_HIGH + (2 * ratio * sum + twos * LN2_LOW);
}

void portable_sincos(double angle, double *sine, double *cosine) {
    double quarters = floor(angle * (2 / PI) + 0.5);
    double rest = angle - quarters * HALF_PI_HIGH - quarters * HALF_PI_LOW;
    double s = rest * taylor(-rest * rest, 1, 2, 15), c = taylor(-rest * rest, 0, 2, 16);
    const double turns[5] = {s, c, -s, -c, s};
    int quadrant = fabs(quarters) < 0x1p62 ? (int)((int64_t)quarters & 3) : 0;
    *sine = turns[quadrant];
    *cosine = turns[quadrant + 1];
}
