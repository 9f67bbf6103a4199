/* A step: tokens of many sequences, cut into micro-batches. */
#include "engine/context.h"

#include "base/memory.h"
#include "engine/pipeline/ranks.h"

#include <math.h>

bool context_knows(const quern_context *context, const quern_token *tokens, size_t count,
                   quern_error *error) {
    size_t vocabulary = context->model->config.vocabulary;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= vocabulary)
            return FAIL(error, "the token %d is outside the model's vocabulary of %zu", tokens[i],
                        vocabulary);
    return true;
}

static bool admit(quern_context *context, const quern_input *input, quern_error *error) {
    if (!input->sequence || input->sequence->context != context)
        return FAIL(error, "an input's sequence does not belong to this context");
    if (input->sequence->last_step == context->steps)
        return FAIL(error, "a sequence is in one step twice");
    input->sequence->last_step = context->steps;
    input->sequence->count_before_step = input->sequence->count;
    if (input->logit_rows > input->count)
        return FAIL(error, "an input of %zu tokens cannot give %zu rows of logits", input->count,
                    input->logit_rows);
    return context_knows(context, input->tokens, input->count, error) &&
           sequence_admits(input->sequence, input->count, error);
}

/* The micro-batch being filled. */
struct batch_builder {
    quern_context *context;
    enum forward_result result;
    bool from_start;
    struct batch batch;
    size_t capacity;
    int32_t *ids; /* [LOOKUPS][capacity] */
    const float **media_rows;
    uint32_t *output_rows;
    struct segment *segments;
    quern_sequence **sequences;     /* of each segment */
    uint32_t *states;               /* likewise */
    const quern_adapter **adapters; /* likewise */
};

static bool run_batch(struct batch_builder *builder, quern_error *error) {
    quern_context *context = builder->context;
    struct batch *batch = &builder->batch;
    const struct micro_batch micro_batch = {.batch = *batch,
                                            .states = builder->states,
                                            .media_rows = builder->media_rows,
                                            .adapters = builder->adapters};
    struct destination destination = {builder->result, context->result_count, batch->output_count};
    struct runner *runner = &context->runner;
    if (!(runner->rank_context ? ranks_run(runner, &micro_batch, destination, error)
                               : runner_run(runner, &micro_batch, NULL, error)))
        return false;
    if (!runner->rank_context)
        forward_output(&runner->forward, builder->result, context->result_count);
    context->result_count += batch->output_count;
    for (size_t i = 0; i < batch->segment_count; i++)
        sequence_slide(builder->sequences[i]);
    batch->count = batch->segment_count = batch->output_count = 0;
    return true;
}

static void add_token(struct batch_builder *builder, const quern_input *input, size_t index) {
    quern_sequence *sequence = input->sequence;
    size_t row = builder->batch.count++, position = sequence->count++;
    bool is_second = sequence->second_start && position >= sequence->second_start &&
                     builder->context->model->config.token_types > 1;
    struct sequence_content content = sequence_content(sequence);
    sequence->tokens[position] = input->tokens[index];
    builder->ids[LOOKUP_TOKEN * builder->capacity + row] = input->tokens[index];
    builder->ids[LOOKUP_POSITION * builder->capacity + row] =
        (int32_t)rope_position(content, position);
    builder->media_rows[row] = media_row(content, position, builder->context->model->config.width);
    builder->ids[LOOKUP_TYPE * builder->capacity + row] = is_second;
    for (size_t back = 1; back < MAX_NGRAM; back++)
        builder->ids[(LOOKUP_EARLIER + back - 1) * builder->capacity + row] =
            back <= position ? sequence->tokens[position - back] : -1;
    if (builder->from_start ? index < input->logit_rows : index >= input->count - input->logit_rows)
        builder->output_rows[builder->batch.output_count++] = (uint32_t)row;
}

/* Pages are taken a micro-batch at a time, so that a sliding window can reuse its old ones. */
static bool add_input(struct batch_builder *builder, const quern_input *input, quern_error *error) {
    struct batch *batch = &builder->batch;
    quern_sequence *sequence = input->sequence;
    for (size_t next = 0; next < input->count;) {
        size_t count = min_size(input->count - next, builder->capacity - batch->count);
        if (!sequence_reserve(sequence, count, error))
            return false;
        builder->sequences[batch->segment_count] = sequence;
        builder->states[batch->segment_count] = sequence->state;
        builder->adapters[batch->segment_count] = sequence_content(sequence).adapter;
        struct segment *segment = &builder->segments[batch->segment_count++];
        *segment = (struct segment){
            .first_row = batch->count, .count = count, .position = sequence->count};
        for (size_t i = 0; i < builder->context->pool_count; i++) {
            segment->pages[i] = sequence->tables[i].pages;
            segment->page_counts[i] = sequence->tables[i].end;
        }
        for (size_t end = next + count; next < end; next++)
            add_token(builder, input, next);
        if (batch->count == builder->capacity && !run_batch(builder, error))
            return false;
    }
    return true;
}

