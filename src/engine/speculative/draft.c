#include "engine/speculative/draft.h"

#include "base/memory.h"
#include "base/options.h"

enum { DEFAULT_MAX_DRAFT = 16 };

/* The short matches of prose do not repay a checkpoint, and a copy soon has a longer one. */
#define MIN_CHANCE_FOR_CHECKPOINT 0.7f

_Static_assert(QUERN_MAX_DRAFT < PAGE_POSITIONS, "a sliding window can go back by only a page");

quern_drafter *drafter_new(quern_context *context, const quern_draft_options *options,
                           size_t max_kept, size_t max_tokens, quern_error *error) {
    if (!OPTIONS_ARE_KNOWN(quern_draft_options, options, error))
        return NULL;
    quern_drafter *drafter = mem_alloc(1, sizeof *drafter, error);
    if (!drafter)
        return NULL;
    quern_draft_options *own = &drafter->options;
    *own = *options;
    own->most =
        own->most > 0 ? (int32_t)min_size((size_t)own->most, QUERN_MAX_DRAFT) : DEFAULT_MAX_DRAFT;
    own->least = own->least > 0 ? (int32_t)min_size((size_t)own->least, (size_t)own->most) : 0;
    drafter->context = context;
    const quern_model *model = context->model;
    drafter->costs = draft_costs_of(model, own->context ? own->context->model : NULL);
    drafter->model.prefix_cache =
        (struct prefix_cache){.context = own->context, .max = max_kept, .max_tokens = max_tokens};
    if (!own->context || draft_model_open(&drafter->model, own, model, error))
        return drafter;
    quern_drafter_free(drafter);
    return NULL;
}

void quern_drafter_free(quern_drafter *drafter) {
    if (drafter)
        draft_model_close(&drafter->model);
    free(drafter);
}

/* Nothing follows a token that ends the reply, so drafting it saves no step. */
static size_t before_end(const quern_drafter *drafter, const quern_token *tokens, size_t count) {
    const quern_tokenizer *tokenizer = drafter->context->model->tokenizer;
    size_t length = 0;
    while (length < count && !quern_token_ends_reply(tokenizer, tokens[length]))
        length++;
    return length;
}

/* N-grams cost nothing, so they go first unless the draft model has been doing better. */
static size_t propose(struct draft *draft, quern_token *tokens, size_t count,
                      struct draft_offer offer, struct step_forecast *step) {
    quern_drafter *drafter = draft->drafter;
    float chances[QUERN_MAX_DRAFT];
    size_t found = ngrams_propose(&draft->ngrams, tokens, count, offer.max, chances);
    if (drafter->options.context && (!found || chances[0] < draft->model.hit_rate)) {
        size_t length = draft_model_propose(&drafter->model, &draft->model, draft->sampler, tokens,
                                            count, &drafter->costs, offer, step);
        if (length)
            return length;
        found = ngrams_propose(&draft->ngrams, tokens, count, offer.max, chances);
    }
    if (!found || (drafter->costs.needs_checkpoint && chances[0] < MIN_CHANCE_FOR_CHECKPOINT))
        return 0;
    offer.chances = chances;
    offer.max = offer.made = before_end(drafter, tokens + count, found);
    return choose_draft_length(&drafter->costs, &offer, step);
}

quern_input draft_extend(struct draft *draft, quern_sequence *sequence, quern_token *tokens,
                         size_t count, size_t room, struct step_forecast *step) {
    const quern_drafter *drafter = draft->drafter;
    size_t first = sequence->count, length = 0, micro_batch = sequence->context->micro_batch;
    /* Draft tokens that spilled into another micro-batch would read the weights again. */
    room = min_size(room, micro_batch - min_size(micro_batch, step->tokens + draft->carried));
    if (drafter && room && draft->carried <= QUERN_MAX_DRAFT) {
        struct draft_offer offer = {.min = (size_t)drafter->options.least,
                                    .max = min_size(room, (size_t)drafter->options.most),
                                    .carried = draft->carried};
        length = propose(draft, tokens, count, offer, step);
        if (length && drafter->costs.needs_checkpoint &&
            !(draft->checkpoint = quern_sequence_fork(sequence, NULL)))
            length = 0;
    }
    draft->in_step = length;
    draft->counts.drafted += length;
    return (quern_input){sequence, tokens + first, count + length - first, 1 + length};
}

bool draft_confirm(struct draft *draft, const quern_sequence *sequence, const quern_token *tokens,
                   size_t count) {
    draft->has_begun = true;
    if (draft->drafter && draft->drafter->options.ngrams)
        ngrams_follow(&draft->ngrams, tokens, count);
    if (draft->drafter && draft->drafter->options.context)
        model_draft_follow(&draft->model, tokens, count);
    bool is_right = sequence->count >= count && sequence->tokens[count - 1] == tokens[count - 1];
    draft->counts.accepted += is_right;
    return is_right;
}

void draft_retract(struct draft *draft, quern_sequence **sequence, size_t right) {
    quern_sequence *spare = draft->checkpoint;
    if (spare && (*sequence)->count != right) {
        spare = *sequence;
        *sequence = draft->checkpoint;
    } else if (draft->in_step) {
        sequence_rewind(*sequence, min_size((*sequence)->count, right));
    }
    draft->carried = draft->in_step ? right - (*sequence)->count : 0;
    quern_sequence_free(spare);
    draft->checkpoint = NULL;
    draft->in_step = 0;
}

bool draft_catch_up(quern_sequence *sequence, const quern_token *tokens, size_t count,
                    quern_error *error) {
    quern_input rest = {sequence, tokens + sequence->count, count - sequence->count, 0};
    return !rest.count || quern_step(sequence->context, &rest, 1, error);
}

void draft_release(struct draft *draft) {
    ngrams_release(&draft->ngrams);
    if (draft->model.sequence)
        prefix_cache_keep(&draft->drafter->model.prefix_cache, draft->model.sequence);
    quern_sequence_free(draft->checkpoint);
    *draft = (struct draft){.drafter = draft->drafter,
                            .sampler = draft->sampler,
                            .model.checkpoint = draft->model.checkpoint,
                            .counts = draft->counts};
}
