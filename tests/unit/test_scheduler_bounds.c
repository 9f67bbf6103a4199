/* What one job may cost the others, counted in steps and bytes. Most tests take the rounds of a
 * group that has no thread, so every count is exact. */
#include "drafted_models.h"
#include "engine/scheduler/scheduler.h"
#include "engine/scheduler/slots.h"
#include "engine/scheduler/state.h"

enum { CHUNK = 64, LONG_PROMPT = 2100, SHORT_PROMPT = 30, REPLY = 20, CONTEXT = 4096 };

static struct scheduler_group group;
static quern_token tokens[LONG_PROMPT];

struct member {
    quern_model *model;
    quern_context *context;
    quern_scheduler *scheduler;
};

/* With a handler, a job waits for memory in place of passing the limit. */
static bool ignore_shortage(void *user, const quern_scheduler *scheduler, enum shortage shortage) {
    (void)user, (void)scheduler, (void)shortage;
    return false;
}

static void open_group(uint64_t bytes) {
    group = (struct scheduler_group){.budget.figures.limit = bytes, .on_shortage = ignore_shortage};
}

static struct member join_with(quern_model *model, quern_draft_options draft) {
    struct member member = {.model = model};
    member.context = quern_context_new(
        member.model, &(quern_context_options){.context = CONTEXT, .micro_batch = CHUNK}, &error);
    assert_ok(member.context);
    member.scheduler =
        scheduler_new(member.context, &(quern_scheduler_options){.draft = draft},
                      (struct scheduler_setting){.group = &group, .keeps_slots = true}, &error);
    assert_ok(member.scheduler);
    return member;
}

static struct member join(struct recipe recipe) {
    return join_with(one_thread(recipe), (quern_draft_options){0});
}

static void leave(struct member member) {
    quern_scheduler_free(member.scheduler);
    quern_context_free(member.context);
    quern_model_free(member.model);
}

static void close_group(struct member last) {
    leave(last);
    assert_int_equal(budget_describe(&group.budget).used, 0);
    group_stop(&group);
}

static quern_request request_for(size_t count, uint64_t text, size_t max_tokens) {
    fill_tokens(tokens, count, text);
    return (quern_request){.prompt = tokens,
                           .count = count,
                           .max_tokens = max_tokens,
                           .sampling = {.seed = 7, .temperature = 1, .ignore_eos = true}};
}

static quern_job *submit(struct member member, quern_request request) {
    quern_job *job = quern_job_generate(member.scheduler, &request, &error);
    assert_ok(job);
    return job;
}

static size_t replied(const quern_job *job) {
    return job->count - job->prompt_count;
}

/* Whatever the round did, the budget has counted it. */
static void take_round(struct member member) {
    scheduler_round(member.scheduler);
    struct budget_figures figures = budget_describe(&group.budget);
    uint64_t held = 0;
    for (const quern_scheduler *other = group.members; other; other = other->next)
        held += context_footprint(other->context);
    assert_true(held <= figures.used && figures.peak <= figures.limit);
}

/* Returns how many tokens of its prompt were cached. */
static size_t finish(struct member member, quern_job *job) {
    for (size_t rounds = 0; !job->end; rounds++) {
        assert_true(rounds < CONTEXT);
        take_round(member);
    }
    assert_int_equal(job->end, QUERN_EVENT_LIMIT);
    size_t cached = job->cached_tokens;
    quern_job_free(job);
    take_round(member);
    return cached;
}

static void a_short_prompt_passes_long_ones_which_still_advance(void **state) {
    open_group(UINT64_MAX);
    struct member member = join(recipe_of(state));
    quern_job *first = submit(member, request_for(LONG_PROMPT, 1, 1));
    quern_job *second = submit(member, request_for(LONG_PROMPT / 2, 2, 1));
    /* This one waits for the context, and must not keep the short one waiting too. */
    quern_job *third = submit(member, request_for(LONG_PROMPT, 3, 1));
    take_round(member);
    quern_job *brief = submit(member, request_for(SHORT_PROMPT, 4, REPLY));
    for (size_t steps = 1; !brief->end; steps++) {
        size_t before = first->sequence->count;
        take_round(member);
        assert_true(first->sequence->count > before);
        assert_true(steps < 4 || replied(brief) > steps - 4);
    }
    assert_true(first->sequence->count < LONG_PROMPT / 2 && !third->has_started);
    quern_job_free(first);
    quern_job_free(second);
    quern_job_free(third);
    quern_job_free(brief);
    close_group(member);
}

