#include "engine/runner.h"

#include "base/memory.h"
#include "engine/memory/activations.h"

static bool cache_type(const char *name, enum kv_type *type, quern_error *error) {
    return kv_type_named(name, type) ||
           FAIL(error, "the cache type '%.40s' is not i16, q8_0, f16 or f32", name);
}

static bool holds_heads(enum kv_type type, size_t size, quern_error *error) {
    return type != KV_Q8 || size % Q8_RUN == 0 ||
           FAIL(error,
                "a q8_0 cache needs a head size that is a multiple of 32, and this model's is %zu",
                size);
}

bool kv_layouts_for(const struct model_config *config, const quern_context_options *options,
                    struct kv_layout layouts[MAX_KV_CACHES], quern_error *error) {
    enum kv_type keys, values;
    if (!cache_type(options->key_type, &keys, error) ||
        !cache_type(options->value_type, &values, error))
        return false;
    for (size_t i = 0; i < MAX_KV_CACHES; i++) {
        layouts[i] = config->caches[i];
        layouts[i].key_type = keys;
        layouts[i].value_type = values;
        if (!holds_heads(keys, layouts[i].key_size, error) ||
            !holds_heads(values, layouts[i].value_size, error))
            return false;
    }
    return true;
}

static bool open_device(struct runner *runner, enum side side, quern_error *error) {
    struct device_context *device = &runner->forward.devices[side];
    device->weights = &runner->model->weights[side];
    device->backend = device->weights->backend;
    for (size_t i = 0; device->backend && i < runner->model->config.cache_count; i++) {
        struct kv_layout layout = runner->layouts[i];
        layout.layers = device->weights->slots[i].count;
        if (layout.layers &&
            !(device->caches[i] = device->backend->kv_cache_new(device->backend, &layout, error)))
            return false;
    }
    return true;
}

/* LongRoPE has other divisors for a context beyond its original one. NULL if there are none. */
static const float *rope_divisors(const quern_model *model, size_t context) {
    bool is_long = context > model->config.ropes[MAIN_ROPE].original_context;
    for (const struct device_weights *own = model->weights; own < model->weights + SIDES; own++) {
        if (!own->backend)
            continue;
        struct rows *const *vectors = own->shared->vector;
        const struct rows *rows =
            vectors[is_long ? ROLE_ROPE_DIVISORS_LONG : ROLE_ROPE_DIVISORS_SHORT];
        if (rows || vectors[ROLE_ROPE_DIVISORS])
            return own->backend->rows_read(rows ? rows : vectors[ROLE_ROPE_DIVISORS], 0);
    }
    return NULL;
}

bool runner_open(struct runner *runner, const quern_model *model,
                 const quern_context_options *options, quern_error *error) {
    const struct model_config *config = &model->config;
    *runner = (struct runner){.model = model,
                              .forward = {.config = config,
                                          .placement = &model->placement,
                                          .ngram_table = &model->ngram_table,
                                          .observe_layer = options->observer,
                                          .layer_user = options->observer_user}};
    if (!kv_layouts_for(config, options, runner->layouts, error))
        return false;
    const float *divisors = rope_divisors(model, (size_t)options->context);
    for (enum rope_kind kind = 0; kind < ROPES; kind++)
        rope_init(&runner->forward.ropes[kind], &config->ropes[kind],
                  kind == WINDOW_ROPE ? NULL : divisors);
    size_t floats = max_size(max_size(config->streams.count, 2) * config->width,
                             config->layer_count * config->layer_input),
           bytes = 0;
    floats = max_size(floats, config_dimension(config, 0, DIM_MTP_INPUT));
    for (size_t i = 0; i < config->cache_count; i++)
        bytes = max_size(bytes, kv_position_bytes(&runner->layouts[i]));
    runner->row = mem_alloc(max_size(floats, config->recurrent_floats), sizeof(float), error);
    runner->page = mem_alloc(bytes, PAGE_POSITIONS, error);
    return runner->row && runner->page && open_device(runner, HOST, error) &&
           open_device(runner, DEVICE, error);
}

