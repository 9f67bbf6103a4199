/* Opens the stages, and takes a micro-batch through them. */
#include "engine/memory/devices.h"

#include "base/memory.h"

static const struct weight_type *cache_type(const char *name, quern_error *error) {
    const struct weight_type *type = type_by_name(name ? name : "f16");
    if (type && (type->id == TYPE_F16 || type->id == TYPE_F32 || type->id == TYPE_Q8_0))
        return type;
    error_set(error, "the cache type '%.40s' is not f16, f32 or q8_0", name);
    return NULL;
}

bool context_cache_shapes(const struct model_config *settings, const quern_context_options *options,
                          struct kv_layout shapes[CACHE_KINDS], quern_error *error) {
    const struct weight_type *keys = cache_type(options->key_type, error);
    const struct weight_type *values = keys ? cache_type(options->value_type, error) : NULL;
    for (int kind = 0; values && kind < CACHE_KINDS; kind++) {
        const struct attention_settings *own = &settings->attention[kind];
        shapes[kind] = (struct kv_layout){
            settings->slots[kind], settings->heads, own->kv_heads, own->head_size,
            own->head_size,        own->window,     keys,          values};
        if (shapes[kind].layers &&
            own->head_size % max_size(keys->block_values, values->block_values))
            return FAIL(
                error,
                "a q8_0 cache needs a head size that is a multiple of 32, and this model's is %zu",
                own->head_size);
    }
    return values != NULL;
}

static bool open_stage(struct stages *stages, enum side side, const quern_context_options *options,
                       quern_error *error) {
    struct stage *stage = &stages->sides[side];
    struct forward *forward = &stage->forward;
    forward->model = stages->model;
    forward->part = &stages->model->parts[side];
    forward->host = &stages->sides[HOST].forward;
    forward->observe_layer = options->observer;
    forward->layer_user = options->observer_user;
    stage->backend = forward->part->backend;
    for (enum cache_kind kind = 0; stage->backend && kind < CACHE_KINDS; kind++) {
        rope_init(&forward->ropes[kind], stages->model, forward->part, kind,
                  (size_t)options->context);
        struct kv_layout shape = stages->shapes[kind];
        shape.layers = forward->part->slots[kind].count;
        if (shape.layers &&
            !(forward->caches[kind] = stage->backend->kv_cache_new(stage->backend, &shape, error)))
            return false;
    }
    return true;
}

bool stages_open(struct stages *stages, const quern_model *model,
                 const quern_context_options *options, quern_error *error) {
    const struct model_config *settings = &model->settings;
    *stages = (struct stages){.model = model};
    if (!context_cache_shapes(settings, options, stages->shapes, error))
        return false;
    size_t floats = max_size(settings->width, settings->layers * settings->layer_input);
    if (settings->slots[MIXER_DELTA])
        floats = max_size(floats, delta_state_floats(&settings->delta));
    stages->row = mem_alloc(floats, sizeof(float), error);
    stages->page = mem_alloc(max_size(kv_position_bytes(&stages->shapes[CACHE_FULL]),
                                      kv_position_bytes(&stages->shapes[CACHE_WINDOW])),
                             PAGE_POSITIONS, error);
    return stages->row && stages->page && open_stage(stages, HOST, options, error) &&
           open_stage(stages, DEVICE, options, error);
}

static struct stage *output_stage(struct stages *stages) {
    return &stages->sides[stages->model->placement.outputter];
}

void stages_close(struct stages *stages) {
    if (stages->results)
        output_stage(stages)->backend->rows_free(stages->results);
    for (struct stage *stage = stages->sides; stage < stages->sides + SIDES; stage++) {
        if (!stage->backend)
            continue;
        forward_release(&stage->forward);
        for (int kind = 0; kind < CACHE_KINDS; kind++)
            stage->backend->kv_cache_free(stage->forward.caches[kind]);
        for (size_t i = 0; i < stage->state_count; i++)
            stage->backend->rows_free(stage->states[i]);
        free((void *)stage->states);
        free(stage->segments);
    }
    free(stages->row);
    free(stages->page);
}

/* Hidden rows, and then any layer inputs. After the last layer only the wanted rows are left. */
struct crossing {
    size_t count, widths[2];
};

static const enum activations crossing_rows[2] = {HIDDEN, LAYER_INPUTS};

static struct crossing crossing_at(const struct model_config *settings, size_t border,
                                   const struct batch *batch) {
    if (border == settings->layers)
        return (struct crossing){batch->output_count, {settings->width}};
    return (struct crossing){batch->count,
                             {settings->width, settings->layers * settings->layer_input}};
}

size_t crossing_bytes(const struct model_config *settings, size_t border,
                      const struct batch *batch) {
    struct crossing crossing = crossing_at(settings, border, batch);
    return crossing.count * (crossing.widths[0] + crossing.widths[1]) * sizeof(float);
}

