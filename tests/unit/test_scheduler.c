/* A job's tokens are those of a plain loop, whatever else the scheduler has to do. */
#include "backend/cpu/softmax.h"
#include "base/bytes.h"
#include "drafted_models.h"
#include "quern_scheduler.h"

#include <glob.h>
#include <pthread.h>
#include <sys/stat.h>

enum { PROMPT = 230, REPLY = 24, CROWD = 8, PATIENCE_MS = 60000 };

struct service {
    quern_model *model;
    quern_context *context;
    quern_scheduler *scheduler;
};

static int warnings;

static void count_warning(void *user, const char *message) {
    (void)user, (void)message;
    warnings++;
}

/* While a test holds it, no step ends, so that jobs are sure to overlap. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void pass_gate(void *user, int32_t layer, const float *rows, size_t count, size_t width) {
    (void)user, (void)layer, (void)rows, (void)count, (void)width;
    pthread_mutex_lock(&gate);
    pthread_mutex_unlock(&gate);
}

static struct service serve(quern_model *model, int32_t context, quern_scheduler_options options) {
    struct service service = {.model = model};
    service.context = quern_context_new(
        model,
        &(quern_context_options){.context = context, .micro_batch = 96, .observer = pass_gate},
        &error);
    assert_ok(service.context);
    options.reporter.warning = count_warning;
    service.scheduler = quern_scheduler_new(service.context, &options, &error);
    assert_ok(service.scheduler);
    return service;
}

static void stop(struct service service) {
    quern_scheduler_free(service.scheduler);
    quern_context_free(service.context);
}

/* The prompt, and room for the reply. */
struct text {
    quern_token tokens[PROMPT + REPLY];
};

/* All share their first `common` tokens. */
static struct text prompt_of(size_t common, uint64_t seed) {
    struct text text = {0};
    fill_tokens(text.tokens, common, 1);
    fill_tokens(text.tokens + common, PROMPT - common, seed + 2);
    return text;
}

static quern_request request_for(const struct text *text) {
    return (quern_request){.prompt = text->tokens,
                           .count = PROMPT,
                           .max_tokens = REPLY,
                           .sampling = {.seed = 7, .temperature = 1, .ignore_eos = true}};
}

static struct text plain_loop(quern_model *model, struct text text) {
    struct session session = session_start(model, (quern_context_options){0});
    quern_sampler_options options = request_for(&text).sampling;
    options.reply_start = PROMPT;
    quern_sampler *sampler = quern_sampler_new(model, &options, &error);
    for (size_t done = 0, count = PROMPT; count < PROMPT + REPLY; done = count++) {
        assert_ok(feed(session, text.tokens + done, count - done));
        text.tokens[count] = quern_sample(sampler, quern_logits(session.context, count - done - 1),
                                          text.tokens, count);
    }
    quern_sampler_free(sampler);
    session_end(session);
    return text;
}

static quern_job *submit(struct service service, quern_request request) {
    quern_job *job = quern_job_generate(service.scheduler, &request, &error);
    assert_ok(job);
    return job;
}

static quern_event next(quern_job *job, enum quern_event_kind kind) {
    quern_event event = quern_job_next(job, PATIENCE_MS, &error);
    assert_int_equal(event.kind, kind);
    return event;
}

/* Returns the cached tokens. */
static size_t finish(quern_job *job, const struct text *expected) {
    for (size_t i = PROMPT; i < PROMPT + REPLY; i++)
        assert_int_equal(next(job, QUERN_EVENT_TOKEN).choice.token, expected->tokens[i]);
    size_t cached = next(job, QUERN_EVENT_LIMIT).cached_tokens;
    quern_job_free(job);
    return cached;
}

static size_t ask(struct service service, const struct text *expected) {
    return finish(submit(service, request_for(expected)), expected);
}

