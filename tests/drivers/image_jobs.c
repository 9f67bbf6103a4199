/* image_jobs MODEL
 * Tests of a scheduler's jobs that have images, on a small model that sees. They take the rounds of
 * a group that has no thread, so every count is exact. */
#include "../unit/scratch.h"
#include "engine/scheduler/scheduler.h"
#include "engine/scheduler/state.h"
#include "model/vision/vision.h"
#include "os/clock.h"

enum { WIDTH = 192, HEIGHT = 96, TEXT = 40, REPLY = 6, CHUNK = 16, MAX_TOKENS = 1024 };
#define PATIENCE_SECONDS 300

static quern_error error;
static quern_model *model;
static quern_context *context;
static quern_scheduler *scheduler;
static struct scheduler_group group;
static size_t pieces; /* of encodings, since the scheduler started */

static void assert_ok(bool ok) {
    if (ok)
        return;
    fail_msg("%s", error.message);
    abort(); /* never reached, which the analyser cannot know */
}

/* With a handler, a job waits for memory in place of passing the limit. */
static bool ignore_shortage(void *user, const quern_scheduler *member, enum shortage shortage) {
    (void)user, (void)member, (void)shortage;
    return false;
}

static quern_context *new_context(int32_t micro_batch) {
    const quern_context_options options = {.context = 4 * MAX_TOKENS, .micro_batch = micro_batch};
    quern_context *made = quern_context_new(model, &options, &error);
    assert_ok(made);
    return made;
}

static void start(const char *folder) {
    group = (struct scheduler_group){
        .budget.figures.limit = UINT64_MAX, .on_shortage = ignore_shortage, .pool = group.pool};
    context = new_context(CHUNK);
    const quern_scheduler_options options = {.cache_folder = folder,
                                             .cache_folder_bytes = UINT32_MAX};
    scheduler =
        scheduler_new(context, &options, (struct scheduler_setting){.group = &group}, &error);
    assert_ok(scheduler);
    pieces = 0;
}

static void stop(void) {
    quern_scheduler_free(scheduler);
    assert_int_equal(encoder_bytes(&context->encoder), 0);
    quern_context_free(context);
    assert_int_equal(budget_describe(&group.budget).used, 0);
}

struct prompt {
    quern_token tokens[MAX_TOKENS];
    size_t count;
    quern_placed_image placed;
};

/* Two pictures differ only in a corner. */
static quern_image *picture(uint8_t corner) {
    static uint8_t rgb[HEIGHT][WIDTH][3];
    for (size_t i = 0; i < sizeof rgb; i++)
        ((uint8_t *)rgb)[i] = (uint8_t)(i * i / 7);
    for (size_t row = 0; row < 8; row++)
        memset(rgb[row], corner, 8 * sizeof **rgb);
    quern_image *image = quern_image_from_rgb(model, (uint8_t *)rgb, WIDTH, HEIGHT, &error);
    assert_ok(image);
    return image;
}

static void add_text(struct prompt *prompt, size_t seed, size_t count) {
    for (size_t i = 0; i < count; i++)
        prompt->tokens[prompt->count++] = (quern_token)(10 + (seed * 31 + i * 7) % 150);
}

/* Text, the image, and a few more tokens, so that the usual checkpoint falls within the image. */
static struct prompt prompt_of(const quern_image *image, size_t before, size_t after) {
    struct prompt prompt = {.placed = {.image = image, .first = TEXT}};
    add_text(&prompt, before, TEXT);
    size_t count = 0;
    const quern_token *tokens = image ? quern_image_tokens(image, &count) : NULL;
    assert_true(count + 2 * (size_t)TEXT < MAX_TOKENS);
    for (size_t i = 0; i < count; i++)
        prompt.tokens[prompt.count++] = tokens[i];
    add_text(&prompt, after, 5);
    return prompt;
}

static quern_request request_for(const struct prompt *prompt) {
    return (quern_request){.prompt = prompt->tokens,
                           .count = prompt->count,
                           .max_tokens = REPLY,
                           .sampling.ignore_eos = true,
                           .logprobs = true,
                           .images = &prompt->placed,
                           .image_count = prompt->placed.image != NULL};
}

