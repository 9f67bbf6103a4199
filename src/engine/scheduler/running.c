/* Which jobs run, and the sequence that each starts from. An older job has the first claim on
 * slots, the context and memory, and a newer one may use what it leaves. */
#include "engine/scheduler/state.h"

#include "engine/sampler.h"

enum {
    /* Fewer tokens than this are not worth a wait or a checkpoint. */
    MIN_SAVING = 32,
    /* How far into the queue a round looks for a job that fits. */
    MAX_OVERTAKEN = 16
};

/* The part of its tokens that it may take from others. The last is needed for its logits, and a
 * paused job may resume from what it left even if it reused nothing at first. */
static struct sequence_content reusable_content(const quern_scheduler *scheduler,
                                                const quern_job *job) {
    bool reuses = job->caching == QUERN_CACHE_SHARED ||
                  (job->caching == QUERN_CACHE_NO_REUSE && job->has_started);
    struct sequence_content content =
        job_content(job, reuses && !job->texts ? job->reported - 1 : 0);
    if (!scheduler->keeps_slots || !job->slot || job->has_started)
        return content;
    /* As in llama.cpp, a client that manages its slots gets nothing from another slot. */
    return job_content(
        job, prefix_cache_shared_outside_slots(&scheduler->prefix_cache, content, job->slot));
}

static bool gives_prefix(const quern_job *job) {
    return !job->texts && job->caching != QUERN_CACHE_PRIVATE;
}

/* Its tokens in pages that a job already chosen holds too. Before it starts that is a forecast,
 * which must not promise again what it failed to get the last time. */
static size_t shared_tokens(const quern_scheduler *scheduler, const quern_job *job) {
    size_t shared = 0;
    for (size_t i = 0; i < scheduler->running_count; i++) {
        const quern_job *other = scheduler->running[i];
        if (job->sequence && other->sequence)
            shared = max_size(shared, sequences_overlap(job->sequence, other->sequence));
        else if (!job->sequence && gives_prefix(other))
            shared = max_size(shared, shared_prefix(job_content(other, other->count),
                                                    reusable_content(scheduler, job)));
    }
    shared = job->has_started && !job->sequence ? min_size(shared, job->last_shared) : shared;
    return shared - shared % PAGE_POSITIONS;
}

static void preempt(quern_scheduler *scheduler, quern_job *job) {
    draft_release(&job->draft);
    release_encoding(scheduler, job);
    job->tokens_left += job->embedding.partial ? job->embedding.partial->count : 0;
    embed_pause(&job->embedding);
    if (job->sampler)
        sampler_rest(job->sampler);
    int32_t slot = scheduler->keeps_slots && job->sequence ? job->slot : 0;
    if (job->caching == QUERN_CACHE_PRIVATE) {
        quern_sequence_free(job->sequence);
        job->sequence = NULL;
    }
    prefix_cache_keep_in_slot(&scheduler->prefix_cache, job->sequence, slot);
    job->sequence = NULL;
}

static void take_arrivals(quern_scheduler *scheduler) {
    os_lock(&scheduler->lock);
    append_jobs(&scheduler->jobs, scheduler->arrivals);
    scheduler->arrivals = NULL;
    os_unlock(&scheduler->lock);
}

/* What ended jobs leave is kept before any other job needs room. */
static void drop_ended(quern_scheduler *scheduler) {
    for (quern_job **link = &scheduler->jobs, *job; (job = *link);) {
        if (job->end || job_is_abandoned(job)) {
            preempt(scheduler, job);
            *link = job->next;
            quern_job_free(job);
        } else {
            link = &job->next;
        }
    }
}

/* Adds its tokens to *held if it can run beside the jobs already chosen. */
static bool admit(quern_scheduler *scheduler, quern_job *job, size_t *held) {
    size_t shared = shared_tokens(scheduler, job), tokens = job->texts ? 0 : job->count - shared;
    if (job->sequence)
        job->last_shared = shared;
    if (*held && tokens && *held + tokens > scheduler->max_held)
        return false;
    if (!plan_room(scheduler, job_footprint(scheduler, job, shared)) &&
        (scheduler->running_count || scheduler->group->on_shortage)) {
        scheduler->is_short = true;
        return false;
    }
    *held += tokens;
    return true;
}

/* Under the lock. */
static void mark_busy(quern_scheduler *scheduler, const quern_job *job) {
    if (job->slot)
        scheduler->status.busy_slots[(job->slot - 1) / 64] |= (uint64_t)1 << (job->slot - 1) % 64;
}

/* A job that no longer fits is paused. When it comes back, it finds its prefix or computes the same
 * bits again. */
