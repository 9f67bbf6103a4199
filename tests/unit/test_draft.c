/* A reply with drafts has the logits of one without, bit for bit, in fewer steps. */
#include "drafted_models.h"
#include "engine/speculative/draft_ngrams.h"

enum { PROMPT = 100, TOTAL = 300 };

struct reply {
    quern_token tokens[TOTAL];
    quern_draft_counts guesses;
    size_t steps, small_steps;
};

/* Fills a context of TOTAL tokens, and checks each row of logits against a single pass. */
static struct reply reply_of(quern_model *model, struct recipe recipe,
                             quern_sampler_options sampling, quern_draft_options options) {
    struct reply reply = {0};
    options.assume_costs = true;
    quern_context_options context = tiny_options(recipe, 0);
    context.context = TOTAL;
    struct session session = session_start(model, context);
    quern_sampler *sampler = quern_sampler_new(model, &sampling, &error);
    quern_drafter *drafter = quern_drafter_new(session.context, &options, &error);
    assert_ok(sampler && drafter);
    fill_tokens(reply.tokens, PROMPT, 1);
    assert_ok(feed(session, reply.tokens, PROMPT));
    quern_draft *draft = quern_draft_new(drafter, &session.sequence, sampler, &error);
    logit_row *seen = test_malloc(TOTAL * sizeof *seen);
    memcpy(seen[PROMPT - 1], quern_logits(session.context, PROMPT - 1), sizeof *seen);
    for (size_t i = PROMPT; i < TOTAL; i++) {
        reply.tokens[i] = quern_sample(sampler, seen[i - 1], reply.tokens, i);
        const float *logits = quern_draft_append(draft, reply.tokens[i], SIZE_MAX, &error);
        assert_ok(logits);
        memcpy(seen[i], logits, sizeof *seen);
    }
    reply.steps = session.context->steps - 1;
    reply.small_steps = options.context ? options.context->steps : 0;
    reply.guesses = quern_draft_describe(draft);
    assert_ok(quern_draft_finish(draft, &error));
    assert_int_equal(length_of(session.sequence), TOTAL);
    assert_memory_equal(session.sequence->tokens, reply.tokens, sizeof reply.tokens);
    logit_row *expected = logits_alone(model, context, reply.tokens, TOTAL);
    assert_memory_equal(seen + PROMPT, expected + PROMPT, (TOTAL - PROMPT) * sizeof *seen);
    test_free(expected);
    test_free(seen);
    quern_draft_free(draft);
    quern_drafter_free(drafter);
    quern_sampler_free(sampler);
    session_end(session);
    return reply;
}

/* So a miss costs no pass of its own, even where the sequence cannot go back. */
static void assert_each_right_guess_saved_a_step(const struct reply *reply) {
    assert_some_were_right_and_some_wrong(reply->guesses);
    assert_int_equal(reply->steps + reply->guesses.accepted, TOTAL - PROMPT);
}

static const quern_sampler_options warm = {3, 0.5f, .ignore_eos = true};

static void guesses_from_either_source_change_no_logit(void **state) {
    struct recipe recipe = recipe_of(state);
    quern_model *model = one_thread(recipe);
    quern_context *understudy = understudy_of(recipe);
    struct reply reply = reply_of(model, recipe, repetitive_sampling(1),
                                  (quern_draft_options){.ngrams = true, .most = 1000});
    assert_each_right_guess_saved_a_step(&reply);
    quern_sampler_options greedy = {
        .presence_penalty = 1, .penalty_window = 16, .ignore_eos = true};
    reply =
        reply_of(model, recipe, greedy, (quern_draft_options){.context = understudy, .least = 2});
    assert_each_right_guess_saved_a_step(&reply);
    dismiss(understudy);
    quern_model_free(model);
}

static void the_same_model_guesses_every_random_token(void **state) {
    struct recipe recipe = recipe_of(state);
    quern_model *model = one_thread(recipe);
    struct session twin = session_start(model, tiny_options(recipe, 0));
    struct reply reply =
        reply_of(model, recipe, warm, (quern_draft_options){.context = twin.context, .least = 3});
    assert_true(reply.guesses.drafted > (TOTAL - PROMPT) / 2);
    assert_int_equal(reply.guesses.accepted, reply.guesses.drafted);
    session_end(twin);
    quern_model_free(model);
}

