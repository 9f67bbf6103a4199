/* A scheduler's part of the memory budget. What is only kept for reuse gives way to all else. */
#include "engine/scheduler/state.h"

#include "engine/memory/loan.h"
#include "engine/sampler.h"
#include "grammar/automaton.h"
#include "grammar/grammar.h"

static quern_context *draft_context(const quern_scheduler *scheduler) {
    return scheduler->drafter->options.context;
}

static uint64_t logit_bytes(const quern_context *context, size_t rows) {
    return rows_footprint(rows, context->model->config.vocabulary);
}

/* What a job holds outside the contexts while it runs. */
static uint64_t working_bytes(const quern_job *job) {
    return (job->sampler ? sampler_scratch_bytes(job->sampler) : 0) +
           (job->grammar ? grammar_working_bytes(job->grammar) : 0);
}

/* Running jobs do not share the pages of a draft model. */
static uint64_t generation_footprint(const quern_scheduler *scheduler, size_t count, size_t shared,
                                     size_t pending, size_t rows) {
    const quern_context *draft = draft_context(scheduler);
    return sequence_footprint(scheduler->context, count, shared, pending) +
           logit_bytes(scheduler->context, rows) +
           (draft ? sequence_footprint(draft, count, 0, count) : 0);
}

uint64_t job_footprint(const quern_scheduler *scheduler, const quern_job *job, size_t shared) {
    const quern_context *context = scheduler->context;
    if (job->texts) {
        size_t rows = context->model->info.is_encoder ? job->count : 1;
        return sequence_footprint(context, job->count, 0, job->count) +
               rows_footprint(rows, context->model->config.width);
    }
    size_t pending = job->count - (job->sequence ? job->sequence->count : 0);
    size_t rows = min_size(job->count - job->reported + 1, MAX_SCORED_ROWS);
    return generation_footprint(scheduler, job->count, shared, pending, rows) + working_bytes(job) +
           images_footprint(context, job, job->spans.count && !needs_tower(scheduler));
}

uint64_t usual_job_footprint(const quern_scheduler *scheduler, size_t count) {
    /* The last two stand for its sampler and a grammar's states. */
    return generation_footprint(scheduler, count, 0, count, 1) +
           logit_bytes(scheduler->context, 8) + GRAMMAR_SPARE_BYTES;
}

static uint64_t cache_bytes(const quern_scheduler *scheduler) {
    const quern_context *draft = draft_context(scheduler);
    return context_footprint(scheduler->context) + (draft ? context_footprint(draft) : 0);
}

static uint64_t held_bytes(const quern_scheduler *scheduler) {
    uint64_t bytes = cache_bytes(scheduler) + encoder_bytes(&scheduler->context->encoder);
    for (size_t i = 0; i < scheduler->running_count; i++)
        bytes += working_bytes(scheduler->running[i]);
    return bytes;
}

void settle_room(quern_scheduler *scheduler) {
    uint64_t held = held_bytes(scheduler), caches = cache_bytes(scheduler);
    uint64_t charge = held > scheduler->planned ? held : scheduler->planned;
    budget_settle(&scheduler->group->budget, scheduler->charged, charge);
    scheduler->charged = charge;
    uint64_t read = model_paging_counts(scheduler->context->model).read_bytes;
    os_lock(&scheduler->lock);
    scheduler->status.cache_bytes = caches;
    scheduler->status.read_bytes += read - scheduler->read_bytes;
    scheduler->read_bytes = read;
    os_unlock(&scheduler->lock);
}

/* Returns whether it freed anything. */
static bool trim(quern_scheduler *scheduler) {
    uint64_t before = cache_bytes(scheduler);
    context_trim(scheduler->context);
    if (draft_context(scheduler))
        context_trim(draft_context(scheduler));
    return cache_bytes(scheduler) < before;
}

static struct prefix_cache *older(struct prefix_cache *a, struct prefix_cache *b) {
    return b->count && (!a || b->kept->last_use < a->kept->last_use) ? b : a;
}

/* Whether giving up its kept sequences lowers its charge. */
static bool can_give(const quern_scheduler *member) {
    return member->charged > member->planned;
}

/* Frees some spare pages, or else the least recently used sequence, or else an image's rows or a
 * tower: of the members that can give, but for `spared`, and of `own`. Either may be NULL. */
static bool evict_one(struct scheduler_group *group, const quern_scheduler *spared,
                      quern_scheduler *own) {
    struct prefix_cache *oldest = NULL;
    quern_scheduler *owner = NULL, *seer = NULL;
    bool has_trimmed = false;
    for (quern_scheduler *member = group->members; member && !has_trimmed; member = member->next) {
        if (member != own && (member == spared || !can_give(member)))
            continue;
        struct prefix_cache *cache =
            older(older(oldest, &member->prefix_cache), &member->drafter->model.prefix_cache);
        has_trimmed = trim(member);
        owner = has_trimmed || cache != oldest ? member : owner;
        oldest = cache;
        if (encoder_can_evict(&member->context->encoder, !needs_tower(member)))
            seer = member;
    }
    if (!owner && (owner = seer))
        encoder_evict(&owner->context->encoder);
    if (!has_trimmed && oldest)
        prefix_cache_evict(oldest);
    if (owner && owner != own)
        settle_room(owner);
    return owner != NULL;
}

bool take_by_evicting(struct scheduler_group *group, const quern_scheduler *spared,
                      uint64_t bytes) {
    uint64_t room = budget_free_bytes(&group->budget);
    for (const quern_scheduler *member = group->members; member; member = member->next)
        room += member != spared && can_give(member) ? member->charged - member->planned : 0;
    bool taken = false;
    while (bytes <= room && !(taken = budget_take(&group->budget, bytes)) &&
           evict_one(group, spared, NULL))
        continue;
    return taken;
}

/* Its own kept sequences are within its charge, and leave only as the pages are needed. */
bool plan_room(quern_scheduler *scheduler, uint64_t bytes) {
    uint64_t planned = scheduler->planned + bytes;
    if (planned > scheduler->charged) {
        if (!take_by_evicting(scheduler->group, scheduler, planned - scheduler->charged))
            return false;
        scheduler->charged = planned;
    }
    scheduler->planned = planned;
    return true;
}

bool make_room(quern_scheduler *scheduler, uint64_t bytes) {
    loan_grow(scheduler->context, bytes);
    for (uint64_t wanted; (wanted = held_bytes(scheduler) + bytes) > scheduler->charged;) {
        if (budget_take(&scheduler->group->budget, wanted - scheduler->charged))
            scheduler->charged = wanted;
        else if (!evict_one(scheduler->group, NULL, scheduler))
            return false;
    }
    return true;
}
