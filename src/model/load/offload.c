#include "model/load/offload.h"

#include <string.h>

static bool is_first_of(const char *name, const char *list) {
    return strcspn(list, ",") == strlen(name) && starts_with(list, name);
}

bool offload_find_device(const quern_model_options *options, struct device *device,
                         quern_error *error) {
    *device = (struct device){0};
    if (options->device ? strcmp(options->device, "none") == 0 : options->main_gpu < 0) {
        error_set(error, "the device is 'none'");
        return true;
    }
    struct device devices[MAX_DEVICES];
    size_t count = devices_list(devices, error);
    for (size_t i = 0; i < count; i++) {
        if (options->device ? is_first_of(devices[i].name, options->device)
                            : i == (size_t)options->main_gpu) {
            *device = devices[i];
            return true;
        }
    }
    if (count && options->device)
        return FAIL(error, "there is no device '%.40s'; `quern info` lists them", options->device);
    return !count || FAIL(error, "there is no GPU %d; this machine has %zu, counted from 0",
                          options->main_gpu, count);
}

struct placement offload_place(const struct model_config *config,
                               const struct model_tensors *tensors,
                               const quern_model_options *options, struct layer_range range,
                               const struct device *device) {
    size_t layers = options->gpu_layers < 0 ? range.end + 1 : (size_t)options->gpu_layers;
    for (;; layers--) {
        struct placement placement =
            place_on_device(config, range, layers, (size_t)options->cpu_expert_layers);
        /* The context is not known yet, so it gets a quarter of the memory. */
        if (options->gpu_layers != QUERN_GPU_LAYERS_AUTO ||
            placed_bytes(tensors, &placement, DEVICE) <= device->free_bytes / 4 * 3)
            return placement;
    }
}