static quern_scheduler_status ask_together(quern_model *model, int32_t context,
                                           quern_scheduler_options options,
                                           const struct text texts[CROWD]) {
    struct service service = serve(model, context, options);
    quern_job *jobs[CROWD];
    pthread_mutex_lock(&gate);
    for (size_t i = 0; i < CROWD; i++)
        jobs[i] = submit(service, request_for(&texts[i]));
    pthread_mutex_unlock(&gate);
    for (size_t i = 0; i < CROWD; i++)
        finish(jobs[i], &texts[i]);
    quern_scheduler_status status = quern_scheduler_describe(service.scheduler);
    stop(service);
    return status;
}

static void a_crowd_gets_the_same_tokens_with_room_or_without(void **state) {
    /* Its threads sample the jobs side by side. */
    quern_model *model = tiny_model(recipe_of(state), (quern_model_options){.threads = 2});
    struct text texts[CROWD];
    for (size_t i = 0; i < CROWD; i++)
        texts[i] = plain_loop(model, prompt_of(150, i));
    quern_scheduler_status roomy =
        ask_together(model, CROWD * (PROMPT + REPLY), (quern_scheduler_options){0}, texts);
    assert_int_equal(roomy.generated_tokens, CROWD * REPLY);
    assert_int_equal(roomy.prompt_tokens + roomy.cached_tokens, CROWD * PROMPT);
    assert_in_range(roomy.cached_tokens, (CROWD - 2) * 150, (CROWD - 1) * 150);
    assert_true(roomy.steps < CROWD * REPLY / 2 && !roomy.pauses);
    /* Two prompts fit, but not with their replies. */
    assert_true(
        ask_together(model, 2 * PROMPT + REPLY, (quern_scheduler_options){0}, texts).pauses > 0);
    quern_model_free(model);
}

static void memory_bounds_a_crowd_as_the_context_does(UNUSED_STATE) {
    /* Keys and values of one head of 12 channels, as F16. */
    enum { TOKEN_BYTES = TINY_LAYERS * 2 * 12 * 2, ROOM = CROWD * (PROMPT + REPLY) };
    quern_model *model = one_thread(odd_recipe());
    struct text texts[CROWD];
    for (size_t i = 0; i < CROWD; i++)
        texts[i] = plain_loop(model, prompt_of(0, i));
    quern_scheduler_options options = {.memory_bytes = (uint64_t)2 * ROOM * TOKEN_BYTES};
    assert_true(ask_together(model, ROOM, options, texts).steps < CROWD * REPLY / 2);
    /* With memory for no job, they still run one at a time. */
    options.memory_bytes = (uint64_t)PROMPT / 2 * TOKEN_BYTES;
    assert_true(ask_together(model, ROOM, options, texts).steps >= (uint64_t)CROWD * REPLY);
    quern_model_free(model);
}

enum { LONG_REPLY = 90 };

struct replies {
    quern_choice choices[CROWD][LONG_REPLY][2];
    quern_draft_counts guesses;
    quern_scheduler_status status;
};

static struct replies replies_to(quern_model *model, size_t crowd, int32_t context,
                                 quern_draft_options draft) {
    draft.assume_costs = true;
    struct service service = serve(model, context, (quern_scheduler_options){.draft = draft});
    struct replies replies = {0};
    quern_job *jobs[CROWD];
    pthread_mutex_lock(&gate);
    for (size_t i = 0; i < crowd; i++) {
        struct text text = prompt_of(PROMPT - 8, i);
        jobs[i] = submit(service, (quern_request){.prompt = text.tokens,
                                                  .count = PROMPT,
                                                  .max_tokens = LONG_REPLY,
                                                  repetitive_sampling(i),
                                                  .alternatives = 1});
    }
    pthread_mutex_unlock(&gate);
    for (size_t i = 0; i < crowd; i++) {
        for (size_t j = 0; j < LONG_REPLY; j++) {
            quern_event event = next(jobs[i], QUERN_EVENT_TOKEN);
            replies.choices[i][j][0] = event.choice;
            replies.choices[i][j][1] = event.alternatives[0];
        }
        quern_draft_counts guesses = next(jobs[i], QUERN_EVENT_LIMIT).guesses;
        replies.guesses.drafted += guesses.drafted;
        replies.guesses.accepted += guesses.accepted;
        quern_job_free(jobs[i]);
    }
    replies.status = quern_scheduler_describe(service.scheduler);
    assert_int_equal(replies.status.generated_tokens, crowd * LONG_REPLY);
    assert_int_equal(replies.status.drafted_tokens, replies.guesses.drafted);
    assert_int_equal(replies.status.accepted_tokens, replies.guesses.accepted);
    stop(service);
    return replies;
}

