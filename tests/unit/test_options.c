/* A program made for a later version, as this library sees it: with a reserved word that is set. */
#include "engine/pipeline/message.h"
#include "quern_reply.h"
#include "quern_scheduler.h"
#include "tiny_model.h"

static quern_model *model;
static struct session session;

static void assert_refused(bool succeeded, const char *type) {
    assert_false(succeeded);
    assert_non_null(strstr(error.message, type));
    assert_non_null(strstr(error.message, "needs a newer libquern"));
    error.message[0] = '\0';
}

static void try_models(size_t word) {
    quern_model_options options = {0};
    options.reserved[word % COUNT_OF(options.reserved)] = 1;
    assert_refused(quern_model_open("./absent", &options, &error), "quern_model_options");
    assert_refused(quern_tokenizer_open("./absent", &options, &error), "quern_model_options");
    quern_ranks worker = {.ring = &(struct ring){.rank = 1, .size = 2}};
    assert_refused(quern_ranks_work(&worker, NULL, &options, &error), "quern_model_options");

    quern_ranks_options ranks = {0};
    ranks.reserved[word] = 1;
    assert_refused(quern_ranks_join(&ranks, &error), "quern_ranks_options");
}

static void try_replies(size_t word) {
    quern_context_options context = {0};
    quern_sampler_options sampling = {0};
    quern_draft_options draft = {0};
    quern_reply_options reply = {0};
    context.reserved[word] = sampling.reserved[word % COUNT_OF(sampling.reserved)] = (uint64_t)1
                                                                                     << 63;
    draft.reserved[word % COUNT_OF(draft.reserved)] =
        reply.reserved[word % COUNT_OF(reply.reserved)] = 1;
    assert_refused(quern_context_new(model, &context, &error), "quern_context_options");
    assert_refused(quern_sampler_new(model, &sampling, &error), "quern_sampler_options");
    assert_refused(quern_drafter_new(session.context, &draft, &error), "quern_draft_options");
    assert_refused(quern_reply_new(quern_model_tokenizer(model), &reply, &error),
                   "quern_reply_options");
}

static void try_schedulers(size_t word) {
    quern_scheduler_options outer = {0}, inner = {0};
    outer.reserved[word] = inner.draft.reserved[word % COUNT_OF(inner.draft.reserved)] = 1;
    assert_refused(quern_scheduler_new(session.context, &outer, &error), "quern_scheduler_options");
    assert_refused(quern_scheduler_new(session.context, &inner, &error), "quern_draft_options");

    quern_scheduler *scheduler = quern_scheduler_new(session.context, NULL, &error);
    assert_non_null(scheduler);
    quern_request request = {.prompt = &(quern_token){1}, .count = 1}, sampled = request;
    request.reserved[word % COUNT_OF(request.reserved)] = 1;
    sampled.sampling.reserved[word % COUNT_OF(sampled.sampling.reserved)] = 1;
    assert_refused(quern_job_generate(scheduler, &request, &error), "quern_request");
    assert_refused(quern_job_generate(scheduler, &sampled, &error), "quern_sampler_options");
    quern_scheduler_free(scheduler);
}

static void later_options_are_refused(UNUSED_STATE) {
    for (size_t word = 0; word < COUNT_OF((quern_ranks_options){0}.reserved); word++) {
        try_models(word);
        try_replies(word);
        try_schedulers(word);
    }
}

static void later_results_are_zero(UNUSED_STATE) {
    const uint64_t zeros[16] = {0};
    quern_scheduler *scheduler = quern_scheduler_new(session.context, NULL, &error);
    assert_non_null(scheduler);
    quern_request request = {.prompt = &(quern_token){1}, .count = 1, .max_tokens = 1};
    quern_job *job = quern_job_generate(scheduler, &request, &error);
    assert_non_null(job);
    quern_event event = quern_job_next(job, INT32_MAX, &error);
    quern_scheduler_status status = quern_scheduler_describe(scheduler);
    assert_int_equal(event.kind, QUERN_EVENT_TOKEN);
    assert_memory_equal(event.reserved, zeros, sizeof event.reserved);
    assert_memory_equal(status.reserved, zeros, sizeof status.reserved);
    assert_memory_equal(quern_model_describe(model)->reserved, zeros, sizeof model->info.reserved);
    quern_job_free(job);
    quern_scheduler_free(scheduler);
}

static void a_reply_needs_no_options(UNUSED_STATE) {
    quern_reply *reply = quern_reply_new(quern_model_tokenizer(model), NULL, &error);
    assert_non_null(reply);
    assert_null(quern_reply_grammar(reply));
    quern_reply_free(reply);
}

static int set_up(UNUSED_STATE) {
    model = tiny_model(odd_recipe(), (quern_model_options){.threads = 1});
    session = session_start(model, (quern_context_options){0});
    return 0;
}

static int tear_down(UNUSED_STATE) {
    session_end(session);
    quern_model_free(model);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(later_options_are_refused),
                                       cmocka_unit_test(later_results_are_zero),
                                       cmocka_unit_test(a_reply_needs_no_options)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