void choose_running(quern_scheduler *scheduler) {
    size_t held = 0, waiting = 0, pauses = 0;
    scheduler->running_count = scheduler->planned = 0;
    scheduler->is_short = false;
    take_arrivals(scheduler);
    drop_ended(scheduler);
    for (quern_job *job = scheduler->jobs; job; job = job->next) {
        if (waiting < MAX_OVERTAKEN &&
            scheduler->running_count < (size_t)scheduler->status.parallel &&
            admit(scheduler, job, &held)) {
            scheduler->running[scheduler->running_count++] = job;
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
    memset(scheduler->status.busy_slots, 0, sizeof scheduler->status.busy_slots);
    for (size_t i = 0; i < scheduler->running_count; i++)
        mark_busy(scheduler, scheduler->running[i]);
    scheduler->status.waiting = (int32_t)waiting;
    scheduler->status.held_tokens = held;
    scheduler->status.pauses += pauses;
    os_unlock(&scheduler->lock);
}

void fail_stalled_job(quern_scheduler *scheduler) {
    quern_job *job = scheduler->jobs;
    error_shortage(&job->failure,
                   "out of memory: the request needs %.0f MB, which the memory budget could not "
                   "give it",
                   (double)job_footprint(scheduler, job, 0) / 1e6);
    job_end(job, QUERN_EVENT_FAILURE);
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

void keep_checkpoint(quern_scheduler *scheduler, const quern_job *job) {
    size_t length = job->sequence->count;
    if (length && (length == job->checkpoints[0] || length == job->checkpoints[1]) &&
        make_room(scheduler, fork_footprint(scheduler->context)))
        prefix_cache_keep(&scheduler->prefix_cache, quern_sequence_fork(job->sequence, NULL));
}

void note_progress(quern_job *job) {
    if (job->count > job->prompt_count)
        return;
    job_report_progress(job, job->sequence->count);
    if (job->listener && !job->listener->on_prompt(job->listener->user, job->sequence))
        job_end(job, QUERN_EVENT_END);
}

/* Whether the other job is about to compute enough more of the `common` tokens to wait for. */
static bool is_worth_waiting_for(const quern_job *other, size_t common, size_t kept) {
    size_t done = other->sequence->count;
    for (size_t i = 0; i < COUNT_OF(other->checkpoints); i++)
        if (other->checkpoints[i] > done && other->checkpoints[i] <= common)
            done = 0; /* what it has so far is of no use without that checkpoint */
    return !other->end && common >= max_size(done, kept) + MIN_SAVING;
}

/* The least recently used of those that no running job has. */
static int32_t free_slot(const quern_scheduler *scheduler) {
    bool is_taken[MAX_PARALLEL + 1] = {false};
    for (size_t i = 0; i < scheduler->running_count; i++)
        is_taken[scheduler->running[i]->slot] = true;
    int32_t best = 0;
    for (int32_t slot = 1; slot <= scheduler->status.parallel; slot++)
        if (!is_taken[slot] &&
            (!best || scheduler->slot_uses[slot - 1] < scheduler->slot_uses[best - 1]))
            best = slot;
    return best;
}

static bool take_sequence(quern_scheduler *scheduler, quern_job *job, const quern_sequence *rival) {
    struct prefix_cache *cache = &scheduler->prefix_cache;
    uint64_t bytes = cache->disk.count ? sequence_footprint(scheduler->context, job->count, 0, 0)
                                       : fork_footprint(scheduler->context);
    cache->disk.room =
        make_room(scheduler, bytes) ? bytes + budget_free_bytes(&scheduler->group->budget) / 2 : 0;
    return sampler_wake(job->sampler, &job->failure) &&
           (job->sequence =
                prefix_cache_start(cache, rival, reusable_content(scheduler, job), &job->failure));
}

void start_job(quern_scheduler *scheduler, quern_job *job) {
    struct sequence_content wanted = reusable_content(scheduler, job);
    size_t longest = 0;
    size_t kept, shared = prefix_cache_shared(&scheduler->prefix_cache, wanted, &kept);
    const quern_sequence *rival = NULL;
    for (size_t i = 0; i < scheduler->running_count; i++) {
        const quern_job *other = scheduler->running[i];
        if (!gives_prefix(other) || other == job)
            continue;
        size_t common = shared_prefix(job_content(other, other->count), wanted);
        shared = max_size(shared, common);
        if (!other->sequence)
            continue;
        if (is_worth_waiting_for(other, common, kept))
            return;
        size_t length = sequence_reusable(other->sequence, wanted);
        if (length > longest) {
            longest = length;
            rival = other->sequence;
        }
    }
    if (!take_sequence(scheduler, job, rival)) {
        job_end(job, QUERN_EVENT_FAILURE);
        return;
    }
    plan_checkpoints(scheduler, job, shared);
    if (!job->has_started) {
        job->cached_tokens = job->sequence->count;
        job->slot = job->slot ? job->slot : free_slot(scheduler);
        scheduler->slot_uses[job->slot - 1] = ++scheduler->group->clock;
        os_lock(&scheduler->lock);
        mark_busy(scheduler, job);
        os_unlock(&scheduler->lock);
        add_to_status(scheduler, &scheduler->status.cached_tokens, job->cached_tokens);
    }
    job->has_started = true;
    if (job->listener) /* whose start takes its own checkpoint out of the cache */
        keep_checkpoint(scheduler, job);
    note_progress(job);
}