static void drafts_change_no_token_or_probability_even_with_pauses(void **state) {
    quern_model *model = tiny_model(recipe_of(state), (quern_model_options){.threads = 2});
    quern_context *understudy = understudy_of(recipe_of(state));
    struct replies plain =
        replies_to(model, 3, 3 * (PROMPT + LONG_REPLY), (quern_draft_options){0});
    assert_int_equal(plain.guesses.drafted, 0);
    struct replies drafted = replies_to(model, 3, PROMPT + 2 * LONG_REPLY,
                                        (quern_draft_options){true, .context = understudy});
    assert_memory_equal(drafted.choices, plain.choices, sizeof plain.choices);
    assert_some_were_right_and_some_wrong(drafted.guesses);
    assert_true(drafted.status.pauses > 0);
    dismiss(understudy);
    quern_model_free(model);
}

static void a_busy_scheduler_drafts_little(UNUSED_STATE) {
    quern_model *model = one_thread(odd_recipe());
    quern_draft_options ngrams = {.ngrams = true};
    int32_t room = CROWD * (PROMPT + LONG_REPLY);
    assert_true(replies_to(model, 1, room, ngrams).guesses.drafted > LONG_REPLY / 2);
    assert_true(replies_to(model, CROWD, room, ngrams).guesses.drafted < CROWD * LONG_REPLY / 4);
    quern_model_free(model);
}

static void a_prefix_is_reused_from_memory_and_after_a_restart(void **state) {
    void *folder = NULL;
    assert_false(enter_scratch(&folder));
    quern_model *model = one_thread(recipe_of(state));
    struct text text = plain_loop(model, prompt_of(0, 0));
    quern_scheduler_options options = {.cache_folder = "kept", .cache_folder_bytes = 1 << 30};
    struct service service = serve(model, 0, options);
    assert_int_equal(ask(service, &text), 0);
    assert_in_range(ask(service, &text), PROMPT - 16, PROMPT - 1);
    stop(service);
    service = serve(model, 0, options);
    assert_in_range(ask(service, &text), PROMPT - 16, PROMPT - 1);
    stop(service);
    quern_model_free(model);
    assert_false(leave_scratch(&folder));
}

/* The second prompt parts from the first too early for a window, or for the default checkpoint. */
static void a_request_names_its_checkpoint(void **state) {
    enum { BORDER = 20 };
    quern_model *model = one_thread(recipe_of(state));
    struct text first = plain_loop(model, prompt_of(BORDER, 0));
    struct text second = plain_loop(model, prompt_of(BORDER, 1));
    for (uint64_t checkpoint = 0; checkpoint <= BORDER; checkpoint += BORDER) {
        struct service service = serve(model, 0, (quern_scheduler_options){0});
        quern_request request = request_for(&first);
        request.checkpoint = checkpoint;
        finish(submit(service, request), &first);
        assert_int_equal(ask(service, &second), checkpoint);
        request.checkpoint = PROMPT + 1;
        assert_null(quern_job_generate(service.scheduler, &request, &error));
        assert_mentions(error.message, "checkpoint is past the end");
        stop(service);
    }
    quern_model_free(model);
}

static size_t states_in_folder(off_t cut_to) {
    glob_t found;
    size_t count = glob("kept/prefix-*", 0, NULL, &found) ? 0 : found.gl_pathc;
    for (size_t i = 0; cut_to && i < count; i++)
        assert_false(truncate(found.gl_pathv[i], cut_to));
    globfree(&found);
    return count;
}

