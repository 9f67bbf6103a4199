/* A sequence: its content, its KV-cache pages and its recurrent state. */
#include "engine/context.h"

#include "base/memory.h"
#include "engine/memory/journal.h"
#include "engine/pipeline/ranks.h"
#include "model/adapter/adapter.h"

bool sequence_admits(const quern_sequence *sequence, size_t more, quern_error *error) {
    size_t limit = sequence->context->limit;
    return more <= limit - sequence->count ||
           FAIL(error, "a sequence of %zu tokens exceeds the available context size of %zu",
                sequence->count + more, limit);
}

/* It starts as a copy of the state `source`, or as zeros if that is 0. */
static bool take_state(quern_sequence *sequence, uint32_t source, quern_error *error) {
    quern_context *context = sequence->context;
    size_t index = 0;
    while (index < context->state_count && context->states[index])
        index++;
    struct memory_op op = {.kind = NEW_STATE, .target = (uint32_t)index + 1, .source = source};
    if (!mem_reserve(&context->states, &context->state_capacity, index + 1, sizeof(bool), error) ||
        !ranks_apply(&context->runner, op, error))
        return false;
    context->state_count = max_size(context->state_count, index + 1);
    context->states[index] = true;
    sequence->state = op.target;
    return true;
}

static bool reserve_tokens_and_state(quern_sequence *sequence, size_t count, uint32_t source,
                                     quern_error *error) {
    bool needs_state = count && sequence->context->model->config.recurrent_layers;
    return (!needs_state || sequence->state || take_state(sequence, source, error)) &&
           mem_reserve(&sequence->tokens, &sequence->token_capacity, count,
                       sizeof *sequence->tokens, error);
}

bool sequence_reserve(quern_sequence *sequence, size_t more, quern_error *error) {
    bool ok = reserve_tokens_and_state(sequence, sequence->count + more, 0, error);
    for (size_t cache = 0; ok && cache < sequence->context->pool_count; cache++)
        ok = pages_reserve(&sequence->context->pools[cache], &sequence->tables[cache],
                           sequence->count, more, error);
    return ok;
}

void sequence_slide(quern_sequence *sequence) {
    size_t earlier = sequence->count - min_size(sequence->count, PAGE_POSITIONS);
    for (size_t i = 0; i < sequence->context->pool_count; i++) {
        struct page_pool *pool = &sequence->context->pools[i];
        if (pool->layout.window)
            pages_keep(pool, &sequence->tables[i], first_visible_page(&pool->layout, earlier),
                       sequence->count);
    }
}

static bool can_rewind(const quern_sequence *sequence, size_t count) {
    for (size_t i = 0; i < sequence->context->pool_count; i++)
        if (first_visible_page(&sequence->context->pools[i].layout, count) <
            sequence->tables[i].first)
            return false;
    return !sequence->state || count + sequence->tentative.count >= sequence->count;
}

void sequence_rewind(quern_sequence *sequence, size_t count) {
    quern_context *context = sequence->context;
    if (!can_rewind(sequence, count))
        count = 0;
    journal_settle(sequence, count);
    sequence->tentative.wanted = 0;
    if (context->mtp.hooks)
        context->mtp.hooks->rewind(sequence, count);
    sequence->count = count;
    for (size_t cache = 0; cache < sequence->context->pool_count; cache++)
        pages_keep(&context->pools[cache], &sequence->tables[cache], 0, count);
    if (!count && sequence->state) {
        /* If this fails, the memory is freed when the number is next taken. */
        ranks_apply(&context->runner,
                    (struct memory_op){.kind = FREE_STATE, .target = sequence->state}, NULL);
        context->states[sequence->state - 1] = false;
        sequence->state = 0;
    }
}

static bool take_media(quern_sequence *sequence, struct sequence_content content,
                       quern_error *error) {
    if (!mem_reserve(&sequence->spans, &sequence->span_capacity, content.span_count,
                     sizeof *sequence->spans, error))
        return false;
    for (size_t i = 0; i < content.span_count; i++)
        sequence->spans[i] = content.spans[i];
    sequence->span_count = content.span_count;
    quern_adapter *former = sequence->adapter;
    sequence->adapter = adapter_keep(content.adapter);
    sequence->salt = content.salt;
    quern_adapter_free(former);
    return true;
}