static void choices_on_one_prompt_run_together(void **state) {
    enum { CHOICES = 8, TAIL = 16 };
    open_group(UINT64_MAX);
    struct member member = join(recipe_of(state));
    quern_job *jobs[CHOICES];
    for (size_t i = 0; i < CHOICES; i++) {
        quern_request request = request_for(LONG_PROMPT, 1, REPLY);
        request.sampling.seed = i;
        jobs[i] = submit(member, request);
    }
    for (size_t i = 0; i < CHOICES; i++)
        finish(member, jobs[i]);
    quern_scheduler_status status = quern_scheduler_describe(member.scheduler);
    assert_int_equal(status.pauses, 0);
    assert_true(status.prompt_tokens <= LONG_PROMPT + (CHOICES - 1) * TAIL);
    /* One by one, the replies alone would take 160. */
    assert_true(status.steps <= LONG_PROMPT / CHUNK + 2 * REPLY);
    close_group(member);
}

static size_t states_in(const quern_context *context) {
    size_t count = 0;
    for (size_t i = 0; i < context->state_count; i++)
        count += context->states[i];
    return count;
}

/* Short prompts take few pages, so it is their states that fill the memory. */
static void kept_states_are_counted_and_go_first(UNUSED_STATE) {
    enum { PROMPTS = 24, ROOM = 5 };
    open_group(UINT64_MAX);
    struct member member = join(delta_nets);
    quern_job *job = submit(member, request_for(SHORT_PROMPT, 0, REPLY));
    uint64_t each = job_footprint(member.scheduler, job, 0);
    finish(member, job);
    group.budget.figures.limit = ROOM * each;
    for (size_t i = 1; i < PROMPTS; i++) {
        finish(member, submit(member, request_for(SHORT_PROMPT, i, REPLY)));
        assert_true(states_in(member.context) * sequence_footprint(member.context, 1, 0, 0) <=
                    ROOM * each);
    }
    assert_true(finish(member, submit(member, request_for(SHORT_PROMPT, PROMPTS - 1, 1))) > 0);
    assert_int_equal(finish(member, submit(member, request_for(SHORT_PROMPT, PROMPTS / 2, 1))), 0);

    quern_job *jobs[ROOM + 2];
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        jobs[i] = submit(member, request_for(SHORT_PROMPT, PROMPTS + i, REPLY));
    take_round(member);
    assert_int_equal(member.scheduler->running_count, ROOM);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        finish(member, jobs[i]);
    close_group(member);
}

static void one_budget_holds_for_two_models_and_for_other_uses(void **state) {
    enum { PROMPT = 500 };
    open_group(UINT64_MAX);
    struct member first = join(recipe_of(state)), second = join(recipe_of(state));
    quern_job *job = submit(first, request_for(PROMPT, 1, REPLY));
    uint64_t each = job_footprint(first.scheduler, job, 0);
    group.budget.figures.limit = each + each / 2;
    quern_job *later = submit(second, request_for(PROMPT, 1, REPLY));
    take_round(first);
    take_round(second);
    assert_true(second.scheduler->is_short && !later->has_started);
    assert_false(group_take_bytes(&group, each));
    atomic_fetch_add(&job->owners, 1);
    atomic_fetch_add(&later->owners, 1);
    finish(first, job);
    finish(second, later);
    assert_memory_equal(job->tokens, later->tokens, (PROMPT + REPLY) * sizeof(quern_token));
    quern_job_free(job);
    quern_job_free(later);

    assert_true(second.scheduler->prefix_cache.count > 0);
    assert_true(group_take_bytes(&group, each + each / 2));
    assert_int_equal(first.scheduler->prefix_cache.count + second.scheduler->prefix_cache.count, 0);
    budget_settle(&group.budget, each + each / 2, 0);
    leave(first);
    close_group(second);
}

/* Returns how many draft tokens were accepted. */
static uint64_t draft_within(quern_model *model, quern_draft_options draft, double jobs_that_fit) {
    enum { JOBS = 3, PROMPT = 100 };
    open_group(UINT64_MAX);
    struct member member = join_with(model, draft);
    quern_job *jobs[JOBS];
    for (size_t i = 0; i < JOBS; i++) {
        quern_request request = request_for(PROMPT, i % 2, 3 * REPLY);
        request.sampling = repetitive_sampling(i);
        request.checkpoint = PROMPT - REPLY;
        jobs[i] = submit(member, request);
    }
    group.budget.figures.limit =
        (uint64_t)(jobs_that_fit * (double)job_footprint(member.scheduler, jobs[0], 0));
    for (size_t i = 0; i < JOBS; i++)
        finish(member, jobs[i]);
    uint64_t accepted = quern_scheduler_describe(member.scheduler).accepted_tokens;
    close_group(member);
    return accepted;
}

