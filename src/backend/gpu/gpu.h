/* The GPU back end. It plans the work here, and a plug-in's driver does it. */
#ifndef QUERN_BACKEND_GPU_GPU_H
#define QUERN_BACKEND_GPU_GPU_H

#include "backend/backend.h"
#include "backend/gpu/driver.h"
#include "base/pool.h"

/* As device_open, but with no self-test. */
struct backend *gpu_backend_new(const struct device *device, struct pool *pool, quern_error *error);

#endif
