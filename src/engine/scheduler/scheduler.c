/* Continuous batching: which jobs run, and which of their tokens go into each step. Jobs keep their
 * order of arrival, and those that run are always the oldest. */
#include "engine/scheduler/scheduler.h"

#include "base/memory.h"
#include "base/options.h"
#include "os/clock.h"
#include "os/machine.h"
#include "os/thread.h"

#include <string.h>

enum {
    DEFAULT_PARALLEL = 8,
    MAX_PARALLEL = 256,
    /* A row of logits is up to a megabyte. */
    MAX_SCORED_ROWS = 64,
    /* Fewer tokens than this are not worth a wait or a checkpoint. */
    MIN_SAVING = 32,
};

struct quern_scheduler {
    /* The thread's own. */
    quern_context *context;
    struct prefix_cache prefix_cache;
    quern_drafter *drafter;
    quern_job *jobs;
    quern_job *running[MAX_PARALLEL];
    size_t running_count, prompt_chunk;

    os_thread thread;
    os_mutex lock;
    os_condition changed;
    quern_job *arrivals;
    bool has_thread, stopping;
    quern_scheduler_status status;
};

static void append(quern_job **list, quern_job *jobs) {
    while (*list)
        list = &(*list)->next;
    *list = jobs;
}

static void add_to_status(quern_scheduler *scheduler, uint64_t *counter, size_t amount) {
    os_lock(&scheduler->lock);
    *counter += amount;
    os_unlock(&scheduler->lock);
}

static void preempt(quern_scheduler *scheduler, quern_job *job) {
    draft_release(&job->draft);
    if (job->caching == QUERN_CACHE_PRIVATE)
        quern_sequence_free(job->sequence);
    else
        prefix_cache_keep(&scheduler->prefix_cache, job->sequence);
    job->sequence = NULL;
}

/* Drops the jobs that are over, and runs the oldest that fit. One that no longer fits is paused:
 * when it comes back, it finds its prefix or computes the same bits again. */
static void choose_running(quern_scheduler *scheduler) {
    size_t held = 0, waiting = 0, pauses = 0;
    scheduler->running_count = 0;
    for (quern_job **link = &scheduler->jobs, *job; (job = *link);) {
        if (job->end || job_is_abandoned(job)) {
            preempt(scheduler, job);
            *link = job->next;
            quern_job_free(job);
            continue;
        }
        link = &job->next;
        if (!waiting && scheduler->running_count < (size_t)scheduler->status.parallel &&
            (!held || held + job->count <= scheduler->prefix_cache.max_tokens)) {
            scheduler->running[scheduler->running_count++] = job;
            held += job->count;
        } else {
            waiting++;
            pauses += job->sequence != NULL;
            preempt(scheduler, job);
        }
    }
    os_lock(&scheduler->lock);
    for (const quern_job *job = scheduler->arrivals; job; job = job->next)
        waiting++;
    scheduler->status.running = (int32_t)scheduler->running_count;
    scheduler->status.waiting = (int32_t)waiting;
    scheduler->status.held_tokens = held;
    scheduler->status.pauses += pauses;
    os_unlock(&scheduler->lock);
}

/* A model that cannot go back keeps forks where later prompts are likely to part from this one:
 * where another already did, and at the request's own checkpoint. */
static void plan_checkpoints(const quern_scheduler *scheduler, quern_job *job, size_t shared) {
    if (scheduler->context->model->info.rewinds || job->caching == QUERN_CACHE_PRIVATE)
        return;
    bool is_worth_it = shared < job->checkpoint && shared >= job->sequence->count + MIN_SAVING &&
                       !scheduler->prefix_cache.is_single;
    job->checkpoints[0] = is_worth_it ? shared : 0;
    job->checkpoints[1] = job->checkpoint;
}

/* Keeps a checkpoint if the sequence has come to one, and tells any listener of the progress. */
static void note_progress(quern_scheduler *scheduler, quern_job *job) {
    size_t length = job->sequence->count;
    if (length && (length == job->checkpoints[0] || length == job->checkpoints[1]))
        prefix_cache_keep(&scheduler->prefix_cache, quern_sequence_fork(job->sequence, NULL));
    if (job->listener && job->count == job->prompt_count &&
        !job->listener->on_prompt(job->listener->user, job->sequence))
        job_end(job, QUERN_EVENT_END);
}

