/* A pass's memory, and what comes before and after the layers. */
#include "model/operations.h"

#include "base/memory.h"

#include <math.h>

/* 0 for activations that the layer does not use. */
static size_t width_in_layer(const struct model_config *settings, size_t layer,
                             enum activations which) {
    static const enum dimension usual[ACTIVATION_BUFFERS] = {[HIDDEN] = DIM_WIDTH,
                                                             [NORMED] = DIM_WIDTH,
                                                             [RESULT] = DIM_WIDTH,
                                                             [QUERIES] = DIM_QUERIES,
                                                             [KEYS] = DIM_KEYS,
                                                             [VALUES] = DIM_KEYS,
                                                             [ATTENDED] = DIM_ATTENDED,
                                                             [GATED] = DIM_FFN,
                                                             [ROUTER_LOGITS] = DIM_EXPERTS,
                                                             [SHARED_EXPERT_GATES] = DIM_SINGLE,
                                                             [CHOSEN] = DIM_EXPERT_FFN,
                                                             [EXPERTS_SUM] = DIM_WIDTH,
                                                             [LAYER_INPUTS] = DIM_LAYER_INPUTS,
                                                             [PROJECTED_INPUTS] = DIM_LAYER_INPUTS,
                                                             [LAYER_INPUT] = DIM_LAYER_INPUT};
    static const enum dimension in_delta_net[ACTIVATION_BUFFERS] = {
        [DELTA_QKV] = DIM_DELTA_QKV,
        [DELTA_ALPHAS] = DIM_DELTA_HEADS,
        [DELTA_BETAS] = DIM_DELTA_HEADS,
        [DELTA_GATES] = DIM_DELTA_VALUES,
        [ATTENDED] = DIM_DELTA_VALUES};
    if (which == FULL_ROTATIONS || which == WINDOW_ROTATIONS)
        return 2 * (which == FULL_ROTATIONS ? settings->rope : settings->window_rope).size;
    if ((which == EXPERTS_SUM || which == SHARED_EXPERT_GATES) && !settings->routing.experts)
        return 0;
    bool is_delta = settings->layer[layer].mixer == MIXER_DELTA && in_delta_net[which];
    return max_size(config_dimension(settings, layer, usual[which]),
                    is_delta ? config_dimension(settings, layer, in_delta_net[which]) : 0);
}

static size_t width_of(const struct model_config *settings, enum activations which) {
    size_t widest = 0;
    for (size_t layer = 0; layer < settings->layers; layer++)
        widest = max_size(widest, width_in_layer(settings, layer, which));
    return widest;
}

static size_t rows_for_token(const struct model_config *settings, enum activations which) {
    return which == CHOSEN ? settings->routing.used : 1;
}

size_t forward_token_bytes(const struct model_config *settings) {
    size_t floats = 0;
    /* Memory costs nothing until it is written. */
    bool has_results = family_tensor(settings->family, ROLE_FFN_RESULT_NORM) ||
                       (settings->routing.experts && settings->layer[0].ffn);
    for (enum activations i = HIDDEN; i < ACTIVATION_BUFFERS; i++)
        if (i != NORMED && (i != RESULT || has_results))
            floats += width_of(settings, i) * rows_for_token(settings, i);
    return floats * sizeof(float);
}

void forward_release(struct forward *forward) {
    for (enum activations i = HIDDEN; i < ACTIVATION_BUFFERS; i++) {
        forward->part->backend->rows_free(forward->rows[i]);
        forward->rows[i] = NULL;
    }
    free(forward->observed);
    forward->observed = NULL;
    forward->capacity = 0;
}

static bool reserve_rows(struct forward *forward, size_t count, quern_error *error) {
    if (count <= forward->capacity && (forward->observed || !is_observed(forward)))
        return true;
    forward_release(forward);
    const struct model_config *settings = &forward->model->settings;
    struct backend *backend = forward->part->backend;
    size_t widest = 0;
    for (enum activations i = HIDDEN; i < ACTIVATION_BUFFERS; i++) {
        size_t width = width_of(settings, i);
        widest = max_size(widest, width);
        if (width && !(forward->rows[i] = backend->rows_new(
                           backend, count * rows_for_token(settings, i), width, error)))
            return false;
    }
    if (is_observed(forward))
        forward->observed = mem_alloc(count * widest, sizeof(float), error);
    forward->capacity = count;
    return forward->observed || !is_observed(forward);
}

static void write_rotations(const struct forward *forward, const struct rope *rope,
                            struct rows *rows) {
    for (size_t row = 0; rows && row < forward->count; row++) {
        float rotation[2 * MAX_HEAD_SIZE];
        rope_rotation(rope, (size_t)forward->batch->ids[LOOKUP_POSITION][row], rotation);
        forward->part->backend->rows_write(rows, row, rotation);
    }
}

