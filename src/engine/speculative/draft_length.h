/* How many draft tokens are worth their place in a step. Times are in steps of one token. They come
 * from the models' shapes and not from a clock, so that a run drafts the same way each time. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_LENGTH_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_LENGTH_H

#include "model/model.h"

/* Up to this many tokens, a step is bound by reading the weights, and beyond by arithmetic. */
enum { MEMORY_BOUND_TOKENS = 8 };

struct draft_costs {
    double expert_share; /* of the weights that one token reads */
    double expert_use;   /* the share of a layer's experts that it picks */
    double model_step;   /* a step of the draft model */
    bool needs_checkpoint;
};

/* `draft_model` may be NULL. */
struct draft_costs draft_costs_of(const quern_model *model, const quern_model *draft_model);

/* A step that is being filled. */
struct step_forecast {
    size_t tokens;
    double yield;    /* how many of them are expected to be of use */
    double overhead; /* time beside the step's own */
};

struct draft_offer {
    const float *chances; /* of each draft token, if those before it are right */
    size_t min, max;
    size_t made;    /* draft tokens past these would each take a step of the draft model */
    size_t carried; /* tokens ahead of the draft tokens, which a checkpoint lacks */
};

/* Returns the length that gives the most tokens for the time, and adds it to the forecast. */
size_t choose_draft_length(const struct draft_costs *costs, const struct draft_offer *offer,
                           struct step_forecast *step);

/* Moves a running average of hits. Near 1 it moves slowly, since a miss there is seldom a trend. */
static inline void learn_rate(float *rate, bool was_right) {
    *rate += ((float)was_right - *rate) / (*rate > 0.9f ? 32.0f : 16.0f);
}

#endif
