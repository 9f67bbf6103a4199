/* Finds plug-ins, lists the GPU ones' devices, and opens a back end on one.
 *
 * QUERN_GPU_PLUGIN names one file in place of libquern-cuda.so, -musa.so and -hip.so. A plug-in
 * stays loaded. */
#ifndef QUERN_BACKEND_PLUGIN_H
#define QUERN_BACKEND_PLUGIN_H

#include "backend/backend.h"
#include "backend/gpu/driver.h"
#include "base/pool.h"
#include "os/file.h"

#define MAX_DEVICES 16
#define PLUGIN_PATH_SIZE (OS_PATH_SIZE + 32)

/* Seeks libquern-NAME.so beside the program or libquern.so, whichever holds this code, and then in
 * ../lib from there. */
bool plugin_find(const char *name, char path[PLUGIN_PATH_SIZE]);

/* Returns how many there are. With none, the error says why. */
size_t devices_list(struct device devices[MAX_DEVICES], quern_error *error);

/* Fails if the device fails its self-test. The back end's name is the vendor's, and the pool must
 * outlive it. */
struct backend *device_open(const struct device *device, struct pool *pool, quern_error *error);

#endif
