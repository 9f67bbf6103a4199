/* A step: tokens of many sequences, cut into micro-batches. */
#include "engine/context.h"

#include "base/memory.h"
#include "engine/memory/activations.h"
#include "engine/memory/journal.h"
#include "engine/memory/loan.h"
#include "engine/pipeline/ranks.h"

bool context_knows(const quern_context *context, const quern_token *tokens, size_t count,
                   quern_error *error) {
    size_t vocabulary = context->model->config.vocabulary;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= vocabulary)
            return FAIL(error, "the token %d is outside the model's vocabulary of %zu", tokens[i],
                        vocabulary);
    return true;
}

/* The span that the next tokens of the sequence reach; NULL if they reach none. */
static const struct media_span *span_within(const quern_sequence *sequence, size_t first,
                                            size_t end) {
    const struct media_span *span = span_from(sequence_content(sequence), first);
    return span && span->first < end && first < end ? span : NULL;
}

static bool admit_media(const quern_input *input, quern_error *error) {
    const quern_sequence *sequence = input->sequence;
    size_t first = sequence->count, end = first + input->count;
    bool is_whole = sequence->context->model->config.unmasks_images;
    for (const struct media_span *span; (span = span_within(sequence, first, end));
         first = span_end(span))
        if (!span->rows || (is_whole && (span->first < first || span_end(span) > end)))
            return FAIL(error, "the sequence ends within an image, and cannot go on from there");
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
           sequence_admits(input->sequence, input->count, error) && admit_media(input, error);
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
    /* A page table moves as it grows, and a sequence with images has several segments. */
    for (size_t i = 0; i < batch->segment_count; i++)
        for (size_t cache = 0; cache < context->pool_count; cache++) {
            builder->segments[i].pages[cache] = builder->sequences[i]->tables[cache].pages;
            builder->segments[i].page_counts[cache] = builder->sequences[i]->tables[cache].end;
        }
    const struct micro_batch micro_batch = {.batch = *batch,
                                            .states = builder->states,
                                            .media_rows = builder->media_rows,
                                            .adapters = builder->adapters};
    struct destination destination = {builder->result, context->result_count, batch->output_count};
    struct runner *runner = &context->runner;
    const struct mtp_hooks *hooks = context->mtp.hooks;
    if (hooks)
        runner->forward.mtp = builder->result == RESULT_LOGITS
                                  ? hooks->exchange(context, batch->count)
                                  : (struct mtp_exchange){0};
    if (!(runner->rank_context ? ranks_run(runner, &micro_batch, destination, error)
                               : runner_run(runner, &micro_batch, NULL, error)))
        return false;
    if (!runner->rank_context)
        forward_output(&runner->forward, builder->result, context->result_count);
    context->result_count += batch->output_count;
    const struct mtp_exchange *mtp = &runner->forward.mtp;
    for (size_t i = 0; i < batch->segment_count; i++) {
        const struct segment *segment = &builder->segments[i];
        if (hooks && mtp->wanted)
            hooks->receive(builder->sequences[i], segment->position,
                           mtp->wanted + segment->first_row * mtp->reader->hidden_width,
                           segment->count);
        sequence_slide(builder->sequences[i]);
    }
    batch->count = batch->segment_count = batch->output_count = 0;
    return true;
}

static void add_embedding(struct batch_builder *builder, const quern_sequence *sequence, size_t row,
                          size_t position) {
    const quern_model *model = builder->context->model;
    const struct media_span *span = span_within(sequence, position, position + 1);
    struct rope_position rope = rope_position(sequence_content(sequence), position);
    int32_t *ids = builder->ids + row;
    /* Gemma 4 gives an image's tokens the per-layer embeddings of its padding token. */
    ids[LOOKUP_TOKEN * builder->capacity] =
        span && model->config.layer_input ? 0 : sequence->tokens[position];
    ids[LOOKUP_POSITION * builder->capacity] = (int32_t)rope.time;
    ids[LOOKUP_HEIGHT * builder->capacity] = (int32_t)rope.height;
    ids[LOOKUP_WIDTH * builder->capacity] = (int32_t)rope.width;
    size_t width = model->config.width * (1 + model->deepstack_layers);
    builder->media_rows[row] = span ? span->rows + (position - span->first) * width : NULL;
}