/* Each budget leaves another amount over, for the journal and for the tracks of forks. */
static void drafts_stay_within_the_budget(UNUSED_STATE) {
    struct recipe wide = delta_nets;
    for (struct tiny_key *key = wide.keys; key->name; key++)
        key->value *= strcmp(key->name, "ssm.time_step_rank") ? 1 : 16;
    uint64_t by_ngrams = 0, by_head = 0;
    for (int eighths = 16; eighths < 64; eighths++) {
        by_ngrams += draft_within(
            one_thread(wide),
            (quern_draft_options){.ngrams = true, .most = 2, .assume_costs = true}, eighths / 8.0);
        by_head +=
            draft_within(model_with_head(1),
                         (quern_draft_options){.mtp = true, .assume_costs = true}, eighths / 8.0);
    }
    assert_true(by_ngrams > 0 && by_head > 0);
}

struct stall {
    quern_job *jobs[2];
    size_t rounds, failed_in[2];
};

enum { HOPEFUL_ROUNDS = 10 };

/* Each round seems to take 11 seconds. */
static bool pass_time(void *user, const quern_scheduler *scheduler, enum shortage shortage) {
    (void)scheduler, (void)shortage;
    struct stall *stall = user;
    stall->rounds++;
    for (size_t i = 0; i < COUNT_OF(stall->jobs); i++)
        if (stall->jobs[i]->end && !stall->failed_in[i])
            stall->failed_in[i] = stall->rounds;
    group.last_progress -= 11;
    return stall->rounds <= HOPEFUL_ROUNDS;
}

static void stalled_jobs_wait_while_memory_is_coming_and_then_fail_in_turn(UNUSED_STATE) {
    struct stall stall = {0};
    group = (struct scheduler_group){.on_shortage = pass_time, .user = &stall};
    struct member member = join(odd_recipe());
    for (size_t i = 0; i < COUNT_OF(stall.jobs); i++)
        stall.jobs[i] = submit(member, request_for(SHORT_PROMPT, i, REPLY));
    assert_ok(group_start(&group, &error));
    for (size_t i = 0; i < COUNT_OF(stall.jobs); i++)
        assert_int_equal(quern_job_next(stall.jobs[i], 60000, NULL).kind, QUERN_EVENT_FAILURE);
    close_group(member);
    assert_true(stall.failed_in[0] > HOPEFUL_ROUNDS);
    assert_int_equal(stall.failed_in[1], stall.failed_in[0] + 1);
    quern_job_free(stall.jobs[0]);
    quern_job_free(stall.jobs[1]);
}

static void a_grammar_counts_while_it_runs(UNUSED_STATE) {
    open_group(UINT64_MAX);
    struct member member = join(odd_recipe());
    quern_request request = request_for(SHORT_PROMPT, 1, REPLY);
    request.grammar = "root ::= .*";
    quern_job *first = submit(member, request), *second = submit(member, request);
    group.budget.figures.limit = job_footprint(member.scheduler, first, 0) * 3 / 2;
    quern_job *plain = submit(member, request_for(SHORT_PROMPT, 2, REPLY));
    take_round(member);
    assert_true(first->has_started && !second->has_started && plain->has_started);
    finish(member, first);
    finish(member, second);
    finish(member, plain);
    close_group(member);
}

static void a_large_embedding_holds_up_no_reply_and_can_be_cancelled(void **state) {
    open_group(UINT64_MAX);
    struct member member = join(recipe_of(state));
    quern_job *reply = submit(member, request_for(SHORT_PROMPT, 1, 2 * REPLY));
    while (!replied(reply))
        take_round(member);
    fill_tokens(tokens, LONG_PROMPT, 2);
    quern_job *job = quern_job_embed(member.scheduler, &(quern_text){tokens, LONG_PROMPT, 0}, 1,
                                     QUERN_POOLING_MEAN, &error);
    assert_ok(job);
    for (size_t round = 1; round <= REPLY; round++) {
        take_round(member);
        assert_int_equal(replied(reply), 1 + round);
        assert_int_equal(job->tokens_left, LONG_PROMPT - round * CHUNK / 4);
    }
    quern_job_free(job);
    uint64_t read = quern_scheduler_describe(member.scheduler).prompt_tokens;
    finish(member, reply);
    assert_int_equal(quern_scheduler_describe(member.scheduler).prompt_tokens, read);
    close_group(member);
}