bool sequence_add_media(quern_sequence *sequence, struct media_span span, quern_error *error) {
    if (!mem_reserve(&sequence->spans, &sequence->span_capacity, sequence->span_count + 1,
                     sizeof span, error))
        return false;
    sequence->spans[sequence->span_count++] = span;
    return true;
}

void sequence_forget_pending_media(quern_sequence *sequence) {
    size_t kept = 0;
    while (kept < sequence->span_count && sequence->spans[kept].first < sequence->count)
        sequence->spans[kept++].rows = NULL;
    sequence->span_count = kept;
}

quern_sequence *quern_sequence_new(quern_context *context, quern_error *error) {
    quern_sequence *sequence = mem_alloc(1, sizeof *sequence, error);
    if (sequence)
        sequence->context = context;
    return sequence;
}

quern_sequence *quern_sequence_fork(const quern_sequence *sequence, quern_error *error) {
    quern_context *context = sequence->context;
    journal_settle((quern_sequence *)sequence, sequence->count);
    quern_sequence *copy = quern_sequence_new(context, error);
    bool ok = copy && take_media(copy, sequence_content(sequence), error) &&
              reserve_tokens_and_state(copy, sequence->count, sequence->state, error);
    for (size_t cache = 0; ok && cache < sequence->context->pool_count; cache++)
        ok = pages_share(&context->pools[cache], &copy->tables[cache], &sequence->tables[cache],
                         error);
    if (!ok) {
        quern_sequence_free(copy);
        return NULL;
    }
    for (; copy->count < sequence->count; copy->count++)
        copy->tokens[copy->count] = sequence->tokens[copy->count];
    if (context->mtp.hooks)
        context->mtp.hooks->fork(copy, sequence);
    return copy;
}

void quern_sequence_free(quern_sequence *sequence) {
    if (!sequence)
        return;
    sequence_rewind(sequence, 0);
    for (size_t cache = 0; cache < sequence->context->pool_count; cache++)
        free(sequence->tables[cache].pages);
    free(sequence->tokens);
    free(sequence->spans);
    quern_adapter_free(sequence->adapter);
    free(sequence);
}

const quern_token *quern_sequence_tokens(const quern_sequence *sequence, size_t *count) {
    *count = sequence->count;
    return sequence->tokens;
}

struct sequence_content sequence_content(const quern_sequence *sequence) {
    return (struct sequence_content){.tokens = sequence->tokens,
                                     .count = sequence->count,
                                     .spans = sequence->spans,
                                     .span_count = sequence->span_count,
                                     .adapter = sequence->adapter,
                                     .salt = sequence->salt};
}

size_t sequence_reusable(const quern_sequence *sequence, struct sequence_content content) {
    size_t shared = shared_prefix(sequence_content(sequence), content);
    return can_rewind(sequence, shared) ? shared : 0;
}

bool sequence_follow(quern_sequence *sequence, struct sequence_content content,
                     quern_error *error) {
    size_t kept = sequence_reusable(sequence, content);
    if (!take_media(sequence, content, error))
        return false;
    sequence_rewind(sequence, kept);
    return true;
}

size_t quern_sequence_keep_prefix(quern_sequence *sequence, const quern_token *tokens,
                                  size_t count) {
    /* With no spans to copy, this cannot fail. */
    sequence_follow(sequence, adapted_content(tokens, count, sequence->adapter), NULL);
    return sequence->count;
}

bool quern_sequence_set_adapter(quern_sequence *sequence, const quern_adapter *adapter,
                                quern_error *error) {
    if (!adapter_serves(adapter, sequence->context->model, error))
        return false;
    struct sequence_content content = adapted_content(sequence->tokens, sequence->count, adapter);
    if (content.salt == sequence->salt) {
        content.spans = sequence->spans;
        content.span_count = sequence->span_count;
    }
    return sequence_follow(sequence, content, error);
}
