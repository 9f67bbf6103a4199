/* Options that say where a model's layers go. */
#include "backend/plugin.h"
#include "cli/options/groups.h"
#include "cli/ranks.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define PLACEMENT(field) FIELD(quern_model_options, field)

bool set_gpu_layers(const struct option *option, const char *text, void *field,
                    quern_error *error) {
    (void)option;
    int64_t layers = strcmp(text, "all") == 0    ? QUERN_GPU_LAYERS_ALL
                     : strcmp(text, "auto") == 0 ? QUERN_GPU_LAYERS_AUTO
                                                 : 0;
    if (!layers && !parse_integer(text, QUERN_GPU_LAYERS_ALL, INT32_MAX, &layers, error))
        return false;
    *(int32_t *)field = (int32_t)layers;
    return true;
}

static bool set_all_layers(const struct option *option, const char *text, void *field,
                           quern_error *error) {
    bool all;
    if (!set_bool(option, text, &all, error))
        return false;
    *(int32_t *)field = all ? INT32_MAX : 0;
    return true;
}

static bool set_device(const struct option *option, const char *text, void *field,
                       quern_error *error) {
    if (strchr(text, ','))
        print_warning("only the first of %s is used: --mpi gives each GPU a process", text);
    return set_text(option, strcmp(text, "auto") == 0 ? NULL : text, field, error);
}

/* In llama.cpp's form, which scripts read. */
static void list_devices(void) {
    struct device devices[MAX_DEVICES];
    quern_error reason;
    size_t count = devices_list(devices, &reason);
    puts("Available devices:");
    for (const struct device *device = devices; device < devices + count; device++)
        printf("  %s: %s (%" PRIu64 " MiB, %" PRIu64 " MiB free)\n", device->name,
               device->description, device->total_bytes >> 20, device->free_bytes >> 20);
    if (!count)
        printf("  (none: %s)\n", reason.message);
}

const struct option placement_options[] = {
    {OPTION("-ngl --gpu-layers --n-gpu-layers", "N",
            "how many of the last layers go to a GPU; also all, or auto for those that fit"),
     FIELD_SET_BY(set_gpu_layers, quern_model_options, gpu_layers), .variables = "N_GPU_LAYERS"},
    {OPTION("-cmoe --cpu-moe", NULL, "keep the experts on the CPU"),
     FIELD_SET_BY(set_all_layers, quern_model_options, cpu_expert_layers), .variables = "CPU_MOE"},
    {OPTION("-ncmoe --n-cpu-moe", "N", "keep those of the first N layers on the CPU"),
     PLACEMENT(cpu_expert_layers), .variables = "N_CPU_MOE"},
    {OPTION("-dev --device", "NAME", "the GPU for -ngl, such as CUDA1"),
     FIELD_SET_BY(set_device, quern_model_options, device), .variables = "DEVICE"},
    {OPTION("-mg --main-gpu", "N", "the same by its place in the list, from 0; -1 for none"),
     PLACEMENT(main_gpu), .min = -1, .variables = "MAIN_GPU"},
    {OPTION("--list-devices", NULL, "list the GPUs, and do nothing else"), .answer = list_devices},
    {.group = rank_options},
    {OPTION("-ts --tensor-split", "A,B,...", "with --mpi, each rank's share of the layers"),
     PLACEMENT(tensor_split), .variables = "TENSOR_SPLIT"},
    {0}};
