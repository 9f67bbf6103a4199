/* The memory that running a model takes, found without reading its weights. */
#ifndef QUERN_TOOLS_FIT_H
#define QUERN_TOOLS_FIT_H

#include "model/checkpoint.h"
#include "quern.h"

/* In bytes, for one sequence that fills its context. */
struct memory_needs {
    uint64_t weights, cache, working;
    uint64_t program; /* code, libraries and the tokenizer, as this process holds them */
};

static inline uint64_t memory_total(const struct memory_needs *needs) {
    return needs->weights + needs->cache + needs->working + needs->program;
}

struct fitting {
    size_t context;
    struct memory_needs host, device;
};

struct fit {
    struct fitting asked;
    /* For the longest context, up to the one asked for, that fits; that is 0 if none does. */
    struct fitting fitted;
    size_t gpu_layers;
    uint64_t device_memory;
    const char *architecture, *type; /* static storage */
    uint64_t parameters;
};

static inline uint64_t fit_weights(const struct fit *fit) {
    return fit->asked.host.weights + fit->asked.device.weights;
}

struct fit_request {
    const quern_model_options *model;
    const quern_context_options *context;
    uint64_t memory;
    uint64_t program;     /* 0 to measure it */
    double extra_weights; /* the bytes by which another file of the same model differs */
};

/* Fails for a model that could not be loaded, whatever the memory. With
 * QUERN_GPU_LAYERS_AUTO it chooses the layers too. */
bool fit_checkpoint(const struct checkpoint *checkpoint, const struct fit_request *request,
                    struct fit *fit, quern_error *error);

#endif
