#include "model/operations.h"

#include <string.h>

#define MAX_OUTPUTS 4

static const struct weights *weights_of(struct layer layer, enum tensor_role role) {
    return part_weights(layer.forward->part, layer.index, role);
}

const struct matrix *matrix_of(struct layer layer, enum tensor_role role) {
    return weights_of(layer, role)->matrix[role];
}

const struct rows *vector_of(struct layer layer, enum tensor_role role) {
    return weights_of(layer, role)->vector[role];
}

struct norm norm_of(struct layer layer, enum tensor_role role) {
    const struct model_config *settings = &layer.forward->model->settings;
    if (role == NO_ROLE)
        return (struct norm){0};
    return (struct norm){vector_of(layer, role), weights_of(layer, role)->bias[role],
                         settings->norm_epsilon, settings->layer_norm};
}

void norm_add(struct layer layer, struct norm_add norm_add) {
    struct backend *backend = layer.forward->part->backend;
    backend->norm_add(backend, &norm_add, layer.forward->count);
}

void normalize(struct layer layer, enum activations rows, enum tensor_role norm) {
    struct rows *both = layer.forward->rows[rows];
    if (vector_of(layer, norm))
        norm_add(layer,
                 (struct norm_add){both, .norm = norm_of(layer, norm), .scale = 1, .out = both});
}

void keep_output_rows(struct forward *forward, enum activations rows) {
    if (forward->rows[rows])
        forward->part->backend->keep_output_rows(forward->part->backend, forward->rows[rows]);
    forward->count = forward->batch->output_count;
}

/* Copies rows for an observer: those listed, or else those from `first` on. */
static void gather(const struct forward *forward, enum activations from, const uint32_t *list,
                   size_t first, size_t count, size_t width) {
    for (size_t i = 0; i < count; i++)
        memcpy(forward->observed + i * width,
               forward->part->backend->rows_read(forward->rows[from], list ? list[i] : first + i),
               width * sizeof(float));
}

void show_hidden(const struct forward *forward, int32_t layer) {
    size_t width = forward->model->settings.width;
    if (!forward->observe_layer)
        return;
    gather(forward, HIDDEN, NULL, 0, forward->count, width);
    forward->observe_layer(forward->layer_user, layer, forward->observed, forward->count, width);
}

static void show_matrix_input(struct layer layer, enum activations in,
                              const struct tensor_spec *spec) {
    const struct forward *forward = layer.forward;
    const quern_model *model = forward->model;
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(spec, layer.index, name);
    bool has_experts = spec->flags & TENSOR_PER_EXPERT;
    struct matrix_input input = {name,
                                 0,
                                 has_experts ? model->settings.routing.experts : 1,
                                 forward->observed,
                                 forward->count,
                                 config_dimension(&model->settings, layer.index, spec->columns)};
    for (size_t first = 0; input.expert < input.experts; input.expert++, first += input.row_count) {
        const uint32_t *chosen_by =
            has_experts ? forward->part->backend->expert_assignments(forward->part->backend,
                                                                     input.expert, &input.row_count)
                        : NULL;
        gather(forward, in, in == CHOSEN ? NULL : chosen_by, first, input.row_count, input.columns);
        forward->observe_input(forward->input_user, &input);
    }
}

/* A tensor that holds several of the matrices is shown once. */
static void show_input(struct layer layer, enum activations in, enum tensor_role norm_role,
                       const struct output *outputs, size_t count) {
    struct rows **rows = layer.forward->rows;
    struct norm norm = norm_of(layer, norm_role);
    if (norm.weights)
        norm_add(layer, (struct norm_add){rows[in], .norm = norm, .scale = 1, .out = rows[NORMED]});
    enum tensor_role shown = NO_ROLE;
    for (const struct output *output = outputs; output < outputs + count; output++) {
        enum tensor_role stored = weights_of(layer, output->matrix)->stored_role[output->matrix];
        if (!matrix_of(layer, output->matrix) || stored == shown)
            continue;
        shown = stored;
        show_matrix_input(layer, norm.weights ? NORMED : in,
                          family_tensor(layer.forward->model->settings.family, stored));
    }
}

/* Returns how many projections there are to do. */
static size_t prepare(struct layer layer, enum activations in, enum tensor_role norm,
                      const struct output *outputs, size_t count, struct matmul *matmuls) {
    size_t made = 0;
    if (!layer.forward->count)
        return 0;
    if (layer.forward->observe_input)
        show_input(layer, in, norm, outputs, count);
    for (const struct output *out = outputs; out < outputs + count; out++)
        if (matrix_of(layer, out->matrix))
            matmuls[made++] = (struct matmul){matrix_of(layer, out->matrix),
                                              weights_of(layer, out->matrix)->bias[out->matrix],
                                              out->rows,
                                              out->first_row,
                                              out->combine,
                                              out->activation,
                                              out->limit};
    return made;
}

void linear(struct layer layer, enum activations in, enum tensor_role norm,
            const struct output *outputs, size_t count) {
    const struct forward *forward = layer.forward;
    struct backend *backend = forward->part->backend;
    struct matmul matmuls[MAX_OUTPUTS];
    count = prepare(layer, in, norm, outputs, count, matmuls);
    if (count)
        backend->linear(backend, forward->rows[in], forward->count, norm_of(layer, norm), matmuls,
                        count);
}

void linear_to_experts(struct layer layer, enum tensor_role norm, const struct output *outputs,
                       size_t count) {
    const struct forward *forward = layer.forward;
    struct backend *backend = forward->part->backend;
    struct matmul matmuls[MAX_OUTPUTS];
    count = prepare(layer, HIDDEN, norm, outputs, count, matmuls);
    if (count)
        backend->linear_to_experts(backend, forward->rows[HIDDEN], forward->count,
                                   norm_of(layer, norm), matmuls, count);
}

void linear_from_experts(struct layer layer, const struct output *output) {
    struct backend *backend = layer.forward->part->backend;
    struct matmul matmul;
    if (prepare(layer, CHOSEN, NO_ROLE, output, 1, &matmul))
        backend->linear_from_experts(backend, layer.forward->rows[CHOSEN], &matmul);
}
