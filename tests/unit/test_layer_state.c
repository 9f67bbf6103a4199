/* What each kind of layer keeps between steps: in forks, in files, and when going back. */
#include "engine/context.h"
#include "tiny_kinds.h"

enum { LENGTH = 330, MICRO_BATCH = 40 };

static quern_model *model;
static quern_context_options options;
static quern_token tokens[LENGTH];
static logit_row *expected;

static struct session begin(struct recipe recipe) {
    model = tiny_model(recipe, (quern_model_options){.threads = 1});
    options = tiny_options(recipe, MICRO_BATCH);
    fill_tokens(tokens, LENGTH, 1);
    expected = logits_alone(model, tiny_options(recipe, 0), tokens, LENGTH);
    return session_start(model, options);
}

static void finish(struct session session) {
    session_end(session);
    test_free(expected);
    quern_model_free(model);
}

/* Before a window is full, at the ends of its first page's life, and well after. */
static const size_t points[] = {0,
                                1,
                                3,
                                TINY_WINDOW + PAGE_POSITIONS - 2,
                                TINY_WINDOW + PAGE_POSITIONS - 1,
                                4 * PAGE_POSITIONS,
                                300};

static void a_fork_outlives_what_its_source_does(void **state) {
    struct session source = begin(recipe_of(state));
    quern_token other[LENGTH];
    fill_tokens(other, LENGTH, 2);
    for (size_t i = 0; i < COUNT_OF(points); i++) {
        assert_continues(source, tokens, length_of(source.sequence), points[i], expected);
        struct session fork = fork_of(source);
        assert_ok(feed(source, other, LENGTH - points[i]));
        quern_sequence_free(source.sequence);
        source = fork;
    }
    assert_continues(source, tokens, length_of(source.sequence), LENGTH, expected);
    finish(source);
}

static void a_restored_state_continues(void **state) {
    struct recipe recipe = recipe_of(state);
    struct session writer = begin(recipe);
    quern_model *portable =
        tiny_model(recipe, (quern_model_options){.threads = 1, .isa = "scalar"});
    struct session reader = session_start(portable, options);
    for (size_t i = 0; i < COUNT_OF(points); i++) {
        assert_continues(writer, tokens, length_of(writer.sequence), points[i], expected);
        assert_ok(quern_sequence_save(writer.sequence, "state", &error) &&
                  quern_sequence_restore(reader.sequence, "state", &error) &&
                  quern_sequence_save(reader.sequence, "state", &error) &&
                  quern_sequence_restore(writer.sequence, "state", &error));
        assert_continues(reader, tokens, points[i], points[i] + 5, expected);
    }
    assert_continues(writer, tokens, length_of(writer.sequence), LENGTH, expected);
    session_end(reader);
    quern_model_free(portable);
    finish(writer);
}

static void going_back_is_exact_or_starts_again(void **state) {
    static const size_t distances[] = {0, 1, PAGE_POSITIONS, 3 * PAGE_POSITIONS};
    struct session session = begin(recipe_of(state));
    assert_continues(session, tokens, 0, LENGTH, expected);
    for (size_t i = 0; i < COUNT_OF(distances); i++) {
        size_t reach = model->config.recurrent_layers ? 0
                       : model->config.has_windows    ? PAGE_POSITIONS
                                                      : LENGTH;
        assert_int_equal(model->info.rewinds, reach == LENGTH);
        size_t kept = quern_sequence_keep_prefix(session.sequence, tokens, LENGTH - distances[i]);
        assert_int_equal(kept, distances[i] <= reach ? LENGTH - distances[i] : 0);
        assert_continues(session, tokens, kept, LENGTH, expected);
    }
    finish(session);
}

/* The order of the KV caches of a model that has both. */
enum { FULL, WINDOW };