static quern_job *submit_request(quern_request request) {
    quern_job *job = quern_job_generate(scheduler, &request, &error);
    assert_ok(job);
    return job;
}

static quern_job *submit(struct prompt prompt) {
    return submit_request(request_for(&prompt));
}

/* Whatever the round did, the budget has counted it. */
static void take_round(void) {
    uint64_t before = scheduler->status.steps - context->steps;
    scheduler_round(scheduler);
    pieces += scheduler->status.steps - context->steps - before;
    struct budget_figures figures = budget_describe(&group.budget);
    assert_true(context_footprint(context) + encoder_bytes(&context->encoder) <= figures.used);
    assert_true(figures.peak <= figures.limit);
}

struct outcome {
    quern_choice choices[REPLY];
    size_t cached;
};

static struct outcome finish(quern_job *job) {
    for (double deadline = clock_seconds() + PATIENCE_SECONDS; !job->end; take_round())
        assert_true(clock_seconds() < deadline);
    error = job->failure;
    assert_ok(job->end == QUERN_EVENT_LIMIT);
    struct outcome outcome = {.cached = job->cached_tokens};
    memcpy(outcome.choices, job->choices, sizeof outcome.choices);
    quern_job_free(job);
    take_round();
    return outcome;
}

static bool are_same(struct outcome a, struct outcome b) {
    for (size_t i = 0; i < REPLY; i++)
        if (a.choices[i].token != b.choices[i].token ||
            a.choices[i].logprob != b.choices[i].logprob)
            return false;
    return true;
}

static struct outcome alone(struct prompt prompt) {
    start(NULL);
    struct outcome outcome = finish(submit(prompt));
    stop();
    return outcome;
}

static quern_image *first_image, *second_image;

static void other_streams_get_a_token_in_every_round(UNUSED_STATE) {
    const struct prompt prompt = prompt_of(first_image, 1, 1), text = prompt_of(NULL, 2, 2);
    struct outcome expected = alone(prompt);
    start(NULL);
    quern_request endless = request_for(&text);
    endless.max_tokens = SIZE_MAX;
    quern_job *stream = submit_request(endless);
    while (stream->count == stream->prompt_count)
        take_round();
    assert_int_equal(encoder_bytes(&context->encoder), 0);
    quern_job *job = submit(prompt);
    while (job->count == job->prompt_count) {
        size_t before = stream->count;
        take_round();
        assert_int_equal(stream->count, before + 1);
        while (context->encoder.is_loading && !atomic_load(&context->encoder.loader_has_ended))
            os_yield(); /* or else the stream could fill its context */
    }
    assert_true(pieces > first_image->crop_count);
    assert_true(are_same(finish(job), expected));
    quern_job_free(stream);
    stop();
}

static void other_prompts_are_read_while_the_tower_loads(UNUSED_STATE) {
    struct prompt text = {0};
    add_text(&text, 2, prompt_of(first_image, 1, 1).count + 1);
    start(NULL);
    quern_job *job = submit(prompt_of(first_image, 1, 1));
    context->encoder.is_loading = true; /* as from a slow disk */
    quern_job *reader = submit(text);
    for (size_t round = 0; round < text.count && !reader->end; round++)
        take_round();
    assert_int_equal(reader->end, QUERN_EVENT_LIMIT);
    context->encoder.is_loading = false;
    finish(reader);
    finish(job);
    stop();
}

static void an_image_is_encoded_once_and_never_taken_for_another(UNUSED_STATE) {
    const struct prompt prompt = prompt_of(first_image, 1, 1), moved = prompt_of(first_image, 2, 1),
                        asked_again = prompt_of(first_image, 1, 2),
                        other = prompt_of(second_image, 1, 1);
    const struct outcome expected[] = {alone(moved), alone(asked_again), alone(other)};
    start(NULL);
    struct outcome first = finish(submit(prompt));
    size_t for_one = pieces;
    assert_true(are_same(finish(submit(moved)), expected[0]));
    struct outcome again = finish(submit(asked_again));
    assert_true(are_same(again, expected[1]));
    assert_true(again.cached >= TEXT + first_image->crops[first_image->crop_count - 1].first +
                                    first_image->crops->count);
    assert_int_equal(pieces, for_one);

    assert_memory_equal(prompt.tokens, other.tokens, sizeof prompt.tokens);
    struct outcome second = finish(submit(other));
    assert_true(second.cached <= TEXT + second_image->crops->first);
    assert_true(are_same(second, expected[2]) && !are_same(second, first));
    stop();
}

