/* The dense feed-forward network, gated (as SwiGLU is) or not. */
#include "model/ffn/ffn.h"

void ffn_up(struct layer layer, const struct activation_config *activation, enum buffer_id in,
            enum tensor_role norm, const enum tensor_role up_gate[2], enum buffer_id out) {
    const struct linear linears[] = {
        {.matrix = up_gate[0],
         .out = out,
         .activation = matrix_of(layer, up_gate[1]) ? activation->up : activation->gate,
         .limit = activation->limit},
        {.matrix = up_gate[1],
         .out = out,
         .combine = COMBINE_MULTIPLY,
         .activation = activation->gate,
         .limit = activation->limit}};
    linear(layer, in, norm, linears, 2);
}

/* [width] -> [ffn] */
static void run(struct layer layer) {
    ffn_up(layer, &layer.config->activation, HIDDEN,
           ffn_input_norm(config_of(layer), layer.config->index), ROLES(ROLE_UP, ROLE_GATE),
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

static struct activation_config clamped(float limit, enum activation gate) {
    return limit > 0 ? (struct activation_config){gate, ACTIVATION_CLAMP, limit}
                     : (struct activation_config){ACTIVATION_SILU, ACTIVATION_NONE, 0};
}

void use_clamps(struct key_reader *reader, struct layer_config *layer, enum activation gate) {
    static const char shared_key[] = "swiglu_clamp_shexp";
    float limit = key_layer_number(reader, "swiglu_clamp_exp", layer->index);
    layer->moe.activation = clamped(limit, gate);
    if (key_find(reader, shared_key))
        limit = key_layer_number(reader, shared_key, layer->index);
    layer->activation = clamped(limit, gate);
}
