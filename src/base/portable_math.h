/* Elementary functions that give the same bits on every system, which libm's do not. */
#ifndef QUERN_BASE_PORTABLE_MATH_H
#define QUERN_BASE_PORTABLE_MATH_H

/* Each is good to about 1e-15. */
double portable_exp(double x);
double portable_log(double x);
void portable_sincos(double angle, double *sine, double *cosine); /* |angle| under 1e9 */

#define PI 3.14159265358979323846
#define LN2 0.69314718055994530942

#endif
