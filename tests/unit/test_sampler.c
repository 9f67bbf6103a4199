#include "tiny_model.h"

#define DRAWS 4000

static quern_model *model;

/* The only tokens with any chance. They are in no order, and one is past the last whole vector. */
enum { LIKELY = 5 };
static const quern_token likely[LIKELY] = {200, TINY_EOS, 3, 77, 16};
static const double chances[LIKELY] = {0.4, 0.3, 0.15, 0.1, 0.05};
static logit_row logits;

static quern_sampler *sampler_with(quern_sampler_options options) {
    quern_sampler *sampler = quern_sampler_new(model, &options, &error);
    assert_ok(sampler);
    return sampler;
}

static quern_token pick(quern_sampler_options options, const float *row, const quern_token *history,
                        size_t count) {
    quern_sampler *sampler = sampler_with(options);
    quern_token token = quern_sample(sampler, row, history, count);
    assert_int_equal(quern_sample(sampler, row, history, count), token);
    quern_sampler_free(sampler);
    return token;
}

/* Counts must be within four standard deviations of the weights' shares. */
static void assert_shares(const int counts[TINY_VOCABULARY], const double weights[LIKELY]) {
    double sum = 0;
    int total = 0;
    for (size_t i = 0; i < LIKELY; i++)
        sum += weights[i];
    for (size_t i = 0; i < LIKELY; i++) {
        double share = weights[i] / sum;
        total += counts[likely[i]];
        if (fabs(counts[likely[i]] - DRAWS * share) > 4 * sqrt(DRAWS * share * (1 - share)))
            fail_msg("token %d came %d times, not about %.0f", likely[i], counts[likely[i]],
                     DRAWS * share);
    }
    assert_int_equal(total, DRAWS);
}

static void assert_draws(quern_sampler_options options, const double weights[LIKELY]) {
    static const quern_token history[DRAWS];
    int counts[TINY_VOCABULARY] = {0};
    quern_sampler *sampler = sampler_with(options);
    for (size_t position = 0; position < DRAWS; position++)
        counts[quern_sample(sampler, logits, history, position)]++;
    quern_sampler_free(sampler);
    assert_shares(counts, weights);
}

#define OPTIONS(...) ((quern_sampler_options){__VA_ARGS__})
#define WEIGHTS(...) ((const double[LIKELY]){__VA_ARGS__})

static void temperature_is_a_power_of_the_chances(UNUSED_STATE) {
    for (int halves = 1; halves <= 4; halves++) {
        double weights[LIKELY];
        for (size_t i = 0; i < LIKELY; i++)
            weights[i] = pow(chances[i], 2.0 / halves);
        assert_draws(OPTIONS(.temperature = (float)halves / 2), weights);
    }
}

static void the_coldest_temperatures_are_greedy(UNUSED_STATE) {
    static const float temperatures[] = {0, -1, 1e-6f, 1e-44f};
    for (size_t i = 0; i < COUNT_OF(temperatures); i++)
        assert_draws(OPTIONS(.temperature = temperatures[i]), WEIGHTS(1));
}

static void top_k(UNUSED_STATE) {
    assert_draws(OPTIONS(.temperature = 1, .top_k = 1), WEIGHTS(1));
    assert_draws(OPTIONS(.temperature = 1, .top_k = 2), WEIGHTS(4, 3));
    assert_draws(OPTIONS(.temperature = 3e38f, .top_k = 3), WEIGHTS(1, 1, 1));
    static const int32_t no_limits[] = {-1, TINY_VOCABULARY - 1, TINY_VOCABULARY, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(no_limits); i++)
        assert_draws(OPTIONS(.temperature = 1, .top_k = no_limits[i]), chances);
}

static void top_p_and_min_p(UNUSED_STATE) {
    assert_draws(OPTIONS(.temperature = 1, .top_p = 1e-9f), WEIGHTS(1));
    assert_draws(OPTIONS(.temperature = 1, .top_p = 0.69f), WEIGHTS(4, 3));
    assert_draws(OPTIONS(.temperature = 1, .top_p = 0.71f), WEIGHTS(4, 3, 1.5));
    assert_draws(OPTIONS(.temperature = 1, .top_p = 1), chances);
    assert_draws(OPTIONS(.temperature = 1, .min_p = 0.24f), WEIGHTS(4, 3, 1.5, 1));
    assert_draws(OPTIONS(.temperature = 1, .min_p = 0.26f), WEIGHTS(4, 3, 1.5));
    assert_draws(OPTIONS(.temperature = 1, .min_p = 2), WEIGHTS(1));
}

