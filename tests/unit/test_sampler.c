#include "engine/sampler.h"
#include "engine/sampling/random.h"
#include "tiny_model.h"

#include <float.h>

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

/* The C++ standard gives the 10,000th output for the seed 5489. */
static void the_generator_is_mt19937_in_any_order(UNUSED_STATE) {
    struct twister twister = {0}, wide = {0};
    static const size_t detours[] = {0, 10030, 11022, 11023, 20000};
    for (size_t i = 0; i < COUNT_OF(detours); i++) {
        twister_output(&twister, 5489, detours[i]);
        assert_int_equal(twister_output(&twister, 5489, 9999), 4123659995);
    }
    assert_int_not_equal(twister_output(&wide, 5489 + ((uint64_t)1 << 32), 9999), 4123659995);
}

static void xtc_comes_by_its_chance_and_apart_from_the_draw(UNUSED_STATE) {
    /* A quarter of the time only the last three are left, which weigh 0.3. */
    assert_draws(OPTIONS(.temperature = 1, .xtc_probability = 0.25f, .xtc_threshold = 0.12f),
                 WEIGHTS(0.3, 0.225, 0.1125 + 0.125, 0.075 + 0.25 / 3, 0.0375 + 0.25 / 6));
}

/* The definition, which takes cubic time. */
static size_t longest_run_before(const quern_token *history, size_t count, quern_token token) {
    size_t longest = 0;
    for (size_t at = 1; at < count; at++) {
        size_t run = 0;
        while (run < at && history[at - 1 - run] == history[count - 1 - run] &&
               history[count - 1 - run] != 3)
            run++;
        longest = history[at] == token ? max_size(longest, run) : longest;
    }
    return longest;
}

static void dry_finds_the_longest_runs(UNUSED_STATE) {
    enum { LENGTH = 60, KINDS = 4 };
    size_t size;
    const char *text = quern_token_text(quern_model_tokenizer(model), 3, &size);
    char breaker[2] = {text[0]};
    assert_true(size == 1 && breaker[0]);
    quern_sampler *sampler =
        sampler_with(OPTIONS(.temperature = 1, .dry_multiplier = 0.5f, .dry_base = 1.05f,
                             .dry_allowed_length = 1, .dry_window = -1,
                             .dry_breakers = (const char *[]){"", breaker, NULL}));
    uint64_t seed = 1;
    for (size_t round = 0; round < 300; round++) {
        quern_token history[LENGTH];
        size_t count = next_random(&seed) % LENGTH, period = 1 + round % 7;
        for (size_t i = 0; i < count; i++)
            history[i] = i >= period && next_random(&seed) % 10
                             ? history[i - period]
                             : (quern_token)(next_random(&seed) % KINDS);
        quern_choice choices[1 + TINY_VOCABULARY];
        choices->token = quern_sample(sampler, (logit_row){0}, history, count);
        sampler_describe_pick(sampler, choices, TINY_VOCABULARY);
        for (size_t i = 1; i <= TINY_VOCABULARY; i++) {
            quern_token token = choices[i].token;
            size_t run = token < 3 ? longest_run_before(history, count, token) : 0;
            double penalty = run ? 0.5 * pow(1.05, (double)run - 1) : 0;
            assert_true(fabs(choices[1].logprob - choices[i].logprob - penalty) < 1e-4);
        }
    }
    quern_sampler_free(sampler);
}

/* A search of each run from its start would take 2 x 10^12 steps here. */
static void dry_is_linear_in_a_history_that_is_all_one_run(UNUSED_STATE) {
    enum { LENGTH = 2000000 };
    quern_token *history = calloc(LENGTH, sizeof *history);
    assert_non_null(history);
    quern_sampler_options options = {
        .dry_multiplier = 1, .dry_allowed_length = LENGTH / 2, .dry_window = -1};
    assert_int_equal(pick(options, (logit_row){100, 1}, history, LENGTH), 1);
    free(history);
}

static float odd_number(uint64_t *seed) {
    static const float numbers[] = {0,    0, 0, 1e-44f, 1e-9f, 0.1f,   0.5f,
                                    0.9f, 1, 2, 40,     1e30f, FLT_MAX};
    return numbers[next_random(seed) % COUNT_OF(numbers)];
}

