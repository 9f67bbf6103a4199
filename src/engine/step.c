/* A step: tokens of many sequences, cut into micro-batches. */
#include "engine/context.h"

#include "base/bytes.h"
#include "base/memory.h"

static bool admit(quern_context *context, const quern_input *input, quern_error *error) {
    if (!input->sequence || input->sequence->context != context)
        return FAIL(error, "an input's sequence does not belong to this context");
    if (input->sequence->last_step == context->steps)
        return FAIL(error, "a sequence is in one step twice");
    input->sequence->last_step = context->steps;
    if (input->logit_rows > input->count)
        return FAIL(error, "an input of %zu tokens cannot give %zu rows of logits", input->count,
                    input->logit_rows);
    size_t vocabulary = context->forward.model->settings.vocabulary;
    for (size_t i = 0; i < input->count; i++)
        if (input->tokens[i] < 0 || (size_t)input->tokens[i] >= vocabulary)
            return FAIL(error, "the token %d is outside the model's vocabulary of %zu",
                        input->tokens[i], vocabulary);
    return true;
}

static bool reserve_logits(quern_context *context, size_t count, quern_error *error) {
    if (count <= context->logit_capacity)
        return true;
    struct backend *backend = context->backend;
    backend->rows_free(context->logits);
    context->logits =
        backend->rows_new(backend, count, context->forward.model->settings.vocabulary, error);
    context->logit_capacity = context->logits ? count : 0;
    return context->logits != NULL;
}

/* The micro-batch being filled. */
struct builder {
    struct batch batch;
    size_t capacity;
    quern_token *tokens;
    struct segment *segments;
    uint32_t *output_rows;
};

static bool run_batch(quern_context *context, struct batch *batch, quern_error *error) {
    struct forward *forward = &context->forward;
    if (!forward_begin(forward, batch, error))
        return false;
    forward_layers(forward, 0, forward->model->settings.layers);
    forward_logits(forward, context->logits, context->logit_count);
    context->logit_count += batch->output_count;
    batch->count = batch->segment_count = batch->output_count = 0;
    return true;
}

static bool add_input(quern_context *context, struct builder *builder, const quern_input *input,
                      quern_error *error) {
    struct batch *batch = &builder->batch;
    const quern_sequence *sequence = input->sequence;
    for (size_t next = 0; next < input->count;) {
        size_t count = min_size(input->count - next, builder->capacity - batch->count);
        builder->segments[batch->segment_count++] =
            (struct segment){batch->count, count, sequence->count + next, sequence->pages};
        for (size_t end = next + count; next < end; next++, batch->count++) {
            builder->tokens[batch->count] = sequence->tokens[sequence->count + next] =
                input->tokens[next];
            if (next >= input->count - input->logit_rows)
                builder->output_rows[batch->output_count++] = (uint32_t)batch->count;
        }
        if (batch->count == builder->capacity && !run_batch(context, batch, error))
            return false;
    }
    return true;
}

static bool run_inputs(quern_context *context, const quern_input *inputs, size_t input_count,
                       quern_error *error) {
    size_t tokens = 0, logit_rows = 0;
    for (size_t i = 0; i < input_count; i++) {
        if (!sequence_reserve(inputs[i].sequence, inputs[i].count, error))
            return false;
        tokens += inputs[i].count;
        logit_rows += inputs[i].logit_rows;
    }
    struct builder builder = {.capacity = min_size(tokens, context->micro_batch)};
    builder.batch.tokens = builder.tokens =
        mem_alloc(builder.capacity, sizeof *builder.tokens, error);
    builder.batch.segments = builder.segments =
        mem_alloc(input_count, sizeof *builder.segments, error);
    builder.batch.output_rows = builder.output_rows =
        mem_alloc(builder.capacity, sizeof *builder.output_rows, error);
    bool ok = builder.tokens && builder.segments && builder.output_rows &&
              reserve_logits(context, logit_rows, error);
    for (size_t i = 0; ok && i < input_count; i++)
        ok = add_input(context, &builder, &inputs[i], error);
    ok = ok && (!builder.batch.count || run_batch(context, &builder.batch, error));
    free(builder.tokens);
    free(builder.segments);
    free(builder.output_rows);
    return ok;
}

/* Adding 1 to an exponent of all ones carries into the sign. Written in lanes to be vectorised. */
static bool all_finite(const float *values, size_t count) {
    enum { LANES = 16 };
    uint32_t carries[LANES] = {0}, any = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            carries[lane] |= (float_to_bits(values[i + lane]) & 0x7f800000) + 0x00800000;
    for (; i < count; i++)
        any |= (float_to_bits(values[i]) & 0x7f800000) + 0x00800000;
    for (size_t lane = 0; lane < LANES; lane++)
        any |= carries[lane];
    return !(any >> 31);
}

static bool check_logits(const quern_context *context, quern_error *error) {
    for (size_t row = 0; row < context->logit_count; row++)
        if (!all_finite(quern_logits(context, row), context->forward.model->settings.vocabulary))
            return FAIL(error, "the model's logits are not finite, so its weights are damaged or "
                               "overflow; `quern trace` shows the layer");
    return true;
}

bool quern_step(quern_context *context, const quern_input *inputs, size_t input_count,
                quern_error *error) {
    context->steps++;
    context->logit_count = 0;
    for (size_t i = 0; i < input_count; i++)
        if (!admit(context, &inputs[i], error))
            return false;
    bool ok = run_inputs(context, inputs, input_count, error) && check_logits(context, error);
    for (size_t i = 0; i < input_count; i++)
        sequence_truncate(inputs[i].sequence,
                          inputs[i].sequence->count + (ok ? inputs[i].count : 0));
    if (!ok)
        context->logit_count = 0;
    return ok;
}

const float *quern_logits(const quern_context *context, size_t row) {
    return row < context->logit_count ? context->backend->rows_read(context->logits, row) : NULL;
}
