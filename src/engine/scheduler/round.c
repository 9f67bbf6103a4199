/* Continuous batching: which tokens of the running jobs go into a step, and what becomes of its
 * logits. */
#include "engine/scheduler/state.h"

#include "engine/memory/journal.h"
#include "os/clock.h"

static quern_input next_input(const quern_job *job, size_t max) {
    size_t first = job->sequence->count, first_logits = job->reported - 1;
    size_t end =
        min_size(first + min_size(job->count - first, max), first_logits + MAX_SCORED_ROWS);
    for (size_t i = 0; i < COUNT_OF(job->checkpoints); i++)
        if (job->checkpoints[i] > first)
            end = min_size(end, job->checkpoints[i]);
    end = end_among_images(job, end);
    return (quern_input){job->sequence, job->tokens + first, end - first,
                         end - min_size(end, first_logits)};
}

struct scheduled_step {
    quern_job *jobs[MAX_PARALLEL];
    quern_input inputs[MAX_PARALLEL];
    size_t count, tokens;
    size_t generating; /* how many of the first jobs are past their prompts */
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
        release_encoding(scheduler, job);
        job->draft.drafter = NULL;
        quern_sequence_free(job->sequence);
        job->sequence = NULL;
    }
}

/* `prompt_part` of the time went to prompts. */
static void count_time(quern_scheduler *scheduler, size_t jobs, size_t prompt_tokens,
                       double prompt_part, double seconds) {
    os_lock(&scheduler->lock);
    scheduler->status.steps++;
    scheduler->status.step_jobs += jobs;
    scheduler->status.prompt_tokens += prompt_tokens;
    scheduler->status.busy_seconds += seconds;
    scheduler->status.prompt_seconds += seconds * prompt_part;
    scheduler->status.generation_seconds += seconds * (1 - prompt_part);
    os_unlock(&scheduler->lock);
}

static void count_step(quern_scheduler *scheduler, const struct scheduled_step *step,
                       double seconds) {
    size_t prompt_tokens = 0;
    quern_scheduler_status *status = &scheduler->status;
    os_lock(&scheduler->lock);
    for (size_t i = 0; i < step->count; i++) {
        const quern_job *job = step->jobs[i];
        size_t end = job->sequence->count, first = end - step->inputs[i].count;
        prompt_tokens += min_size(end, job->prompt_count) - min_size(first, job->prompt_count);
        status->drafts += job->draft.in_step > 0;
        status->drafted_tokens += job->draft.in_step;
        status->longest_sequence = max_size(status->longest_sequence, job->count);
    }
    os_unlock(&scheduler->lock);
    if (step->generating == step->count)
        drafter_time_step(scheduler->drafter, step->count, step->tokens, seconds);
    count_time(scheduler, step->count, prompt_tokens, (double)prompt_tokens / (double)step->tokens,
               seconds);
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
        note_progress(step->jobs[i]);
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
    for (size_t i = 0; i < step->count; i++)
        keep_checkpoint(scheduler, step->jobs[i]);
}

/* With `more` tokens for each job, all of which need logits. */
static uint64_t step_growth(const quern_scheduler *scheduler, const struct scheduled_step *step,
                            size_t more) {
    uint64_t bytes = 0;
    size_t rows = 0;
    for (size_t i = 0; i < step->count; i++) {
        bytes += sequence_growth(step->jobs[i]->sequence, step->inputs[i].count + more);
        if (step->jobs[i]->encoding)
            bytes += oversize_footprint(scheduler->context, step->inputs[i].count);
        rows += step->inputs[i].logit_rows + more;
    }
    return bytes + rows_footprint(rows, scheduler->context->model->config.vocabulary);
}

