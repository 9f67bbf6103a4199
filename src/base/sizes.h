/* Arithmetic on sizes. It is apart from memory.h, so that an edit there rebuilds no kernel. */
#ifndef QUERN_BASE_SIZES_H
#define QUERN_BASE_SIZES_H

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t divide_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit;
}

static inline size_t round_up(size_t value, size_t unit) {
    return divide_up(value, unit) * unit;
}

#endif
