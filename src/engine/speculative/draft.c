#include "engine/speculative/draft.h"

#include "base/memory.h"
#include "base/options.h"
#include "engine/memory/journal.h"
#include "engine/mtp/track.h"
#include "os/clock.h"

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
    drafter->model.prefix_cache =
        (struct prefix_cache){.context = own->context, .max = max_kept, .max_tokens = max_tokens};
    if ((!own->context || draft_model_open(&drafter->model, own, model, error)) &&
        (!own->mtp || !model->mtp || mtp_drafter_open(&drafter->mtp, context, error))) {
        drafter->costs = draft_costs_of(context, own, drafter->mtp.common_bytes);
        return drafter;
    }
    quern_drafter_free(drafter);
    return NULL;
}

void quern_drafter_free(quern_drafter *drafter) {
    if (!drafter)
        return;
    draft_model_close(&drafter->model);
    mtp_drafter_close(&drafter->mtp);
    free(drafter);
}

void drafter_time_step(quern_drafter *drafter, size_t replies, size_t tokens, double seconds) {
    costs_learn_step(&drafter->costs, (struct timed_step){.number = drafter->context->steps,
                                                          .replies = replies,
                                                          .tokens = tokens,
                                                          .seconds = seconds});
}

/* Nothing follows a token that ends the reply, so drafting it saves no step. */
static size_t before_end(const quern_drafter *drafter, const quern_token *tokens, size_t count) {
    const quern_tokenizer *tokenizer = drafter->context->model->tokenizer;
    size_t length = 0;
    while (length < count && !quern_token_ends_reply(tokenizer, tokens[length]))
        length++;
    return length;
}

static size_t propose_ngrams(const struct draft *draft, quern_token *tokens, size_t count,
                             struct draft_offer offer, struct step_forecast *step) {
    const quern_drafter *drafter = draft->drafter;
    float chances[QUERN_MAX_DRAFT];
    size_t found = ngrams_propose(&draft->ngrams, tokens, count, offer.max, chances);
    if (!found || (drafter->costs.needs_checkpoint && chances[0] < MIN_CHANCE_FOR_CHECKPOINT))
        return 0;
    offer.chances = chances;
    offer.max = offer.made = before_end(drafter, tokens + count, found);
    return choose_draft_length(&drafter->costs, &offer, step);
}

/* What a predictor works on. */
struct drafted_sequence {
    struct draft *draft;
    quern_sequence *sequence;
};

static bool predict_by_head(void *own, struct draft_chain *chain, quern_error *error) {
    const struct drafted_sequence *drafted = own;
    return mtp_drafter_predict(&drafted->draft->drafter->mtp, &drafted->draft->mtp,
                               drafted->sequence, chain, error);
}

static bool predict_by_model(void *own, struct draft_chain *chain, quern_error *error) {
    struct draft *draft = ((const struct drafted_sequence *)own)->draft;
    return draft_model_predict(&draft->drafter->model, &draft->model, chain, error);
}

/* False if there is no such predictor, or it cannot draft up to the position `end`. */
static bool find_predictor(struct drafted_sequence *drafted, enum draft_work work, size_t count,
                           size_t end, struct predictor *predictor) {
    struct draft *draft = drafted->draft;
    quern_drafter *drafter = draft->drafter;
    const quern_context *small = drafter->options.context;
    *predictor =
        (struct predictor){.work = work,
                           .name = work == WORK_MTP ? "MTP head" : "draft model",
                           .predict = work == WORK_MTP ? predict_by_head : predict_by_model,
                           .own = drafted,
                           .record = &draft->records[work],
                           .costs = &drafter->costs,
                           .options = &drafter->options,
                           .tokenizer = drafter->context->model->tokenizer,
                           .sampler = draft->sampler};
    return !predictor->record->has_failed &&
           (work == WORK_MTP ? drafter->mtp.context && mtp_track_reaches(drafted->sequence, count)
                             : small && end <= small->limit + 1);
}

