/* A mixture of experts (MoE): a router, the experts that it picks, and perhaps a shared one. */
#include "model/ffn/ffn.h"

#include "backend/cpu/paging/paging.h"
#include "base/memory.h"

#include <math.h>

static enum tensor_role own_or_ffn_norm(struct layer layer, enum tensor_role norm) {
    return vector_of(layer, norm) ? norm : ffn_input_norm(config_of(layer), layer.config->index);
}

static struct router router_of(struct layer layer, struct layer experts) {
    return (struct router){
        .routing = layer.config->moe.routing,
        .logits = read_rows(experts, ROUTER_LOGITS),
        .logit_scale =
            vector_of(layer, ROLE_ROUTER_NORM) ? 1 / sqrtf((float)config_of(layer)->width) : 1,
        .selection_bias = vector_of(experts, ROLE_SELECTION_BIAS),
        .expert_scales = vector_of(experts, ROLE_EXPERT_SCALES),
        .table = vector_of(experts, ROLE_EXPERT_TABLE),
    };
}

/* [width] -> [experts] -> each token's few assignments */
static void route(struct layer layer, struct layer experts) {
    const struct linear logits[] = {
        {.matrix = ROLE_ROUTER, .out = ROUTER_LOGITS},
        {.matrix = ROLE_SHARED_EXPERT_GATE, .out = SHARED_EXPERT_GATES}};
    linear(layer, HIDDEN, own_or_ffn_norm(layer, ROLE_ROUTER_NORM), logits, COUNT_OF(logits));
    struct router router = router_of(layer, experts);
    if (layer.config->moe.weighs_inputs)
        router.input_weights = write_rows(experts, SHARED_EXPERT_GATES);
    experts.device->backend->route(experts.device->backend, &router, layer.forward->count);
}

static bool is_paged(struct layer layer, enum tensor_role role) {
    return layer.device->weights->layers[layer.config->index].in_file[role];
}

#define MATRICES_OF(experts)                                                                       \
    ((const struct matrix *[EXPERT_MATRICES]){matrix_of(experts, ROLE_EXPERT_UP),                  \
                                              matrix_of(experts, ROLE_EXPERT_GATE),                \
                                              matrix_of(experts, ROLE_EXPERT_DOWN)})

/* The residual stream changes little from layer to layer, so the next router can already tell most
 * of what it will choose. The last layer routes only the output rows. */
static void guess_next_experts(struct layer layer) {
    struct forward *forward = layer.forward;
    size_t index = layer.config->index + 1, end = forward->placement->borders[SIDES];
    while (index < end && forward->config->layers[index].ffn != layer.config->ffn)
        index++;
    if (index >= end || is_observed(forward) ||
        (index + 1 == forward->config->layer_count &&
         layer.device->batch.output_count < forward->count))
        return;
    struct layer next = layer_on(forward, side_of_layer(forward->placement, index), index);
    struct layer experts = routed_experts(next);
    if (!is_paged(experts, ROLE_EXPERT_DOWN) || is_paged(next, ROLE_ROUTER))
        return;
    linear(next, HIDDEN, own_or_ffn_norm(next, ROLE_ROUTER_NORM),
           &(struct linear){.matrix = ROLE_ROUTER, .out = ROUTER_LOGITS}, 1);
    struct router router = router_of(next, experts);
    cpu_guess_experts(experts.device->backend, MATRICES_OF(experts), &router, forward->count);
}

