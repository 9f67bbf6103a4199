/* A tower's weights: which tensors they are, and loading them. */
#ifndef QUERN_MODEL_VISION_TOWER_WEIGHTS_H
#define QUERN_MODEL_VISION_TOWER_WEIGHTS_H

#include "backend/backend.h"
#include "base/memory.h"
#include "model/vision/config.h"
#include "model/vision/tower/views.h"

#define MAX_TOWER_LAYERS 128

enum { INPUT_MIN, INPUT_MAX, OUTPUT_MIN, OUTPUT_MAX, BOUNDS };

/* Whatever a tower lacks is NULL. */
struct tower_linear {
    const struct matrix *matrix;
    const struct rows *bias;
    const float *bounds[BOUNDS]; /* all or none */
};

/* Makes tokens of patches, in this order. `up` ends with a GELU. */
struct merger {
    struct norm patch_norm;
    const float *centres, *scales; /* that standardise each channel */
    struct norm token_norm;
    struct tower_linear merge, up, down;
};

struct tower_layer {
    struct norm attention_norm, query_norm, key_norm, attention_result_norm;
    struct norm ffn_norm, ffn_result_norm;
    struct tower_linear query, key, value, output, gate, up, down;
    bool has_deepstack;
    struct merger deepstack;
};

/* A tensor, and the one member above that is to get it. */
struct tower_binding {
    struct tower_view view;
    const struct matrix **matrix;
    const struct rows **vector;
    size_t vector_size;
    const float **values;
    const float *const *lower_bound; /* for an upper bound, which is loaded after that */
};

struct tower_weights {
    /* These are in the order in which a patch meets them. */
    struct norm pixel_norm;
    struct tower_linear patch;
    struct norm patch_norm;
    const float *positions;
    struct norm first_norm;
    struct tower_layer layers[MAX_TOWER_LAYERS];
    struct merger merger;
    const float *row_break; /* the embedding that follows each row of tokens */

    struct backend *backend; /* once loading has begun */
    struct tower_binding *bindings;
    size_t binding_count;
};

/* Checks every tensor's name and shape, and reads none. */
struct tower_weights *tower_weights_find(const struct checkpoint *projector,
                                         const struct vision_config *config, quern_error *error);
uint64_t tower_weights_bytes(const struct tower_weights *weights);
/* The back end must outlive them, and the projector need not. */
bool tower_weights_load(struct tower_weights *weights, struct backend *backend, quern_error *error);
void tower_weights_free(struct tower_weights *weights);

#endif
