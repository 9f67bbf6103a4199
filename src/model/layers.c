/* A layer's mathematics, in order. Shapes are those of one token. */
#include "model/operations.h"

#include "base/memory.h"

#include <math.h>

static const struct model_config *settings_of(struct layer layer) {
    return &layer.forward->model->settings;
}

/* [width] -> queries, keys and values -> [heads x head size] */
static void attend(struct layer layer) {
    const struct part *part = layer.forward->part;
    const struct model_config *settings = settings_of(layer);
    const struct layer_settings *own = &settings->layer[layer.index];
    enum cache_kind kind = (enum cache_kind)own->mixer;
    struct rows **rows = layer.forward->rows;

    const struct output qkv[] = {{ROLE_QUERY, .rows = rows[QUERIES]},
                                 {ROLE_KEY, .rows = rows[KEYS]},
                                 {ROLE_VALUE, .rows = rows[VALUES]}};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, qkv, COUNT_OF(qkv));

    bool own_rotations = kind == CACHE_WINDOW && rows[WINDOW_ROTATIONS];
    float usual_scale = 1 / sqrtf((float)settings->attention[kind].head_size);
    const struct attention attention = {
        .queries = rows[QUERIES],
        .keys = own->borrows_cache ? NULL : rows[KEYS],
        .values = rows[matrix_of(layer, ROLE_VALUE) ? VALUES : KEYS],
        .query_norm = norm_of(layer, ROLE_QUERY_NORM),
        .key_norm = norm_of(layer, ROLE_KEY_NORM),
        .normalize_values = settings->normalize_values,
        .gated = settings->gated_attention,
        .rope_cos_sin = rows[own_rotations ? WINDOW_ROTATIONS : FULL_ROTATIONS],
        .adjacent_pairs = settings->family->rope_adjacent_pairs,
        .sinks = vector_of(layer, ROLE_SINKS),
        .slopes = part->slopes,
        .bidirectional = settings->is_encoder,
        .cache = kind,
        .layer = own->slot - part->slots[kind].first,
        .scale = settings->attention_scale > 0 ? settings->attention_scale : usual_scale,
        .out = rows[ATTENDED],
    };
    part->backend->attend(part->backend, &attention);
}

/* [width] -> queries, keys, values and gates -> [value heads x head size] */
static void delta_net(struct layer layer) {
    const struct part *part = layer.forward->part;
    struct rows **rows = layer.forward->rows;
    const struct output inputs[] = {{ROLE_DELTA_QKV, .rows = rows[DELTA_QKV]},
                                    {ROLE_DELTA_GATE, .rows = rows[DELTA_GATES]},
                                    {ROLE_DELTA_ALPHA, .rows = rows[DELTA_ALPHAS]},
                                    {ROLE_DELTA_BETA, .rows = rows[DELTA_BETAS]}};
    linear(layer, HIDDEN, ROLE_ATTENTION_NORM, inputs, COUNT_OF(inputs));

    const struct delta_net net = {
        .shape = settings_of(layer)->delta,
        .inputs = rows[DELTA_QKV],
        .gates = rows[DELTA_GATES],
        .alphas = rows[DELTA_ALPHAS],
        .betas = rows[DELTA_BETAS],
        .conv_weights = vector_of(layer, ROLE_DELTA_TAPS),
        .decays = vector_of(layer, ROLE_DELTA_DECAY),
        .step_biases = vector_of(layer, ROLE_DELTA_STEP_BIAS),
        .norm = norm_of(layer, ROLE_DELTA_NORM),
        .layer = settings_of(layer)->layer[layer.index].slot - part->slots[MIXER_DELTA].first,
        .out = rows[ATTENDED],
    };
    part->backend->delta_net(part->backend, &net);
}

static void add_to_hidden(struct layer layer, enum activations result, enum tensor_role norm) {
    struct rows **rows = layer.forward->rows;
    norm_add(layer, (struct norm_add){rows[result], .norm = norm_of(layer, norm), .add = true,
                                      .scale = 1, .out = rows[HIDDEN]});
}

/* hidden += norm(matrix x in) */
static void add_product(struct layer layer, enum activations in, enum tensor_role matrix,
                        enum tensor_role norm) {
    struct rows **rows = layer.forward->rows;
    if (!vector_of(layer, norm)) {
        linear(layer, in, NO_ROLE, &(struct output){matrix, rows[HIDDEN], .combine = COMBINE_ADD},
               1);
        return;
    }
    linear(layer, in, NO_ROLE, &(struct output){matrix, .rows = rows[RESULT]}, 1);
    add_to_hidden(layer, RESULT, norm);
}

/* The two products that widen a feed-forward network, both into `out`. */
static void widening(struct layer layer, enum tensor_role up, enum tensor_role gate,
                     enum activations out, struct output outputs[2]) {
    const struct model_config *settings = settings_of(layer);
    outputs[1] = (struct output){gate, layer.forward->rows[out], COMBINE_MULTIPLY,
                                 settings->ffn_activation, .limit = settings->activation_limit};
    outputs[0] = outputs[1];
    outputs[0].matrix = up;
    outputs[0].combine = COMBINE_STORE;
    if (matrix_of(layer, gate))
        outputs[0].activation = settings->up_activation;
}

/* [width] -> [ffn] */
static void widen(struct layer layer) {
    struct output outputs[2];
    widening(layer, ROLE_UP, ROLE_GATE, GATED, outputs);
    linear(layer, HIDDEN, ROLE_FFN_NORM, outputs, COUNT_OF(outputs));
}

static enum tensor_role norm_or_ffn_norm(struct layer layer, enum tensor_role norm) {
    return vector_of(layer, norm) ? norm : ROLE_FFN_NORM;
}