static void take_rows(struct stages *stages, struct stage *stage, size_t border,
                      const uint8_t *bytes) {
    struct crossing crossing = crossing_at(&stages->model->settings, border, &stage->batch);
    for (size_t i = 0; i < COUNT_OF(crossing_rows) && crossing.widths[i]; i++) {
        for (size_t row = 0; row < crossing.count; row++, bytes += 4 * crossing.widths[i]) {
            type_decode(type_by_id(TYPE_F32), bytes, crossing.widths[i], stages->row);
            stage->backend->rows_write(stage->forward.rows[crossing_rows[i]], row, stages->row);
        }
    }
}

static void give_rows(const struct forward *forward, size_t border, uint8_t *bytes) {
    struct crossing crossing = crossing_at(&forward->model->settings, border, forward->batch);
    for (size_t i = 0; i < COUNT_OF(crossing_rows) && crossing.widths[i]; i++)
        for (size_t row = 0; row < crossing.count; row++, bytes += 4 * crossing.widths[i])
            type_by_id(TYPE_F32)->encode(
                forward->part->backend->rows_read(forward->rows[crossing_rows[i]], row), NULL,
                crossing.widths[i], bytes);
}

static bool begin(struct stage *stage, const struct pass *pass, quern_error *error) {
    size_t count = pass->batch.segment_count;
    if (!mem_reserve(&stage->segments, &stage->segment_capacity, count, sizeof *stage->segments,
                     error))
        return false;
    for (size_t i = 0; i < count; i++) {
        stage->segments[i] = pass->batch.segments[i];
        stage->segments[i].state = stage->state_count ? stage->states[pass->states[i]] : NULL;
    }
    stage->batch = pass->batch;
    stage->batch.segments = stage->segments;
    return forward_begin(&stage->forward, &stage->batch, error);
}

bool stages_run(struct stages *stages, const struct pass *pass, uint8_t *crossing,
                quern_error *error) {
    const struct placement *placement = &stages->model->placement;
    for (struct stage *stage = stages->sides; stage < stages->sides + SIDES; stage++)
        if (stage->backend && !begin(stage, pass, error))
            return false;
    stages->holder = NULL;
    if (placement->embedder != ELSEWHERE) {
        stages->holder = &stages->sides[placement->embedder].forward;
        forward_embed(stages->holder);
    }
    for (enum side side = HOST; side < SIDES; side++) {
        struct stage *stage = &stages->sides[side];
        size_t first = placement->borders[side], end = placement->borders[side + 1];
        if (first == end)
            continue;
        if (!stages->holder)
            take_rows(stages, stage, first, crossing);
        for (size_t i = 0; stages->holder && i < COUNT_OF(crossing_rows); i++)
            forward_hand_over(stages->holder, &stage->forward, crossing_rows[i]);
        stages->holder = &stage->forward;
        forward_layers(stages->holder, first, end);
    }
    if (!crossing || !stages->holder)
        return true;
    give_rows(stages->holder, placement->borders[SIDES], crossing);
    return stages_finish(stages, error);
}

bool stages_reserve_results(struct stages *stages, size_t count, size_t width, quern_error *error) {
    if (count <= stages->result_capacity && width == stages->result_width)
        return true;
    struct backend *backend = output_stage(stages)->backend;
    backend->rows_free(stages->results);
    stages->results = backend->rows_new(backend, count, width, error);
    stages->result_capacity = stages->results ? count : 0;
    stages->result_width = width;
    return stages->results != NULL;
}

/* The batch that these rows come from is gone, so they make one of their own. */
static bool output_crossing(struct stages *stages, const uint8_t *crossing,
                            struct destination destination, quern_error *error) {
    struct stage *stage = output_stage(stages);
    size_t count = destination.count;
    int32_t *ids = mem_alloc(count, sizeof *ids, error);
    uint32_t *rows = mem_alloc(count, sizeof *rows, error);
    for (size_t i = 0; rows && i < count; i++)
        rows[i] = (uint32_t)i;
    stage->batch =
        (struct batch){count, {ids, ids, ids}, .output_rows = rows, .output_count = count};
    bool ok = ids && rows && forward_begin(&stage->forward, &stage->batch, error);
    if (ok) {
        take_rows(stages, stage, stages->model->settings.layers, crossing);
        forward_end(&stage->forward, destination.result, stages->results, destination.first_row);
    }
    free(ids);
    free(rows);
    return ok;
}

bool stages_output(struct stages *stages, const uint8_t *crossing, struct destination destination,
                   quern_error *error) {
    if (crossing)
        return !destination.count || output_crossing(stages, crossing, destination, error);
    struct forward *forward = &output_stage(stages)->forward;
    forward_hand_over(stages->holder, forward, HIDDEN);
    forward_end(forward, destination.result, stages->results, destination.first_row);
    return true;
}

const float *stages_result(const struct stages *stages, size_t row) {
    return stages->sides[stages->model->placement.outputter].backend->rows_read(stages->results,
                                                                                row);
}

bool stages_finish(const struct stages *stages, quern_error *error) {
    struct backend *device = stages->sides[DEVICE].backend;
    return !device || device->finish(device, error);
}