void runner_close(struct runner *runner) {
    for (enum side side = HOST; side < SIDES; side++) {
        struct device_context *device = &runner->forward.devices[side];
        if (!device->backend)
            continue;
        for (enum buffer_id buffer = HIDDEN; buffer < BUFFERS; buffer++)
            device->backend->rows_free(device->rows[buffer]);
        for (size_t i = 0; i < MAX_KV_CACHES; i++)
            device->backend->kv_cache_free(device->caches[i]);
        for (size_t i = 0; i < device->state_count; i++)
            device->backend->rows_free(device->states[i]);
        device->backend->rows_free(device->journal);
        free((void *)device->states);
        free(device->segments);
    }
    addends_release(&runner->forward.addends);
    free(runner->forward.observed);
    free(runner->row);
    free(runner->page);
}

/* The residual stream or streams, and what else the next layer reads. After the last layer only the
 * wanted rows are left. */
struct boundary {
    size_t count;
    enum buffer_id buffers[2];
    size_t widths[2];
};

static struct boundary boundary_at(const struct model_config *config, size_t border,
                                   const struct batch *batch) {
    size_t sizes[DIMENSIONS];
    config_dimensions(config, 0, sizes);
    if (border == config->layer_count)
        return (struct boundary){batch->output_count, {HIDDEN}, {config->width}};
    if (border && config->streams.count)
        return (struct boundary){
            batch->count,
            {STREAMS, STREAM_WEIGHTS},
            {sizes[DIM_ALL_STREAMS], config->streams.lags ? sizes[DIM_STREAM_WEIGHTS] : 0}};
    return (struct boundary){
        batch->count, {HIDDEN, LAYER_INPUTS}, {config->width, sizes[DIM_LAYER_INPUTS]}};
}

size_t boundary_bytes(const struct model_config *config, size_t border, const struct batch *batch) {
    /* A message never grows on its way, so it has room for the streams before they open. */
    struct boundary boundary =
        boundary_at(config, border || config->layer_count == 1 ? border : 1, batch);
    return boundary.count * (boundary.widths[0] + boundary.widths[1]) * sizeof(float);
}

static void take_rows(struct runner *runner, enum side side, size_t border, const uint8_t *bytes) {
    struct layer layer = layer_on(&runner->forward, side, 0);
    struct boundary boundary = boundary_at(config_of(layer), border, &layer.device->batch);
    for (size_t i = 0; i < COUNT_OF(boundary.buffers) && boundary.widths[i]; i++) {
        struct rows *rows = write_rows(layer, boundary.buffers[i]);
        for (size_t row = 0; row < boundary.count; row++, bytes += 4 * boundary.widths[i]) {
            type_decode(type_by_id(TYPE_F32), bytes, boundary.widths[i], runner->row);
            layer.device->backend->rows_write(rows, row, runner->row);
        }
    }
}

static void give_rows(struct forward *forward, const struct batch *batch, uint8_t *bytes) {
    struct boundary boundary =
        boundary_at(forward->config, forward->placement->borders[SIDES], batch);
    for (size_t i = 0; i < COUNT_OF(boundary.buffers) && boundary.widths[i]; i++) {
        const struct device_context *device = device_holding(forward, boundary.buffers[i]);
        for (size_t row = 0; row < boundary.count; row++, bytes += 4 * boundary.widths[i])
            type_encode(type_by_id(TYPE_F32),
                        device->backend->rows_read(device->rows[boundary.buffers[i]], row), NULL,
                        boundary.widths[i], bytes);
    }
}

static void write_cos_sin(struct forward *forward, struct device_context *device,
                          enum rope_kind kind) {
    struct rows *rows = device->rows[cos_sin_buffer(kind)];
    for (size_t row = 0; rows && row < forward->count; row++) {
        float values[2 * MAX_HEAD_SIZE];
        const int32_t *const *ids = device->batch.ids;
        const size_t positions[] = {(size_t)ids[LOOKUP_POSITION][row],
                                    (size_t)ids[LOOKUP_HEIGHT][row],
                                    (size_t)ids[LOOKUP_WIDTH][row]};
        rope_cos_sin(&forward->ropes[kind], positions, values);
        device->backend->rows_write(rows, row, values);
    }
}

static bool begin_on(struct forward *forward, struct device_context *device,
                     const struct micro_batch *micro_batch, struct batch_needs needs,
                     quern_error *error) {
    size_t count = micro_batch->batch.segment_count;
    if (!mem_reserve(&device->segments, &device->segment_capacity, count, sizeof *device->segments,
                     error))
        return false;
    for (size_t i = 0; i < count; i++) {
        device->segments[i] = micro_batch->batch.segments[i];
        device->segments[i].state =
            device->state_count ? device->states[micro_batch->states[i]] : NULL;
    }
    device->batch = micro_batch->batch;
    device->batch.segments = device->segments;

    bool attends = false;
    for (size_t i = 0; count && i < forward->config->cache_count; i++)
        attends |= (needs.caches[i] = device->caches[i]) != NULL;
    if (!activations_reserve(forward, device, error) ||
        !device->backend->begin_batch(device->backend, &device->batch, &needs, error))
        return false;
    for (enum rope_kind kind = 0; attends && kind < ROPES; kind++)
        write_cos_sin(forward, device, kind);
    return true;
}

