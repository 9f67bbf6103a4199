/* The dense feed-forward network, gated (as SwiGLU is) or not. */
#include "model/ffn/ffn.h"

void ffn_up(struct layer layer, enum tensor_role norm, enum tensor_role up, enum tensor_role gate,
            enum buffer_id out) {
    const struct activation_config *activation = &layer.config->activation;
    const struct linear linears[] = {
        {.matrix = up,
         .out = out,
         .activation = matrix_of(layer, gate) ? activation->up : activation->gate,
         .limit = activation->limit},
        {.matrix = gate,
         .out = out,
         .combine = COMBINE_MULTIPLY,
         .activation = activation->gate,
         .limit = activation->limit}};
    linear(layer, HIDDEN, norm, linears, 2);
}

/* [width] -> [ffn] */
static void run(struct layer layer) {
    ffn_up(layer, ffn_input_norm(config_of(layer), layer.config->index), ROLE_UP, ROLE_GATE,
           FFN_HIDDEN);
}

static const struct sublayer dense_ffn = {
    .name = "dense",
    .roles = ROLES(FFN_NORMS, ROLE_GATE_UP, ROLE_GATE, ROLE_UP, ROLE_DOWN),
    .buffers = BUFFER_USES({FFN_HIDDEN, DIM_FFN}),
    .run = run,
    .output = FFN_HIDDEN,
    .output_matrix = ROLE_DOWN,
};

void use_dense_ffn(struct key_reader *reader, struct layer_config *layer) {
    layer->ffn_width =
        key_layer_size(reader, "feed_forward_length", layer->index, KEY_REQUIRED, 1, MAX_WIDTH);
    layer->ffn = &dense_ffn;
}
