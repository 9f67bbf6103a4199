/* How many draft tokens are worth their place in a step. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_LENGTH_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_LENGTH_H

#include "engine/speculative/draft_costs.h"

/* A step that is being filled. */
struct step_forecast {
    size_t tokens;
    double yield;    /* how many of them are expected to be of use */
    double overhead; /* time beside the step's own */
};

struct draft_offer {
    const float *chances; /* of each draft token, if those before it are right */
    size_t min, max;
    size_t made;    /* draft tokens past these are yet to be predicted */
    double making;  /* what each of those would cost */
    size_t carried; /* tokens ahead of the draft tokens, which a checkpoint lacks */
};

/* In tokens for the time of a step of one. */
double forecast_speed(const struct draft_costs *costs, const struct step_forecast *step);
/* Returns the length that gives the most tokens for the time, and adds it to the forecast. */
size_t choose_draft_length(const struct draft_costs *costs, const struct draft_offer *offer,
                           struct step_forecast *step);

/* Moves a running average of hits. Near 1 it moves slowly, since a miss there is seldom a trend. */
static inline void learn_rate(float *rate, bool was_right) {
    *rate += ((float)was_right - *rate) / (*rate > 0.9f ? 32.0f : 16.0f);
}

#endif
