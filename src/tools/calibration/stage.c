#include "tools/calibration/stage.h"

#include "engine/memory/memory_op.h"

#define PROGRESS_STEPS 1000 /* for each layer */

struct tensor *calibration_snapshot(const struct calibration *calibration, quern_error *error) {
    const struct checkpoint *checkpoint = calibration->checkpoint;
    struct tensor *copy = mem_alloc(checkpoint->tensor_count, sizeof *copy, error);
    return copy ? memcpy(copy, checkpoint->tensors, checkpoint->tensor_count * sizeof *copy) : NULL;
}

struct stage_span next_span(const struct model_config *config, struct stage_span span) {
    struct stage_span next = {.kind = STAGE_LAYERS, .first = span.end, .end = span.end + 1};
    if (span.end >= config->layer_count)
        next.kind = span.kind == STAGE_OUTPUT || config->is_encoder ? NO_STAGE : STAGE_OUTPUT;
    while (!can_divide(config, next.end))
        next.end++;
    return next;
}

void report_stage(const struct calibration *calibration, const char *task, struct stage_span span,
                  double fraction) {
    const struct model_config *config = &calibration->config;
    double done = (double)span.first + fraction * (double)(span.end - span.first);
    report_progress(calibration->reporter, task, (uint64_t)(done * PROGRESS_STEPS),
                    (config->layer_count + !config->is_encoder) * PROGRESS_STEPS);
}

static size_t chunk_bytes(const struct model_config *config, size_t length) {
    const struct batch batch = {.count = length, .output_count = length};
    size_t bytes =
        length * sizeof(float) * (config->width + config->layer_count * config->layer_input);
    return max_size(bytes, boundary_bytes(config, 0, &batch));
}

bool activations_new(struct activations *activations, const struct model_config *config,
                     const struct corpus *text, size_t chunk_count, size_t length,
                     quern_error *error) {
    length = min_size(length, text->chunk_size);
    *activations = (struct activations){.text = text,
                                        .chunk_count = min_size(chunk_count, text->chunk_count),
                                        .length = length,
                                        .chunk_bytes = chunk_bytes(config, length)};
    activations->rows = pages_alloc(activations->chunk_count * activations->chunk_bytes, error);
    return activations->rows != NULL;
}

bool activations_copy(struct activations *copy, const struct activations *from,
                      quern_error *error) {
    *copy = *from;
    if ((copy->rows = pages_alloc(from->chunk_count * from->chunk_bytes, error)))
        memcpy(copy->rows, from->rows, from->chunk_count * from->chunk_bytes);
    return copy->rows != NULL;
}

void activations_free(struct activations *activations) {
    pages_free(activations->rows, activations->chunk_count * activations->chunk_bytes);
    *activations = (struct activations){0};
}

bool stage_outline(struct stage *stage, const struct calibration *calibration,
                   const struct tensor *tensors, quern_error *error) {
    const struct checkpoint *whole = calibration->checkpoint;
    *stage = (struct stage){
        .calibration = calibration,
        .checkpoint = {.meta = whole->meta,
                       .tensors = mem_alloc(whole->tensor_count, sizeof *tensors, error),
                       .tensor_count = whole->tensor_count,
                       .storage = whole->storage,
                       .is_folder = whole->is_folder,
                       .is_random = true /* so that no stage builds a tokenizer */}};
    if (!stage->checkpoint.tensors)
        return false;
    memcpy(stage->checkpoint.tensors, tensors, whole->tensor_count * sizeof *tensors);
    return checkpoint_repair(&stage->checkpoint, error) &&
           blueprint_read(&stage->blueprint, &stage->checkpoint, &(quern_model_options){0}, error);
}

static bool make_room(struct stage *stage, size_t length, quern_error *error) {
    const struct model_config *config = &stage->model->config;
    if (!(stage->ids = mem_alloc(LOOKUPS * length, sizeof *stage->ids, error)) ||
        !(stage->numbers = mem_alloc(length, sizeof *stage->numbers, error)) ||
        !(stage->rows = mem_alloc(chunk_bytes(config, length), 1, error)))
        return false;
    for (uint32_t i = 0; i < length; i++)
        stage->numbers[i] = i;
    for (uint32_t cache = 0; cache < config->cache_count; cache++)
        for (uint32_t page = 0; page < divide_up(length, PAGE_POSITIONS); page++)
            if (!memory_apply(
                    &stage->runner,
                    &(struct memory_op){.kind = ALLOC_PAGE, .which = cache, .target = page}, error))
                return false;
    return true;
}