static void sources_that_miss_are_given_up(UNUSED_STATE) {
    quern_model *model = one_thread(odd_recipe());
    /* Among 16 tokens pairs recur all the time, and tell nothing. */
    quern_logit_bias biases[16];
    for (size_t i = 0; i < COUNT_OF(biases); i++)
        biases[i] = (quern_logit_bias){(quern_token)i, 10000};
    quern_sampler_options noise = {1, 100, .biases = biases, .bias_count = COUNT_OF(biases)};
    struct reply reply =
        reply_of(model, odd_recipe(), noise, (quern_draft_options){.ngrams = true});
    assert_in_range(reply.guesses.drafted, 1, (TOTAL - PROMPT) / 10);
    quern_context *stranger = understudy_of(learned_positions);
    reply = reply_of(model, odd_recipe(), warm, (quern_draft_options){.context = stranger});
    assert_in_range(reply.small_steps, 1, (TOTAL - PROMPT) / 4);
    dismiss(stranger);
    quern_model_free(model);
}

/* The steps that a reply of 7 equal tokens takes. */
static size_t steps_for_a_short_run(struct recipe recipe) {
    quern_model *model = one_thread(recipe);
    struct session session = session_start(model, tiny_options(recipe, 0));
    quern_drafter *drafter = quern_drafter_new(
        session.context, &(quern_draft_options){.ngrams = true, .assume_costs = true}, &error);
    quern_draft *draft = quern_draft_new(drafter, &session.sequence, NULL, &error);
    for (size_t left = 7; left--;)
        assert_ok(quern_draft_append(draft, 5, left, &error));
    size_t steps = session.context->steps;
    quern_draft_free(draft);
    quern_drafter_free(drafter);
    session_end(session);
    quern_model_free(model);
    return steps;
}

static void a_short_match_is_not_worth_a_checkpoint(UNUSED_STATE) {
    assert_true(steps_for_a_short_run(delta_nets) < 7);
    assert_int_equal(steps_for_a_short_run(state_spaces), 7);
}

static int warnings;

static void count_warning(void *user, const char *message) {
    (void)user;
    assert_mentions(message, "without the draft model");
    warnings++;
}

static void spoil(const char *name, float *values, size_t columns, size_t rows) {
    for (size_t i = 0; strcmp(name, "output_norm.weight") == 0 && i < columns * rows; i++)
        values[i] = 3e38f;
}

static void a_reply_outlives_its_draft_model(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    quern_model *model = one_thread(recipe);
    recipe.edit = spoil;
    struct session broken = session_start(one_thread(recipe), (quern_context_options){0});
    quern_draft_options options = {true, broken.context, .reporter.warning = count_warning};
    struct reply reply = reply_of(model, recipe, repetitive_sampling(1), options);
    assert_each_right_guess_saved_a_step(&reply);
    assert_int_equal(warnings, 1);
    quern_sequence_free(broken.sequence);
    dismiss(broken.context);
    quern_model_free(model);
}

/* Tokens that the prompt lacks overflow, and are never the likeliest. */
static void lay_traps(const char *name, float *values, size_t columns, size_t rows) {
    quern_token prompt[PROMPT];
    fill_tokens(prompt, PROMPT, 1);
    bool is_safe[TINY_VOCABULARY] = {0}, is_output = strcmp(name, "output.weight") == 0;
    for (size_t i = 0; i < PROMPT; i++)
        is_safe[prompt[i]] = true;
    for (size_t i = 0; (is_output || strstr(name, "token_embd")) && i < columns * rows; i++)
        if (!is_safe[i / columns])
            values[i] = is_output ? 0 : INFINITY;
}

static void a_guess_that_overflows_does_not_end_the_reply(void **state) {
    struct recipe recipe = recipe_of(state);
    recipe.types = odd_recipe().types;
    recipe.edit = lay_traps;
    quern_model *model = model_with_a_bad_token(recipe);
    quern_context *stranger = understudy_of(odd_recipe());
    quern_sampler_options greedy = {.presence_penalty = 9, .penalty_window = 8};
    struct reply reply =
        reply_of(model, recipe, greedy, (quern_draft_options){.context = stranger, .least = 3});
    assert_true(reply.steps + reply.guesses.accepted > TOTAL - PROMPT);
    dismiss(stranger);
    quern_model_free(model);
}