/* A batch with no segments needs only the output layer's device. */
static bool begin(struct forward *forward, const struct micro_batch *micro_batch,
                  quern_error *error) {
    forward->count = micro_batch->batch.count;
    forward->call = 0;
    struct batch_needs needs = {.experts_used = forward->config->experts_used,
                                .head_columns = forward->config->head_columns};
    if (!addends_plan(&forward->addends, &micro_batch->batch, micro_batch->adapters, &needs, error))
        return false;
    for (enum side side = HOST; side < SIDES; side++) {
        struct device_context *device = &forward->devices[side];
        memset(device->is_current, 0, sizeof device->is_current);
        if (device->backend &&
            (micro_batch->batch.segment_count || side == forward->placement->outputter) &&
            !begin_on(forward, device, micro_batch, needs, error))
            return false;
    }
    return true;
}

bool runner_run(struct runner *runner, const struct micro_batch *micro_batch,
                uint8_t *boundary_rows, quern_error *error) {
    struct forward *forward = &runner->forward;
    const struct placement *placement = forward->placement;
    size_t first = placement->borders[HOST];
    if (placement->embedder == ELSEWHERE && first == placement->borders[SIDES])
        return true;
    if (!begin(forward, micro_batch, error))
        return false;
    forward->row = runner->row;
    forward->media_rows = micro_batch->media_rows;
    forward->deepstack_layers = runner->model->deepstack_layers;
    if (placement->embedder != ELSEWHERE)
        forward_embed(forward);
    else
        take_rows(runner, side_of_layer(placement, first), first, boundary_rows);
    if (!forward_layers(forward, error))
        return false;
    if (!boundary_rows || has_stopped(forward))
        return true;
    give_rows(forward, &micro_batch->batch, boundary_rows);
    return runner_finish(runner, error);
}

bool runner_reserve_results(struct runner *runner, size_t count, size_t width, quern_error *error) {
    struct forward *forward = &runner->forward;
    if (count <= forward->output_capacity && width == forward->output_width)
        return true;
    struct device_context *device = &forward->devices[forward->placement->outputter];
    device->backend->rows_free(device->rows[OUTPUT]);
    device->rows[OUTPUT] = device->backend->rows_new(device->backend, count, width, error);
    forward->output_capacity = device->rows[OUTPUT] ? count : 0;
    forward->output_width = width;
    return device->rows[OUTPUT] != NULL;
}

/* The batch that these rows come from is gone, so they make one of their own. */
bool runner_output(struct runner *runner, const uint8_t *boundary_rows,
                   struct destination destination, quern_error *error) {
    struct forward *forward = &runner->forward;
    size_t count = destination.count;
    if (!count)
        return true;
    int32_t *ids = mem_alloc(count, sizeof *ids, error);
    uint32_t *rows = mem_alloc(count, sizeof *rows, error);
    for (size_t i = 0; rows && i < count; i++)
        rows[i] = (uint32_t)i;
    const struct micro_batch alone = {
        .batch = {
            .count = count, .ids = {ids, ids, ids}, .output_rows = rows, .output_count = count}};
    bool ok = ids && rows && begin(forward, &alone, error);
    if (ok) {
        take_rows(runner, forward->placement->outputter, forward->config->layer_count,
                  boundary_rows);
        forward_output(forward, destination.result, destination.first_row);
    }
    free(ids);
    free(rows);
    return ok;
}

const float *runner_result(const struct runner *runner, size_t row) {
    const struct device_context *device =
        &runner->forward.devices[runner->forward.placement->outputter];
    return device->backend->rows_read(device->rows[OUTPUT], row);
}

bool runner_finish(const struct runner *runner, quern_error *error) {
    bool ok = true;
    for (enum side side = HOST; side < SIDES; side++) {
        struct backend *backend = runner->forward.devices[side].backend;
        ok = (!backend || backend->finish(backend, ok ? error : NULL)) && ok;
    }
    return ok;
}