static void a_window_s_pages_stay_bounded(UNUSED_STATE) {
    enum { TOTAL = 10 * LENGTH };
    struct session session = begin(mixed_windows);
    session_end(session);
    options.context = TOTAL;
    session = session_start(model, options);
    for (size_t done = 0, step = 1; done < TOTAL; done += step, step = step == 1 ? LENGTH - 1 : 1)
        assert_ok(feed(session, tokens, step));
    const struct page_pool *pools = session.context->pools;
    assert_int_equal(pools[FULL].count, divide_up(TOTAL, PAGE_POSITIONS));
    assert_in_range(pools[WINDOW].count, 1,
                    divide_up(TINY_WINDOW + PAGE_POSITIONS + MICRO_BATCH, PAGE_POSITIONS) + 1);

    /* Restoring takes no page for the positions that have left the window. */
    struct session reader = session_start(model, options);
    assert_ok(quern_sequence_save(session.sequence, "state", &error) &&
              quern_sequence_restore(reader.sequence, "state", &error));
    assert_in_range(reader.context->pools[WINDOW].count, 2, 3);
    session_end(reader);

    quern_sequence_keep_prefix(session.sequence, NULL, 0);
    for (size_t page = 0; page < pools[WINDOW].count; page++)
        assert_int_equal(pools[WINDOW].users[page], 0);
    finish(session);
}

/* The root mean square of the difference from `expected`, relative to that of the logits. */
static double distance_with(const char *key_type, const char *value_type) {
    logit_row *rows =
        logits_alone(model, (quern_context_options){.key_type = key_type, .value_type = value_type},
                     tokens, LENGTH);
    double error_squares = 0, squares = 0;
    for (size_t i = 0; i < LENGTH; i++) {
        for (size_t j = 0; j < TINY_VOCABULARY; j++) {
            error_squares += pow(rows[i][j] - expected[i][j], 2);
            squares += pow(expected[i][j], 2);
        }
    }
    test_free(rows);
    return sqrt(error_squares / squares);
}

/* Rounding to 1/127 of a head's largest value is an error of about 0.6%. This allows three times
 * that. */
static void a_q8_0_cache_is_close_to_the_default(UNUSED_STATE) {
    struct session session =
        begin((struct recipe){"llama", 32, 32, 2, 1, 64, .types = float_types});
    const double distances[] = {distance_with("q8_0", "f16"), distance_with("f16", "q8_0"),
                                distance_with("q8_0", "q8_0")};
    for (size_t i = 0; i < COUNT_OF(distances); i++)
        if (!(distances[i] > 1e-3 && distances[i] < 0.018))
            fail_msg("case %zu is off by %g", i, distances[i]);
    finish(session);
}

static void a_q8_0_cache_needs_whole_blocks(UNUSED_STATE) {
    struct session session = begin(mixed_windows);
    assert_null(quern_context_new(model, &(quern_context_options){.key_type = "q8_0"}, &error));
    assert_mentions(error.message, "multiple of 32, and this model's is 16");
    finish(session);
}

static void a_compressed_page_counts_for_all_its_tokens(UNUSED_STATE) {
    quern_token text[2 * 4 * PAGE_POSITIONS];
    fill_tokens(text, COUNT_OF(text), 1);
    quern_model *compressed = tiny_model(compressed_caches, (quern_model_options){.threads = 1});
    struct session session = session_start(compressed, (quern_context_options){.micro_batch = 64});
    assert_ok(feed(session, text, COUNT_OF(text)));
    assert_int_equal(context_pages_used(session.context, 0), COUNT_OF(text) / PAGE_POSITIONS);
    session_end(session);
    quern_model_free(compressed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_compressed_page_counts_for_all_its_tokens),
        WITH_EACH_KIND(a_fork_outlives_what_its_source_does),
        WITH_EACH_KIND(a_restored_state_continues),
        WITH_EACH_KIND(going_back_is_exact_or_starts_again),
        cmocka_unit_test(a_window_s_pages_stay_bounded),
        cmocka_unit_test(a_q8_0_cache_is_close_to_the_default),
        cmocka_unit_test(a_q8_0_cache_needs_whole_blocks)};
    /* As a group's fixture, the folder would replace each test's recipe. */
    void *folder;
    if (enter_scratch(&folder))
        return EXIT_FAILURE;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return leave_scratch(&folder) || failures;
}