static void run_step(quern_scheduler *scheduler, const struct scheduled_step *step) {
    quern_context *context = scheduler->context;
    quern_error error;
    prefix_cache_make_room(&scheduler->prefix_cache, step->tokens);
    /* This fails only with nothing left to evict, and then the plan has room for the step. */
    make_room(scheduler, step_growth(scheduler, step, 0));
    double started = clock_seconds();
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

/* Drafting may fork the sequence, or take a journal for the whole step's `drafts` tokens. It has
 * the draft model read up to a micro-batch and fork too. */
static uint64_t draft_growth(const quern_scheduler *scheduler, const quern_job *job,
                             size_t drafts) {
    const quern_context *draft = scheduler->drafter->options.context;
    const quern_sequence *own = job->draft.model.sequence;
    const quern_context *context = scheduler->context;
    uint64_t bytes = journal_is_possible(context)   ? journal_bytes(context, drafts)
                     : context->model->info.rewinds ? 0
                                                    : sequence_footprint(context, 1, 0, 0);
    bytes += rows_footprint(context->mtp.head != NULL, context->model->config.vocabulary);
    if (!draft)
        return bytes;
    size_t more =
        min_size(job->count - (own ? min_size(own->count, job->count) : 0), draft->micro_batch) +
        QUERN_MAX_DRAFT;
    return bytes + 2 * fork_footprint(draft) +
           (own ? sequence_growth(own, more)
                : sequence_footprint(draft, more + PAGE_POSITIONS, 0, more));
}

/* The fuller a step is, the better a draft token must be to earn a place in it. One that is bound
 * by arithmetic without draft tokens has nothing to gain. */
static void add_draft_tokens(quern_scheduler *scheduler, struct scheduled_step *step) {
    size_t useful = step->tokens;
    for (size_t i = 0; i < step->generating; i++)
        useful -= step->jobs[i]->draft.carried;
    if (useful >= MEMORY_BOUND_TOKENS)
        return;
    struct step_forecast forecast = {.tokens = useful, .yield = (double)useful};
    for (size_t i = 0; i < step->generating; i++) {
        quern_job *job = step->jobs[i];
        size_t max = (size_t)scheduler->drafter->options.most;
        if (!job->draft.has_begun || !job->draft.drafter ||
            !make_room(scheduler, step_growth(scheduler, step, max) +
                                      draft_growth(scheduler, job, forecast.tokens - useful + max)))
            continue;
        step->inputs[i] = draft_extend(&job->draft, job->sequence, job->tokens, job->count,
                                       job->max_count - job->count - 1, &forecast);
        step->tokens += job->draft.in_step;
    }
}

/* One piece of a job's texts, which is smaller if memory is short. */
static void embed_piece(quern_scheduler *scheduler, quern_job *job, size_t max) {
    quern_context *context = scheduler->context;
    while (!make_room(scheduler, embed_growth(context, &job->embedding, max)) && max > 1)
        max /= 2;
    double started = clock_seconds();
    size_t tokens = embed_advance(context, &job->embedding, max, &job->failure);
    job->tokens_left -= tokens;
    count_time(scheduler, 1, tokens, 1, clock_seconds() - started);
    if (!tokens || !job->embedding.count)
        job_end(job, tokens ? QUERN_EVENT_END : QUERN_EVENT_FAILURE);
}

/* Does as much of a job's encoding as that many tokens of a prompt would cost. A single client has
 * nobody to hold up, so it waits for the tower to load. */
static void encode_piece(quern_scheduler *scheduler, quern_job *job, size_t tokens) {
    struct image_encoder *encoder = &scheduler->context->encoder;
    make_room(scheduler, encoding_growth(encoder, job->encoding));
    double started = clock_seconds();
    if (!encoding_advance(encoder, job->encoding, tokens * token_work(encoder->model),
                          job->listener != NULL, &job->failure))
        job_end(job, QUERN_EVENT_FAILURE);
    else if (job->listener)
        note_progress(job);
    scheduler->awaits_tower = encoder->is_loading;
    if (!encoder->is_loading)
        count_time(scheduler, 1, 0, 1, clock_seconds() - started);
}

/* A job that is reading its prompt or its texts. */
struct prompt_share {
    quern_job *job;
    size_t left, usable, given; /* tokens: in all, in one step, and in this one */
    bool encodes;               /* an image, in place of reading that many */
};

static size_t give(struct prompt_share *share, size_t tokens) {
    tokens = min_size(tokens, share->usable - share->given);
    share->given += tokens;
    return tokens;
}

/* The oldest is sure of a quarter, so that it ends. The rest goes to those with the least left to
 * read, so that a short prompt is answered at once, and equal ones in their order of arrival. */
static void share_out(struct prompt_share *shares, size_t count, size_t tokens) {
    tokens -= count ? give(shares, divide_up(tokens, 4)) : 0;
    while (tokens) {
        struct prompt_share *shortest = NULL;
        for (struct prompt_share *share = shares; share < shares + count; share++)
            if (share->given < share->usable && (!shortest || share->left < shortest->left))
                shortest = share;
        if (!shortest)
            return;
        tokens -= give(shortest, tokens);
    }
}

static size_t list_prompts(quern_scheduler *scheduler, struct prompt_share *shares, size_t chunk) {
    size_t count = 0;
    for (size_t i = 0; i < scheduler->running_count; i++) {
        quern_job *job = scheduler->running[i];
        if (!job->texts && !job->sequence)
            start_job(scheduler, job);
        if (job->sequence && !job->end && must_encode(scheduler, job))
            shares[count++] = (struct prompt_share){
                .job = job,
                .left = job->count - job->sequence->count +
                        encoding_work_left(job->encoding) / token_work(scheduler->context->model),
                /* Until the tower has loaded, other prompts make better use of its share. */
                .usable = scheduler->context->encoder.is_loading ? 1 : chunk,
                .encodes = true};
        else if (job->texts)
            shares[count++] = (struct prompt_share){
                .job = job, .left = job->tokens_left, .usable = job->tokens_left};
        else if (job->sequence && !job->end && !is_generating(job))
            shares[count++] = (struct prompt_share){.job = job,
                                                    .left = job->count - job->sequence->count,
                                                    .usable = next_input(job, chunk).count};
    }
    return count;
}

static bool others_run(const quern_scheduler *scheduler) {
    for (const quern_scheduler *member = scheduler->group->members; member; member = member->next)
        if (member != scheduler && member->running_count)
            return true;
    return false;
}

/* Every generating job gets a token. Prompts fill the step, but only in part if that would stall
 * replies, of this model or another. */
static void run_jobs(quern_scheduler *scheduler) {
    struct prompt_share shares[MAX_PARALLEL];
    size_t prompts = list_prompts(scheduler, shares, scheduler->prompt_chunk);
    struct scheduled_step step = {0};
    for (size_t i = 0; i < scheduler->running_count; i++)
        if (is_generating(scheduler->running[i]) && !scheduler->running[i]->end)
            add_to_step(&step, scheduler->running[i], SIZE_MAX);
    step.generating = step.count;
    share_out(shares, prompts,
              divide_up(scheduler->prompt_chunk, step.generating || others_run(scheduler) ? 4 : 1));
    uint64_t steps_before = scheduler->context->steps;
    for (const struct prompt_share *share = shares; share < shares + prompts; share++) {
        struct scheduled_step alone = {0};
        if (share->given && share->encodes)
            encode_piece(scheduler, share->job, share->given);
        else if (share->given && share->job->texts)
            embed_piece(scheduler, share->job, share->given);
        else if (share->given)
            add_to_step(share->job->is_suspect ? &alone : &step, share->job, share->given);
        if (alone.count)
            run_step(scheduler, &alone);
    }
    add_draft_tokens(scheduler, &step);
    if (step.count)
        run_step(scheduler, &step);
    scheduler->awaits_tower &= scheduler->context->steps == steps_before;
}

void scheduler_round(quern_scheduler *scheduler) {
    choose_running(scheduler);
    scheduler->awaits_tower = false;
    if (scheduler->running_count)
        run_jobs(scheduler);
    settle_room(scheduler);
}
