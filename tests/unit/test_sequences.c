/* Forks, prefixes and pages, and steps that fail. */
#include "base/bytes.h"
#include "engine/context.h"
#include "tiny_model.h"

#define LENGTH 200

static quern_model *model;
static quern_token tokens[LENGTH];
static logit_row *expected;

static struct session start_with(size_t count) {
    struct session session =
        session_start(model, (quern_context_options){.context = LENGTH, .micro_batch = 32});
    assert_continues(session, tokens, 0, count, expected);
    return session;
}

static size_t pages_in_use(const quern_context *context) {
    return pages_used(&context->pools[0]);
}

static void a_fork_and_its_source_go_their_own_ways(UNUSED_STATE) {
    static const size_t points[] = {0, 1, PAGE_POSITIONS - 1, PAGE_POSITIONS, PAGE_POSITIONS + 1};
    for (const size_t *point = points; point < points + COUNT_OF(points); point++) {
        quern_token other[LENGTH];
        memcpy(other, tokens, sizeof other);
        fill_tokens(other + *point, LENGTH - *point, 2);
        logit_row *other_expected = logits_alone(model, (quern_context_options){0}, other, 100);
        struct session source = start_with(*point), fork = fork_of(source);
        assert_continues(source, tokens, *point, *point + 3, expected);
        assert_continues(fork, other, *point, 90, other_expected);
        assert_continues(source, tokens, *point + 3, 100, expected);
        quern_sequence_free(source.sequence);
        assert_continues(fork, other, 90, 100, other_expected);
        session_end(fork);
        test_free(other_expected);
    }
}

static void pages_are_shared_until_written_and_then_reused(UNUSED_STATE) {
    size_t count = 2 * PAGE_POSITIONS + 5;
    struct session source = start_with(count), fork = fork_of(source);
    assert_int_equal(pages_in_use(source.context), 3);
    assert_continues(fork, tokens, count, count + 1, expected);
    assert_int_equal(pages_in_use(source.context), 4);
    assert_continues(source, tokens, count, count + 1, expected);
    assert_int_equal(pages_in_use(source.context), 4);
    quern_sequence_free(fork.sequence);
    assert_int_equal(quern_sequence_keep_prefix(source.sequence, NULL, 0), 0);
    assert_int_equal(pages_in_use(source.context), 0);
    assert_continues(source, tokens, 0, LENGTH, expected);
    assert_int_equal(source.context->pools[0].count, 4);
    session_end(source);
}

static size_t resident_bytes(void) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    assert_non_null(file);
    char line[256];
    size_t kibibytes = 0;
    while (fgets(line, sizeof line, file))
        if (starts_with(line, "Anonymous:"))
            kibibytes = strtoul(line + strlen("Anonymous:"), NULL, 10);
    fclose(file);
    return kibibytes << 10;
}

static void freed_pages_return_to_the_system_and_serve_again(UNUSED_STATE) {
    enum { PAGES = 2 * MAX_SPARE_PAGES, TOTAL = PAGES * PAGE_POSITIONS };
    static quern_token text[TOTAL];
    fill_tokens(text, TOTAL, 3);
    struct recipe recipe = odd_recipe();
    recipe.heads = 1;
    recipe.head_size = 64;
    quern_model *wide = tiny_model(recipe, (quern_model_options){.threads = 1});
    struct session session = session_start(
        wide, (quern_context_options){.context = TOTAL, .key_type = "f32", .value_type = "f32"});
    assert_ok(feed(session, text, TOTAL));
    logit_row *first = test_malloc(TOTAL * sizeof *first);
    for (size_t i = 0; i < TOTAL; i++)
        memcpy(first[i], quern_logits(session.context, i), sizeof *first);

    /* The last page stays, so that the C library cannot just shorten its heap. */
    struct page_pool *pool = &session.context->pools[0];
    struct session other = {session.context, quern_sequence_new(session.context, &error)};
    assert_ok(other.sequence && feed(other, text, 1));
    size_t before = resident_bytes();
    size_t freed = (PAGES - MAX_SPARE_PAGES) * PAGE_POSITIONS * kv_position_bytes(&pool->layout);
    assert_int_equal(quern_sequence_keep_prefix(session.sequence, NULL, 0), 0);
    assert_in_range(resident_bytes(), 1, before - freed / 2);
    assert_int_equal(pool->spare_count, MAX_SPARE_PAGES);

    assert_continues(session, text, 0, TOTAL, first);
    assert_int_equal(pool->count, PAGES + 1);
    quern_sequence_free(other.sequence);
    session_end(session);
    test_free(first);
    quern_model_free(wide);
}