static void embeddings_do_not_depend_on_their_pieces(void **state) {
    enum { TEXTS = 4, TOKENS = 330, WIDTH = 64 };
    static float whole[TOKENS * WIDTH];
    open_group(UINT64_MAX);
    struct member member = join(recipe_of(state));
    size_t width = (size_t)quern_model_describe(member.model)->width;
    assert_true(width <= WIDTH);
    fill_tokens(tokens, TOKENS, 1);
    const quern_text texts[TEXTS] = {
        {tokens, 3, 0}, {tokens + 3, 197, 0}, {tokens + 200, 1, 0}, {tokens + 201, 129, 0}};
    struct session session = session_start(member.model, (quern_context_options){0});
    for (enum quern_pooling pooling = QUERN_POOLING_NONE; pooling < QUERN_POOLING_RANK; pooling++) {
        assert_ok(quern_embed(session.context, texts, TEXTS, pooling, whole, &error));
        quern_job *job = quern_job_embed(member.scheduler, texts, TEXTS, pooling, &error);
        while (!job->end)
            take_round(member);
        assert_int_equal(job->end, QUERN_EVENT_END);
        size_t rows = pooling == QUERN_POOLING_NONE ? TOKENS : TEXTS;
        assert_memory_equal(job->embeddings, whole, rows * width * sizeof(float));
        quern_job_free(job);
    }
    session_end(session);
    close_group(member);
}

static size_t act(struct member member, enum slot_action action, int32_t slot) {
    struct slot_result result;
    assert_ok(
        scheduler_slot_action(member.scheduler, action, slot, "slot.state", NULL, &result, &error));
    assert_false(result.is_busy);
    return result.tokens;
}

static void a_slot_is_saved_erased_and_restored(UNUSED_STATE) {
    enum { PROMPT = 200, SAVED = PROMPT + REPLY - 1 };
    open_group(UINT64_MAX);
    struct member member = join(odd_recipe());
    quern_request request = request_for(PROMPT, 1, REPLY);
    request.slot = 2;
    quern_job *job = submit(member, request);
    struct slot_result result;
    assert_ok(scheduler_slot_action(member.scheduler, SLOT_ERASE, 2, NULL, NULL, &result, &error));
    assert_true(result.is_busy);
    finish(member, job);
    assert_int_equal(act(member, SLOT_SAVE, 2), SAVED);
    assert_int_equal(act(member, SLOT_ERASE, 2), SAVED);
    assert_false(
        scheduler_slot_action(member.scheduler, SLOT_SAVE, 2, "empty", NULL, &result, &error));
    assert_int_equal(finish(member, submit(member, request)), 0);
    act(member, SLOT_ERASE, 2);
    assert_int_equal(act(member, SLOT_RESTORE, 1), SAVED);
    request.slot = 1;
    assert_int_equal(finish(member, submit(member, request)), PROMPT - 1);
    close_group(member);
}

#define WITH_EACH_STATE(test)                                                                      \
    WITH_KIND(test, shared_expert), WITH_KIND(test, delta_nets), WITH_KIND(test, mixed_windows),   \
        WITH_KIND(test, compressed_caches)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_EACH_STATE(a_short_prompt_passes_long_ones_which_still_advance),
        WITH_EACH_STATE(choices_on_one_prompt_run_together),
        cmocka_unit_test(kept_states_are_counted_and_go_first),
        WITH_EACH_STATE(one_budget_holds_for_two_models_and_for_other_uses),
        cmocka_unit_test(drafts_stay_within_the_budget),
        cmocka_unit_test(stalled_jobs_wait_while_memory_is_coming_and_then_fail_in_turn),
        cmocka_unit_test(a_grammar_counts_while_it_runs),
        WITH_EACH_STATE(a_large_embedding_holds_up_no_reply_and_can_be_cancelled),
        WITH_EACH_STATE(embeddings_do_not_depend_on_their_pieces),
        SCRATCH_TEST(a_slot_is_saved_erased_and_restored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