/* [width] -> [shared ffn] -> [width], added to the routed experts' sum */
static void add_shared_expert(struct layer layer) {
    ffn_up(layer, &layer.config->activation, HIDDEN,
           ffn_input_norm(config_of(layer), layer.config->index),
           ROLES(ROLE_SHARED_UP, ROLE_SHARED_GATE), FFN_HIDDEN);
    linear(layer, FFN_HIDDEN, NO_ROLE, &(struct linear){.matrix = ROLE_SHARED_DOWN, .out = RESULT},
           1);
    bool is_gated = matrix_of(layer, ROLE_SHARED_EXPERT_GATE);
    norm_add(layer,
             (struct norm_add){.in = read_rows(layer, RESULT),
                               .norm = norm_of(layer, ROLE_SHARED_RESULT_NORM),
                               .gates = is_gated ? read_rows(layer, SHARED_EXPERT_GATES) : NULL,
                               .gate_activation = ACTIVATION_SIGMOID,
                               .add = true,
                               .scale = 1,
                               .out = update_rows(layer, EXPERTS_SUM)});
}

/* Returns whether the experts have an input of their own, which is then in EXPERT_INPUT. */
static bool make_expert_input(struct layer layer) {
    enum tensor_role norm = ffn_input_norm(config_of(layer), layer.config->index);
    if (layer.config->moe.latent_width)
        linear(layer, HIDDEN, norm,
               &(struct linear){.matrix = ROLE_TO_EXPERT_LATENT, .out = EXPERT_INPUT}, 1);
    else if (layer.config->moe.weighs_inputs)
        norm_add(layer, (struct norm_add){.in = read_rows(layer, HIDDEN),
                                          .norm = norm_of(layer, norm),
                                          .gates = read_rows(layer, SHARED_EXPERT_GATES),
                                          .scale = 1,
                                          .out = write_rows(layer, EXPERT_INPUT)});
    return layer.config->moe.latent_width || layer.config->moe.weighs_inputs;
}

/* [width] -> [assignments x expert ffn] -> [width] */
static void run(struct layer layer) {
    const struct moe_config *moe = &layer.config->moe;
    struct layer experts = routed_experts(layer);
    route(layer, experts);
    if (is_paged(experts, ROLE_EXPERT_DOWN)) {
        cpu_fetch_experts(experts.device->backend, MATRICES_OF(experts), layer.forward->count);
        guess_next_experts(layer);
    }
    bool has_input = make_expert_input(layer);
    ffn_up(experts, moe->activation.gate ? &moe->activation : &layer.config->activation,
           has_input ? EXPERT_INPUT : HIDDEN,
           has_input ? NO_ROLE : own_or_ffn_norm(experts, ROLE_EXPERTS_NORM),
           ROLES(ROLE_EXPERT_UP, ROLE_EXPERT_GATE), EXPERT_HIDDEN);
    linear(experts, EXPERT_HIDDEN, NO_ROLE,
           &(struct linear){.matrix = ROLE_EXPERT_DOWN,
                            .out = moe->latent_width ? EXPERT_INPUT : EXPERTS_SUM},
           1);
    if (moe->latent_width)
        linear(layer, EXPERT_INPUT, NO_ROLE,
               &(struct linear){.matrix = ROLE_FROM_EXPERT_LATENT, .out = EXPERTS_SUM}, 1);
    normalize(layer, EXPERTS_SUM, ROLE_EXPERTS_RESULT_NORM, EXPERTS_SUM);
    if (layer.config->moe.shared_width)
        add_shared_expert(layer);
}

static const struct sublayer moe_ffn = {
    .name = "moe",
    .roles =
        ROLES(FFN_NORMS, ROLE_ROUTER_NORM, ROLE_ROUTER, ROLE_SELECTION_BIAS, ROLE_EXPERT_TABLE,
              ROLE_TO_EXPERT_LATENT, ROLE_FROM_EXPERT_LATENT, ROLE_EXPERTS_NORM,
              ROLE_EXPERT_GATE_UP, ROLE_EXPERT_GATE, ROLE_EXPERT_UP, ROLE_EXPERT_DOWN,
              ROLE_EXPERT_SCALES, ROLE_EXPERTS_RESULT_NORM, ROLE_SHARED_GATE_UP, ROLE_SHARED_GATE,
              ROLE_SHARED_UP, ROLE_SHARED_DOWN, ROLE_SHARED_EXPERT_GATE, ROLE_SHARED_RESULT_NORM),
    .buffers = BUFFER_USES({ROUTER_LOGITS, DIM_EXPERTS}, {SHARED_EXPERT_GATES, DIM_SINGLE},
                           {EXPERT_INPUT, DIM_OWN_EXPERT_INPUT}, {EXPERT_HIDDEN, DIM_EXPERT_FFN},
                           {EXPERTS_SUM, DIM_WIDTH}, {FFN_HIDDEN, DIM_SHARED_FFN}),
    .run = run,
    .output = EXPERTS_SUM,
};

