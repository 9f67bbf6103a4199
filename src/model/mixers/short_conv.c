/* A gated short convolution: C x conv(B x input), with a few positions of history as its state. */
#include "model/mixers/mixers.h"

#include "base/memory.h"
#include "model/layer.h"

static void run(struct layer layer) {
    const struct linear before[] = {
        {.matrix = ROLE_CONV_INPUT, .out = MIXED},
        {.matrix = ROLE_CONV_INPUT_GATE, .out = MIXED, .combine = COMBINE_MULTIPLY}};
    const struct linear after = {
        .matrix = ROLE_CONV_OUTPUT_GATE, .out = MIXED, .combine = COMBINE_MULTIPLY};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, before, COUNT_OF(before));
    convolve(layer, ROLE_CONV,
             (struct causal_conv){.values = {update_rows(layer, MIXED), 0},
                                  .channels = config_of(layer)->width,
                                  .taps = layer.config->conv_size,
                                  .dilation = 1,
                                  .is_linear = true,
                                  .state = state_of(layer, 0)});
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, &after, 1);
}

static const struct sublayer short_conv_mixer = {
    .name = "short convolution",
    .roles = ROLES(MIXER_NORMS, ROLE_CONV_IN, ROLE_CONV, ROLE_CONV_OUT),
    .buffers = BUFFER_USES({MIXED, DIM_WIDTH}),
    .run = run,
    .output = MIXED,
    .output_matrix = ROLE_CONV_OUT,
    .gpu_lacks = "short convolutions",
};

void use_short_conv(struct key_reader *reader, const struct model_config *config,
                    struct layer_config *layer) {
    key_find(reader, "embedding_length");
    key_check(reader, config->width % 16 == 0, "must be a multiple of 16");
    layer->conv_size = key_size(reader, "shortconv.l_cache", KEY_REQUIRED, 2, MAX_TAPS);
    layer->state.recurrent_floats = convolution_floats(config->width, layer->conv_size, 1);
    layer->mixer = &short_conv_mixer;
}