static void the_folder_keeps_to_its_size_and_survives_damage(UNUSED_STATE) {
    quern_model *model = one_thread(odd_recipe());
    struct text texts[4];
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        texts[i] = plain_loop(model, prompt_of(0, i));
    assert_false(mkdir("kept", 0700));
    write_text("kept/notes.txt", "mine");
    /* A state of this model takes 132 bytes a token. */
    quern_scheduler_options options = {.cache_folder = "kept", .cache_folder_bytes = 80000};
    struct service service = serve(model, 0, options);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        ask(service, &texts[i]);
    stop(service);
    assert_int_equal(states_in_folder(0), 2);

    service = serve(model, 0, options);
    assert_int_equal(ask(service, &texts[3]), PROMPT - 1);
    assert_int_equal(ask(service, &texts[0]), 0);
    states_in_folder(1000);
    warnings = 0;
    assert_int_equal(ask(service, &texts[2]), 0);
    stop(service);
    assert_int_equal(warnings, 1);
    assert_false(access("kept/notes.txt", R_OK));

    options.cache_folder = "kept/notes.txt";
    struct session session = session_start(model, (quern_context_options){0});
    assert_null(quern_scheduler_new(session.context, &options, &error));
    assert_mentions(error.message, "cannot keep prefixes in kept/notes.txt");
    session_end(session);
    quern_model_free(model);
}

static void a_prompt_is_scored_in_full_though_it_is_cached(UNUSED_STATE) {
    quern_model *model = one_thread(odd_recipe());
    struct text text = plain_loop(model, prompt_of(0, 0));
    logit_row *logits = logits_alone(model, (quern_context_options){0}, text.tokens, PROMPT);
    struct service service = serve(model, 0, (quern_scheduler_options){0});
    ask(service, &text);
    quern_job *job = submit(service, (quern_request){.prompt = text.tokens,
                                                     .count = PROMPT,
                                                     .score_prompt = true,
                                                     .alternatives = 2});
    for (size_t i = 1; i < PROMPT; i++) {
        float largest;
        double total = log_sum_exp(logits[i - 1], TINY_VOCABULARY, &largest);
        quern_event event = next(job, QUERN_EVENT_PROMPT_TOKEN);
        assert_int_equal(event.choice.token, text.tokens[i]);
        assert_true(event.choice.logprob == (float)(logits[i - 1][text.tokens[i]] - total));
        assert_true(logits[i - 1][event.alternatives[0].token] == largest);
        assert_true(event.alternatives[1].logprob < event.alternatives[0].logprob);
    }
    next(job, QUERN_EVENT_LIMIT);
    quern_job_free(job);
    stop(service);
    test_free(logits);
    quern_model_free(model);
}

static void a_job_that_overflows_fails_alone(void **state) {
    struct recipe recipe = recipe_of(state);
    recipe.types = odd_recipe().types;
    quern_model *model = model_with_a_bad_token(recipe);
    struct text good = plain_loop(model, prompt_of(0, 0)), bad = prompt_of(0, 1);
    bad.tokens[PROMPT - 1] = TINY_EOS;
    struct service service = serve(model, 0, (quern_scheduler_options){0});
    pthread_mutex_lock(&gate);
    quern_job *first = submit(service, request_for(&good));
    quern_job *failing = submit(service, request_for(&bad));
    quern_job *last = submit(service, request_for(&good));
    pthread_mutex_unlock(&gate);
    next(failing, QUERN_EVENT_FAILURE);
    assert_mentions(error.message, "not finite");
    quern_job_free(failing);
    finish(first, &good);
    finish(last, &good);
    stop(service);
    quern_model_free(model);
}

