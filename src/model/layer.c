#include "model/layer.h"

#include <string.h>

static const struct weights *weights_of(struct layer layer, enum tensor_role role) {
    return weights_for(layer.device->weights, layer.config->index, role);
}

const struct matrix *matrix_of(struct layer layer, enum tensor_role role) {
    return weights_of(layer, role)->matrix[role];
}

const struct rows *vector_of(struct layer layer, enum tensor_role role) {
    return weights_of(layer, role)->vector[role];
}

struct norm norm_of(struct layer layer, enum tensor_role role) {
    if (role == NO_ROLE)
        return (struct norm){0};
    bool has_own_epsilon = config_of(layer)->result_epsilon > 0 &&
                           (role == ROLE_ATTENTION_RESULT_NORM || role == ROLE_FFN_RESULT_NORM);
    return (struct norm){.weights = vector_of(layer, role),
                         .bias = weights_of(layer, role)->bias[role],
                         .epsilon = has_own_epsilon ? config_of(layer)->result_epsilon
                                                    : config_of(layer)->norm_epsilon,
                         .type = config_of(layer)->norm};
}

struct norm bare_norm(struct layer layer) {
    return (struct norm){.epsilon = config_of(layer)->norm_epsilon, .type = NORM_BARE};
}

struct state_place state_of(struct layer layer, size_t first) {
    return (struct state_place){
        layer.config->recurrent_slot - layer.device->weights->slots[RECURRENT].first, first};
}

struct layer routed_experts(struct layer layer) {
    if (layer.config->index < layer.forward->placement->experts_end)
        layer.device = &layer.forward->devices[HOST];
    return layer;
}

struct device_context *device_holding(struct forward *forward, enum buffer_id buffer) {
    for (enum side side = HOST; side < SIDES; side++)
        if (forward->devices[side].is_current[buffer])
            return &forward->devices[side];
    return NULL;
}

const struct rows *read_rows(struct layer layer, enum buffer_id buffer) {
    struct device_context *to = layer.device;
    const struct device_context *from =
        to->is_current[buffer] ? NULL : device_holding(layer.forward, buffer);
    for (size_t row = 0; from && row < layer.forward->count; row++)
        to->backend->rows_write(to->rows[buffer], row,
                                from->backend->rows_read(from->rows[buffer], row));
    to->is_current[buffer] |= from != NULL;
    return to->rows[buffer];
}

struct rows *write_rows(struct layer layer, enum buffer_id buffer) {
    for (enum side side = HOST; side < SIDES; side++)
        layer.forward->devices[side].is_current[buffer] = false;
    layer.device->is_current[buffer] = true;
    return layer.device->rows[buffer];
}

struct rows *update_rows(struct layer layer, enum buffer_id buffer) {
    read_rows(layer, buffer);
    return write_rows(layer, buffer);
}

void norm_add(struct layer layer, struct norm_add operation) {
    layer.device->backend->norm_add(layer.device->backend, &operation, layer.forward->count);
}

void scale_rows(struct layer layer, enum buffer_id buffer, float scale) {
    struct rows *rows = update_rows(layer, buffer);
    norm_add(layer, (struct norm_add){.in = rows, .scale = scale, .out = rows});
}

void normalize_start(struct layer layer, enum buffer_id buffer, struct norm norm, size_t width) {
    struct rows *rows = update_rows(layer, buffer);
    norm_add(layer,
             (struct norm_add){.in = rows, .width = width, .norm = norm, .scale = 1, .out = rows});
}

void convolve(struct layer layer, enum tensor_role weights, struct causal_conv operation) {
    operation.weights = vector_of(layer, weights);
    operation.bias = weights_of(layer, weights)->bias[weights];
    layer.device->backend->causal_conv(layer.device->backend, &operation);
}

void normalize(struct layer layer, enum buffer_id in, enum tensor_role norm, enum buffer_id out) {
    if (in == out && !vector_of(layer, norm))
        return;
    struct norm_add operation = {
        .in = read_rows(layer, in), .norm = norm_of(layer, norm), .scale = 1};
    operation.out = write_rows(layer, out);
    operation.first_out_row = out == OUTPUT ? layer.forward->first_output_row : 0;
    norm_add(layer, operation);
}

/* Copies rows for an observer: those listed, or else those from `first` on. */
static void gather(struct layer layer, enum buffer_id from, const uint32_t *list, size_t first,
                   size_t count, size_t width) {
    const struct rows *rows = read_rows(layer, from);
    for (size_t i = 0; i < count; i++)
        memcpy(layer.forward->observed + i * width,
               layer.device->backend->rows_read(rows, list ? list[i] : first + i),
               width * sizeof(float));
}

void show_hidden(struct layer layer, int32_t number) {
    const struct forward *forward = layer.forward;
    size_t width = forward->config->width;
    if (!forward->observe_layer)
        return;
    gather(layer, HIDDEN, NULL, 0, forward->count, width);
    forward->observe_layer(forward->layer_user, number, forward->observed, forward->count, width);
}

/* Returns whether the call's input is to be shown. */
static bool count_call(struct forward *forward) {
    bool had_stopped = has_stopped(forward);
    return ++forward->call >= forward->first_shown_call && forward->observe_input && !had_stopped;
}

