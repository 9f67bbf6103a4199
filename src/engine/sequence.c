/* Sequences, and their use of the context's pages. A shared page is copied before it is written. */
#include "engine/context.h"

#include "base/memory.h"

static bool take_page(quern_context *context, uint32_t *page, quern_error *error) {
    size_t index = context->first_free_page;
    while (index < context->page_count && context->page_users[index])
        index++;
    if (index == context->page_count) {
        if (!mem_reserve(&context->page_users, &context->page_capacity, index + 1,
                         sizeof *context->page_users, error) ||
            !context->backend->cache_add_page(context->forward.cache, error))
            return FAIL_IN(error, "cannot grow the cache past %zu tokens", index * PAGE_POSITIONS);
        context->page_count++;
    }
    context->page_users[index] = 1;
    context->first_free_page = index + 1;
    *page = (uint32_t)index;
    return true;
}

static void release_page(quern_context *context, uint32_t page) {
    if (--context->page_users[page] == 0)
        context->first_free_page = min_size(context->first_free_page, page);
}

static bool own_last_page(quern_sequence *sequence, quern_error *error) {
    quern_context *context = sequence->context;
    if (sequence->count % PAGE_POSITIONS == 0)
        return true;
    uint32_t *last = &sequence->pages[sequence->count / PAGE_POSITIONS], shared = *last;
    if (context->page_users[shared] == 1)
        return true;
    if (!take_page(context, last, error))
        return false;
    context->backend->cache_copy_page(context->forward.cache, *last, shared);
    release_page(context, shared);
    return true;
}

static bool reserve_arrays(quern_sequence *sequence, size_t count, quern_error *error) {
    return mem_reserve(&sequence->tokens, &sequence->token_capacity, count,
                       sizeof *sequence->tokens, error) &&
           mem_reserve(&sequence->pages, &sequence->page_capacity, divide_up(count, PAGE_POSITIONS),
                       sizeof *sequence->pages, error);
}

bool sequence_reserve(quern_sequence *sequence, size_t more, quern_error *error) {
    size_t limit = sequence->context->limit, count = sequence->count + more;
    if (more > limit - sequence->count)
        return FAIL(error, "a sequence of %zu tokens exceeds the available context size of %zu",
                    count, limit);
    if (!reserve_arrays(sequence, count, error) || (more && !own_last_page(sequence, error)))
        return false;
    for (; sequence->page_count * PAGE_POSITIONS < count; sequence->page_count++)
        if (!take_page(sequence->context, &sequence->pages[sequence->page_count], error))
            return false;
    return true;
}

void sequence_truncate(quern_sequence *sequence, size_t count) {
    sequence->count = count;
    while (sequence->page_count > divide_up(count, PAGE_POSITIONS))
        release_page(sequence->context, sequence->pages[--sequence->page_count]);
}

quern_sequence *quern_sequence_new(quern_context *context, quern_error *error) {
    quern_sequence *sequence = mem_alloc(1, sizeof *sequence, error);
    if (sequence)
        sequence->context = context;
    return sequence;
}

quern_sequence *quern_sequence_fork(const quern_sequence *sequence, quern_error *error) {
    quern_sequence *copy = quern_sequence_new(sequence->context, error);
    if (!copy || !reserve_arrays(copy, sequence->count, error)) {
        quern_sequence_free(copy);
        return NULL;
    }
    for (; copy->count < sequence->count; copy->count++)
        copy->tokens[copy->count] = sequence->tokens[copy->count];
    for (; copy->page_count < sequence->page_count; copy->page_count++) {
        copy->pages[copy->page_count] = sequence->pages[copy->page_count];
        copy->context->page_users[copy->pages[copy->page_count]]++;
    }
    return copy;
}

void quern_sequence_free(quern_sequence *sequence) {
    if (!sequence)
        return;
    sequence_truncate(sequence, 0);
    free(sequence->tokens);
    free(sequence->pages);
    free(sequence);
}

const quern_token *quern_sequence_tokens(const quern_sequence *sequence, size_t *count) {
    *count = sequence->count;
    return sequence->tokens;
}

size_t quern_sequence_keep_prefix(quern_sequence *sequence, const quern_token *tokens,
                                  size_t count) {
    size_t kept = 0;
    while (kept < min_size(count, sequence->count) && tokens[kept] == sequence->tokens[kept])
        kept++;
    sequence_truncate(sequence, kept);
    return kept;
}