static void embed(struct layer top, enum tensor_role role, enum lookup lookup, float scale,
                  bool add, enum activations out) {
    struct backend *backend = top.forward->part->backend;
    if (matrix_of(top, role))
        backend->embed(backend, matrix_of(top, role), lookup, scale, add, top.forward->rows[out]);
}

/* [layers x layer input]: a table's row, plus the norm of a projection of the embedding */
static void make_layer_inputs(struct layer top) {
    const struct model_config *settings = &top.forward->model->settings;
    struct rows **rows = top.forward->rows;
    embed(top, ROLE_LAYER_INPUTS_EMBEDDING, LOOKUP_TOKEN, sqrtf((float)settings->layer_input),
          false, LAYER_INPUTS);
    linear(top, HIDDEN, NO_ROLE,
           &(struct output){ROLE_LAYER_INPUTS_PROJECTION, .rows = rows[PROJECTED_INPUTS]}, 1);
    /* The same as dividing the projection by sqrt(width). */
    struct norm norm = norm_of(top, ROLE_LAYER_INPUTS_NORM);
    norm.epsilon *= (float)settings->width;
    norm_add(top, (struct norm_add){rows[PROJECTED_INPUTS], .norm = norm, .add = true,
                                    .scale = sqrtf(0.5f), .out = rows[LAYER_INPUTS]});
}

bool forward_begin(struct forward *forward, const struct batch *batch, quern_error *error) {
    const struct model_config *settings = &forward->model->settings;
    struct backend *backend = forward->part->backend;
    struct batch_needs needs = {.experts_used = settings->routing.used};
    for (int kind = 0; batch->segment_count && kind < CACHE_KINDS; kind++)
        needs.caches[kind] = forward->caches[kind];
    if (!reserve_rows(forward, batch->count, error) ||
        !backend->begin_batch(backend, batch, &needs, error))
        return false;
    forward->batch = batch;
    forward->count = batch->count;
    if (needs.caches[CACHE_FULL] || needs.caches[CACHE_WINDOW]) {
        write_rotations(forward, &forward->ropes[CACHE_FULL], forward->rows[FULL_ROTATIONS]);
        write_rotations(forward, &forward->ropes[CACHE_WINDOW], forward->rows[WINDOW_ROTATIONS]);
    }
    return true;
}

void forward_embed(struct forward *forward) {
    const struct model_config *settings = &forward->model->settings;
    struct layer top = {forward, 0};
    embed(top, ROLE_EMBEDDING, LOOKUP_TOKEN, settings->embedding_scale, false, HIDDEN);
    embed(top, ROLE_TYPE_EMBEDDING, LOOKUP_TYPE, 1, true, HIDDEN);
    embed(top, ROLE_POSITION_EMBEDDING, LOOKUP_POSITION, 1, true, HIDDEN);
    normalize(top, HIDDEN, ROLE_EMBEDDING_NORM);
    if (settings->layer_input)
        make_layer_inputs(top);
    show_hidden(forward, -1);
}

void forward_hand_over(const struct forward *from, struct forward *to, enum activations which) {
    to->count = from->count;
    for (size_t row = 0; from != to && from->rows[which] && row < from->count; row++)
        to->part->backend->rows_write(to->rows[which], row,
                                      from->part->backend->rows_read(from->rows[which], row));
}

size_t forward_result_width(const struct model_config *settings, enum forward_result result) {
    return result == RESULT_LOGITS   ? settings->vocabulary
           : result == RESULT_STATES ? settings->width
                                     : settings->labels;
}

/* [width] -> [width] -> [labels], or in a decoder the second step alone */
static void score(struct layer top, struct rows *out, size_t first_row) {
    struct output pooler = {.matrix = ROLE_POOLER,
                            .rows = top.forward->rows[RESULT],
                            .activation = top.forward->model->settings.pooler_activation,
                            .limit = 1};
    normalize(top, HIDDEN, ROLE_OUTPUT_NORM);
    linear(top, HIDDEN, NO_ROLE, &pooler, 1);
    linear(top, matrix_of(top, ROLE_POOLER) ? RESULT : HIDDEN, NO_ROLE,
           &(struct output){ROLE_CLASSIFIER, out, .first_row = first_row}, 1);
}

void forward_end(struct forward *forward, enum forward_result result, struct rows *out,
                 size_t first_row) {
    struct layer top = {forward, 0};
    float cap = forward->model->settings.logit_cap;
    if (is_observed(forward))
        keep_output_rows(forward, HIDDEN);
    if (result == RESULT_LOGITS)
        linear(top, HIDDEN, ROLE_OUTPUT_NORM,
               &(struct output){ROLE_OUTPUT, out, COMBINE_STORE,
                                cap > 0 ? ACTIVATION_TANH : ACTIVATION_NONE, cap, first_row},
               1);
    else if (result == RESULT_STATES)
        norm_add(top,
                 (struct norm_add){forward->rows[HIDDEN], .norm = norm_of(top, ROLE_OUTPUT_NORM),
                                   .scale = 1, .out = out, .first_out_row = first_row});
    else
        score(top, out, first_row);
}