/* [width] -> [experts] -> a few choices, on the back end that has the `experts` */
static void route(struct layer layer, struct layer experts) {
    const quern_model *model = layer.forward->model;
    struct rows **rows = layer.forward->rows;
    const struct output logits[] = {{ROLE_ROUTER, .rows = rows[ROUTER_LOGITS]},
                                    {ROLE_SHARED_EXPERT_GATE, .rows = rows[SHARED_EXPERT_GATES]}};
    linear(layer, HIDDEN, norm_or_ffn_norm(layer, ROLE_ROUTER_NORM), logits, COUNT_OF(logits));
    forward_hand_over(layer.forward, experts.forward, HIDDEN);
    forward_hand_over(layer.forward, experts.forward, ROUTER_LOGITS);
    const struct router router = {
        .routing = model->settings.routing,
        .logits = experts.forward->rows[ROUTER_LOGITS],
        .logit_scale =
            vector_of(layer, ROLE_ROUTER_NORM) ? 1 / sqrtf((float)model->settings.width) : 1,
        .selection_bias = vector_of(experts, ROLE_CHOICE_BIAS),
        .expert_scales = vector_of(experts, ROLE_EXPERT_SCALES),
    };
    struct backend *backend = experts.forward->part->backend;
    backend->route(backend, &router, layer.forward->count);
}

/* [width] -> [choices x expert ffn] -> [width], plus the shared expert's [width] */
static void run_experts(struct layer layer) {
    struct rows **rows = layer.forward->rows;
    struct output outputs[2];
    struct layer experts = layer;
    if (!matrix_of(layer, ROLE_EXPERT_DOWN))
        experts.forward = layer.forward->host;
    route(layer, experts);
    widening(experts, ROLE_EXPERT_UP, ROLE_EXPERT_GATE, CHOSEN, outputs);
    linear_to_experts(experts, norm_or_ffn_norm(experts, ROLE_EXPERTS_NORM), outputs,
                      COUNT_OF(outputs));
    linear_from_experts(
        experts, &(struct output){ROLE_EXPERT_DOWN, .rows = experts.forward->rows[EXPERTS_SUM]});
    forward_hand_over(experts.forward, layer.forward, EXPERTS_SUM);
    normalize(layer, EXPERTS_SUM, ROLE_EXPERTS_RESULT_NORM);
    if (!matrix_of(layer, ROLE_DOWN))
        return;
    widen(layer);
    linear(layer, GATED, NO_ROLE, &(struct output){ROLE_DOWN, .rows = rows[RESULT]}, 1);
    bool gated = matrix_of(layer, ROLE_SHARED_EXPERT_GATE);
    norm_add(layer, (struct norm_add){rows[RESULT], .norm = norm_of(layer, ROLE_SHARED_RESULT_NORM),
                                      .gates = gated ? rows[SHARED_EXPERT_GATES] : NULL,
                                      .add = true, .scale = 1, .out = rows[EXPERTS_SUM]});
}

/* [width] -> [layer input], which gates the layer's own input -> [width] */
static void add_layer_input(struct layer layer) {
    const struct model_config *settings = settings_of(layer);
    struct rows **rows = layer.forward->rows;
    norm_add(layer, (struct norm_add){rows[LAYER_INPUTS], layer.index * settings->layer_input,
                                      .scale = 1, .out = rows[LAYER_INPUT]});
    const struct output gate = {ROLE_LAYER_INPUT_GATE, rows[LAYER_INPUT], COMBINE_MULTIPLY,
                                .activation = settings->ffn_activation};
    linear(layer, HIDDEN, NO_ROLE, &gate, 1);
    add_product(layer, LAYER_INPUT, ROLE_LAYER_INPUT_OUT, ROLE_LAYER_INPUT_RESULT_NORM);
}

static void run_layer(struct layer layer) {
    struct forward *forward = layer.forward;
    const struct model_config *settings = settings_of(layer);
    bool is_delta = settings->layer[layer.index].mixer == MIXER_DELTA;
    if (is_delta)
        delta_net(layer);
    else
        attend(layer);

    /* Once the last state is stored, only rows whose result is wanted matter. */
    if (layer.index + 1 == settings->layers && !is_observed(forward)) {
        keep_output_rows(forward, HIDDEN);
        keep_output_rows(forward, ATTENDED);
        keep_output_rows(forward, LAYER_INPUTS);
    }
    add_product(layer, ATTENDED, is_delta ? ROLE_DELTA_OUT : ROLE_ATTENTION_OUT,
                ROLE_ATTENTION_RESULT_NORM);
    normalize(layer, HIDDEN, ROLE_ATTENTION_SUM_NORM);

    if (settings->routing.experts) {
        run_experts(layer);
        add_to_hidden(layer, EXPERTS_SUM, ROLE_FFN_RESULT_NORM);
    } else {
        widen(layer);
        add_product(layer, GATED, ROLE_DOWN, ROLE_FFN_RESULT_NORM);
    }
    normalize(layer, HIDDEN, ROLE_FFN_SUM_NORM);

    if (settings->layer_input)
        add_layer_input(layer);
    if (vector_of(layer, ROLE_LAYER_SCALE))
        norm_add(layer, (struct norm_add){forward->rows[HIDDEN], .out = forward->rows[HIDDEN],
                                          .scale = forward->part->layers[layer.index].scale});
}

void forward_layers(struct forward *forward, size_t first, size_t end) {
    for (size_t index = first; index < end; index++) {
        run_layer((struct layer){forward, index});
        show_hidden(forward, (int32_t)index);
    }
}