static void abandoned_jobs_give_way(UNUSED_STATE) {
    quern_model *model = one_thread(odd_recipe());
    struct text text = plain_loop(model, prompt_of(0, 0));
    struct service service = serve(model, 1 << 20, (quern_scheduler_options){.parallel = 1});
    quern_request endless = request_for(&text);
    endless.max_tokens = SIZE_MAX;
    quern_job *running = submit(service, endless), *queued = submit(service, endless);
    quern_job *wanted = submit(service, request_for(&text));
    next(running, QUERN_EVENT_TOKEN);
    assert_int_equal(quern_job_next(wanted, 1, &error).kind, QUERN_EVENT_NONE);
    quern_job_free(queued);
    quern_job_free(running);
    finish(wanted, &text);
    stop(service);
    quern_model_free(model);
}

static void limits_are_checked_at_admission(UNUSED_STATE) {
    quern_model *model = one_thread(odd_recipe());
    struct text text = prompt_of(0, 0);
    struct service service = serve(model, PROMPT - 1, (quern_scheduler_options){0});
    quern_request request = request_for(&text);
    assert_null(quern_job_generate(service.scheduler, &request, &error));
    assert_mentions(error.message, "exceeds the available context size");
    request.count = PROMPT - 2;
    quern_job *job = submit(service, request);
    next(job, QUERN_EVENT_TOKEN);
    next(job, QUERN_EVENT_LIMIT);
    quern_job_free(job);
    text.tokens[3] = TINY_VOCABULARY;
    assert_null(quern_job_generate(service.scheduler, &request, &error));
    assert_mentions(error.message, "outside the model's vocabulary");
    stop(service);
    quern_model_free(model);
}

static void embeddings_share_the_model_with_generation(UNUSED_STATE) {
    enum { TEXTS = 5, WIDTH = 36 };
    quern_model *model = one_thread(odd_recipe());
    struct text text = plain_loop(model, prompt_of(0, 0));
    quern_text texts[TEXTS];
    for (size_t i = 0; i < TEXTS; i++)
        texts[i] = (quern_text){text.tokens + i, 20 + 30 * i, 0};
    float expected[TEXTS * WIDTH];
    struct session session = session_start(model, (quern_context_options){0});
    assert_ok(quern_embed(session.context, texts, TEXTS, QUERN_POOLING_MEAN, expected, &error));
    session_end(session);

    struct service service = serve(model, 0, (quern_scheduler_options){0});
    quern_job *generating = submit(service, request_for(&text));
    quern_job *job = quern_job_embed(service.scheduler, texts, TEXTS, QUERN_POOLING_MEAN, &error);
    assert_memory_equal(next(job, QUERN_EVENT_END).embeddings, expected, sizeof expected);
    quern_job_free(job);
    finish(generating, &text);
    assert_null(quern_job_embed(service.scheduler, texts, TEXTS, QUERN_POOLING_RANK, &error));
    assert_mentions(error.message, "cannot rank");
    stop(service);
    quern_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_EACH_KIND(a_crowd_gets_the_same_tokens_with_room_or_without),
        cmocka_unit_test(memory_bounds_a_crowd_as_the_context_does),
        WITH_KIND(drafts_change_no_token_or_probability_even_with_pauses, learned_positions),
        WITH_KIND(drafts_change_no_token_or_probability_even_with_pauses, delta_nets),
        WITH_KIND(drafts_change_no_token_or_probability_even_with_pauses, mixed_windows),
        cmocka_unit_test(a_busy_scheduler_drafts_little),
        WITH_EACH_KIND(a_prefix_is_reused_from_memory_and_after_a_restart),
        WITH_KIND(a_request_names_its_checkpoint, delta_nets),
        WITH_KIND(a_request_names_its_checkpoint, mixed_windows),
        SCRATCH_TEST(the_folder_keeps_to_its_size_and_survives_damage),
        cmocka_unit_test(a_prompt_is_scored_in_full_though_it_is_cached),
        WITH_KIND(a_job_that_overflows_fails_alone, delta_nets),
        WITH_KIND(a_job_that_overflows_fails_alone, mixed_windows),
        cmocka_unit_test(abandoned_jobs_give_way),
        cmocka_unit_test(limits_are_checked_at_admission),
        cmocka_unit_test(embeddings_share_the_model_with_generation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
