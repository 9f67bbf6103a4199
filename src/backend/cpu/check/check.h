/* Compares a table of kernels with the portable reference, and measures the machine. */
#ifndef QUERN_BACKEND_CPU_CHECK_CHECK_H
#define QUERN_BACKEND_CPU_CHECK_CHECK_H

#include "backend/cpu/kernels.h"
#include "base/pool.h"
#include "quant/weight_type.h"

struct kernel_verdict {
    const char *kernel;
    const struct weight_type *type; /* NULL for a kernel that reads no weights */
    size_t cases;
    char difference[128]; /* the first case that differs, or empty */
    /* If timed: multiply-adds, or else values, a second on one thread, with the data in cache. */
    double speed, reference_speed;
};

typedef void verdict_observer(void *user, const struct kernel_verdict *verdict);

/* Gives a verdict on each kernel, for each type that it takes. Results must have the reference's
 * bits, except that any NaN equals any other. A difference is not a failure of this call. */
bool check_kernels(const struct kernels *kernels, bool timed, verdict_observer *observer,
                   void *user, quern_error *error);

struct machine_limits {
    double read_bandwidth; /* bytes a second, from memory */
    double integer_peak;   /* int8 multiply-adds a second, in registers */
};

/* The first of those, on up to `max_bytes`. The kernels must have `read_memory`. */
bool measure_bandwidth(const struct kernels *kernels, struct pool *pool, size_t max_bytes,
                       double *bandwidth, quern_error *error);
bool measure_limits(const struct kernels *kernels, struct pool *pool, struct machine_limits *limits,
                    quern_error *error);

#endif
