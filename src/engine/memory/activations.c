#include "engine/memory/activations.h"

#include "base/memory.h"

static void widen(const struct model_config *config, size_t layer, const struct buffer_use *uses,
                  size_t widths[BUFFERS]) {
    size_t sizes[DIMENSIONS];
    config_dimensions(config, layer, sizes);
    for (; uses->buffer; uses++)
        widths[uses->buffer] = max_size(widths[uses->buffer], sizes[uses->width]);
}

/* An unused buffer keeps its 0. */
static void measure(const struct model_config *config, size_t widths[BUFFERS]) {
    widen(config, 0,
          BUFFER_USES({HIDDEN, DIM_WIDTH}, {NORMED, DIM_WIDTH}, {RESULT, DIM_WIDTH},
                      {FFN_HIDDEN, DIM_DENSE}, {LAYER_INPUTS, DIM_LAYER_INPUTS},
                      {PROJECTED_INPUTS, DIM_LAYER_INPUTS}, {LAYER_INPUT, DIM_LAYER_INPUT},
                      {STREAMS, DIM_ALL_STREAMS}, {NORMED_STREAMS, DIM_ALL_STREAMS},
                      {STREAM_WEIGHTS, DIM_STREAM_WEIGHTS}, {STREAM_GATES, DIM_STREAM_DOWN_INJECT},
                      {MTP_INPUT, DIM_MTP_INPUT}),
          widths);
    for (enum rope_kind kind = 0; kind < ROPES; kind++)
        widths[cos_sin_buffer(kind)] = 2 * config->ropes[kind].size;
    for (size_t i = 0; i < config->layer_count; i++) {
        widen(config, i, BUFFER_USES({NGRAM_ROWS, DIM_NGRAM_ROWS}, {NGRAM_KEYS, DIM_NGRAM_KEYS}),
              widths);
        if (config->layers[i].mixer)
            widen(config, i, config->layers[i].mixer->buffers, widths);
        if (config->layers[i].ffn)
            widen(config, i, config->layers[i].ffn->buffers, widths);
    }
}

static size_t rows_for_token(const struct model_config *config, enum buffer_id buffer) {
    return buffer == EXPERT_HIDDEN ? config->experts_used : 1;
}

size_t activation_bytes(const struct model_config *config) {
    size_t widths[BUFFERS] = {0}, floats = 0;
    measure(config, widths);
    /* Memory costs nothing until it is written, and most results go straight into HIDDEN. */
    bool has_results = family_tensor(config->family, ROLE_FFN_RESULT_NORM) || config->streams.count;
    for (size_t i = 0; i < config->layer_count; i++)
        has_results |= config->layers[i].moe.shared_width || config->layers[i].residual_scale != 1;
    for (enum buffer_id i = HIDDEN; i < BUFFERS; i++)
        if (i != NORMED && (i != RESULT || has_results))
            floats += widths[i] * rows_for_token(config, i);
    return floats * sizeof(float);
}

bool activations_reserve(struct forward *forward, struct device_context *device,
                         quern_error *error) {
    size_t count = forward->count, widths[BUFFERS] = {0}, widest = 0;
    bool grows = count > device->row_capacity;
    if (!grows && !is_observed(forward))
        return true;
    measure(forward->config, widths);
    struct backend *backend = device->backend;
    for (enum buffer_id i = HIDDEN; i < BUFFERS; i++) {
        widest = max_size(widest, widths[i]);
        if (!grows || !widths[i])
            continue;
        device->row_capacity = 0;
        backend->rows_free(device->rows[i]);
        if (!(device->rows[i] = backend->rows_new(
                  backend, count * rows_for_token(forward->config, i), widths[i], error)))
            return false;
    }
    device->row_capacity = max_size(device->row_capacity, count);
    return !is_observed(forward) || mem_reserve(&forward->observed, &forward->observed_capacity,
                                                count * widest, sizeof(float), error);
}

void activations_release(struct forward *forward) {
    for (struct device_context *device = forward->devices; device < forward->devices + SIDES;
         device++) {
        for (enum buffer_id i = HIDDEN; device->backend && i < OUTPUT; i++) {
            device->backend->rows_free(device->rows[i]);
            device->rows[i] = NULL;
        }
        device->row_capacity = 0;
    }
}