static void stages_come_in_order(UNUSED_STATE) {
    /* Top-p sees the chances that top-k leaves: 0.7 of 0.85 is over 0.8. */
    assert_draws(OPTIONS(.temperature = 1, .top_k = 3, .top_p = 0.8f), WEIGHTS(4, 3));
    /* It sees them before min-p, which would make the first 0.57 of the whole. */
    assert_draws(OPTIONS(.temperature = 1, .top_p = 0.5f, .min_p = 0.5f), WEIGHTS(4, 3));
    assert_draws(OPTIONS(.temperature = 1, .top_k = 40, .top_p = 0.5f, .min_p = 0.5f),
                 WEIGHTS(4, 3));
    /* Both see them before the temperature. */
    assert_draws(OPTIONS(.temperature = 0.5f, .top_p = 0.8f, .min_p = 0.3f), WEIGHTS(16, 9, 2.25));
}

/* Without a top-k only some tokens are sorted, and with one all that it keeps. */
static void a_long_tail_is_drawn_as_if_it_were_sorted(UNUSED_STATE) {
    static const quern_token history[200];
    logit_row row = {-INFINITY};
    uint64_t seed = 1;
    for (size_t token = 1; token < TINY_VOCABULARY; token++)
        row[token] = (float)next_random(&seed) * 0x1p-31f;
    for (size_t position = 0; position < COUNT_OF(history); position++) {
        quern_sampler_options options = {.temperature = 0.7f, .top_p = position % 2 ? 0.999f : 1};
        quern_token token = pick(options, row, history, position);
        options.top_k = TINY_VOCABULARY - 1;
        assert_int_equal(token, pick(options, row, history, position));
    }
}

/* At this temperature all weigh the same, so a draw picks a rank, whatever the logits are. */
static void many_tokens_rank_by_logit_and_then_by_id(UNUSED_STATE) {
    static const quern_token history[500];
    logit_row descending, row;
    uint64_t seed = 1;
    for (size_t token = 0; token < TINY_VOCABULARY; token++) {
        descending[token] = -(float)token;
        row[token] = (float)(next_random(&seed) % 20) * (token % 2 ? 0.37f : -0.37f);
    }
    quern_sampler_options options = {.temperature = 1e30f};
    for (size_t position = 0; position < COUNT_OF(history); position++) {
        quern_token token = pick(options, row, history, position), rank = 0;
        for (quern_token other = 0; other < TINY_VOCABULARY; other++)
            rank += row[other] > row[token] || (row[other] == row[token] && other < token);
        assert_int_equal(rank, pick(options, descending, history, position));
    }
}

static void biases_and_bans(UNUSED_STATE) {
    const quern_logit_bias biases[] = {
        {likely[0], -INFINITY}, {likely[4], logf(2)}, {likely[4], logf(3)}, {likely[0], INFINITY}};
    assert_draws(OPTIONS(.temperature = 1, .biases = biases, .bias_count = 4),
                 WEIGHTS(0, 3, 1.5, 1, 3));
    assert_draws(OPTIONS(.temperature = 1, .top_k = 2, .ignore_eos = true), WEIGHTS(4, 0, 1.5));
    const quern_logit_bias forced = {likely[3], INFINITY};
    assert_draws(OPTIONS(.temperature = 1, .top_p = 0.9f, .biases = &forced, .bias_count = 1),
                 WEIGHTS(0, 0, 0, 1));
}

static void penalties(UNUSED_STATE) {
    static const quern_token history[] = {1, 1, 1, 2, QUERN_NO_TOKEN, TINY_VOCABULARY};
    const struct {
        quern_sampler_options options;
        float logit; /* of token 1, with a penalty that makes it `penalized` */
        float penalized;
    } cases[] = {{{.penalty_window = -1, .repeat_penalty = 2}, 3, 1.5f},
                 {{.penalty_window = -1, .repeat_penalty = 2}, -3, -6},
                 {{.penalty_window = 64, .presence_penalty = 1}, 3, 2},
                 {{.penalty_window = 64, .presence_penalty = -1}, 3, 4},
                 {{.penalty_window = 64, .frequency_penalty = 1}, 3, 0},
                 {{.penalty_window = 5, .frequency_penalty = 1}, 3, 1},
                 {{.penalty_window = 3, .frequency_penalty = 1}, 3, 3},
                 {{.penalty_window = 0, .frequency_penalty = 1}, 3, 3},
                 {{.penalty_window = 4, .repeat_penalty = 2, .presence_penalty = 1}, 3, 0.5f}};
    logit_row row;
    memcpy(row, logits, sizeof row);
    for (size_t i = 0; i < LIKELY; i++)
        row[likely[i]] = -100;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        row[1] = cases[i].logit;
        row[9] = cases[i].penalized - 0.01f;
        assert_int_equal(pick(cases[i].options, row, history, COUNT_OF(history)), 1);
        row[9] = cases[i].penalized + 0.01f;
        assert_int_equal(pick(cases[i].options, row, history, COUNT_OF(history)), 9);
    }
}

