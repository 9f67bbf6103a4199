/* Means and their uncertainty, from running sums. */
#ifndef QUERN_TOOLS_STATISTICS_H
#define QUERN_TOOLS_STATISTICS_H

#include "base/portable_math.h"

#include <math.h>

/* Start from {0}. */
struct moments {
    double count, sum, sum_of_squares;
};

struct estimate {
    double value, error;
};

static inline void moments_add(struct moments *moments, double value) {
    moments->count++;
    moments->sum += value;
    moments->sum_of_squares += value * value;
}

/* The standard deviation of the values, as estimated from this sample. */
static inline double moments_deviation(struct moments moments) {
    double count = moments.count, mean = moments.sum / count;
    double variance = fmax(moments.sum_of_squares / count - mean * mean, 0);
    return count > 1 ? sqrt(variance * count / (count - 1)) : 0;
}

static inline struct estimate moments_mean(struct moments moments) {
    return (struct estimate){moments.sum / moments.count,
                             moments_deviation(moments) / sqrt(moments.count)};
}

static inline struct estimate moments_exp_of_mean(struct moments moments) {
    struct estimate mean = moments_mean(moments);
    double value = portable_exp(mean.value);
    return (struct estimate){value, value * mean.error};
}

static inline struct estimate moments_root_of_mean(struct moments moments) {
    struct estimate mean = moments_mean(moments);
    double value = sqrt(mean.value);
    return (struct estimate){value, value > 0 ? mean.error / (2 * value) : 0};
}

/* For qsort, in rising order. */
static inline int compare_floats(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

#endif