static void show_matrix_input(struct layer layer, enum buffer_id in, enum tensor_role norm,
                              const struct tensor_spec *spec) {
    const struct forward *forward = layer.forward;
    struct backend *backend = layer.device->backend;
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(spec, layer.config->index, name);
    bool has_experts = spec->flags & TENSOR_PER_EXPERT;
    struct matrix_input input = {
        .tensor_name = name,
        .layer = layer.config->index,
        .role = spec->role,
        .norm = norm,
        .experts = has_experts ? layer.config->moe.routing.experts : 1,
        .rows = forward->observed,
        .row_count = forward->count,
        .columns = config_dimension(forward->config, layer.config->index, spec->columns)};
    for (size_t first = 0; input.expert < input.experts; input.expert++, first += input.row_count) {
        const uint32_t *assigned =
            has_experts ? backend->expert_assignments(backend, input.expert, &input.row_count)
                        : NULL;
        gather(layer, in, in == EXPERT_HIDDEN ? NULL : assigned, first, input.row_count,
               input.columns);
        forward->observe_input(forward->input_user, &input);
    }
}

/* A fused tensor is shown once. */
static void show_input(struct layer layer, enum buffer_id in, enum tensor_role norm,
                       const struct linear *linears, size_t count) {
    enum buffer_id shown_rows = vector_of(layer, norm) ? NORMED : in;
    normalize(layer, in, norm, shown_rows);
    enum tensor_role shown = NO_ROLE;
    for (const struct linear *one = linears; one < linears + count; one++) {
        enum tensor_role stored = weights_of(layer, one->matrix)->stored_role[one->matrix];
        if (!matrix_of(layer, one->matrix) || stored == shown)
            continue;
        shown = stored;
        show_matrix_input(layer, shown_rows, vector_of(layer, norm) ? norm : NO_ROLE,
                          family_tensor(config_of(layer)->family, stored));
    }
}

void linear(struct layer layer, enum buffer_id in, enum tensor_role norm,
            const struct linear *linears, size_t count) {
    struct backend *backend = layer.device->backend;
    struct matmul matmuls[MAX_MATMULS];
    size_t made = 0, tokens = layer.forward->count;
    if (!tokens)
        return;
    if (count_call(layer.forward))
        show_input(layer, in, norm, linears, count);
    if (has_stopped(layer.forward))
        return;
    for (const struct linear *one = linears; one < linears + count; one++) {
        if (!matrix_of(layer, one->matrix))
            continue;
        struct matmul *matmul = &matmuls[made];
        *matmul = (struct matmul){
            .matrix = matrix_of(layer, one->matrix),
            .bias = weights_of(layer, one->matrix)->bias[one->matrix],
            .out = (one->combine == COMBINE_STORE ? write_rows : update_rows)(layer, one->out),
            .first_out_row = one->out == OUTPUT ? layer.forward->first_output_row : 0,
            .combine = one->combine,
            .activation = one->activation,
            .limit = one->limit,
            .shortlist = one->shortlist.bands,
            .shortlist_count = one->shortlist.count};
        matmul->addends = addends_for(&layer.forward->addends, layer.config->index, one->matrix,
                                      made++, 1, &matmul->addend_count);
    }
    if (!made)
        return;
    const struct rows *rows = read_rows(layer, in);
    if (in == EXPERT_HIDDEN)
        backend->linear_from_experts(backend, rows, matmuls);
    else if (linears->out == EXPERT_HIDDEN)
        backend->linear_to_experts(backend, rows, tokens, norm_of(layer, norm), matmuls, made);
    else
        backend->linear(backend, rows, tokens, norm_of(layer, norm), matmuls, made);
}

/* Each head's matrix is shown as an expert's is. */
static void show_heads(struct layer layer, enum tensor_role stack,
                       const struct head_linear *heads) {
    const struct forward *forward = layer.forward;
    const struct tensor_spec *spec = family_tensor(forward->config->family, stack);
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(spec, layer.config->index, name);
    struct matrix_input input = {
        .tensor_name = name,
        .layer = layer.config->index,
        .role = stack,
        .experts = heads->heads,
        .rows = forward->observed,
        .row_count = forward->count,
        .columns = config_dimension(forward->config, layer.config->index, spec->columns)};
    for (; input.expert < input.experts; input.expert++) {
        for (size_t row = 0; row < input.row_count; row++)
            memcpy(forward->observed + row * input.columns,
                   layer.device->backend->rows_read(heads->in, row) + input.expert * heads->in_step,
                   input.columns * sizeof(float));
        forward->observe_input(forward->input_user, &input);
    }
}

void head_linear(struct layer layer, enum buffer_id in, enum tensor_role stack, enum buffer_id out,
                 struct head_linear operation) {
    operation.matrix = matrix_of(layer, stack);
    operation.in = read_rows(layer, in);
    operation.out = write_rows(layer, out);
    if (count_call(layer.forward) && weights_of(layer, stack)->stored_role[stack] == stack)
        show_heads(layer, stack, &operation);
    layer.device->backend->head_linear(layer.device->backend, &operation, layer.forward->count);
}