static void keeping_a_prefix_leaves_a_fork_alone(UNUSED_STATE) {
    quern_token other[LENGTH];
    memcpy(other, tokens, sizeof other);
    other[70] ^= 1;
    logit_row *other_expected = logits_alone(model, (quern_context_options){0}, other, LENGTH);
    struct session source = start_with(150), fork = fork_of(source);
    assert_int_equal(quern_sequence_keep_prefix(fork.sequence, tokens, LENGTH), 150);
    assert_int_equal(quern_sequence_keep_prefix(fork.sequence, tokens, 140), 140);
    assert_int_equal(quern_sequence_keep_prefix(fork.sequence, other, LENGTH), 70);
    assert_continues(fork, other, 70, LENGTH, other_expected);
    assert_continues(source, tokens, 150, LENGTH, expected);
    size_t count;
    assert_memory_equal(quern_sequence_tokens(fork.sequence, &count), other, sizeof other);
    quern_sequence_free(fork.sequence);
    session_end(source);
    test_free(other_expected);
}

static void a_failed_step_changes_nothing(UNUSED_STATE) {
    struct session good = start_with(70), bad = fork_of(good), stranger = start_with(1);
    quern_token poisoned[100];
    fill_tokens(poisoned, COUNT_OF(poisoned), 3);
    poisoned[1] = TINY_EOS;
    const struct {
        quern_input input;
        const char *cause;
    } failures[] = {
        {{bad.sequence, tokens, LENGTH - 69, 1}, "201 tokens exceeds the available context size"},
        {{bad.sequence, (quern_token[]){1, TINY_VOCABULARY}, 2, 1}, "token 259 is outside"},
        {{bad.sequence, (quern_token[]){QUERN_NO_TOKEN}, 1, 1}, "token -1 is outside"},
        {{bad.sequence, tokens, 1, 2}, "cannot give 2 rows"},
        {{good.sequence, tokens, 1, 1}, "twice"},
        {{stranger.sequence, tokens, 1, 1}, "does not belong"},
        {{NULL, tokens, 1, 1}, "does not belong"},
        {{bad.sequence, poisoned, COUNT_OF(poisoned), 1}, "not finite"}};
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        const quern_input inputs[] = {{good.sequence, tokens, 80, 1}, failures[i].input};
        assert_false(quern_step(good.context, inputs, COUNT_OF(inputs), &error));
        assert_mentions(error.message, failures[i].cause);
        assert_null(quern_logits(good.context, 0));
        assert_int_equal(length_of(good.sequence), 70);
        assert_int_equal(length_of(bad.sequence), 70);
        assert_in_range(pages_in_use(good.context), 2, 3);
    }
    /* The pages that these now write to are full of NaN from the last failure. */
    for (size_t i = 70; i < LENGTH; i++)
        assert_continues(bad, tokens, i, i + 1, expected);
    assert_continues(good, tokens, 70, LENGTH, expected);
    quern_sequence_free(bad.sequence);
    session_end(good);
    session_end(stranger);
}

static void an_empty_step_succeeds(UNUSED_STATE) {
    struct session session = start_with(1);
    assert_ok(quern_step(session.context, NULL, 0, &error));
    assert_null(quern_logits(session.context, 0));
    session_end(session);
}

static void wrong_options_are_named(UNUSED_STATE) {
    assert_null(quern_context_new(model, &(quern_context_options){.context = -1}, &error));
    assert_mentions(error.message, "negative");
    assert_null(quern_context_new(model, &(quern_context_options){.value_type = "q4_0"}, &error));
    assert_mentions(error.message, "'q4_0'");
}

static int set_up(UNUSED_STATE) {
    model = model_with_a_bad_token(odd_recipe());
    fill_tokens(tokens, LENGTH, 1);
    expected = logits_alone(model, (quern_context_options){0}, tokens, LENGTH);
    return 0;
}

static int tear_down(UNUSED_STATE) {
    test_free(expected);
    quern_model_free(model);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fork_and_its_source_go_their_own_ways),
        cmocka_unit_test(pages_are_shared_until_written_and_then_reused),
        cmocka_unit_test(freed_pages_return_to_the_system_and_serve_again),
        cmocka_unit_test(keeping_a_prefix_leaves_a_fork_alone),
        cmocka_unit_test(a_failed_step_changes_nothing),
        cmocka_unit_test(an_empty_step_succeeds),
        cmocka_unit_test(wrong_options_are_named)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