/* Gives a job its sequence, unless an older job is about to compute much of the same prompt. */
static void start(quern_scheduler *scheduler, quern_job *job) {
    /* A paused job may resume from what it left, even if it reused nothing at first. */
    bool reuses = job->caching == QUERN_CACHE_SHARED ||
                  (job->caching == QUERN_CACHE_NO_REUSE && job->has_started);
    struct sequence_content wanted = text_content(job->tokens, reuses ? job->reported - 1 : 0);
    size_t longest = 0;
    size_t kept, shared = prefix_cache_shared(&scheduler->prefix_cache, wanted, &kept);
    const quern_sequence *rival = NULL;
    for (size_t i = 0; i < scheduler->running_count; i++) {
        const quern_job *other = scheduler->running[i];
        if (other->caching == QUERN_CACHE_PRIVATE)
            continue;
        size_t common = shared_prefix(text_content(other->tokens, other->count), wanted);
        if (other != job)
            shared = max_size(shared, common);
        if (!other->sequence)
            continue;
        if (!other->end && common >= max_size(other->sequence->count, kept) + MIN_SAVING)
            return;
        size_t length = sequence_reusable(other->sequence, wanted);
        if (length > longest) {
            longest = length;
            rival = other->sequence;
        }
    }
    job->sequence = prefix_cache_start(&scheduler->prefix_cache, rival, wanted, &job->failure);
    if (!job->sequence) {
        job_end(job, QUERN_EVENT_FAILURE);
        return;
    }
    plan_checkpoints(scheduler, job, shared);
    if (!job->has_started) {
        job->cached_tokens = job->sequence->count;
        add_to_status(scheduler, &scheduler->status.cached_tokens, job->cached_tokens);
    }
    job->has_started = true;
    if (job->listener) /* which may have taken its own checkpoint out of the cache */
        note_progress(scheduler, job);
}

static quern_input next_input(const quern_job *job, size_t max) {
    size_t first = job->sequence->count, first_logits = job->reported - 1;
    size_t end =
        min_size(first + min_size(job->count - first, max), first_logits + MAX_SCORED_ROWS);
    for (size_t i = 0; i < COUNT_OF(job->checkpoints); i++)
        if (job->checkpoints[i] > first)
            end = min_size(end, job->checkpoints[i]);
    return (quern_input){job->sequence, job->tokens + first, end - first,
                         end - min_size(end, first_logits)};
}

struct scheduled_step {
    quern_job *jobs[MAX_PARALLEL];
    quern_input inputs[MAX_PARALLEL];
    size_t count, tokens;
};

static void add_to_step(struct scheduled_step *step, quern_job *job, size_t max) {
    step->jobs[step->count] = job;
    step->inputs[step->count] = next_input(job, max);
    step->tokens += step->inputs[step->count++].count;
}

/* A job fails only for its own fault: after a failure each is tried alone, with all the memory and
 * no more draft tokens. */
static void blame(quern_scheduler *scheduler, const struct scheduled_step *step,
                  const quern_error *error) {
    prefix_cache_give_up(&scheduler->prefix_cache);
    for (size_t i = 0; i < step->count; i++) {
        quern_job *job = step->jobs[i];
        if (job->is_suspect) {
            job->failure = *error;
            job_end(job, QUERN_EVENT_FAILURE);
        }
        job->is_suspect = true;
        draft_release(&job->draft);
        job->draft.drafter = NULL;
        quern_sequence_free(job->sequence);
        job->sequence = NULL;
    }
}

