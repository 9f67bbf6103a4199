/* A scheduler's life, and the ways in which jobs reach it. */
#include "engine/scheduler/scheduler.h"

#include "base/options.h"
#include "engine/scheduler/state.h"
#include "os/machine.h"

enum { DEFAULT_PARALLEL = 8 };

/* A model's own context may be more than the machine holds, and busy clients would fill it. */
static uint64_t memory_for_caches(const quern_context *context,
                                  const quern_scheduler_options *options) {
    uint64_t allowed = context->model->allowance.job_bytes;
    return options->memory_bytes ? options->memory_bytes : allowed ? allowed : usable_memory() / 2;
}

/* No budget counts a GPU's pages or another process's, so only the context's limit bounds those. */
static bool is_budgeted(const quern_context *context) {
    return !context || (!context->model->info.device && !context->model->ranks);
}

static bool open_caches(quern_scheduler *scheduler, const quern_scheduler_options *options,
                        const struct scheduler_setting *setting, quern_error *error) {
    quern_context *context = scheduler->context;
    bool is_single = setting->single_chunk > 0;
    uint64_t memory = memory_for_caches(context, options);
    const quern_context *draft = options->draft.context;
    size_t each =
        max_size(context_position_bytes(context) + (draft ? context_position_bytes(draft) : 0), 1);
    size_t fitting = memory / each;
    size_t tokens = is_single ? context->limit : min_size(context->shared_limit, fitting);
    scheduler->max_held = tokens;
    size_t more = !is_single && is_budgeted(context) && is_budgeted(draft)
                      ? min_size(setting->older_bytes / each, fitting - tokens)
                      : 0;
    /* A job leaves up to two checkpoints and its last state. */
    size_t kept = is_single ? KEPT_FOR_ONE_CLIENT : 3 * (size_t)scheduler->status.parallel + 8;
    size_t latest = (context->model->info.rewinds ? 1 : 3) * (size_t)scheduler->status.parallel;
    scheduler->prefix_cache = (struct prefix_cache){
        .context = context,
        .clock = &scheduler->group->clock,
        .max = kept,
        .max_tokens = tokens + more,
        .latest = setting->bounds_older ? latest : 0,
        .older_bytes = setting->older_bytes,
        .is_single = is_single,
        .disk = {.max_bytes = options->cache_folder_bytes, .reporter = options->reporter}};
    if (!prefix_cache_open(&scheduler->prefix_cache, options->cache_folder, error) ||
        !(scheduler->drafter = drafter_new(context, &options->draft, kept, tokens, error)))
        return false;
    scheduler->drafter->model.prefix_cache.clock = &scheduler->group->clock;
    return true;
}

quern_scheduler *scheduler_new(quern_context *context, const quern_scheduler_options *options,
                               struct scheduler_setting setting, quern_error *error) {
    quern_scheduler *scheduler = mem_alloc(1, sizeof *scheduler, error);
    if (!scheduler)
        return NULL;
    bool is_single = setting.single_chunk > 0;
    scheduler->own_group.budget.figures.limit = !is_single ? memory_for_caches(context, options)
                                                : setting.max_job_bytes ? setting.max_job_bytes
                                                                        : UINT64_MAX;
    scheduler->group = setting.group ? setting.group : &scheduler->own_group;
    scheduler->context = context;
    scheduler->keeps_slots = setting.keeps_slots;
    scheduler->max_job_bytes = setting.max_job_bytes;
    scheduler->prompt_chunk = is_single ? setting.single_chunk : context->micro_batch;
    scheduler->status = setting.status;
    scheduler->status.parallel = options->parallel > 0 ? options->parallel : DEFAULT_PARALLEL;
    if (OPTIONS_ARE_KNOWN(quern_scheduler_options, options, error) &&
        (options->parallel <= MAX_PARALLEL ||
         FAIL(error, "%d parallel requests is more than the limit of %d", options->parallel,
              MAX_PARALLEL)) &&
        open_caches(scheduler, options, &setting, error) &&
        group_join(scheduler->group, scheduler, error) &&
        (is_single || setting.group || group_start(scheduler->group, error)))
        return scheduler;
    quern_scheduler_free(scheduler);
    return NULL;
}

quern_scheduler *quern_scheduler_new(quern_context *context, const quern_scheduler_options *options,
                                     quern_error *error) {
    return scheduler_new(context, options ? options : &(quern_scheduler_options){0},
                         (struct scheduler_setting){0}, error);
}

void quern_scheduler_free(quern_scheduler *scheduler) {
    if (!scheduler)
        return;
    group_leave(scheduler->group, scheduler);
    group_stop(&scheduler->own_group);
    quern_drafter_free(scheduler->drafter);
    prefix_cache_close(&scheduler->prefix_cache);
    encoder_clear(&scheduler->context->encoder);
    context_trim(scheduler->context);
    budget_settle(&scheduler->group->budget, scheduler->charged, 0);
    free(scheduler);
}

size_t scheduler_longest_sequence(const quern_scheduler *scheduler, uint64_t bytes) {
    size_t fitting = 0, too_many = scheduler->context->limit + 1;
    while (fitting + 1 < too_many) {
        size_t count = fitting + (too_many - fitting) / 2;
        *(usual_job_footprint(scheduler, count) <= bytes ? &fitting : &too_many) = count;
    }
    return fitting;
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
    append_jobs(&scheduler->arrivals, job);
    scheduler->status.waiting++;
    os_unlock(&scheduler->lock);
    group_wake(scheduler->group);
    return job;
}

/* The context's limit sees to it that text fits, but it leaves no room for a tower. */
static bool images_fit(const quern_scheduler *scheduler, const quern_job *job, quern_error *error) {
    if (!scheduler->max_job_bytes || !job->spans.count)
        return true;
    const quern_context *context = scheduler->context;
    uint64_t bytes =
        usual_job_footprint(scheduler, job->count) + images_footprint(context, job, true);
    return bytes <= scheduler->max_job_bytes ||
           FAIL(error,
                "the prompt and its images need %.0f MB, of which the vision tower takes %.0f, "
                "and the memory budget has %.0f MB for them; raise --memory, or lower "
                "--image-max-tokens",
                (double)bytes / 1e6, (double)encoder_tower_bytes(&context->encoder) / 1e6,
                (double)scheduler->max_job_bytes / 1e6);
}

quern_job *quern_job_generate(quern_scheduler *scheduler, const quern_request *request,
                              quern_error *error) {
    if (request->slot < 0 || request->slot > scheduler->status.parallel) {
        error_set(error, "there are only %d slots", scheduler->status.parallel);
        return NULL;
    }
    quern_job *job = job_for_request(scheduler->context, request, error);
    if (!job || images_fit(scheduler, job, error))
        return submit(scheduler, job);
    quern_job_free(job);
    return NULL;
}

quern_job *quern_job_embed(quern_scheduler *scheduler, const quern_text *texts, size_t count,
                           enum quern_pooling pooling, quern_error *error) {
    return quern_job_embed_adapted(scheduler, NULL, texts, count, pooling, error);
}

quern_job *quern_job_embed_adapted(quern_scheduler *scheduler, const quern_adapter *adapter,
                                   const quern_text *texts, size_t count,
                                   enum quern_pooling pooling, quern_error *error) {
    return submit(scheduler,
                  job_for_texts(scheduler->context, adapter, texts, count, pooling, error));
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
        scheduler_round(scheduler);
    *sequence = job->sequence;
    job->read = job->written; /* the listener has had the tokens */
    quern_event last = quern_job_next(job, 0, error);
    quern_job_free(job);
    return last;
}
