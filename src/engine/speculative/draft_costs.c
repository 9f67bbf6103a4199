#include "engine/speculative/draft_costs.h"

#include "base/memory.h"
#include "engine/memory/journal.h"

#include <math.h>

/* One more token, up to MEMORY_BOUND_TOKENS and beyond. */
#define CHEAP_TOKEN 0.13
#define FULL_TOKEN 0.2
#define CHECKPOINT 0.25
#define REPLAY 0.03
/* A draft model is there because it was asked for, so even a large one gets its turn. */
#define MAX_PREDICTOR_STEP 0.25

/* A cost is the mean of the assumed one and its measurements, of which the latest few count. */
#define REMEMBERED 4.0
/* How far it moves back at each step, so that a length that was given up is tried again. */
#define FORGETTING (1.0 / 512)
/* A step may be late for reasons of its own. So a measurement counts as no further off than the
 * cost itself and this much. */
#define SURPRISE 0.25
#define MIN_TOKEN_COST 0.005
/* Drafts are cut less often for as long as that brings no surprise. */
enum { MIN_PATIENCE = 4, MAX_PATIENCE = 64 };

/* The share of a layer's experts that a token picks. */
static double expert_use(const quern_model *model) {
    const struct model_config *config = &model->config;
    return config->experts ? (double)config->experts_used / (double)config->experts : 1;
}

/* The share of all parameters that belongs to routed experts. */
static double routed_share(const quern_model *model) {
    return fmin((double)model->config.expert_parameters / (double)model->info.parameters, 1);
}

/* The share that one token reads. */
static double share_read(const quern_model *model) {
    return 1 - routed_share(model) + routed_share(model) * expert_use(model);
}

double bytes_read(const quern_model *model) {
    return share_read(model) * (double)model->info.weight_bytes;
}

static double predictor_cost(const quern_model *model, const quern_model *predictor, double more) {
    return predictor ? fmin((bytes_read(predictor) + more) / bytes_read(model), MAX_PREDICTOR_STEP)
                     : 0;
}

struct draft_costs draft_costs_of(const quern_context *context, const quern_draft_options *options,
                                  double shortlist_bytes) {
    const quern_model *model = context->model;
    bool is_recurrent = model->config.recurrent_layers, forks = !journal_is_possible(context);
    struct cost_table table = {
        .works = {[WORK_MTP] = predictor_cost(model, model->mtp, shortlist_bytes),
                  [WORK_MODEL] =
                      predictor_cost(model, options->context ? options->context->model : NULL, 0),
                  [WORK_ROLLBACK] = !is_recurrent ? 0
                                    : forks       ? CHECKPOINT
                                                  : REPLAY}};
    /* A token brings in those of its experts that no token before it has picked. */
    double own_experts = routed_share(model) * expert_use(model) / share_read(model);
    table.tokens[0] = 1;
    for (size_t i = 1; i < COSTED_TOKENS; i++) {
        own_experts *= 1 - expert_use(model);
        table.tokens[i] = (i < MEMORY_BOUND_TOKENS ? CHEAP_TOKEN : FULL_TOKEN) + own_experts;
    }
    return (struct draft_costs){.assumed = table,
                                .current = table,
                                .is_measured = !options->assume_costs,
                                .needs_checkpoint = is_recurrent && forks,
                                .patience = MIN_PATIENCE};
}

double token_cost(const struct draft_costs *costs, size_t tokens) {
    return costs->current.tokens[min_size(tokens, COSTED_TOKENS - 1)];
}

double step_cost(const struct draft_costs *costs, size_t tokens) {
    double cost = 0;
    for (size_t i = 0; i < tokens; i++)
        cost += token_cost(costs, i);
    return cost;
}

static double clamp(double value, double limit) {
    return fmax(-limit, fmin(value, limit));
}

/* Shares a surprise among the tokens from `first` to `end`. The dearer ones take more of it, which
 * soon finds the one token that starts another pass over the weights. */
static void revise(struct draft_costs *costs, size_t first, size_t end, double surprise) {
    double *tokens = costs->current.tokens, total = 0;
    for (size_t i = first; i < end; i++)
        total += tokens[i] + CHEAP_TOKEN / 2;
    for (size_t i = first; i < end; i++) {
        costs->comparisons[i] = fmin(costs->comparisons[i] + 1, REMEMBERED);
        double share = (tokens[i] + CHEAP_TOKEN / 2) / total / (costs->comparisons[i] + 1);
        tokens[i] = fmax(tokens[i] + share * surprise, MIN_TOKEN_COST);
    }
    /* Tokens that no step has reached are taken to be like the last that one has. */
    for (size_t i = end; i < COSTED_TOKENS && costs->comparisons[i] == 0; i++)
        tokens[i] = tokens[i - 1] * costs->assumed.tokens[i] / costs->assumed.tokens[i - 1];
}

/* Only neighbouring steps are compared, since the context and the machine's load change. */
static void compare(struct draft_costs *costs, struct timed_step small, struct timed_step large) {
    double ratio = large.seconds / small.seconds;
    /* More tokens save no time, and cost no more than a step each. Otherwise a step was held up. */
    if (large.tokens > COSTED_TOKENS || ratio < 1 - SURPRISE ||
        ratio > (1 + SURPRISE) * (double)large.tokens / (double)small.tokens)
        return;
    double base = step_cost(costs, small.tokens), added = step_cost(costs, large.tokens) - base;
    double surprise = (ratio - 1) * base - added;
    revise(costs, small.tokens, large.tokens,
           clamp(surprise, added + (double)(large.tokens - small.tokens) * SURPRISE));
    costs->patience = fabs(surprise) > SURPRISE * base
                          ? MIN_PATIENCE
                          : min_size(costs->patience + 2, MAX_PATIENCE);
}

/* The cuts go through each shorter length in turn, starting from none at all. */
size_t costs_draft_limit(const struct draft_costs *costs) {
    size_t length = costs->last.tokens - costs->last.replies;
    return length && costs->drafted_steps >= costs->patience ? costs->cuts % length : SIZE_MAX;
}

static void forget(double *current, const double *assumed, size_t count) {
    for (size_t i = 0; i < count; i++)
        current[i] += (assumed[i] - current[i]) * FORGETTING;
}

void costs_learn_step(struct draft_costs *costs, struct timed_step step) {
    if (!costs->is_measured || !(step.seconds > 0))
        return;
    struct timed_step last = costs->last;
    bool was_cut = costs_draft_limit(costs) != SIZE_MAX;
    costs->cuts += was_cut;
    costs->drafted_steps = was_cut || step.tokens == step.replies ? 0 : costs->drafted_steps + 1;
    bool follows = last.number + 1 == step.number && last.replies == step.replies;
    if (follows && last.tokens < step.tokens)
        compare(costs, last, step);
    else if (follows && step.tokens < last.tokens)
        compare(costs, step, last);
    forget(costs->current.tokens, costs->assumed.tokens, COSTED_TOKENS);
    forget(costs->current.works, costs->assumed.works, DRAFT_WORKS);
    double seconds = step.seconds / step_cost(costs, step.tokens);
    costs->step_seconds = follows ? (costs->step_seconds + seconds) / 2 : seconds;
    costs->last = step;
}

void costs_learn_work(struct draft_costs *costs, enum draft_work work, double seconds) {
    double *cost = &costs->current.works[work];
    if (costs->step_seconds > 0)
        *cost += clamp(seconds / costs->step_seconds - *cost, *cost + MIN_TOKEN_COST) / REMEMBERED;
}
