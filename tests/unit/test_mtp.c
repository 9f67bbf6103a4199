/* An MTP head's logits depend only on the text, however its sequence came by that text. Other tests
 * compare them with references. */
#include "drafted_models.h"
#include "engine/mtp/track.h"
#include "engine/speculative/draft_mtp.h"

enum { TOTAL = 200 };

static struct session session_with_head(quern_model *model, int32_t micro_batch) {
    struct session session =
        session_start(model, (quern_context_options){.micro_batch = micro_batch});
    assert_ok(mtp_feed_join(session.context, &error));
    return session;
}

/* The head's logits for what follows the first `count` tokens. The sequence lacks the last. */
static const float *predicted(struct session session, const quern_token *tokens, size_t count,
                              struct shortlist shortlist) {
    float row[32];
    assert_true(mtp_track_reaches(session.sequence, count));
    assert_ok(mtp_track_predict(session.sequence, tokens, count, shortlist, row, &error));
    return quern_logits(session.context->mtp.head, 0);
}

static void predict_each(quern_model *model, const quern_token *tokens, logit_row *rows) {
    struct session session = session_with_head(model, 0);
    for (size_t count = 2; count <= TOTAL; count++) {
        assert_ok(feed(session, tokens + count - 2, 1));
        memcpy(rows[count], predicted(session, tokens, count, (struct shortlist){0}), sizeof *rows);
    }
    session_end(session);
}

static quern_token text[TOTAL];
static logit_row expected[TOTAL + 1];

static quern_model *prepare(int32_t threads) {
    quern_model *model = model_with_head(threads);
    fill_tokens(text, TOTAL, 1);
    predict_each(model, text, expected);
    return model;
}

static void assert_predicts(struct session session, size_t count) {
    size_t first = length_of(session.sequence);
    assert_ok(feed(session, text + first, count - 1 - first));
    assert_true(same_bits(predicted(session, text, count, (struct shortlist){0}), expected[count]));
}

static void a_head_reads_any_batches_alike(UNUSED_STATE) {
    quern_model *model = prepare(1);
    static const int32_t micro_batches[] = {1, 7, MAX_UNREAD_ROWS, MAX_UNREAD_ROWS + 1, 150};
    for (size_t i = 0; i < COUNT_OF(micro_batches); i++) {
        struct session session = session_with_head(model, micro_batches[i]);
        assert_predicts(session, TOTAL - 10);
        assert_predicts(session, TOTAL);
        session_end(session);
    }
    quern_model_free(model);
}

static void a_fork_has_what_the_head_knew(UNUSED_STATE) {
    quern_model *model = prepare(1);
    struct session session = session_with_head(model, 40);
    assert_ok(feed(session, text, 100));
    struct session fork = fork_of(session);
    assert_ok(feed(session, text, 90));
    assert_predicts(fork, TOTAL);
    quern_sequence_free(fork.sequence);
    session_end(session);
    quern_model_free(model);
}

/* Takes a step whose last `drafts` tokens are tentative, of which only the first `right` are the
 * text's. */
static void step_with_drafts(struct session session, size_t drafts, size_t right) {
    quern_token tokens[1 + QUERN_MAX_DRAFT];
    for (size_t i = 0; i <= drafts; i++)
        tokens[i] = i <= right ? text[length_of(session.sequence) + i] : TINY_EOS;
    session.sequence->tentative.wanted = drafts;
    assert_ok(feed(session, tokens, 1 + drafts));
}

/* With more threads than value heads, they share a head's channels. */
static void rejected_drafts_leave_no_trace_in_the_model_or_its_head(UNUSED_STATE) {
    for (int32_t threads = 1; threads <= 9; threads += 8) {
        quern_model *model = prepare(threads);
        logit_row *plain = logits_alone(model, (quern_context_options){0}, text, TOTAL);
        struct session session = session_with_head(model, 0);
        for (size_t right = 0; right <= 6; right++) {
            size_t count = length_of(session.sequence) + 1 + right;
            step_with_drafts(session, 6, right);
            sequence_rewind(session.sequence, count);
            assert_predicts(session, count + 1);
            assert_continues(session, text, count, count + 2, plain);
        }
        test_free(plain);
        session_end(session);
        quern_model_free(model);
    }
}