static size_t micro_batch_for(const quern_context *context, size_t tokens) {
    if (context->model->config.is_encoder)
        return tokens; /* its text cannot be cut */
    return min_size(context->micro_batch, context->runner.rank_context
                                              ? ranks_micro_batch(context->model, tokens)
                                              : tokens);
}

static bool run_inputs(struct batch_builder *builder, const quern_input *inputs, size_t input_count,
                       quern_error *error) {
    quern_context *context = builder->context;
    const struct model_config *config = &context->model->config;
    size_t tokens = 0, result_rows = 0;
    for (size_t i = 0; i < input_count; i++) {
        tokens += inputs[i].count;
        result_rows += inputs[i].logit_rows;
    }
    size_t capacity = micro_batch_for(context, tokens);
    struct batch *batch = &builder->batch;
    builder->capacity = capacity;
    builder->ids = mem_alloc(LOOKUPS * capacity, sizeof *builder->ids, error);
    builder->media_rows = mem_alloc(capacity, sizeof(float *), error);
    builder->sequences = mem_alloc(input_count, sizeof(quern_sequence *), error);
    builder->states = mem_alloc(input_count, sizeof *builder->states, error);
    builder->adapters = mem_alloc(input_count, sizeof(quern_adapter *), error);
    batch->segments = builder->segments = mem_alloc(input_count, sizeof *builder->segments, error);
    batch->output_rows = builder->output_rows =
        mem_alloc(capacity, sizeof *builder->output_rows, error);
    bool ok = builder->ids && builder->media_rows && builder->sequences && builder->states &&
              builder->adapters && builder->segments && builder->output_rows &&
              runner_reserve_results(&context->runner, result_rows,
                                     forward_result_width(config, builder->result), error);
    for (size_t lookup = 0; ok && lookup < LOOKUPS; lookup++)
        batch->ids[lookup] = builder->ids + lookup * capacity;
    for (size_t i = 0; ok && i < input_count; i++)
        ok = add_input(builder, &inputs[i], error);
    ok = ok && (!batch->count || run_batch(builder, error));
    if (context->runner.rank_context)
        ok = ranks_drain(&context->runner, ok ? error : NULL) && ok;
    free(builder->ids);
    free((void *)builder->media_rows);
    free(builder->sequences);
    free(builder->states);
    free((void *)builder->adapters);
    free(builder->segments);
    free(builder->output_rows);
    return ok;
}

static bool check_results(const quern_context *context, enum forward_result result,
                          quern_error *error) {
    bool finite = true;
    for (size_t row = 0; finite && row < context->result_count; row++)
        finite = isfinite(
            largest_magnitude(quern_logits(context, row), context->runner.forward.output_width));
    return runner_finish(&context->runner, error) &&
           (finite || FAIL(error,
                           "the model's %s are not finite, so its weights are damaged or "
                           "overflow; `quern trace` shows the layer",
                           result == RESULT_LOGITS ? "logits" : "results"));
}

bool context_step(quern_context *context, const quern_input *inputs, size_t input_count,
                  enum forward_result result, bool from_start, quern_error *error) {
    context->steps++;
    context->result_count = 0;
    if (context->runner.rank_context && is_observed(&context->runner.forward))
        return FAIL(error, "the layers of other ranks cannot be observed; run this without --mpi");
    for (size_t i = 0; i < input_count; i++)
        if (!admit(context, &inputs[i], error))
            return false;
    struct batch_builder builder = {.context = context, .result = result, .from_start = from_start};
    if (run_inputs(&builder, inputs, input_count, error) && check_results(context, result, error))
        return true;
    for (size_t i = 0; i < input_count; i++)
        sequence_rewind(inputs[i].sequence, inputs[i].sequence->count_before_step);
    context->result_count = 0;
    return false;
}

bool context_predicts(const quern_context *context, quern_error *error) {
    const quern_model_info *info = &context->model->info;
    return !info->is_encoder ||
           FAIL(error,
                "a %s model embeds or ranks texts, and cannot predict tokens; use `quern embed`",
                info->architecture);
}

bool quern_step(quern_context *context, const quern_input *inputs, size_t input_count,
                quern_error *error) {
    return context_predicts(context, error) &&
           context_step(context, inputs, input_count, RESULT_LOGITS, false, error);
}

const float *quern_logits(const quern_context *context, size_t row) {
    return row < context->result_count ? runner_result(&context->runner, row) : NULL;
}
