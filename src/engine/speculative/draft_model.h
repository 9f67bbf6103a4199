/* Guesses from a smaller model with the same vocabulary. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_MODEL_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_MODEL_H

#include "engine/scheduler/prefix_cache.h"
#include "engine/speculative/draft_length.h"

enum { CONFIDENCE_GRADES = 5 };

/* What all replies share. Start from {0}, and close it even after a failure. */
struct draft_model {
    const quern_draft_options *options;
    struct prefix_cache prefixes;
    float *logits; /* as many as the large model has, for its sampler */
    size_t shared_vocabulary;
};

bool draft_model_open(struct draft_model *model, const quern_draft_options *options,
                      const quern_model *large, size_t most_kept, size_t most_tokens,
                      quern_error *error);
void draft_model_close(struct draft_model *model);

/* One reply's. Start from {0}. */
struct model_guesses {
    quern_sequence *sequence;
    size_t prompt_count;
    bool has_failed;
    /* The latest guesses, drafted or not, of which those from `judged` on are still open. */
    quern_token tokens[QUERN_MAX_DRAFT];
    uint8_t grades[QUERN_MAX_DRAFT];
    size_t count, judged;
    /* How often they have been right: in all, and by the probability that the model gave them. */
    float hit_rate, hit_rates[CONFIDENCE_GRADES];
};

/* Call it after each new token. */
void model_guesses_follow(struct model_guesses *guesses, const quern_token *tokens, size_t count);
/* Writes guesses after the tokens for as long as they seem worth their time. Returns how many to
 * draft, and adds them to the forecast. */
size_t draft_model_guess(struct draft_model *model, struct model_guesses *guesses,
                         quern_sampler *sampler, quern_token *tokens, size_t count,
                         const struct draft_costs *costs, struct draft_offer offer,
                         struct step_forecast *step);

#endif
