/* Finds plug-ins, lists the GPU ones' devices, and opens a back end on one.
 *
 * QUERN_GPU_PLUGIN names one file in place of libquern-cuda.so, -musa.so and -hip.so. A plug-in
 * stays loaded. */
#ifndef QUERN_BACKEND_PLUGIN_H
#define QUERN_BACKEND_PLUGIN_H

#include "backend/backend.h"
#include "base/pool.h"

#include <limits.h>

#define MAX_DEVICES 16
#define PLUGIN_PATH_SIZE (PATH_MAX + 32)

/* Seeks libquern-NAME.so beside the program or libquern.so, whichever holds this code, and then in
 * ../lib from there. */
bool plugin_find(const char *name, char path[PLUGIN_PATH_SIZE]);

struct device {
    const char *vendor;    /* such as "CUDA" */
    char name[32];         /* such as "CUDA0" */
    char description[256]; /* the card's own name */
    uint64_t free_bytes, total_bytes;
    size_t processors;
    const struct gpu_driver *driver;
    int index; /* among the driver's */
};

/* Returns how many there are. With none, the error says why. */
size_t devices_list(struct device devices[MAX_DEVICES], quern_error *error);

/* Fails if the device fails its self-test. The back end's name is the vendor's, and the pool must
 * outlive it. */
struct backend *device_open(const struct device *device, struct pool *pool, quern_error *error);

#endif
