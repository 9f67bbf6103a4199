/* Logits do not depend on threads, micro-batches, instruction sets or neighbours. */
#include "backend/cpu/isa.h"
#include "base/pool.h"
#include "tiny_kinds.h"

/* Three spans of attention, and more than one micro-batch of any size. */
#define TOKENS 610

static const int32_t micro_batches[] = {512, 1, 37};

static void assert_same_under_all_settings(struct recipe recipe) {
    quern_token tokens[TOKENS];
    fill_tokens(tokens, TOKENS, 1);
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    logit_row *expected = NULL;
    size_t best;
    assert_ok(isa_choose(NULL, &best, &error));
    for (size_t isa = 0; isa <= best; isa++) {
        /* The slow portable kernels run once, if others can try the rest of the settings. */
        size_t max_threads = isa == 0 && best > 0 ? 1 : 3;
        for (size_t threads = 1; isa_available(isa) && threads <= max_threads; threads++) {
            quern_model_options options = {.isa = isa_name(isa), .threads = (int32_t)threads};
            quern_model *model = model_load(checkpoint, &options, &error);
            assert_ok(model);
            assert_string_equal(model->info.isa, options.isa);
            assert_int_equal(pool_size(model->pool), threads);
            /* Each instruction set meets every size, and the next pairs them otherwise. */
            quern_context_options context =
                tiny_options(recipe, micro_batches[(isa + threads - 1) % 3]);
            logit_row *rows = logits_alone(model, context, tokens, TOKENS);
            for (size_t i = 0; expected && i < TOKENS; i++)
                if (!same_bits(rows[i], expected[i]))
                    fail_msg("position %zu differs with %s, %zu threads and micro-batches of %d", i,
                             options.isa, threads, context.micro_batch);
            if (expected)
                test_free(rows);
            else
                expected = rows;
            quern_model_free(model);
        }
    }
    assert_false(same_bits(expected[TOKENS - 1], expected[TOKENS - 2]));
    test_free(expected);
    checkpoint_free(checkpoint);
}

static void float_weights_of_odd_sizes(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    recipe.cache_type = "f32";
    assert_same_under_all_settings(recipe);
}

static void a_sliding_window(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    for (recipe.window = 3; recipe.window < TOKENS; recipe.window *= 90)
        assert_same_under_all_settings(recipe);
}

static void blocks_of_32(UNUSED_STATE) {
    static const char *const types[] = {"Q8_0", "Q4_0",   "Q4_1", "Q5_0",
                                        "Q5_1", "IQ4_NL", "F16",  NULL};
    assert_same_under_all_settings((struct recipe){"qwen3", 64, 96, 2, 1, 32, .types = types});
}

/* Matrices that share an input have types that prepare it in different ways. */
static void blocks_of_256(UNUSED_STATE) {
    static const char *const types[] = {"Q6_K", "Q4_K", "Q8_0",   "Q5_K", "Q2_K",
                                        "F16",  "Q3_K", "IQ4_XS", NULL};
    assert_same_under_all_settings((struct recipe){"qwen2", 256, 32, 2, 2, 16, .types = types});
}

/* Two heads of 112 channels, which many threads cut into uneven slices. */
static void slices_of_a_delta_net_change_nothing(UNUSED_STATE) {
    enum { LENGTH = 71 }; /* a batch of more than one pass, and then a single token */
    struct recipe recipe = delta_nets;
    for (struct tiny_key *key = recipe.keys; key->name; key++)
        if (!strcmp(key->name, "ssm.state_size"))
            key->value = 112;
    quern_token tokens[LENGTH];
    fill_tokens(tokens, LENGTH, 1);
    logit_row *expected = NULL;
    for (int32_t threads = 1; threads < 20; threads += 1 + threads) {
        quern_model *model = tiny_model(recipe, (quern_model_options){.threads = threads});
        logit_row *rows = logits_alone(model, tiny_options(recipe, LENGTH - 1), tokens, LENGTH);
        if (expected) {
            assert_memory_equal(rows, expected, LENGTH * sizeof *rows);
            test_free(rows);
        } else {
            expected = rows;
        }
        quern_model_free(model);
    }
    test_free(expected);
}

