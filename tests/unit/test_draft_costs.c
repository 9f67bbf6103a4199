/* The length of drafts follows what steps really cost, on simulated machines with noisy clocks. */
#include "drafted_models.h"
#include "engine/speculative/draft_length.h"

enum { STEPS = 600, LONGEST = 8, SEEDS = 16 };

#define ACCEPTANCE 0.8f

/* The time of a step of that many tokens, where one takes 1. */
typedef double machine(size_t tokens);

static double bound_by_arithmetic(size_t tokens) {
    return (double)tokens;
}

static double bound_by_the_disk(size_t tokens) {
    return 1 + 0.01 * (double)(tokens - 1);
}

static double with_two_passes_past_three(size_t tokens) {
    return tokens <= 3 ? 1 : 2;
}

static double yield_of(size_t length) {
    return (1 - pow(ACCEPTANCE, (double)length + 1)) / (1 - ACCEPTANCE);
}

static struct draft_costs costs_for(struct recipe recipe, bool assume_costs) {
    quern_model *model = one_thread(recipe);
    struct session session = session_start(model, (quern_context_options){0});
    struct draft_costs costs =
        draft_costs_of(session.context, &(quern_draft_options){.assume_costs = assume_costs}, 0);
    session_end(session);
    quern_model_free(model);
    return costs;
}

/* As a share of the speed that the best fixed length gives. */
static double speed_with_seed(machine *time_of, bool assume_costs, uint64_t seed) {
    struct draft_costs costs = costs_for(odd_recipe(), assume_costs);
    float chances[LONGEST];
    double best = 1, tokens = 0, time = 0;
    for (size_t i = 0; i < LONGEST; i++) {
        chances[i] = ACCEPTANCE;
        best = fmax(best, yield_of(i + 1) / time_of(i + 2));
    }
    for (uint64_t number = 1; number <= STEPS; number++) {
        const struct draft_offer offer = {.chances = chances,
                                          .max = min_size(costs_draft_limit(&costs), LONGEST),
                                          .made = LONGEST};
        size_t length =
            choose_draft_length(&costs, &offer, &(struct step_forecast){.tokens = 1, .yield = 1});
        /* Steps grow dearer with the context, vary by a tenth, and are now and then held up. */
        double noise = (1 + (double)number / STEPS) * (0.95 + next_random(&seed) % 100 / 1e3) *
                       (next_random(&seed) % 50 ? 1 : 5);
        costs_learn_step(&costs,
                         (struct timed_step){.number = number,
                                             .replies = 1,
                                             .tokens = 1 + length,
                                             .seconds = 0.01 * noise * time_of(1 + length)});
        tokens += yield_of(length);
        time += time_of(1 + length);
    }
    return tokens / time / best;
}

static double speed_on(machine *time_of, bool assume_costs) {
    double sum = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++)
        sum += speed_with_seed(time_of, assume_costs, seed);
    return sum / SEEDS;
}

static void drafts_stop_where_each_token_costs_a_step(UNUSED_STATE) {
    assert_true(speed_on(bound_by_arithmetic, true) < 0.7);
    assert_true(speed_on(bound_by_arithmetic, false) > 0.9);
}

static void drafts_keep_clear_of_a_sudden_cost(UNUSED_STATE) {
    assert_true(speed_on(with_two_passes_past_three, true) < 0.8);
    assert_true(speed_on(with_two_passes_past_three, false) > 0.9);
}

static void drafts_grow_where_tokens_are_nearly_free(UNUSED_STATE) {
    assert_true(speed_on(bound_by_the_disk, false) > 0.9);
}

static void a_draft_token_pays_for_the_experts_that_only_it_uses(UNUSED_STATE) {
    struct draft_costs dense = costs_for(odd_recipe(), true);
    struct draft_costs sparse = costs_for(shared_expert, true);
    assert_true(token_cost(&sparse, 1) > token_cost(&sparse, 2));
    assert_true(token_cost(&sparse, 2) > token_cost(&dense, 2));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafts_stop_where_each_token_costs_a_step),
        cmocka_unit_test(drafts_keep_clear_of_a_sudden_cost),
        cmocka_unit_test(drafts_grow_where_tokens_are_nearly_free),
        cmocka_unit_test(a_draft_token_pays_for_the_experts_that_only_it_uses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
