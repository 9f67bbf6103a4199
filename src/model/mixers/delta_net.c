/* The gated delta net: linear attention with a recurrent state, after a causal convolution. */
#include "model/mixers/mixers.h"

#include "base/memory.h"
#include "model/layer.h"

/* It borrows the buffers of other sublayers, whose contents are dead by now. */
#define INPUTS QUERIES
#define ALPHAS KEYS
#define BETAS VALUES
#define GATES FFN_HIDDEN

/* [width] -> queries, keys, values and gates -> [value heads x head size] */
static void run(struct layer layer) {
    const struct linear inputs[] = {{.matrix = ROLE_DELTA_QKV, .out = INPUTS},
                                    {.matrix = ROLE_DELTA_GATE, .out = GATES},
                                    {.matrix = ROLE_DELTA_ALPHA, .out = ALPHAS},
                                    {.matrix = ROLE_DELTA_BETA, .out = BETAS}};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, inputs, COUNT_OF(inputs));

    const struct delta_net net = {
        .shape = layer.config->delta,
        .inputs = update_rows(layer, INPUTS),
        .gates = read_rows(layer, GATES),
        .alphas = read_rows(layer, ALPHAS),
        .betas = read_rows(layer, BETAS),
        .conv_weights = vector_of(layer, ROLE_DELTA_CONV),
        .decays = vector_of(layer, ROLE_DELTA_DECAY),
        .step_biases = vector_of(layer, ROLE_DELTA_STEP_BIAS),
        .norm = norm_of(layer, ROLE_DELTA_NORM),
        .sigmoid_gates = layer.config->sigmoid_gates,
        .journal = layer.device->journal,
        .layer = state_of(layer, 0).row,
        .out = write_rows(layer, MIXED),
    };
    layer.device->backend->delta_net(layer.device->backend, &net);
}

static const struct sublayer delta_net_mixer = {
    .name = "delta net",
    .roles = ROLES(MIXER_NORMS, ROLE_DELTA_QKV_GATE, ROLE_DELTA_QKV, ROLE_DELTA_GATE,
                   ROLE_DELTA_BETA_ALPHA, ROLE_DELTA_ALPHA, ROLE_DELTA_BETA, ROLE_DELTA_CONV,
                   ROLE_DELTA_DECAY, ROLE_DELTA_STEP_BIAS, ROLE_DELTA_NORM, ROLE_DELTA_OUT),
    .buffers =
        BUFFER_USES({INPUTS, DIM_DELTA_QKV}, {ALPHAS, DIM_DELTA_HEADS}, {BETAS, DIM_DELTA_HEADS},
                    {GATES, DIM_DELTA_VALUES}, {MIXED, DIM_DELTA_VALUES}),
    .run = run,
    .output = MIXED,
    .output_matrix = ROLE_DELTA_OUT,
};

void use_delta_net(struct key_reader *reader, struct layer_config *layer) {
    struct delta_shape *delta = &layer->delta;
    delta->conv_size = key_size(reader, "ssm.conv_kernel", KEY_REQUIRED, 2, MAX_TAPS);
    delta->head_size = key_size(reader, "ssm.state_size", KEY_REQUIRED, 16, MAX_HEAD_SIZE);
    key_check(reader, delta->head_size % 16 == 0, "must be a multiple of 16");
    delta->key_heads = key_size(reader, "ssm.group_count", KEY_REQUIRED, 1, MAX_HEADS);
    delta->value_heads = key_size(reader, "ssm.time_step_rank", KEY_REQUIRED, 1, MAX_HEADS);
    key_check(reader, delta->value_heads % delta->key_heads == 0,
              "must be a multiple of ssm.group_count");
    int64_t values = (int64_t)(delta->value_heads * delta->head_size);
    key_size(reader, "ssm.inner_size", values, values, values);
    key_check(reader,
              key_flag(reader, "ssm.v_head_reordered", true) ||
                  delta->value_heads == delta->key_heads,
              "is false, which is not supported");
    layer->state.recurrent_floats = delta_state_floats(delta);
    if (delta->head_size <= MAX_JOURNAL_HEAD_SIZE)
        layer->state.journal_floats = delta_journal_floats(delta);
    layer->mixer = &delta_net_mixer;
}
