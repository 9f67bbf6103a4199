/* Compares a device's operations with the CPU's. */
#ifndef QUERN_BACKEND_CHECK_COMPARE_H
#define QUERN_BACKEND_CHECK_COMPARE_H

#include "backend/gpu/gpu.h"

/* The brief comparison runs each operation and each weight type, but few of their sizes. */
enum compare_depth { COMPARE_BRIEFLY, COMPARE_FULLY };

struct verdict {
    const char *operation;
    size_t cases;
    /* The largest error, as a fraction of what its case allows. */
    double worst;
    char difference[256]; /* the first case past that, or empty */
};

typedef void verdict_listener(void *user, const struct verdict *verdict);

/* A difference is not a failure of this call. */
bool compare_device(const struct device *device, struct pool *pool, enum compare_depth depth,
                    verdict_listener *listener, void *user, quern_error *error);

#endif
