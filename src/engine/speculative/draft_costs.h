/* What drafting costs, in steps of one token. The costs start from the models' shapes, and then
 * follow the clock. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_COSTS_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_COSTS_H

#include "engine/context.h"
#include "quern_draft.h"

/* Up to this many tokens, a step is bound by reading the weights, and beyond by arithmetic. */
enum { MEMORY_BOUND_TOKENS = 8, COSTED_TOKENS = MEMORY_BOUND_TOKENS + QUERN_MAX_DRAFT };

/* The work beside a step: a token from either kind of predictor, and being able to go back. */
enum draft_work { WORK_MTP, WORK_MODEL, PREDICTORS, WORK_ROLLBACK = PREDICTORS, DRAFT_WORKS };

struct cost_table {
    double tokens[COSTED_TOKENS]; /* what each further token adds to a step */
    double works[DRAFT_WORKS];
};

/* A step that had no prompt in it. */
struct timed_step {
    uint64_t number;
    size_t replies, tokens;
    double seconds;
};

struct draft_costs {
    struct cost_table assumed, current;
    bool is_measured;
    bool needs_checkpoint; /* a sequence goes back only through a fork */
    double step_seconds;   /* of one token; 0 until a step has been timed */
    struct timed_step last;
    double comparisons[COSTED_TOKENS]; /* how many each token's cost rests on */
    /* A draft is now and then cut short, to show what its other tokens cost. */
    size_t drafted_steps, patience; /* since the last cut or plain step, and how many may be */
    size_t cuts;
};

/* The bytes of weights that one token reads. */
double bytes_read(const quern_model *model);

/* A head scores `shortlist_bytes` of the output matrix. */
struct draft_costs draft_costs_of(const quern_context *context, const quern_draft_options *options,
                                  double shortlist_bytes);
/* What the token after the first `tokens` adds to a step. */
double token_cost(const struct draft_costs *costs, size_t tokens);
double step_cost(const struct draft_costs *costs, size_t tokens);

/* The most draft tokens that the next step should have. */
size_t costs_draft_limit(const struct draft_costs *costs);
void costs_learn_step(struct draft_costs *costs, struct timed_step step);
void costs_learn_work(struct draft_costs *costs, enum draft_work work, double seconds);

#endif