static void count_step(quern_scheduler *scheduler, const struct scheduled_step *step,
                       double seconds) {
    os_lock(&scheduler->lock);
    scheduler->status.steps++;
    scheduler->status.busy_seconds += seconds;
    for (size_t i = 0; i < step->count; i++) {
        const quern_job *job = step->jobs[i];
        size_t end = job->sequence->count, first = end - step->inputs[i].count;
        scheduler->status.prompt_tokens +=
            min_size(end, job->prompt_count) - min_size(first, job->prompt_count);
        scheduler->status.drafts += job->draft.in_step > 0;
        scheduler->status.drafted_tokens += job->draft.in_step;
    }
    os_unlock(&scheduler->lock);
}

/* A job's way through its rows of logits, which ends at its first wrong draft token. */
struct logit_reader {
    quern_job *job;
    const quern_context *context;
    size_t row, end_row;
    const float *logits;
    bool samples;
};

static void advance_task(void *readers, size_t task, int thread) {
    (void)thread;
    const struct logit_reader *reader = (const struct logit_reader *)readers + task;
    job_advance(reader->job, reader->context, reader->logits);
}

/* Each reader takes a row. Jobs are sampled in parallel, since each has its own sampler and
 * grammar; they share the drafter, so the rest stays on this thread. Returns how many readers go
 * on. */
static size_t advance_one_row(quern_scheduler *scheduler, struct logit_reader *readers,
                              size_t count) {
    size_t sampled = 0, accepted = 0, left = 0;
    for (struct logit_reader *reader = readers; reader < readers + count; reader++) {
        quern_job *job = reader->job;
        job->is_suspect = false;
        reader->logits = quern_logits(scheduler->context, reader->row++);
        reader->samples = job->reported == job->count && job->count < job->max_count;
        sampled += reader->samples;
    }
    add_to_status(scheduler, &scheduler->status.generated_tokens, sampled);
    pool_run(scheduler->context->model->pool, advance_task, readers, count);
    for (const struct logit_reader *reader = readers; reader < readers + count; reader++) {
        quern_job *job = reader->job;
        if (job->end || (reader->samples &&
                         !draft_confirm(&job->draft, job->sequence, job->tokens, job->count)))
            continue;
        accepted += reader->samples;
        if (reader->row < reader->end_row)
            readers[left++] = *reader;
    }
    add_to_status(scheduler, &scheduler->status.accepted_tokens, accepted);
    return left;
}

static void advance(quern_scheduler *scheduler, const struct scheduled_step *step) {
    struct logit_reader readers[MAX_PARALLEL];
    size_t count = 0;
    for (size_t i = 0, row = 0; i < step->count; row += step->inputs[i++].logit_rows) {
        note_progress(scheduler, step->jobs[i]);
        if (step->inputs[i].logit_rows && !step->jobs[i]->end)
            readers[count++] = (struct logit_reader){.job = step->jobs[i],
                                                     .context = scheduler->context,
                                                     .row = row,
                                                     .end_row = row + step->inputs[i].logit_rows};
    }
    while (count)
        count = advance_one_row(scheduler, readers, count);
    for (size_t i = 0; i < step->count; i++) {
        quern_job *job = step->jobs[i];
        draft_retract(&job->draft, &job->sequence, job->count - 1);
    }
}

static void run_step(quern_scheduler *scheduler, const struct scheduled_step *step) {
    quern_context *context = scheduler->context;
    quern_error error;
    double started = clock_seconds();
    prefix_cache_make_room(&scheduler->prefix_cache, step->tokens);
    if (!quern_step(context, step->inputs, step->count, &error)) {
        blame(scheduler, step, &error);
        return;
    }
    count_step(scheduler, step, clock_seconds() - started);
    advance(scheduler, step);
    /* With no other job to hold up, one that ended after a wrong draft token catches up, so that
     * drafting does not shorten what is cached. If that fails, the shorter prefix serves. */
    quern_job *last = step->jobs[0];
    if (scheduler->running_count == 1 && last->end && last->draft.carried)
        draft_catch_up(last->sequence, last->tokens, last->count - 1, NULL);
}

static bool is_generating(const quern_job *job) {
    return job->sequence && job->sequence->count + job->draft.carried + 1 == job->count &&
           !job->is_suspect;
}

/* The fuller a step is, the better a draft token must be to earn a place in it. One that is bound
 * by arithmetic without draft tokens has nothing to gain. */
