/* Sequences that hold more than token ids: media spans, a salt, and RoPE positions of their own. */
#include "engine/scheduler/prefix_cache.h"
#include "tiny_kinds.h"

enum { COUNT = 100, FIRST = 60, SPAN = 12, WIDTH = 32 };

static quern_token tokens[COUNT];
static float rows[SPAN][WIDTH];
static quern_model *model;

static const struct recipe plain = {"llama", WIDTH, 32, 2, 1, 16, .types = float_types};

/* The span's tokens become placeholders, and its rows their embeddings. */
static struct session begin(struct recipe recipe, int32_t micro_batch, logit_row **as_text) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    model = model_load(checkpoint, &(quern_model_options){.threads = 1}, &error);
    assert_ok(model);
    fill_tokens(tokens, COUNT, 1);
    if (as_text)
        *as_text = logits_alone(model, tiny_options(recipe, 0), tokens, COUNT);
    for (size_t i = 0; i < SPAN; i++) {
        assert_ok(
            tensor_read_floats(checkpoint->tensors, (size_t)tokens[FIRST + i], 1, rows[i], &error));
        tokens[FIRST + i] = 0;
    }
    checkpoint_free(checkpoint);
    return session_start(model, tiny_options(recipe, micro_batch));
}

static void finish(struct session session) {
    session_end(session);
    model_free(model);
}

static struct media_span image(size_t digest, size_t columns) {
    return (struct media_span){.first = FIRST,
                               .count = SPAN,
                               .columns = columns,
                               .digest = {(uint8_t)digest},
                               .rows = *rows};
}

static struct sequence_content holding(const struct media_span *span, size_t count) {
    return (struct sequence_content){
        .tokens = tokens, .count = count, .spans = span, .span_count = 1};
}

static void a_span_s_rows_replace_embeddings(void **state) {
    logit_row *expected;
    struct session session = begin(recipe_of(state), 7, &expected);
    const struct media_span span = image(1, 0);
    assert_ok(sequence_follow(session.sequence, holding(&span, COUNT), &error));
    assert_continues(session, tokens, 0, FIRST + 5, expected);
    struct session fork = fork_of(session);
    assert_continues(fork, tokens, FIRST + 5, COUNT, expected);
    quern_sequence_free(fork.sequence);
    test_free(expected);
    finish(session);
}

static void a_failed_step_forgets_the_spans_that_it_went_back_over(UNUSED_STATE) {
    struct session session = begin(delta_nets, 0, NULL);
    const struct media_span span = image(1, 0);
    assert_ok(sequence_follow(session.sequence, holding(&span, COUNT), &error));
    rows[0][0] = NAN;
    assert_false(feed(session, tokens, COUNT));
    assert_ok(feed(session, tokens, COUNT));
    finish(session);
}

/* How far the last logits move when two of the span's rows change places. */
static float effect_of_order(struct session session, size_t columns) {
    logit_row logits[2];
    for (size_t turn = 0; turn < 2; turn++) {
        const struct media_span span = image(turn, columns);
        assert_ok(sequence_follow(session.sequence, holding(&span, 0), &error) &&
                  feed(session, tokens, FIRST + SPAN + 1));
        memcpy(logits[turn], quern_logits(session.context, FIRST + SPAN), sizeof *logits);
        for (size_t i = 0; i < WIDTH; i++) {
            float first = rows[0][i];
            rows[0][i] = rows[SPAN - 1][i];
            rows[SPAN - 1][i] = first;
        }
    }
    float distance = 0;
    for (size_t i = 0; i < TINY_VOCABULARY; i++)
        distance = fmaxf(distance, fabsf(logits[0][i] - logits[1][i]));
    return distance;
}

/* One layer of attention tells earlier tokens apart only by their RoPE positions, and plain
 * RoPE gives a grid's tokens one position. */