static void tentative_tokens_outlast_a_fork_and_another_sequence_s_step(UNUSED_STATE) {
    quern_model *model = prepare(1);
    logit_row *plain = logits_alone(model, (quern_context_options){0}, text, TOTAL);
    struct session session = session_with_head(model, 0);
    step_with_drafts(session, 4, 4);
    struct session fork = fork_of(session);
    step_with_drafts(session, 3, 3);
    step_with_drafts(fork, 5, 5);
    assert_continues(session, text, 9, 12, plain);
    assert_continues(fork, text, 11, 12, plain);
    test_free(plain);
    quern_sequence_free(fork.sequence);
    session_end(session);
    quern_model_free(model);
}

static void a_head_starts_late_on_a_sequence_that_it_has_not_followed(UNUSED_STATE) {
    quern_model *model = prepare(1);
    struct session session = session_start(model, (quern_context_options){0});
    assert_ok(feed(session, text, 100) && mtp_feed_join(session.context, &error));
    assert_false(mtp_track_reaches(session.sequence, 101));
    assert_ok(feed(session, text + 100, 20));
    assert_non_null(predicted(session, text, 121, (struct shortlist){0}));
    assert_int_equal(length_of(session.sequence->mtp.sequence), 20);
    session_end(session);
    quern_model_free(model);
}

static void a_shortlist_has_the_same_logits_and_computes_no_others(UNUSED_STATE) {
    quern_model *model = prepare(3);
    struct session session = session_with_head(model, 0);
    uint32_t bands[] = {0, 1, 2, 5, TINY_VOCABULARY / SHORTLIST_ROWS};
    assert_ok(feed(session, text, TOTAL - 1));
    const float *logits = predicted(session, text, TOTAL,
                                    (struct shortlist){.bands = bands, .count = COUNT_OF(bands)});
    logit_row listed = {0};
    for (size_t i = 0; i < COUNT_OF(bands); i++)
        for (size_t token = bands[i] * SHORTLIST_ROWS;
             token < min_size((bands[i] + 1) * SHORTLIST_ROWS, TINY_VOCABULARY); token++)
            listed[token] = expected[TOTAL][token];
    assert_true(same_bits(logits, listed));
    session_end(session);
    quern_model_free(model);
}

/* All of a tiny vocabulary would be common, so here only its first band is. */
static void a_shortlist_has_the_common_tokens_and_only_its_own_reply_s(UNUSED_STATE) {
    quern_model *model = model_with_head(1);
    struct session session = session_start(model, (quern_context_options){0});
    struct mtp_drafter drafter = {0};
    assert_ok(mtp_drafter_open(&drafter, session.context, &error));
    memset(drafter.is_common + 1, 0, (drafter.band_count - 1) * sizeof(bool));
    const quern_token rare[] = {3 * SHORTLIST_ROWS + 5, TINY_VOCABULARY - 2, SHORTLIST_ROWS};
    for (size_t i = 0; i < COUNT_OF(rare); i++) {
        struct mtp_draft draft = {0};
        struct draft_chain chain = {.tokens = (quern_token[]){1, rare[i], 2}, .count = 3};
        sequence_rewind(session.sequence, 0);
        assert_ok(feed(session, chain.tokens, chain.count - 1) &&
                  mtp_drafter_predict(&drafter, &draft, session.sequence, &chain, &error));
        double total = 0;
        for (size_t token = 0; token < TINY_VOCABULARY; token++) {
            size_t band = token / SHORTLIST_ROWS;
            assert_int_equal(chain.logits[token] > -INFINITY,
                             !band || band == (size_t)rare[i] / SHORTLIST_ROWS);
            total += exp(chain.logits[token] - chain.log_total);
        }
        assert_true(fabs(total - 1) < 1e-5);
        free(draft.is_listed);
    }
    mtp_drafter_close(&drafter);
    session_end(session);
    quern_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_head_reads_any_batches_alike),
        cmocka_unit_test(a_fork_has_what_the_head_knew),
        cmocka_unit_test(rejected_drafts_leave_no_trace_in_the_model_or_its_head),
        cmocka_unit_test(tentative_tokens_outlast_a_fork_and_another_sequence_s_step),
        cmocka_unit_test(a_head_starts_late_on_a_sequence_that_it_has_not_followed),
        cmocka_unit_test(a_shortlist_has_the_same_logits_and_computes_no_others),
        cmocka_unit_test(a_shortlist_has_the_common_tokens_and_only_its_own_reply_s),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
