#include "model/forward.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

static size_t activation_width(const struct model_settings *settings, enum activation activation) {
    static const enum dimension dimensions[] = {
        [HIDDEN] = DIM_WIDTH, [NORMED] = DIM_WIDTH,     [QUERIES] = DIM_QUERIES, [KEYS] = DIM_KEYS,
        [VALUES] = DIM_KEYS,  [ATTENDED] = DIM_QUERIES, [GATED] = DIM_FFN};
    return activation == ROTATIONS ? 2 * settings->rope.size
                                   : settings_dimension(settings, dimensions[activation]);
}

size_t forward_token_bytes(const struct model_settings *settings) {
    size_t floats = 0;
    for (enum activation i = HIDDEN; i < ACTIVATIONS; i++)
        floats += i == NORMED ? 0 : activation_width(settings, i); /* only observers need that */
    return floats * sizeof(float);
}

void forward_release(struct forward *forward) {
    for (enum activation i = HIDDEN; i < ACTIVATIONS; i++) {
        forward->model->backend->rows_free(forward->rows[i]);
        forward->rows[i] = NULL;
    }
    free(forward->observed);
    forward->observed = NULL;
    forward->capacity = 0;
}

static bool is_observed(const struct forward *forward) {
    return forward->observe_layer || forward->observe_input;
}

static bool reserve_rows(struct forward *forward, size_t count, quern_error *error) {
    if (count <= forward->capacity && (forward->observed || !is_observed(forward)))
        return true;
    forward_release(forward);
    struct backend *backend = forward->model->backend;
    size_t widest = 0;
    for (enum activation i = HIDDEN; i < ACTIVATIONS; i++) {
        size_t width = activation_width(&forward->model->settings, i);
        widest = max_size(widest, width);
        forward->rows[i] = backend->rows_new(
            backend, i == NORMED && !is_observed(forward) ? 0 : count, width, error);
        if (!forward->rows[i])
            return false;
    }
    if (is_observed(forward))
        forward->observed = mem_alloc(count * widest, sizeof(float), error);
    forward->capacity = count;
    return forward->observed || !is_observed(forward);
}

/* Copies the rows for an observer, and returns their width. */
static size_t gather(const struct forward *forward, enum activation activation) {
    size_t width = activation_width(&forward->model->settings, activation);
    for (size_t row = 0; row < forward->count; row++)
        memcpy(forward->observed + row * width,
               forward->model->backend->rows_read(forward->rows[activation], row),
               width * sizeof(float));
    return width;
}

static void show_hidden(const struct forward *forward, int32_t layer) {
    if (forward->observe_layer)
        forward->observe_layer(forward->layer_user, layer, forward->observed, forward->count,
                               gather(forward, HIDDEN));
}

#define NO_ROLE ROLE_COUNT

/* One matrix of a product, by roles. */
struct output {
    enum tensor_role matrix, bias;
    struct rows *rows;
    enum combine combine;
    size_t first_row;
};

#define MAX_OUTPUTS 3

static const struct rows *vector_of(const quern_model *model, size_t layer, enum tensor_role role) {
    return role == NO_ROLE ? NULL : model_weights(model, layer, role)->vector[role];
}

static struct norm norm_of(const quern_model *model, size_t layer, enum tensor_role role) {
    return (struct norm){vector_of(model, layer, role), model->settings.norm_epsilon};
}

static void show_input(const struct forward *forward, size_t layer, enum activation in,
                       struct norm norm, const struct output *outputs, size_t count) {
    struct backend *backend = forward->model->backend;
    if (norm.weights)
        backend->normalize(backend, forward->rows[in], forward->count, norm, forward->rows[NORMED]);
    size_t width = gather(forward, norm.weights ? NORMED : in);
    for (size_t i = 0; i < count; i++) {
        char name[TENSOR_NAME_SIZE];
        tensor_gguf_name(family_tensor(forward->model->settings.family, outputs[i].matrix), layer,
                         name);
        forward->observe_input(forward->input_user, name, forward->observed, forward->count, width);
    }
}

static void project(const struct forward *forward, size_t layer, enum activation in,
                    enum tensor_role norm_role, const struct output *outputs, size_t count) {
    const quern_model *model = forward->model;
    if (!forward->count)
        return;
    struct norm norm = norm_of(model, layer, norm_role);
    if (forward->observe_input)
        show_input(forward, layer, in, norm, outputs, count);
    struct projection projections[MAX_OUTPUTS];
    for (size_t i = 0; i < count; i++) {
        struct output out = outputs[i];
        projections[i] = (struct projection){
            model_weights(model, layer, out.matrix)->matrix[out.matrix],
            vector_of(model, layer, out.bias), out.rows, out.first_row, out.combine};
    }
    model->backend->project(model->backend, forward->rows[in], forward->count, norm, projections,
                            count);
}

