#include "backend/plugin.h"

#include "backend/check/compare.h"
#include "base/file.h"
#include "base/memory.h"
#include "os/process.h"

#include <stdio.h>

bool plugin_find(const char *name, char path[PLUGIN_PATH_SIZE]) {
    static const char *const places[] = {"", "/../lib"};
    char folder[OS_PATH_SIZE];
    os_own_folder(folder);
    for (size_t i = 0; *folder && i < COUNT_OF(places); i++) {
        snprintf(path, PLUGIN_PATH_SIZE, "%s%s/libquern-%s" OS_LIBRARY_SUFFIX, folder, places[i],
                 name);
        if (path_exists(path))
            return true;
    }
    return false;
}

static const struct gpu_driver *load_driver(const char *path, quern_error *error) {
    void *symbol;
    const char *fault;
    bool loaded = os_load_symbol(path, false, GPU_DRIVER_SYMBOL, &symbol, &fault);
    const struct gpu_driver *driver = symbol;
    if (!loaded)
        error_set(error, "cannot load the GPU plug-in: %s", fault);
    else if (!driver)
        error_set(error, "%s is not a GPU plug-in", path);
    else if (driver->version != GPU_DRIVER_VERSION)
        error_set(error, "%s is from another version of Quern; build it again", path);
    else
        return driver;
    return NULL;
}

/* Returns the new count. The error is left with the last thing that went wrong. */
static size_t add_devices(const char *path, struct device *devices, size_t count,
                          quern_error *error) {
    const struct gpu_driver *driver = load_driver(path, error);
    if (!driver)
        return count;
    int present = 0;
    gpu_fault fault = driver->count_devices(&present);
    error_set(error, "%s finds no device%s%s", driver->vendor, fault ? ": " : "",
              fault ? fault : "");
    for (int index = 0; !fault && index < present && count < MAX_DEVICES; index++) {
        struct gpu_facts facts;
        gpu_fault refusal = driver->describe(index, &facts);
        if (refusal) {
            error_set(error, "%s%d cannot be used: %s", driver->vendor, index, refusal);
            continue;
        }
        struct device *device = &devices[count++];
        *device = (struct device){.vendor = driver->vendor,
                                  .free_bytes = facts.free_bytes,
                                  .total_bytes = facts.total_bytes,
                                  .processors = max_size((size_t)facts.processors, 1),
                                  .driver = driver,
                                  .index = index};
        snprintf(device->name, sizeof device->name, "%s%d", driver->vendor, index);
        snprintf(device->description, sizeof device->description, "%s", facts.description);
    }
    return count;
}

size_t devices_list(struct device devices[MAX_DEVICES], quern_error *error) {
    static const char *const vendors[] = {"cuda", "musa", "hip"};
    const char *named = getenv("QUERN_GPU_PLUGIN");
    if (named && *named)
        return add_devices(named, devices, 0, error);

    char path[PLUGIN_PATH_SIZE];
    os_own_folder(path);
    error_set(error, "there is no GPU plug-in in %s; make builds one where it finds a toolkit",
              path);
    size_t count = 0;
    for (size_t vendor = 0; vendor < COUNT_OF(vendors); vendor++)
        if (plugin_find(vendors[vendor], path))
            count = add_devices(path, devices, count, error);
    return count;
}

static void keep_first_difference(void *user, const struct verdict *verdict) {
    quern_error *difference = user;
    if (verdict->difference[0] && !difference->message[0])
        error_set(difference, "%s differs from the CPU's for %s; see quern check --device",
                  verdict->operation, verdict->difference);
}

struct backend *device_open(const struct device *device, struct pool *pool, quern_error *error) {
    quern_error cause = {0};
    if (compare_device(device, pool, COMPARE_BRIEFLY, keep_first_difference, &cause, &cause) &&
        !cause.message[0])
        return gpu_backend_new(device, pool, error);
    error_copy(error, &cause);
    error_prefix(error, "%s fails its self-test", device->name);
    return NULL;
}
