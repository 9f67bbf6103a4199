#include "backend/cpu/softmax.h"

#include "backend/cpu/isa.h"
#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "base/portable_math.h"

#include <pthread.h>

/* Floats are summed over this many values, and doubles over the rest. */
#define PIECE ((size_t)256)

static struct kernels best;

static void choose_kernels(void) {
    size_t isa;
    isa_choose(NULL, &isa, NULL);
    isa_kernels(isa, &best);
}

static const struct kernels *best_kernels(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_kernels);
    return &best;
}

float largest_value(const float *values, size_t count) {
    return best_kernels()->maximum(values, count);
}

double log_sum_exp(const float *values, size_t count, float *maximum) {
    float largest = largest_value(values, count), powers[PIECE];
    double sum = 0;
    for (size_t i = 0; i < count; i += PIECE)
        sum += best_kernels()->exp_sum(values + i, min_size(PIECE, count - i), largest, powers);
    if (maximum)
        *maximum = largest;
    return largest + portable_log(sum);
}

void exp_shifted(const float *values, size_t count, float shift, float *out) {
    for (size_t i = 0; i < count; i += PIECE)
        best_kernels()->exp_sum(values + i, min_size(PIECE, count - i), shift, out + i);
}