bool stage_open(struct stage *stage, const struct calibration *calibration,
                const struct tensor *tensors, struct stage_span span, quern_error *error) {
    if (!stage_outline(stage, calibration, tensors, error))
        return false;
    struct layer_range range = {.has_ends = true};
    if (span.kind == STAGE_LAYERS)
        range = (struct layer_range){.first = span.first, .end = span.end};
    stage->span = span;
    stage->model = model_build(&stage->blueprint,
                               &(quern_model_options){.threads = pool_size(calibration->pool)},
                               range, NULL, NULL, error);
    if (!stage->model)
        return false;
    pool_delegate(stage->model->pool, calibration->pool);
    size_t length = calibration->text.chunk_size;
    return runner_open(&stage->runner, stage->model,
                       &(quern_context_options){.context = (int32_t)length}, error) &&
           make_room(stage, length, error);
}

void stage_close(struct stage *stage) {
    runner_close(&stage->runner);
    model_free(stage->model);
    blueprint_release(&stage->blueprint);
    free(stage->checkpoint.tensors);
    free(stage->ids);
    free(stage->numbers);
    free(stage->rows);
    *stage = (struct stage){0};
}

size_t stage_tensor_index(const struct stage *stage, const struct model_tensor *use) {
    const struct model_tensors *tensors = &stage->blueprint.tensors;
    const struct checkpoint *whole = stage->calibration->checkpoint;
    return (size_t)(checkpoint_find(whole, tensors->sources[use - tensors->uses]->name) -
                    whole->tensors);
}

static void look_up(struct stage *stage, const quern_token *tokens, struct batch *batch) {
    for (size_t lookup = 0; lookup < LOOKUPS; lookup++)
        batch->ids[lookup] = stage->ids + lookup * batch->count;
    for (size_t i = 0; i < batch->count; i++) {
        int32_t *ids = stage->ids + i;
        ids[LOOKUP_TOKEN * batch->count] = tokens[i];
        ids[LOOKUP_TYPE * batch->count] = 0;
        ids[LOOKUP_POSITION * batch->count] = ids[LOOKUP_HEIGHT * batch->count] =
            ids[LOOKUP_WIDTH * batch->count] = (int32_t)i;
        for (size_t back = 1; back < MAX_NGRAM; back++)
            ids[(LOOKUP_EARLIER + back - 1) * batch->count] = back <= i ? tokens[i - back] : -1;
    }
}

bool stage_run(struct stage *stage, const struct activations *activations, size_t chunk,
               bool advances, quern_error *error) {
    size_t length = activations->length;
    if (stage->span.kind == STAGE_OUTPUT)
        return stage_logits(stage, activations, chunk, 0, length, error);
    struct segment segment = {.count = length};
    for (size_t cache = 0; cache < MAX_KV_CACHES; cache++) {
        segment.pages[cache] = stage->numbers;
        segment.page_counts[cache] = divide_up(length, PAGE_POSITIONS);
    }
    struct micro_batch micro_batch = {.batch = {.count = length,
                                                .segments = &segment,
                                                .segment_count = 1,
                                                .output_rows = stage->numbers,
                                                .output_count = length},
                                      .states = stage->numbers};
    look_up(stage, activations->text->tokens + chunk * activations->text->chunk_size,
            &micro_batch.batch);
    uint8_t *rows = activations->rows + chunk * activations->chunk_bytes;
    if (!advances)
        rows = memcpy(stage->rows, rows, activations->chunk_bytes);
    return memory_apply(&stage->runner, &(struct memory_op){.kind = NEW_STATE}, error) &&
           runner_run(&stage->runner, &micro_batch, rows, error);
}

bool stage_advance_all(struct stage *stage, const struct activations *activations,
                       quern_error *error) {
    for (size_t chunk = 0; stage->span.kind != STAGE_OUTPUT && chunk < activations->chunk_count;
         chunk++)
        if (!stage_run(stage, activations, chunk, true, error))
            return false;
    return true;
}

bool stage_logits(struct stage *stage, const struct activations *activations, size_t chunk,
                  size_t first, size_t count, quern_error *error) {
    const struct model_config *config = &stage->model->config;
    const uint8_t *rows = activations->rows + chunk * activations->chunk_bytes;
    return runner_reserve_results(&stage->runner, count, config->vocabulary, error) &&
           runner_output(&stage->runner, rows + first * config->width * sizeof(float),
                         (struct destination){.result = RESULT_LOGITS, .count = count}, error) &&
           runner_finish(&stage->runner, error);
}
