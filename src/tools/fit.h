/* How a model would use a machine's memory and its GPU's, found without reading its weights. */
#ifndef QUERN_TOOLS_FIT_H
#define QUERN_TOOLS_FIT_H

#include "engine/memory/division.h"

struct fitting {
    size_t context;
    struct memory_needs host, device;
};

struct fit {
    struct fitting asked; /* with all its weights resident */
    /* For the longest context, up to the one asked for, that fits; that is 0 if none does. */
    struct fitting fitted;
    size_t micro_batch, gpu_layers;
    struct paging_plan paging;
    /* As in struct memory_division, with the bytes that a token then reads from the disk. */
    struct budget_cost {
        uint64_t bytes, token_read_bytes;
    } least, unstreamed;
    uint64_t head_bytes; /* of the fitted needs, for an MTP head */
    uint64_t program;    /* as it was measured */
    uint64_t device_memory;
    const char *architecture, *type; /* static storage */
    uint64_t parameters;
};

static inline uint64_t fit_weights(const struct fit *fit) {
    return fit->asked.host.weights + fit->asked.device.weights;
}

struct fit_request {
    const quern_model_options *model;
    struct memory_request memory;
    uint64_t program;     /* 0 to measure it */
    bool times_disk;      /* for fit_survey */
    double extra_weights; /* the bytes by which another file of the same model differs */
};

/* Fails for a model that could not be loaded, whatever the memory. With
 * QUERN_GPU_LAYERS_AUTO it chooses the layers too. */
bool fit_checkpoint(const struct checkpoint *checkpoint, const struct fit_request *request,
                    struct fit *fit, quern_error *error);

#endif