static void a_shared_encoding_outlives_the_job_that_began_it(UNUSED_STATE) {
    quern_image *own = picture(1);
    struct outcome expected = alone(prompt_of(first_image, 2, 1));
    start(NULL);
    quern_job *leaver = submit(prompt_of(own, 1, 1)), *stayer = NULL;
    quern_image_free(own);
    while (!pieces)
        take_round();
    for (stayer = submit(prompt_of(first_image, 2, 1)); !stayer->encoding && !stayer->end;)
        take_round();
    quern_job_free(leaver);
    assert_true(are_same(finish(stayer), expected));
    stop();
}

/* As when it is paused, or when a client that gave up asks again. */
static void a_prompt_goes_on_from_within_an_image(UNUSED_STATE) {
    const struct prompt prompt = prompt_of(first_image, 1, 1);
    const size_t first = TEXT + first_image->crops->first;
    struct outcome expected = alone(prompt);
    start(NULL);
    quern_job *job = submit(prompt);
    while (!job->sequence || job->sequence->count <= first)
        take_round();
    size_t read = job->sequence->count;
    assert_true(model->config.unmasks_images || read < first + first_image->crops->count);
    quern_job_free(job);
    struct outcome resumed = finish(submit(prompt));
    assert_int_equal(resumed.cached, read);
    assert_true(are_same(resumed, expected));
    stop();
}

static void a_private_job_neither_takes_rows_nor_leaves_them(UNUSED_STATE) {
    const struct prompt prompt = prompt_of(first_image, 1, 1);
    quern_request private = request_for(&prompt);
    private.caching = QUERN_CACHE_PRIVATE;
    start(NULL);
    finish(submit_request(private));
    assert_int_equal(encoder_bytes(&context->encoder), encoder_tower_bytes(&context->encoder));
    size_t for_one = pieces;
    finish(submit(prompt));
    size_t before = pieces;
    finish(submit_request(private));
    assert_int_equal(pieces - before, for_one);
    stop();
}

static void the_tower_keeps_within_the_budget_and_gives_way(UNUSED_STATE) {
    const struct prompt prompts[] = {prompt_of(first_image, 1, 1), prompt_of(second_image, 2, 1)};
    const struct outcome expected[] = {alone(prompts[0]), alone(prompts[1])};
    start(NULL);
    quern_job *jobs[] = {submit(prompts[0]), submit(prompts[1])};
    uint64_t needed = job_footprint(scheduler, jobs[0], 0);
    assert_true(needed > encoder_tower_bytes(&context->encoder));
    group.budget.figures.limit = needed - 1;
    take_round();
    assert_int_equal(scheduler->running_count + encoder_bytes(&context->encoder), 0);
    group.budget.figures.limit = needed;
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_true(are_same(finish(jobs[i]), expected[i]));

    assert_true(group_take_bytes(&group, needed));
    assert_int_equal(encoder_bytes(&context->encoder), 0);
    budget_settle(&group.budget, needed, 0);
    assert_true(are_same(finish(submit(prompts[0])), expected[0]));
    stop();
}

static void a_folder_of_prefixes_tells_images_apart(UNUSED_STATE) {
    const struct prompt prompts[] = {prompt_of(first_image, 1, 1), prompt_of(second_image, 1, 1)};
    struct outcome expected[] = {alone(prompts[0]), alone(prompts[1])};
    for (size_t run = 0; run < 4; run++) {
        start("prefixes");
        struct outcome outcome = finish(submit(prompts[run % 2]));
        assert_true(are_same(outcome, expected[run % 2]));
        assert_true(run < 2 ? outcome.cached <= TEXT + first_image->crops->first
                            : !encoder_bytes(&context->encoder));
        stop();
    }
}

static float *logits_after(quern_sequence *sequence, const struct prompt *prompt) {
    const quern_input input = {
        .sequence = sequence, .tokens = prompt->tokens, .count = prompt->count, .logit_rows = 1};
    assert_ok(quern_step_images(sequence->context, &input, &prompt->placed,
                                prompt->placed.image != NULL, &error));
    size_t bytes = model->config.vocabulary * sizeof(float);
    return memcpy(test_malloc(bytes), quern_logits(sequence->context, 0), bytes);
}

