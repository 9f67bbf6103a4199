/* One matrix in attention's place, as architecture search leaves in pruned models. */
#include "model/mixers/mixers.h"

#include "model/layer.h"

static void run(struct layer layer) {
    normalize(layer, HIDDEN, ROLE_ATTENTION_NORM, LINEAR_MIXER_INPUT);
}

static const struct sublayer linear_mixer = {
    .name = "linear",
    .roles = ROLES(MIXER_NORMS, ROLE_ATTENTION_OUT),
    .buffers = BUFFER_USES({LINEAR_MIXER_INPUT, DIM_WIDTH}),
    .run = run,
    .output = LINEAR_MIXER_INPUT,
    .output_matrix = ROLE_ATTENTION_OUT,
};

void use_linear_mixer(struct layer_config *layer) {
    layer->mixer = &linear_mixer;
}