/* Takes the source that promises the most speed. If none promises any, a predictor may get a trial.
 * N-grams cost nothing, so they also stand in for a predictor that comes up empty. */
static size_t propose(struct draft *draft, quern_sequence *sequence, quern_token *tokens,
                      size_t count, struct draft_offer offer, struct step_forecast *step) {
    struct drafted_sequence drafted = {.draft = draft, .sequence = sequence};
    struct step_forecast copying = *step;
    double best = propose_ngrams(draft, tokens, count, offer, &copying)
                      ? forecast_speed(&draft->drafter->costs, &copying)
                      : 0;
    struct predictor chosen = {0}, next;
    for (enum draft_work work = 0; work < PREDICTORS; work++) {
        if (!find_predictor(&drafted, work, count, count + offer.max, &next))
            continue;
        double speed = predictor_promise(&next, offer, *step);
        if (speed > best || (best == 0 && predictor_is_due(&next))) {
            best = speed;
            chosen = next;
        }
    }
    size_t length = chosen.predict ? predictor_propose(&chosen, tokens, count, offer, step) : 0;
    if (chosen.predict == predict_by_head)
        mtp_track_drop_drafts(sequence, count);
    return length ? length : propose_ngrams(draft, tokens, count, offer, step);
}

/* Makes sure that the sequence can forget that many of its next step's tokens. */
static bool prepare_rollback(struct draft *draft, quern_sequence *sequence, size_t length) {
    struct draft_costs *costs = &draft->drafter->costs;
    if (!costs->needs_checkpoint) {
        sequence->tentative.wanted = journal_is_possible(sequence->context) ? length : 0;
        return true;
    }
    double started = clock_seconds();
    draft->checkpoint = quern_sequence_fork(sequence, NULL);
    costs_learn_work(costs, WORK_ROLLBACK, clock_seconds() - started);
    return draft->checkpoint != NULL;
}

quern_input draft_extend(struct draft *draft, quern_sequence *sequence, quern_token *tokens,
                         size_t count, size_t room, struct step_forecast *step) {
    const quern_drafter *drafter = draft->drafter;
    size_t first = sequence->count, length = 0, micro_batch = sequence->context->micro_batch;
    /* Draft tokens that spilled into another micro-batch would read the weights again. */
    room = min_size(room, micro_batch - min_size(micro_batch, step->tokens + draft->carried));
    room = drafter ? min_size(room, costs_draft_limit(&drafter->costs)) : 0;
    if (room && draft->carried <= QUERN_MAX_DRAFT) {
        struct draft_offer offer = {.min = (size_t)drafter->options.least,
                                    .max = min_size(room, (size_t)drafter->options.most),
                                    .carried = draft->carried};
        length = propose(draft, sequence, tokens, count, offer, step);
        if (length && !prepare_rollback(draft, sequence, length))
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
    for (enum draft_work work = 0; work < PREDICTORS; work++)
        record_follow(&draft->records[work], tokens, count);
    bool is_right = sequence->count >= count && sequence->tokens[count - 1] == tokens[count - 1];
    draft->counts.accepted += is_right;
    return is_right;
}

void draft_retract(struct draft *draft, quern_sequence **sequence, size_t right) {
    quern_sequence *spare = draft->checkpoint;
    if (spare && (*sequence)->count != right) {
        spare = *sequence;
        *sequence = draft->checkpoint;
        mtp_track_move(*sequence, spare, right);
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
    free(draft->mtp.is_listed);
    if (draft->model.sequence)
        prefix_cache_keep(&draft->drafter->model.prefix_cache, draft->model.sequence);
    quern_sequence_free(draft->checkpoint);
    *draft = (struct draft){.drafter = draft->drafter,
                            .sampler = draft->sampler,
                            .model.checkpoint = draft->model.checkpoint,
                            .counts = draft->counts};
}