static void add_draft_tokens(struct scheduled_step *step, size_t generating) {
    size_t useful = step->tokens;
    for (size_t i = 0; i < generating; i++)
        useful -= step->jobs[i]->draft.carried;
    if (useful >= MEMORY_BOUND_TOKENS)
        return;
    struct step_forecast forecast = {.tokens = useful, .yield = (double)useful};
    for (size_t i = 0; i < generating; i++) {
        quern_job *job = step->jobs[i];
        if (!job->draft.has_begun)
            continue;
        step->inputs[i] = draft_extend(&job->draft, job->sequence, job->tokens, job->count,
                                       job->max_count - job->count - 1, &forecast);
        step->tokens += job->draft.in_step;
    }
}

/* Every generating job gets a token. Prompts fill the step, oldest first, but only in part if that
 * would stall others. */
static void run_round(quern_scheduler *scheduler) {
    struct scheduled_step step = {0};
    for (size_t i = 0; i < scheduler->running_count; i++)
        if (is_generating(scheduler->running[i]))
            add_to_step(&step, scheduler->running[i], SIZE_MAX);
    size_t generating = step.count;
    size_t chunk = divide_up(scheduler->prompt_chunk, step.count ? 4 : 1);
    size_t max = step.tokens + chunk;
    for (size_t i = 0; i < scheduler->running_count; i++) {
        quern_job *job = scheduler->running[i];
        if (job->texts) {
            size_t tokens = job_embed(job, scheduler->context);
            add_to_status(scheduler, &scheduler->status.prompt_tokens, tokens);
            continue;
        }
        if (is_generating(job) || step.tokens == max)
            continue;
        if (!job->sequence)
            start(scheduler, job);
        if (!job->sequence || job->end)
            continue;
        if (job->is_suspect) {
            struct scheduled_step alone = {0};
            add_to_step(&alone, job, chunk);
            run_step(scheduler, &alone);
        } else {
            add_to_step(&step, job, max - step.tokens);
        }
    }
    add_draft_tokens(&step, generating);
    if (step.count)
        run_step(scheduler, &step);
}

/* Waits for work, and runs a round of it. False after the last. */
static bool take_round(quern_scheduler *scheduler) {
    os_lock(&scheduler->lock);
    while (!scheduler->jobs && !scheduler->arrivals && !scheduler->stopping)
        os_wait(&scheduler->changed, &scheduler->lock);
    append(&scheduler->jobs, scheduler->arrivals);
    scheduler->arrivals = NULL;
    bool stopping = scheduler->stopping;
    os_unlock(&scheduler->lock);
    choose_running(scheduler);
    run_round(scheduler);
    return !stopping;
}

static void *scheduler_main(void *scheduler) {
    while (take_round(scheduler))
        continue;
    return NULL;
}

static bool open_caches(quern_scheduler *scheduler, const quern_scheduler_options *options,
                        bool is_single, quern_error *error) {
    quern_context *context = scheduler->context;
    /* A model's own context may be more than the machine holds, and busy clients would fill it. */
    uint64_t memory = options->memory_bytes ? options->memory_bytes : usable_memory() / 2;
    const quern_context *draft = options->draft.context;
    size_t each = context_position_bytes(context) + (draft ? context_position_bytes(draft) : 0);
    size_t tokens =
        is_single ? context->limit : min_size(context->shared_limit, memory / max_size(each, 1));
    /* A job leaves up to two checkpoints and its last state. */
    size_t kept = is_single ? KEPT_FOR_ONE_CLIENT : 3 * (size_t)scheduler->status.parallel + 8;
    scheduler->prefix_cache = (struct prefix_cache){
        .context = context,
        .max = kept,
        .max_tokens = tokens,
        .is_single = is_single,
        .disk = {.max_bytes = options->cache_folder_bytes, .reporter = options->reporter}};
    return prefix_cache_open(&scheduler->prefix_cache, options->cache_folder, error) &&
           (scheduler->drafter = drafter_new(context, &options->draft, kept, tokens, error));
}

