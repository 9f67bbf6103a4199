/* Mamba-2: a causal convolution, a selective state-space scan, and a gated norm. */
#include "model/mixers/mixers.h"

#include "model/layer.h"

#define INPUTS QUERIES

/* [width] -> gates, x, B, C and steps -> [heads x head size] */
static void run(struct layer layer) {
    const struct ssm_shape *shape = &layer.config->ssm;
    struct backend *backend = layer.device->backend;
    size_t inner = shape->heads * shape->head_size;
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM,
           &(struct linear){.matrix = ROLE_SSM_IN, .out = INPUTS}, 1);
    convolve(layer, ROLE_SSM_CONV,
             (struct causal_conv){.values = {update_rows(layer, INPUTS), inner},
                                  .channels = ssm_channels(shape),
                                  .taps = shape->conv_size,
                                  .dilation = 1,
                                  .state = state_of(layer, ssm_state_floats(shape))});
    const struct ssm_scan scan = {.shape = *shape,
                                  .inputs = read_rows(layer, INPUTS),
                                  .decays = vector_of(layer, ROLE_SSM_DECAY),
                                  .skips = vector_of(layer, ROLE_SSM_SKIP),
                                  .step_biases = vector_of(layer, ROLE_SSM_STEP_BIAS),
                                  .layer = state_of(layer, 0).row,
                                  .out = write_rows(layer, MIXED)};
    backend->ssm_scan(backend, &scan);
    norm_add(layer, (struct norm_add){.in = scan.out,
                                      .width = inner,
                                      .part = inner / shape->groups,
                                      .norm = norm_of(layer, ROLE_SSM_NORM),
                                      .scale = 1,
                                      .out = scan.out});
}

static const struct sublayer mamba2_mixer = {
    .name = "mamba2",
    .roles = ROLES(MIXER_NORMS, ROLE_SSM_IN, ROLE_SSM_CONV, ROLE_SSM_DECAY, ROLE_SSM_SKIP,
                   ROLE_SSM_STEP_BIAS, ROLE_SSM_NORM, ROLE_SSM_OUT),
    .buffers = BUFFER_USES({INPUTS, DIM_SSM_INPUTS}, {MIXED, DIM_SSM_INNER}),
    .run = run,
    .output = MIXED,
    .output_matrix = ROLE_SSM_OUT,
    .gpu_lacks = "Mamba-2",
};

void use_mamba2(struct key_reader *reader, struct layer_config *layer) {
    struct ssm_shape *ssm = &layer->ssm;
    ssm->conv_size = key_size(reader, "ssm.conv_kernel", KEY_REQUIRED, 2, MAX_TAPS);
    ssm->state_size = key_size(reader, "ssm.state_size", KEY_REQUIRED, 8, MAX_HEAD_SIZE);
    key_check(reader, ssm->state_size % 8 == 0, "must be a multiple of 8");
    ssm->heads = key_size(reader, "ssm.time_step_rank", KEY_REQUIRED, 1, MAX_HEADS);
    ssm->groups = key_size(reader, "ssm.group_count", KEY_REQUIRED, 1, MAX_HEADS);
    key_check(reader, ssm->heads % ssm->groups == 0, "must divide ssm.time_step_rank");
    size_t inner = key_size(reader, "ssm.inner_size", KEY_REQUIRED, 1, MAX_WIDTH);
    key_check(reader, inner % (16 * ssm->heads) == 0, "must give each head a multiple of 16");
    ssm->head_size = inner / ssm->heads;
    layer->state.recurrent_floats =
        ssm_state_floats(ssm) + convolution_floats(ssm_channels(ssm), ssm->conv_size, 1);
    layer->mixer = &mamba2_mixer;
}
