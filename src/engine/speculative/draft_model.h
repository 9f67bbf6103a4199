/* Draft tokens from a draft model with the same vocabulary. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_MODEL_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_MODEL_H

#include "engine/scheduler/prefix_cache.h"
#include "engine/speculative/draft_length.h"
#include "quern_draft.h"

enum { CONFIDENCE_GRADES = 5 };

/* What all replies share. Set its prefix cache's limits first. Close it even after a failure. */
struct draft_model {
    const quern_draft_options *options;
    struct prefix_cache prefix_cache;
    float *logits; /* as many as the large model has, for its sampler */
    size_t shared_vocabulary;
};

bool draft_model_open(struct draft_model *model, const quern_draft_options *options,
                      const quern_model *large, quern_error *error);
void draft_model_close(struct draft_model *model);

/* One reply's. Start with only the checkpoint set. */
struct model_draft {
    quern_sequence *sequence;
    size_t checkpoint; /* in the prompt, for a model that cannot go back */
    bool has_begun, has_failed;
    /* The latest draft tokens, used or not, of which those from `judged` on are still open. */
    quern_token tokens[QUERN_MAX_DRAFT];
    uint8_t grades[QUERN_MAX_DRAFT];
    size_t count, judged;
    /* How often they have been right: in all, and by the probability that the model gave them. */
    float hit_rate, hit_rates[CONFIDENCE_GRADES];
};

/* Call it after each new token. */
void model_draft_follow(struct model_draft *draft, const quern_token *tokens, size_t count);
/* Writes draft tokens after the tokens for as long as they seem worth their time. Returns how many
 * to draft, and adds them to the forecast. */
size_t draft_model_propose(struct draft_model *model, struct model_draft *draft,
                           quern_sampler *sampler, quern_token *tokens, size_t count,
                           const struct draft_costs *costs, struct draft_offer offer,
                           struct step_forecast *step);

#endif