static float odd_signed_number(uint64_t *seed) {
    float number = odd_number(seed);
    return next_random(seed) % 4 ? number : -number;
}

static quern_sampler_options odd_options(uint64_t *seed) {
    quern_sampler_options options = {.seed = *seed, .penalty_window = -1, .dry_window = -1};
    float *positive[] = {&options.top_p,          &options.min_p,           &options.typical_p,
                         &options.repeat_penalty, &options.xtc_probability, &options.xtc_threshold};
    float *any[] = {&options.temperature,    &options.frequency_penalty, &options.top_n_sigma,
                    &options.dynatemp_range, &options.dynatemp_exponent, &options.dry_multiplier,
                    &options.dry_base,       &options.mirostat_tau,      &options.mirostat_eta};
    for (size_t i = 0; i < COUNT_OF(positive); i++)
        *positive[i] = odd_number(seed);
    for (size_t i = 0; i < COUNT_OF(any); i++)
        *any[i] = odd_signed_number(seed);
    options.top_k = (int32_t)fminf(odd_number(seed), 1000);
    options.min_keep = (int32_t)fminf(odd_number(seed), 1000);
    options.mirostat = next_random(seed) % 4 ? 0 : (int32_t)(1 + *seed / 8 % 2);
    for (size_t i = 0, count = next_random(seed) % sizeof options.order; i < count; i++)
        options.order[i] = "edskypmxti"[next_random(seed) % 10];
    return options;
}

/* One sampler is asked about a grammar and disturbed by drafts, and the other is given the mask. */
static void any_settings_give_one_allowed_reply(UNUSED_STATE) {
    enum { STEPS = 6 };
    const quern_tokenizer *tokenizer = quern_model_tokenizer(model);
    quern_grammar *grammar = quern_grammar_new(tokenizer, "root ::= (!<[200]>)*", &error);
    assert_ok(grammar);
    logit_row masked;
    memcpy(masked, logits, sizeof masked);
    masked[200] = -INFINITY;
    uint64_t seed = 1;
    for (size_t round = 0; round < 1500; round++) {
        quern_sampler_options options = odd_options(&seed);
        options.ignore_eos = true;
        quern_sampler *drafted = sampler_with(options), *plain = sampler_with(options);
        quern_token history[STEPS + 3];
        for (size_t count = 0; count < STEPS; count++) {
            for (size_t ahead = count; ahead < count + 3; ahead++)
                history[ahead] = quern_sample(drafted, logits, history, ahead);
            sampler_rest(drafted);
            assert_ok(sampler_wake(drafted, &error));
            history[count] = quern_sample_within(drafted, grammar, logits, history, count, &error);
            quern_choice choice = {quern_sample(plain, masked, history, count), NAN};
            sampler_describe_pick(plain, &choice, 0);
            assert_int_equal(history[count], choice.token);
            assert_true(choice.token != 200 && choice.token != TINY_EOS);
            assert_true(choice.logprob <= 0 && choice.logprob > -40);
        }
        quern_sampler_free(drafted);
        quern_sampler_free(plain);
    }
    quern_grammar_free(grammar);
}

static void no_stage_reaches_an_early_end(UNUSED_STATE) {
    quern_sampler *sampler = sampler_with(OPTIONS(.temperature = 1, .xtc_probability = 1));
    assert_ok(sampler_set_min_length(sampler, quern_model_tokenizer(model), 1, &error));
    assert_int_not_equal(quern_sample(sampler, logits, NULL, 0), TINY_EOS);
    quern_sampler_free(sampler);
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
        {{.mirostat = 3}, "Mirostat"},
        {{.min_keep = -1}, "min-keep"},
        {{.order = "kq"}, "order 'kq'"},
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
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_is_a_power_of_the_chances),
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
        cmocka_unit_test(the_generator_is_mt19937_in_any_order),
        cmocka_unit_test(xtc_comes_by_its_chance_and_apart_from_the_draw),
        cmocka_unit_test(dry_finds_the_longest_runs),
        cmocka_unit_test(dry_is_linear_in_a_history_that_is_all_one_run),
        cmocka_unit_test(any_settings_give_one_allowed_reply),
        cmocka_unit_test(no_stage_reaches_an_early_end),
        cmocka_unit_test(wrong_options_are_named)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