static void add_token(struct batch_builder *builder, const quern_input *input, size_t index) {
    quern_sequence *sequence = input->sequence;
    size_t row = builder->batch.count++, position = sequence->count++;
    bool is_second = sequence->second_start && position >= sequence->second_start &&
                     builder->context->model->config.token_types > 1;
    sequence->tokens[position] = input->tokens[index];
    add_embedding(builder, sequence, row, position);
    builder->ids[LOOKUP_TYPE * builder->capacity + row] = is_second;
    for (size_t back = 1; back < MAX_NGRAM; back++)
        builder->ids[(LOOKUP_EARLIER + back - 1) * builder->capacity + row] =
            back <= position ? sequence->tokens[position - back] : -1;
    if (builder->from_start ? index < input->logit_rows : index >= input->count - input->logit_rows)
        builder->output_rows[builder->batch.output_count++] = (uint32_t)row;
}

/* The span in this range, if its tokens see each other. It is then a segment of its own. */
static const struct media_span *block_within(const quern_sequence *sequence, size_t first,
                                             size_t end) {
    return sequence->context->model->config.unmasks_images ? span_within(sequence, first, end)
                                                           : NULL;
}

/* Pages are taken a micro-batch at a time, so that a sliding window can reuse its old ones. */
static bool add_input(struct batch_builder *builder, const quern_input *input, quern_error *error) {
    struct batch *batch = &builder->batch;
    quern_sequence *sequence = input->sequence;
    for (size_t next = 0; next < input->count;) {
        size_t count = min_size(input->count - next, builder->capacity - batch->count);
        const struct media_span *block =
            block_within(sequence, sequence->count, sequence->count + count);
        bool is_block = block && block->first == sequence->count;
        if (is_block && block->count > count && !run_batch(builder, error))
            return false;
        if (block)
            count = is_block ? block->count : block->first - sequence->count;
        if (sequence->tentative.wanted && count < input->count)
            return FAIL(error, "the draft tokens do not fit the micro-batch");
        loan_grow_sequence(sequence, count);
        if (!sequence_reserve(sequence, count, error))
            return false;
        builder->sequences[batch->segment_count] = sequence;
        builder->states[batch->segment_count] = sequence->state;
        builder->adapters[batch->segment_count] = sequence_content(sequence).adapter;
        builder->segments[batch->segment_count++] =
            (struct segment){.first_row = batch->count,
                             .count = count,
                             .position = sequence->count,
                             .block_begin = is_block ? block->first : 0,
                             .block_end = is_block ? span_end(block) : 0,
                             .tentative = sequence->tentative.wanted,
                             .journal_token = sequence->tentative.journal_token};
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
    size_t tokens = 0, result_rows = 0, segments = input_count, longest_block = 0;
    for (size_t i = 0; i < input_count; i++) {
        size_t first = inputs[i].sequence->count, end = first + inputs[i].count;
        for (const struct media_span *block; (block = block_within(inputs[i].sequence, first, end));
             first = span_end(block), segments += 2)
            longest_block = max_size(longest_block, block->count);
        tokens += inputs[i].count;
        result_rows += inputs[i].logit_rows;
    }
    size_t capacity = max_size(micro_batch_for(context, tokens), longest_block);
    loan_begin_step(context, capacity, result_rows, forward_result_width(config, builder->result));
    struct batch *batch = &builder->batch;
    builder->capacity = capacity;
    builder->ids = mem_alloc(LOOKUPS * capacity, sizeof *builder->ids, error);
    builder->media_rows = mem_alloc(capacity, sizeof(float *), error);
    builder->sequences = mem_alloc(segments, sizeof(quern_sequence *), error);
    builder->states = mem_alloc(segments, sizeof *builder->states, error);
    builder->adapters = mem_alloc(segments, sizeof(quern_adapter *), error);
    batch->segments = builder->segments = mem_alloc(segments, sizeof *builder->segments, error);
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
    if (longest_block > context->micro_batch)
        activations_release(&context->runner.forward);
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
    const struct forward *forward = &context->runner.forward;
    bool finite = true;
    /* Whoever asks for a shortlist checks its logits. */
    for (size_t row = 0; finite && !forward->mtp.shortlist.bands && row < context->result_count;
         row++)
        finite = all_finite(quern_logits(context, row), forward->output_width);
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
    if (journal_begin(context, inputs, input_count, error) &&
        run_inputs(&builder, inputs, input_count, error) && check_results(context, result, error)) {
        journal_end(context, inputs, input_count);
        return true;
    }
    for (size_t i = 0; i < input_count; i++) {
        sequence_rewind(inputs[i].sequence, inputs[i].sequence->count_before_step);
        sequence_forget_pending_media(inputs[i].sequence);
    }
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