/* A failed step empties a recurrent sequence, and its placeholder tokens are not its image. */
static void a_reply_does_not_go_on_without_its_image(UNUSED_STATE) {
    struct recipe recipe = delta_nets;
    recipe.types = odd_recipe().types;
    recipe.edit = lay_traps;
    quern_model *model = model_with_a_bad_token(recipe);
    struct session session = session_start(model, (quern_context_options){0});
    quern_token prompt[PROMPT];
    fill_tokens(prompt, PROMPT, 1);
    const struct media_span image = {.first = 1, .count = 1, .rows = (const float[32]){1}};
    assert_ok(sequence_add_media(session.sequence, image, &error) && feed(session, prompt, PROMPT));

    const quern_draft_options options = {
        .context = understudy_of(odd_recipe()), .least = 3, .assume_costs = true};
    quern_sampler *sampler = quern_sampler_new(model, &warm, &error);
    quern_drafter *drafter = quern_drafter_new(session.context, &options, &error);
    quern_draft *draft = quern_draft_new(drafter, &session.sequence, sampler, &error);
    size_t count = 0;
    while (quern_draft_append(draft, prompt[count], SIZE_MAX, &error))
        assert_true(session.sequence->span_count == 1 && ++count < PROMPT);
    assert_non_null(strstr(error.message, "not finite"));
    assert_null(quern_draft_append(draft, prompt[count], 0, &error));
    assert_false(quern_draft_finish(draft, &error));
    assert_non_null(strstr(error.message, "images"));
    quern_draft_free(draft);
    quern_drafter_free(drafter);
    quern_sampler_free(sampler);
    dismiss(options.context);
    session_end(session);
    quern_model_free(model);
}

static void a_long_text_has_a_small_index_that_finds_its_start(UNUSED_STATE) {
    enum { LONG = 400000, QUOTED = 24, FROM = 1000, DRAFT_TOKENS = 4 };
    quern_token *tokens = test_malloc((LONG + QUOTED + DRAFT_TOKENS) * sizeof *tokens);
    fill_tokens(tokens, LONG, 1);
    memcpy(tokens + LONG, tokens + FROM, QUOTED * sizeof *tokens);
    struct ngrams ngrams = {0};
    for (size_t count = LONG / 100; count <= LONG + QUOTED; count++)
        ngrams_follow(&ngrams, tokens, count);
    assert_true(ngrams.slot_count * sizeof *ngrams.slots <= 4 << 20);
    float chances[DRAFT_TOKENS];
    assert_int_equal(ngrams_propose(&ngrams, tokens, LONG + QUOTED, DRAFT_TOKENS, chances),
                     DRAFT_TOKENS);
    assert_memory_equal(tokens + LONG + QUOTED, tokens + FROM + QUOTED,
                        DRAFT_TOKENS * sizeof *tokens);
    ngrams_release(&ngrams);
    test_free(tokens);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_EACH_KIND(guesses_from_either_source_change_no_logit),
        WITH_KIND(the_same_model_guesses_every_random_token, delta_nets),
        WITH_KIND(the_same_model_guesses_every_random_token, mixed_windows),
        WITH_KIND(the_same_model_guesses_every_random_token, kda_and_pooled_keys),
        WITH_KIND(the_same_model_guesses_every_random_token, compressed_caches),
        cmocka_unit_test(sources_that_miss_are_given_up),
        cmocka_unit_test(a_short_match_is_not_worth_a_checkpoint),
        cmocka_unit_test(a_reply_outlives_its_draft_model),
        WITH_KIND(a_guess_that_overflows_does_not_end_the_reply, delta_nets),
        WITH_KIND(a_guess_that_overflows_does_not_end_the_reply, mixed_windows),
        cmocka_unit_test(a_reply_does_not_go_on_without_its_image),
        cmocka_unit_test(a_long_text_has_a_small_index_that_finds_its_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
