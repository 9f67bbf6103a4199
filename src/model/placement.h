/* Where a model's layers and tensors go: to the CPU, to a GPU, or to another pipeline rank. */
#ifndef QUERN_MODEL_PLACEMENT_H
#define QUERN_MODEL_PLACEMENT_H

#include "model/weights/tensors.h"

enum side { HOST, DEVICE, SIDES, ELSEWHERE = SIDES };

/* The layers of one process. */
struct layer_range {
    size_t first, end;
    bool has_ends; /* the embedding and the output layer */
};

struct placement {
    size_t borders[SIDES + 1];        /* a side runs the layers from its border to the next */
    bool is_left_on_host[MAX_LAYERS]; /* for want of a part on the GPU, although past its border */
    size_t experts_end; /* the layers before this keep their routed experts on the host */
    enum side embedder, outputter;
};

static inline struct layer_range all_layers(const struct model_config *config) {
    return (struct layer_range){0, config->layer_count, true};
}

/* Whether no layer from `border` on reads a cache or a list that is made before it. */
bool can_divide(const struct model_config *config, size_t border);

/* Divides the layers in proportion to `count` weights, which are not all 0. Process i gets those
 * from borders[i] to borders[i + 1]. No border divides layers that share a KV cache. */
void place_borders(const struct model_config *config, const double *weights, size_t count,
                   size_t *borders);

/* Gives the device at most the last `layers` of the range, where the output layer counts as one.
 * The embedding follows only if all of them go. */
struct placement place_on_device(const struct model_config *config, struct layer_range range,
                                 size_t layers, size_t experts_end);
/* As that `layers` counts them. */
size_t layers_on_device(const struct placement *placement);
/* Those that a side really runs, not counting the output layer. */
size_t layers_run_on(const struct placement *placement, enum side side);

/* For a layer of this process. */
static inline enum side side_of_layer(const struct placement *placement, size_t layer) {
    return layer < placement->borders[DEVICE] || placement->is_left_on_host[layer] ? HOST : DEVICE;
}

bool is_placed_on(const struct model_tensors *all, const struct placement *placement,
                  enum side side, const struct model_tensor *tensor);
/* The tensors that a side holds. They refer to `all`, and have no totals. Free *held whatever the
 * result. */
bool placed_tensors(const struct model_tensors *all, const struct placement *placement,
                    enum side side, struct model_tensors *held, quern_error *error);
uint64_t placed_bytes(const struct model_tensors *all, const struct placement *placement,
                      enum side side);

/* Consecutive slots of a KV cache, or of the recurrent state. */
struct slots {
    size_t first, count;
};

/* `kind` is the index of a KV cache, or RECURRENT. */
struct slots placed_slots(const struct model_config *config, const struct placement *placement,
                          enum side side, size_t kind);

#endif