static void settings_change_nothing(void **state) {
    assert_same_under_all_settings(recipe_of(state));
}

static void neighbours_change_nothing(void **state) {
    enum { SEQUENCES = 5, LENGTH = 290 };
    struct recipe recipe = recipe_of(state);
    quern_model *model = tiny_model(recipe, (quern_model_options){.threads = 2});
    quern_context_options options = tiny_options(recipe, 50);
    quern_context *context = quern_context_new(model, &options, &error);
    quern_token tokens[SEQUENCES][LENGTH];
    logit_row *expected[SEQUENCES];
    quern_input inputs[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) {
        fill_tokens(tokens[i], LENGTH, i);
        expected[i] = logits_alone(model, tiny_options(recipe, 0), tokens[i], LENGTH);
        inputs[i].sequence = quern_sequence_new(context, &error);
    }
    /* In each step a sequence rests, generates or reads a prompt, and wants some of its logits. */
    uint64_t chance = 1;
    for (size_t left = (size_t)SEQUENCES * LENGTH; left;) {
        for (size_t i = 0; i < SEQUENCES; i++) {
            size_t done = length_of(inputs[i].sequence), max = next_random(&chance) % 4 ? 2 : 70;
            inputs[i].tokens = tokens[i] + done;
            inputs[i].count = min_size(next_random(&chance) % max, LENGTH - done);
            inputs[i].logit_rows = next_random(&chance) % (inputs[i].count + 1);
            left -= inputs[i].count;
        }
        assert_ok(quern_step(context, inputs, SEQUENCES, &error));
        size_t row = 0;
        for (size_t i = 0; i < SEQUENCES; i++)
            for (size_t back = inputs[i].logit_rows; back > 0; back--)
                assert_true(same_bits(quern_logits(context, row++),
                                      expected[i][length_of(inputs[i].sequence) - back]));
        assert_null(quern_logits(context, row));
    }
    for (size_t i = 0; i < SEQUENCES; i++) {
        quern_sequence_free(inputs[i].sequence);
        test_free(expected[i]);
    }
    quern_context_free(context);
    quern_model_free(model);
}

static void count_rows(void *total, int32_t layer, const float *rows, size_t count, size_t width) {
    (void)layer, (void)rows, (void)width;
    *(size_t *)total += count;
}

static void an_observer_changes_nothing(void **state) {
    enum { LENGTH = 20 };
    quern_model *model = tiny_model(recipe_of(state), (quern_model_options){.threads = 1});
    quern_token tokens[LENGTH];
    fill_tokens(tokens, LENGTH, 1);
    logit_row *expected = logits_alone(model, (quern_context_options){0}, tokens, LENGTH);
    size_t seen = 0;
    struct session session = session_start(
        model,
        (quern_context_options){.micro_batch = 7, .observer = count_rows, .observer_user = &seen});
    assert_ok(quern_step(session.context, &(quern_input){session.sequence, tokens, LENGTH, 1}, 1,
                         &error));
    assert_true(same_bits(quern_logits(session.context, 0), expected[LENGTH - 1]));
    assert_int_equal(seen, LENGTH * (1 + model->config.layer_count));
    session_end(session);
    test_free(expected);
    quern_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(float_weights_of_odd_sizes),
                                       cmocka_unit_test(a_sliding_window),
                                       cmocka_unit_test(blocks_of_32),
                                       cmocka_unit_test(blocks_of_256),
                                       cmocka_unit_test(slices_of_a_delta_net_change_nothing),
                                       WITH_EACH_KIND(settings_change_nothing),
                                       WITH_EACH_KIND(neighbours_change_nothing),
                                       WITH_EACH_KIND(an_observer_changes_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