/* With M-RoPE, what follows an image has other positions than its places in the cache. */
static void a_saved_state_goes_on_after_its_image(UNUSED_STATE) {
    const struct prompt first = prompt_of(first_image, 1, 1), next = prompt_of(second_image, 2, 2);
    quern_context *contexts[] = {new_context(0), new_context(7)};
    quern_sequence *saved = quern_sequence_new(contexts[0], &error),
                   *restored = quern_sequence_new(contexts[1], &error);
    test_free(logits_after(saved, &first));
    assert_ok(quern_sequence_save(saved, "state", &error) &&
              quern_sequence_restore(restored, "state", &error) &&
              quern_sequence_set_adapter(restored, NULL, &error));
    float *expected = logits_after(saved, &next), *found = logits_after(restored, &next);
    assert_memory_equal(found, expected, model->config.vocabulary * sizeof(float));
    test_free(expected);
    test_free(found);

    assert_true(quern_sequence_keep_prefix(saved, first.tokens, first.count) <=
                TEXT + first_image->crops->first);
    contexts[1]->encoder.identity++;
    assert_false(quern_sequence_restore(restored, "state", &error));
    assert_mentions(error.message, "another projector");
    quern_sequence_free(saved);
    quern_sequence_free(restored);
    for (size_t i = 0; i < COUNT_OF(contexts); i++)
        quern_context_free(contexts[i]);
}

static void assert_refused(quern_request request, const char *words) {
    assert_null(quern_job_generate(scheduler, &request, &error));
    assert_mentions(error.message, words);
}

static void a_misplaced_image_is_refused(UNUSED_STATE) {
    struct prompt prompt = prompt_of(first_image, 1, 1);
    quern_request request = request_for(&prompt);
    start(NULL);
    const size_t wrong[] = {TEXT + 1, prompt.count, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        prompt.placed.first = wrong[i];
        assert_refused(request, "does not have an image's tokens");
    }
    prompt.placed.first = TEXT;
    request.images = (quern_placed_image[]){prompt.placed, prompt.placed};
    request.image_count = 2;
    assert_refused(request, "overlap");
    request.score_prompt = true;
    assert_refused(request, "cannot be scored");
    stop();
}

static void an_image_that_could_never_fit_is_refused_at_once(UNUSED_STATE) {
    const struct prompt prompt = prompt_of(first_image, 1, 1);
    start(NULL);
    quern_job *job = submit(prompt);
    scheduler->max_job_bytes = job_footprint(scheduler, job, 0) - 1;
    assert_refused(request_for(&prompt), "raise --memory");
    assert_false(error.out_of_memory);
    finish(job);
    finish(submit(prompt_of(NULL, 1, 1)));
    scheduler->max_job_bytes += 1 + usual_job_footprint(scheduler, prompt.count);
    finish(submit(prompt));
    stop();
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_streams_get_a_token_in_every_round),
        cmocka_unit_test(other_prompts_are_read_while_the_tower_loads),
        cmocka_unit_test(an_image_is_encoded_once_and_never_taken_for_another),
        cmocka_unit_test(a_shared_encoding_outlives_the_job_that_began_it),
        cmocka_unit_test(a_prompt_goes_on_from_within_an_image),
        cmocka_unit_test(a_private_job_neither_takes_rows_nor_leaves_them),
        cmocka_unit_test(the_tower_keeps_within_the_budget_and_gives_way),
        SCRATCH_TEST(a_folder_of_prefixes_tells_images_apart),
        SCRATCH_TEST(a_saved_state_goes_on_after_its_image),
        cmocka_unit_test(a_misplaced_image_is_refused),
        cmocka_unit_test(an_image_that_could_never_fit_is_refused_at_once)};
    if (argc != 2)
        return 2;
    model = quern_model_open(argv[1], &(quern_model_options){.threads = 2}, &error);
    assert_ok(model);
    first_image = picture(1);
    second_image = picture(255);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    quern_image_free(first_image);
    quern_image_free(second_image);
    quern_model_free(model);
    group_stop(&group);
    return failures > 0;
}
