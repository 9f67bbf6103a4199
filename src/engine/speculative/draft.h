/* Speculative decoding for one reply, around a step that the caller takes: extend, step, confirm
 * each token that is sampled, retract. The caller's array of tokens has room for QUERN_MAX_DRAFT
 * more. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_H

#include "engine/speculative/draft_model.h"
#include "engine/speculative/draft_mtp.h"
#include "engine/speculative/draft_ngrams.h"

struct quern_drafter {
    quern_draft_options options;
    quern_context *context;
    struct draft_costs costs;
    struct draft_model model;
    struct mtp_drafter mtp;
};

/* The last reply, and the checkpoint in its prompt. */
enum { KEPT_FOR_ONE_CLIENT = 2 };

/* The draft model keeps up to `max_kept` sequences for later prompts, within `max_tokens`. */
quern_drafter *drafter_new(quern_context *context, const quern_draft_options *options,
                           size_t max_kept, size_t max_tokens, quern_error *error);

/* Hears how long the latest step took, if it had only replies in it. */
void drafter_time_step(quern_drafter *drafter, size_t replies, size_t tokens, double seconds);

/* Start from the first two fields and model.checkpoint. With no drafter it makes no draft tokens.
 */
struct draft {
    quern_drafter *drafter;
    quern_sampler *sampler;
    struct ngrams ngrams;
    struct model_draft model;
    struct mtp_draft mtp;
    struct predictor_record records[PREDICTORS];
    bool has_begun;             /* it has heard of a token, and so can draft */
    size_t in_step;             /* draft tokens in the step that is under way */
    quern_sequence *checkpoint; /* from before that step, if the sequence cannot go back */
    size_t carried; /* right tokens that went with the wrong ones, and so join the next step */
    quern_draft_counts counts;
};

/* The input for the tokens that the sequence lacks and up to `room` draft tokens, with logits for
 * the last token and each of those. The forecast already counts the last token. */
quern_input draft_extend(struct draft *draft, quern_sequence *sequence, quern_token *tokens,
                         size_t count, size_t room, struct step_forecast *step);
/* Hears of the latest token, and returns whether the step's next row of logits follows it. */
bool draft_confirm(struct draft *draft, const quern_sequence *sequence, const quern_token *tokens,
                   size_t count);
/* After a step, even a failed one, leaves at most the first `right` tokens in the sequence. */
void draft_retract(struct draft *draft, quern_sequence **sequence, size_t right);
/* Evaluates any of the tokens that retracting took from the sequence. */
bool draft_catch_up(quern_sequence *sequence, const quern_token *tokens, size_t count,
                    quern_error *error);
/* Keeps only the counts, and can then start again. */
void draft_release(struct draft *draft);

#endif