static void no_penalty_lifts_a_ban(UNUSED_STATE) {
    quern_logit_bias bans[TINY_VOCABULARY - 1];
    for (quern_token token = 0; token < TINY_EOS; token++)
        bans[token] = (quern_logit_bias){token, -INFINITY};
    static const quern_token history[] = {0, 0, TINY_EOS, TINY_EOS};
    for (int sign = -1; sign <= 1; sign += 2) {
        quern_sampler_options options = {.temperature = 1,
                                         .frequency_penalty = (float)sign * 3e38f,
                                         .penalty_window = -1,
                                         .biases = bans,
                                         .bias_count = COUNT_OF(bans)};
        assert_int_equal(pick(options, logits, history, COUNT_OF(history)), TINY_EOS);
    }
}

static void ties_go_to_the_lower_id(UNUSED_STATE) {
    logit_row row = {[40] = 1, [41] = 1, [42] = 1, [TINY_EOS] = 1};
    assert_int_equal(pick(OPTIONS(0), row, NULL, 0), 40);
    for (uint64_t seed = 0; seed < 20; seed++)
        assert_in_range(pick(OPTIONS(.seed = seed, .temperature = 1, .top_k = 2), row, NULL, 0), 40,
                        41);
}

static void seeds_are_independent(UNUSED_STATE) {
    static const quern_token history[1];
    int counts[TINY_VOCABULARY] = {0}, agreements = 0;
    for (uint64_t seed = 0; seed < DRAWS; seed++) {
        quern_token token = pick(OPTIONS(.seed = seed + 1, .temperature = 1), logits, history, 0);
        counts[token]++;
        /* The next seed must not merely be this one, a position on. */
        agreements += token == pick(OPTIONS(.seed = seed, .temperature = 1), logits, history, 1);
    }
    assert_shares(counts, chances);
    /* Two draws agree by the sum of the chances' squares, 0.285. */
    assert_in_range(agreements, DRAWS * 25 / 100, DRAWS * 32 / 100);
}

static void wrong_options_are_named(UNUSED_STATE) {
    quern_logit_bias bans[TINY_EOS];
    for (quern_token token = 0; token < TINY_EOS; token++)
        bans[token] = (quern_logit_bias){token, -INFINITY};
    const struct {
        quern_sampler_options options;
        const char *cause;
    } cases[] = {
        {{.temperature = NAN}, "temperature"},
        {{.top_p = -1}, "top-p"},
        {{.min_p = INFINITY}, "min-p"},
        {{.repeat_penalty = -1}, "repeat penalty"},
        {{.biases = &(quern_logit_bias){TINY_VOCABULARY, 1}, .bias_count = 1}, "token 259"},
        {{.biases = &(quern_logit_bias){1, NAN}, .bias_count = 1}, "not a number"},
        {{.biases = bans, .bias_count = TINY_EOS, .ignore_eos = true}, "ban every token"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(quern_sampler_new(model, &cases[i].options, &error));
        assert_mentions(error.message, cases[i].cause);
    }
}

static int set_up(UNUSED_STATE) {
    model = tiny_model(odd_recipe(), (quern_model_options){.threads = 1});
    for (size_t i = 0; i < TINY_VOCABULARY; i++)
        logits[i] = -200 - (float)(i % 7);
    for (size_t i = 0; i < LIKELY; i++)
        logits[likely[i]] = 5 + (float)log(chances[i]);
    return 0;
}

static int tear_down(UNUSED_STATE) {
    quern_model_free(model);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(temperature_is_a_power_of_the_chances),
                                       cmocka_unit_test(the_coldest_temperatures_are_greedy),
                                       cmocka_unit_test(top_k),
                                       cmocka_unit_test(top_p_and_min_p),
                                       cmocka_unit_test(stages_come_in_order),
                                       cmocka_unit_test(a_long_tail_is_drawn_as_if_it_were_sorted),
                                       cmocka_unit_test(many_tokens_rank_by_logit_and_then_by_id),
                                       cmocka_unit_test(biases_and_bans),
                                       cmocka_unit_test(penalties),
                                       cmocka_unit_test(no_penalty_lifts_a_ban),
                                       cmocka_unit_test(ties_go_to_the_lower_id),
                                       cmocka_unit_test(seeds_are_independent),
                                       cmocka_unit_test(wrong_options_are_named)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