static void keep_output_rows(struct forward *forward, enum activation activation) {
    forward->model->backend->keep_output_rows(forward->model->backend, forward->rows[activation]);
    forward->count = forward->batch->output_count;
}

static void run_layer(struct forward *forward, size_t layer) {
    const quern_model *model = forward->model;
    const struct model_settings *settings = &model->settings;
    struct rows **rows = forward->rows;

    /* [width] -> [heads x head size], and twice [kv heads x head size] */
    const struct output qkv[] = {{ROLE_QUERY, ROLE_QUERY_BIAS, rows[QUERIES], COMBINE_STORE, 0},
                                 {ROLE_KEY, ROLE_KEY_BIAS, rows[KEYS], COMBINE_STORE, 0},
                                 {ROLE_VALUE, ROLE_VALUE_BIAS, rows[VALUES], COMBINE_STORE, 0}};
    project(forward, layer, HIDDEN, ROLE_ATTENTION_NORM, qkv, COUNT_OF(qkv));

    const struct attention attention = {
        .queries = rows[QUERIES],
        .keys = rows[KEYS],
        .values = rows[VALUES],
        .query_norm = norm_of(model, layer, ROLE_QUERY_NORM),
        .key_norm = norm_of(model, layer, ROLE_KEY_NORM),
        .rotations = rows[ROTATIONS],
        .adjacent_pairs = forward->rope.adjacent_pairs,
        .cache = forward->cache,
        .layer = layer,
        .heads = settings->heads,
        .window = settings->window,
        .scale = 1 / sqrtf((float)settings->head_size),
        .out = rows[ATTENDED],
    };
    model->backend->attend(model->backend, &attention);

    /* Once the last keys are stored, only rows that need logits matter. */
    if (layer + 1 == settings->layers && !is_observed(forward)) {
        keep_output_rows(forward, HIDDEN);
        keep_output_rows(forward, ATTENDED);
    }

    /* [heads x head size] -> [width] */
    const struct output mix = {ROLE_ATTENTION_OUT, ROLE_ATTENTION_OUT_BIAS, rows[HIDDEN],
                               COMBINE_ADD, 0};
    project(forward, layer, ATTENDED, NO_ROLE, &mix, 1);

    /* [width] -> [ffn] as silu(gate) * up -> [width] */
    const struct output gated[] = {{ROLE_GATE, ROLE_GATE_BIAS, rows[GATED], COMBINE_STORE, 0},
                                   {ROLE_UP, ROLE_UP_BIAS, rows[GATED], COMBINE_GATE, 0}};
    project(forward, layer, HIDDEN, ROLE_FFN_NORM, gated, COUNT_OF(gated));
    const struct output down = {ROLE_DOWN, ROLE_DOWN_BIAS, rows[HIDDEN], COMBINE_ADD, 0};
    project(forward, layer, GATED, NO_ROLE, &down, 1);
}

bool forward_begin(struct forward *forward, const struct batch *batch, quern_error *error) {
    const quern_model *model = forward->model;
    struct backend *backend = model->backend;
    if (!reserve_rows(forward, batch->count, error) ||
        !backend->begin_batch(backend, batch, forward->cache, model->settings.heads, error))
        return false;
    forward->batch = batch;
    forward->count = batch->count;
    for (size_t i = 0; i < batch->segment_count; i++) {
        const struct segment *segment = &batch->segments[i];
        for (size_t token = 0; token < segment->count; token++) {
            float rotation[2 * MAX_HEAD_SIZE];
            rope_rotation(&forward->rope, segment->position + token, rotation);
            backend->rows_write(forward->rows[ROTATIONS], segment->first_row + token, rotation);
        }
    }
    backend->embed(backend, model->shared->matrix[ROLE_EMBEDDING], forward->rows[HIDDEN]);
    show_hidden(forward, -1);
    return true;
}

void forward_layers(struct forward *forward, size_t first, size_t end) {
    for (size_t layer = first; layer < end; layer++) {
        run_layer(forward, layer);
        show_hidden(forward, (int32_t)layer);
    }
}

void forward_logits(struct forward *forward, struct rows *logits, size_t first_row) {
    if (is_observed(forward))
        keep_output_rows(forward, HIDDEN);
    /* [width] -> [vocabulary] */
    const struct output output = {ROLE_OUTPUT, NO_ROLE, logits, COMBINE_STORE, first_row};
    project(forward, 0, HIDDEN, ROLE_OUTPUT_NORM, &output, 1);
}