static void tokens_at_one_position_have_no_order(UNUSED_STATE) {
    struct recipe recipe = plain;
    recipe.keys[0] = (struct tiny_key){"block_count", 1};
    /* Integer weights of the softmax are rounded by the page, and so depend on the order. */
    recipe.cache_type = "f32";
    struct session session = begin(recipe, 0, NULL);
    assert_true(1000 * effect_of_order(session, SPAN) < effect_of_order(session, 0));
    finish(session);
}

static void text_resumes_after_a_span_s_positions(UNUSED_STATE) {
    const struct media_span spans[] = {{.first = 2, .count = 6, .columns = 3},
                                       {.first = 9, .count = 2, .columns = 1},
                                       {.first = 12, .count = 2}};
    const struct sequence_content content = {.spans = spans, .span_count = COUNT_OF(spans)};
    const size_t times[] = {0, 1, 2, 2, 2, 2, 2, 2, 5, 6, 6, 8, 9, 10, 11};
    const size_t heights[] = {0, 1, 2, 2, 2, 3, 3, 3, 5, 6, 7, 8, 9, 10, 11};
    const size_t widths[] = {0, 1, 2, 3, 4, 2, 3, 4, 5, 6, 6, 8, 9, 10, 11};
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        assert_int_equal(rope_position(content, i).time, times[i]);
        assert_int_equal(rope_position(content, i).height, heights[i]);
        assert_int_equal(rope_position(content, i).width, widths[i]);
    }
}

static size_t reused(struct prefix_cache *cache, struct sequence_content prompt) {
    quern_sequence *sequence = prefix_cache_start(cache, NULL, prompt, &error);
    assert_ok(sequence);
    size_t count = length_of(sequence);
    quern_sequence_free(sequence);
    return count;
}

static void a_prefix_is_shared_only_with_the_same_media_and_salt(UNUSED_STATE) {
    struct session session = begin(plain, 0, NULL);
    const struct media_span own = image(1, 4), other = image(2, 4), wider = image(1, 6);
    struct prefix_cache cache = {.context = session.context, .max = 4, .max_tokens = TINY_CONTEXT};
    assert_ok(prefix_cache_open(&cache, NULL, &error) &&
              sequence_follow(session.sequence, holding(&own, COUNT), &error) &&
              feed(session, tokens, COUNT));
    prefix_cache_keep(&cache, fork_of(session).sequence);

    assert_int_equal(reused(&cache, holding(&own, COUNT)), COUNT);
    assert_int_equal(reused(&cache, holding(&own, FIRST + SPAN)), FIRST + SPAN);
    assert_int_equal(reused(&cache, holding(&own, FIRST + SPAN - 1)), FIRST);
    assert_int_equal(reused(&cache, holding(&other, COUNT)), FIRST);
    assert_int_equal(reused(&cache, holding(&wider, COUNT)), FIRST);
    assert_int_equal(reused(&cache, text_content(tokens, COUNT)), FIRST);
    struct sequence_content adapted = holding(&own, COUNT);
    adapted.salt = 5;
    assert_int_equal(reused(&cache, adapted), 0);
    prefix_cache_close(&cache);
    finish(session);
}

static void a_state_with_images_is_not_saved_without_a_projector(UNUSED_STATE) {
    struct session session = begin(plain, 0, NULL);
    const struct media_span span = image(1, 0);
    assert_ok(sequence_follow(session.sequence, holding(&span, COUNT), &error) &&
              feed(session, tokens, COUNT));
    assert_false(quern_sequence_save(session.sequence, "never.state", &error));
    assert_mentions(error.message, "reads only text");
    finish(session);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_KIND(a_span_s_rows_replace_embeddings, plain),
        WITH_KIND(a_span_s_rows_replace_embeddings, delta_nets),
        WITH_KIND(a_span_s_rows_replace_embeddings, learned_positions),
        cmocka_unit_test(a_failed_step_forgets_the_spans_that_it_went_back_over),
        cmocka_unit_test(tokens_at_one_position_have_no_order),
        cmocka_unit_test(text_resumes_after_a_span_s_positions),
        cmocka_unit_test(a_prefix_is_shared_only_with_the_same_media_and_salt),
        cmocka_unit_test(a_state_with_images_is_not_saved_without_a_projector)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