static void read_routing(struct key_reader *reader, size_t layer, struct routing *routing) {
    int64_t experts = (int64_t)routing->experts;
    routing->groups = max_size(key_size(reader, "expert_group_count", 0, 0, experts), 1);
    key_check(reader, routing->experts % routing->groups == 0, "must divide expert_count");
    int64_t groups = (int64_t)routing->groups;
    routing->groups_used =
        groups > 1 ? key_size(reader, "expert_group_used_count", KEY_REQUIRED, 1, groups) : 1;
    routing->used = key_layer_size(reader, "expert_used_count", layer, KEY_REQUIRED, 1,
                                   experts / groups * (int64_t)routing->groups_used);
    /* GGUF numbers these from 1. */
    size_t gating = key_size(reader, "expert_gating_func", 0, 0, GATINGS);
    if (gating)
        routing->gating = (enum gating)(gating - 1);
    routing->normalize = key_flag(reader, "expert_weights_norm", routing->normalize);
    routing->scale = key_positive(reader, "expert_weights_scale", 1);
}

void use_ffn(struct key_reader *reader, const struct model_config *config,
             struct layer_config *layer) {
    struct moe_config *moe = &layer->moe;
    if (config->family->has_experts)
        moe->routing.experts = key_size(reader, "expert_count", 0, 0, MAX_EXPERTS);
    key_check(reader, moe->routing.experts != 1, "is 1, which leaves nothing to choose");
    if (!moe->routing.experts) {
        use_dense_ffn(reader, layer);
        return;
    }
    read_routing(reader, layer->index, &moe->routing);
    /* Ollama's files and early ones leave the width's key out. */
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(family_tensor(config->family, ROLE_EXPERT_DOWN), layer->index, name);
    const struct tensor *down = tensor_find(reader->tensors, reader->tensor_count, name);
    int64_t dense =
        (int64_t)key_layer_size(reader, "feed_forward_length", layer->index, 0, 0, MAX_WIDTH);
    moe->expert_width = key_layer_size(reader, "expert_feed_forward_length", layer->index,
                                       down ? (int64_t)down->shape[0] : dense, 1, MAX_WIDTH);
    if (family_tensor(config->family, ROLE_SHARED_DOWN))
        moe->shared_width =
            key_size(reader, "expert_shared_feed_forward_length", dense, 0, MAX_WIDTH);
    layer->ffn = &moe_ffn;
}

void use_leading_dense_ffn(struct key_reader *reader, const struct model_config *config,
                           struct layer_config *layer) {
    size_t dense_layers = key_size(reader, "leading_dense_block_count", 0, 0, MAX_LAYERS);
    if (!key_size(reader, "expert_count", 0, 0, MAX_EXPERTS) || layer->index < dense_layers) {
        use_dense_ffn(reader, layer);
        return;
    }
    use_ffn(reader, config, layer);
    if (!family_tensor(config->family, ROLE_SHARED_DOWN))
        return;
    size_t shared = key_size(reader, "expert_shared_count", KEY_REQUIRED, 0, MAX_EXPERTS);
    layer->moe.shared_width = shared * layer->moe.expert_width;
    key_check(reader, layer->moe.shared_width <= MAX_WIDTH, "makes the shared expert too wide");
}
