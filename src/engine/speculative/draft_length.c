#include "engine/speculative/draft_length.h"

#include <math.h>

/* Longer odds would gain little, and their rates are known too poorly. A token that is nearly free
 * needs only a chance of some times its cost. */
#define MIN_CHANCE 0.3
#define MIN_RETURN 2.5

double forecast_speed(const struct draft_costs *costs, const struct step_forecast *step) {
    return step->yield / (step_cost(costs, step->tokens) + step->overhead);
}

size_t choose_draft_length(const struct draft_costs *costs, const struct draft_offer *offer,
                           struct step_forecast *step) {
    struct step_forecast longer = *step;
    longer.overhead += costs->current.works[WORK_ROLLBACK];
    size_t best = 0;
    double all_right = 1;
    for (size_t length = 1; length <= offer->max; length++) {
        double first_miss = all_right * (1 - offer->chances[length - 1]);
        all_right -= first_miss;
        if (all_right < fmin(MIN_CHANCE, MIN_RETURN * token_cost(costs, longer.tokens)) &&
            length > offer->min)
            break;
        longer.tokens++;
        longer.yield += all_right;
        longer.overhead += length > offer->made ? offer->making : 0;
        /* After a miss, all that came since the checkpoint is evaluated again. */
        if (costs->needs_checkpoint)
            longer.overhead += first_miss * (double)(offer->carried + length) *
                               token_cost(costs, MEMORY_BOUND_TOKENS);
        if (length >= offer->min && forecast_speed(costs, &longer) > forecast_speed(costs, step)) {
            *step = longer;
            best = length;
        }
    }
    return best;
}