static bool start_thread(quern_scheduler *scheduler, quern_error *error) {
    int status = os_thread_start(&scheduler->thread, scheduler_main, scheduler);
    scheduler->has_thread = status == 0;
    return status == 0 || FAIL(error, "cannot start a thread: %s", strerror(status));
}

quern_scheduler *scheduler_new(quern_context *context, const quern_scheduler_options *options,
                               size_t single_chunk, quern_error *error) {
    quern_scheduler *scheduler = mem_alloc(1, sizeof *scheduler, error);
    if (!scheduler)
        return NULL;
    scheduler->context = context;
    scheduler->prompt_chunk = single_chunk ? single_chunk : context->micro_batch;
    scheduler->status.parallel = options->parallel > 0 ? options->parallel : DEFAULT_PARALLEL;
    if (OPTIONS_ARE_KNOWN(quern_scheduler_options, options, error) &&
        (options->parallel <= MAX_PARALLEL ||
         FAIL(error, "%d parallel requests is more than the limit of %d", options->parallel,
              MAX_PARALLEL)) &&
        open_caches(scheduler, options, single_chunk > 0, error) &&
        (single_chunk || start_thread(scheduler, error)))
        return scheduler;
    quern_scheduler_free(scheduler);
    return NULL;
}

quern_scheduler *quern_scheduler_new(quern_context *context, const quern_scheduler_options *options,
                                     quern_error *error) {
    return scheduler_new(context, options ? options : &(quern_scheduler_options){0}, 0, error);
}

void quern_scheduler_free(quern_scheduler *scheduler) {
    if (!scheduler)
        return;
    os_lock(&scheduler->lock);
    scheduler->stopping = true;
    os_wake(&scheduler->changed);
    os_unlock(&scheduler->lock);
    if (scheduler->has_thread)
        os_thread_join(scheduler->thread);
    else if (scheduler->jobs)
        choose_running(scheduler); /* drops the last one */
    quern_drafter_free(scheduler->drafter);
    prefix_cache_close(&scheduler->prefix_cache);
    free(scheduler);
}

quern_scheduler_status quern_scheduler_describe(quern_scheduler *scheduler) {
    os_lock(&scheduler->lock);
    quern_scheduler_status status = scheduler->status;
    os_unlock(&scheduler->lock);
    return status;
}

static quern_job *submit(quern_scheduler *scheduler, quern_job *job) {
    if (!job)
        return NULL;
    /* A draft model keeps prefixes of its own. */
    bool drafts = job->caching != QUERN_CACHE_PRIVATE || !scheduler->drafter->options.context;
    job->draft = (struct draft){.drafter = drafts ? scheduler->drafter : NULL,
                                .sampler = job->sampler,
                                .model.checkpoint = job->checkpoint};
    atomic_fetch_add(&job->owners, 1);
    os_lock(&scheduler->lock);
    append(&scheduler->arrivals, job);
    scheduler->status.waiting++;
    os_wake(&scheduler->changed);
    os_unlock(&scheduler->lock);
    return job;
}

quern_job *quern_job_generate(quern_scheduler *scheduler, const quern_request *request,
                              quern_error *error) {
    return submit(scheduler, job_for_request(scheduler->context, request, error));
}

quern_job *quern_job_embed(quern_scheduler *scheduler, const quern_text *texts, size_t count,
                           enum quern_pooling pooling, quern_error *error) {
    return submit(scheduler, job_for_texts(scheduler->context, texts, count, pooling, error));
}

quern_event scheduler_run(quern_scheduler *scheduler, const quern_request *request,
                          const struct job_listener *listener, quern_sequence **sequence,
                          quern_error *error) {
    prefix_cache_keep(&scheduler->prefix_cache, *sequence);
    quern_job *job = quern_job_generate(scheduler, request, error);
    if (!job)
        return (quern_event){.kind = QUERN_EVENT_FAILURE};
    job->listener = listener;
    while (!job->end)
        take_round(scheduler);
    *sequence = job->sequence;
    job->read = job->written; /* the listener has had the tokens */
    quern_event last = quern_job_next(job, 0, error);
    quern_job_free(job);
    return last;
}
