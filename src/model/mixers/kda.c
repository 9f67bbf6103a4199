/* Kimi delta attention (KDA): a delta net whose state decays channel by channel. */
#include "model/mixers/mixers.h"

#include "base/memory.h"
#include "model/layer.h"

/* It borrows the buffers of other sublayers, whose contents are dead by now. */
#define BETAS ROUTER_LOGITS
#define LOW_ALPHAS POOLED_VALUES
#define LOW_GATES POOLED_GATES
#define ALPHAS LATENT_HEADS
#define GATES FFN_HIDDEN

static void run(struct layer layer) {
    const struct linear inputs[] = {{.matrix = ROLE_KDA_QUERY, .out = QUERIES},
                                    {.matrix = ROLE_KDA_KEY, .out = KEYS},
                                    {.matrix = ROLE_KDA_VALUE, .out = VALUES},
                                    {.matrix = ROLE_DELTA_BETA, .out = BETAS},
                                    {.matrix = ROLE_KDA_ALPHA_DOWN, .out = LOW_ALPHAS},
                                    {.matrix = ROLE_KDA_GATE_DOWN, .out = LOW_GATES}};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, inputs, 3);
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, inputs + 3, 3);
    linear(layer, LOW_ALPHAS, NO_ROLE, &(struct linear){.matrix = ROLE_KDA_ALPHA_UP, .out = ALPHAS},
           1);
    linear(layer, LOW_GATES, NO_ROLE, &(struct linear){.matrix = ROLE_KDA_GATE_UP, .out = GATES},
           1);
    const struct delta_net net = {
        .shape = layer.config->delta,
        .inputs = update_rows(layer, QUERIES),
        .apart = {update_rows(layer, KEYS), update_rows(layer, VALUES)},
        .conv_weights = vector_of(layer, ROLE_KDA_QUERY_CONV),
        .apart_weights = {vector_of(layer, ROLE_KDA_KEY_CONV),
                          vector_of(layer, ROLE_KDA_VALUE_CONV)},
        .gates = read_rows(layer, GATES),
        .sigmoid_gates = true,
        .alphas = read_rows(layer, ALPHAS),
        .betas = read_rows(layer, BETAS),
        .decays = vector_of(layer, ROLE_DELTA_DECAY),
        .step_biases = vector_of(layer, ROLE_DELTA_STEP_BIAS),
        .min_log_decay = layer.config->min_log_decay,
        .norm = norm_of(layer, ROLE_DELTA_NORM),
        .layer = state_of(layer, 0).row,
        .out = write_rows(layer, MIXED),
    };
    layer.device->backend->delta_net(layer.device->backend, &net);
}

static const struct sublayer kda_mixer = {
    .name = "kda",
    .roles = ROLES(MIXER_NORMS, ROLE_KDA_QKV, ROLE_KDA_QUERY, ROLE_KDA_KEY, ROLE_KDA_VALUE,
                   ROLE_KDA_CONVS, ROLE_KDA_QUERY_CONV, ROLE_KDA_KEY_CONV, ROLE_KDA_VALUE_CONV,
                   ROLE_KDA_ALPHA_DOWN, ROLE_KDA_ALPHA_UP, ROLE_KDA_GATE_DOWN, ROLE_KDA_GATE_UP,
                   ROLE_DELTA_BETA, ROLE_DELTA_DECAY, ROLE_DELTA_STEP_BIAS, ROLE_DELTA_NORM,
                   ROLE_DELTA_OUT),
    .buffers = BUFFER_USES(
        {QUERIES, DIM_DELTA_VALUES}, {KEYS, DIM_DELTA_VALUES}, {VALUES, DIM_DELTA_VALUES},
        {BETAS, DIM_DELTA_HEADS}, {LOW_ALPHAS, DIM_DELTA_HEAD}, {LOW_GATES, DIM_DELTA_HEAD},
        {ALPHAS, DIM_DELTA_VALUES}, {GATES, DIM_DELTA_VALUES}, {MIXED, DIM_DELTA_VALUES}),
    .run = run,
    .output = MIXED,
    .output_matrix = ROLE_DELTA_OUT,
    .gpu_lacks = "KDA",
};

void use_kda(struct key_reader *reader, const struct model_config *config,
             struct layer_config *layer) {
    struct delta_shape *delta = &layer->delta;
    delta->conv_size = key_size(reader, "ssm.conv_kernel", KEY_REQUIRED, 2, MAX_TAPS);
    delta->head_size = key_size(reader, "kda.head_dim", KEY_REQUIRED, 16, MAX_KDA_HEAD_SIZE);
    key_check(reader, delta->head_size % 16 == 0, "must be a multiple of 16");
    delta->key_heads = delta->value_heads = config->heads;
    layer->min_log_decay = key_layer_number(reader, "kda.gate_lower_bound", layer->index);
    key_check(reader, layer->min_log_decay <= 0, "must be negative");
    layer->state.recurrent_floats = delta_state_floats(delta);
    layer->mixer = &kda_mixer;
}
