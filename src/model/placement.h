/* Where a model's layers and tensors go: to the CPU, to a device, or to another process. */
#ifndef QUERN_MODEL_PLACEMENT_H
#define QUERN_MODEL_PLACEMENT_H

#include "model/tensors.h"

enum side { HOST, DEVICE, SIDES, ELSEWHERE = SIDES };

/* The layers of one process. */
struct share {
    size_t first, end;
    bool has_ends; /* the embedding and the output layer */
};

struct placement {
    size_t borders[SIDES + 1]; /* a side runs the layers from its border to the next */
    size_t experts_end;        /* the layers before this keep their routed experts on the host */
    enum side embedder, outputter;
};

static inline struct share whole_share(const struct model_config *settings) {
    return (struct share){0, settings->layers, true};
}

/* Shares out the layers in proportion to `count` weights, which are not all 0. Process i gets those
 * from borders[i] to borders[i + 1]. No border parts layers that share a cache. */
void place_borders(const struct model_config *settings, const double *weights, size_t count,
                   size_t *borders);

/* Gives the device at most the last `layers` of the share, where the output layer counts as one.
 * The embedding follows only if all of them go. */
struct placement place_on_device(const struct model_config *settings, struct share share,
                                 size_t layers, size_t experts_end);
/* As that `layers` counts them. */
size_t layers_on_device(const struct placement *placement);

/* The tensors that a side holds. They refer to `all`. Free *held whatever the result. */
bool placed_tensors(const struct model_tensors *all, const struct placement *placement,
                    enum side side, struct model_tensors *held, quern_error *error);
uint64_t placed_bytes(const struct model_tensors *all, const struct placement *placement,
                      enum side side);

/* Consecutive slots of a cache, or of the recurrent state. */
struct slots {
    size_t first, count;
};

struct slots placed_slots(const struct model_config *settings, const struct placement *placement,
                          enum side side, enum mixer mixer);

#endif
