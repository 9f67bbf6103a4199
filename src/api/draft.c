/* quern_draft.h: the scheduler's speculative decoding, for a caller that samples for itself. */
#include "engine/speculative/draft.h"

#include "base/memory.h"
#include "os/clock.h"

#include <string.h>

struct quern_draft {
    struct draft core;
    quern_sequence **sequence;
    quern_token *tokens;
    size_t count, capacity;
    size_t span_count; /* of the images that the sequence came with */
    size_t row;        /* of the last step's logits, that follows the tokens */
};

quern_drafter *quern_drafter_new(quern_context *context, const quern_draft_options *options,
                                 quern_error *error) {
    return drafter_new(context, options ? options : &(quern_draft_options){0}, KEPT_FOR_ONE_CLIENT,
                       context->limit, error);
}

static bool make_room(quern_draft *draft, quern_error *error) {
    return mem_reserve(&draft->tokens, &draft->capacity, draft->count + 1 + QUERN_MAX_DRAFT,
                       sizeof *draft->tokens, error);
}

quern_draft *quern_draft_new(quern_drafter *drafter, quern_sequence **sequence,
                             quern_sampler *sampler, quern_error *error) {
    quern_draft *draft = mem_alloc(1, sizeof *draft, error);
    if (!draft)
        return NULL;
    draft->sequence = sequence;
    draft->count = (*sequence)->count;
    draft->span_count = (*sequence)->span_count;
    draft->core = (struct draft){
        .drafter = drafter, .sampler = sampler, .model.checkpoint = stable_part(draft->count)};
    if (!make_room(draft, error)) {
        free(draft);
        return NULL;
    }
    if (draft->count)
        memcpy(draft->tokens, (*sequence)->tokens, draft->count * sizeof *draft->tokens);
    return draft;
}

/* A failed step empties a sequence that cannot go back. Its tokens can be evaluated again, but
 * its images cannot. */
static bool retract(quern_draft *draft, size_t right, quern_error *error) {
    draft_retract(&draft->core, draft->sequence, right);
    return (*draft->sequence)->span_count >= draft->span_count ||
           FAIL(error, "the sequence lost its images in a step that failed");
}

static bool step(quern_draft *draft, size_t room, quern_error *error) {
    quern_input input = draft_extend(&draft->core, *draft->sequence, draft->tokens, draft->count,
                                     room, &(struct step_forecast){.tokens = 1, .yield = 1});
    draft->row = 0;
    double started = clock_seconds();
    if (!quern_step(input.sequence->context, &input, 1, error))
        return false;
    if (draft->core.drafter)
        drafter_time_step(draft->core.drafter, 1, input.count, clock_seconds() - started);
    return true;
}

const float *quern_draft_append(quern_draft *draft, quern_token token, size_t more,
                                quern_error *error) {
    const quern_context *context = (*draft->sequence)->context;
    if (!context_knows(context, &token, 1, error) || !make_room(draft, error))
        return NULL;
    draft->tokens[draft->count++] = token;
    if (draft_confirm(&draft->core, *draft->sequence, draft->tokens, draft->count))
        return quern_logits(context, ++draft->row);
    size_t room = min_size(more, context->limit - min_size(context->limit, draft->count));
    /* A draft token may be what failed, and that must not end the reply. */
    if ((retract(draft, draft->count - 1, error) && step(draft, room, error)) ||
        (draft->core.in_step && retract(draft, draft->count - 1, NULL) && step(draft, 0, error)))
        return quern_logits(context, 0);
    draft->count--;
    draft_release(&draft->core);
    return NULL;
}

const quern_token *quern_draft_tokens(const quern_draft *draft, size_t *count) {
    *count = draft->count;
    return draft->tokens;
}

quern_draft_counts quern_draft_describe(const quern_draft *draft) {
    return draft->core.counts;
}

bool quern_draft_finish(quern_draft *draft, quern_error *error) {
    return retract(draft, draft->count, error) &&
           draft_catch_up(*draft->sequence, draft->tokens, draft->count, error);
}

void quern_draft_free(quern_draft *draft) {
    if (!draft)
        return;
    draft_release(&draft->core);
    free(draft->tokens);
    free(draft);
}
