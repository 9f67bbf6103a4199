#include "backend/cpu/softmax.h"

#include "backend/cpu/isa.h"
#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "base/portable_math.h"

/* Floats are summed over this many values, and doubles over the rest. */
#define CHUNK_VALUES ((size_t)256)

float largest_value(const float *values, size_t count) {
    return best_kernels()->maximum(values, count);
}

double log_sum_exp(const float *values, size_t count, float *maximum) {
    float largest = largest_value(values, count), powers[CHUNK_VALUES];
    double sum = 0;
    for (size_t i = 0; i < count; i += CHUNK_VALUES)
        sum +=
            best_kernels()->exp_sum(values + i, min_size(CHUNK_VALUES, count - i), largest, powers);
    if (maximum)
        *maximum = largest;
    return largest + portable_log(sum);
}

void exp_shifted(const float *values, size_t count, float shift, float *out) {
    for (size_t i = 0; i < count; i += CHUNK_VALUES)
        best_kernels()->exp_sum(values + i, min_size(CHUNK_VALUES, count - i), shift, out + i);
}
