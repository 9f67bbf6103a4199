/* Softmax over a row of logits, with this machine's best kernels and the same bits on any. */
#ifndef QUERN_BACKEND_CPU_SOFTMAX_H
#define QUERN_BACKEND_CPU_SOFTMAX_H

#include <stddef.h>

float largest_value(const float *values, size_t count);
/* Sets *maximum too, unless that is NULL. */
double log_sum_exp(const float *values, size_t count, float *maximum);
/* out = exp(values - shift), or 0 where that is below exp(-60). */
void exp_shifted(const float *values, size_t count, float shift, float *out);

#endif
