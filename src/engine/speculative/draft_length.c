#include "engine/speculative/draft_length.h"

#include <math.h>

/* One more token, up to MEMORY_BOUND_TOKENS and beyond. */
#define CHEAP_TOKEN 0.13
#define FULL_TOKEN 0.2
#define CHECKPOINT 0.25
/* Longer odds would gain little here, and lose on a processor with slower matmuls. */
#define MIN_CHANCE 0.3
/* A draft model is there because it was asked for, so even a large one gets its turn. */
#define MAX_MODEL_STEP 0.25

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

static double bytes_read(const quern_model *model) {
    return share_read(model) * (double)model->info.weight_bytes;
}

struct draft_costs draft_costs_of(const quern_model *model, const quern_model *draft_model) {
    return (struct draft_costs){
        routed_share(model) * expert_use(model) / share_read(model), expert_use(model),
        draft_model ? fmin(bytes_read(draft_model) / bytes_read(model), MAX_MODEL_STEP) : 0,
        model->config.recurrent_layers > 0};
}

/* Tokens bring experts of their own, until most are read anyway. */
static double speed_of(const struct draft_costs *costs, const struct step_forecast *step) {
    double more = (double)step->tokens - 1, cheap = fmin(more, MEMORY_BOUND_TOKENS - 1);
    double expert_reads = (1 + more) / (1 + more * costs->expert_use);
    return step->yield / (1 + cheap * CHEAP_TOKEN + (more - cheap) * FULL_TOKEN +
                          (expert_reads - 1) * costs->expert_share + step->overhead);
}

size_t choose_draft_length(const struct draft_costs *costs, const struct draft_offer *offer,
                           struct step_forecast *step) {
    struct step_forecast longer = *step;
    longer.overhead += costs->needs_checkpoint ? CHECKPOINT : 0;
    size_t best = 0;
    double all_right = 1;
    for (size_t length = 1; length <= offer->max; length++) {
        double first_miss = all_right * (1 - offer->chances[length - 1]);
        all_right -= first_miss;
        if (all_right < MIN_CHANCE && length > offer->min)
            break;
        longer.tokens++;
        longer.yield += all_right;
        longer.overhead += length > offer->made ? costs->model_step : 0;
        /* After a miss, all that came since the checkpoint is evaluated again. */
        if (costs->needs_checkpoint)
            longer.overhead += first_miss * (double)(offer->carried + length) * FULL_TOKEN;
        if (length >= offer->min && speed_of(costs, &longer) > speed_of(costs, step)) {
            *step = longer;
            best = length;
        }
    }
    return best;
}
