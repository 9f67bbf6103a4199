/* Loading models one at a time, in the order in which they were asked for, and unloading others to
 * make way. */
#include "service/registry/state.h"

#include "os/memory.h"

#include <math.h>

static bool is_resident(const struct registry_model *model) {
    return model->state == MODEL_LOADED || model->state == MODEL_SLEEPING;
}

static bool is_idle(const struct registry_model *model) {
    return is_resident(model) && !model->users && !model->is_closing;
}

static bool is_wanted(const struct registry_model *model) {
    return model->waiters || model->is_asked_for;
}

static void set_bytes(struct registry *registry, struct registry_model *model, uint64_t bytes) {
    budget_settle(&registry->group.budget, model->bytes, bytes);
    model->bytes = bytes;
}

static void log_change(const struct registry *registry, const struct registry_model *model,
                       const char *change) {
    if (registry->is_router && registry->options.log && !registry->stopping)
        registry->options.log("%s: %s", model->entry.name, change);
}

void drop_claims(struct registry *registry, const void *claimant) {
    for (struct registry_model *model = registry->models; model; model = model->next)
        model->claimant = model->claimant == claimant ? NULL : model->claimant;
}

void put_away(struct registry *registry, struct registry_model *model, bool sleeps) {
    bool was_loaded = model->state == MODEL_LOADED;
    model->is_closing = true;
    model->must_unload = false;
    os_unlock(&registry->lock);
    uint64_t left = was_loaded ? served_model_sleep(&model->served) : model->bytes;
    quern_scheduler_status status = served_model_status(&model->served);
    if (!sleeps)
        served_model_close(&model->served);
    os_trim_heap();
    os_lock(&registry->lock);
    set_bytes(registry, model, sleeps ? left : 0);
    model->status = status;
    model->state = sleeps ? MODEL_SLEEPING : MODEL_UNLOADED;
    model->idle_seconds = registry->options.idle_seconds;
    model->claimant = NULL;
    model->is_stalled = false;
    drop_claims(registry, model);
    model->is_closing = false;
    if (was_loaded)
        log_change(registry, model, "unloaded");
    os_wake(&registry->changed);
}

static double expiry(const struct registry_model *model) {
    return is_idle(model) && model->state == MODEL_LOADED ? model->last_use + model->idle_seconds
                                                          : INFINITY;
}

/* A server's only model always keeps its description. */
bool put_away_if_due(struct registry *registry, struct registry_model *model) {
    bool must_go = model->must_unload || model->is_stale;
    if (!is_idle(model) || (!must_go && clock_seconds() < expiry(model)))
        return false;
    put_away(registry, model, !registry->is_router || (!must_go && model->idle_seconds > 0));
    return true;
}

/* Sleeping models come before loaded ones, since all that they lose is a description. Of the busy
 * ones, one that is already making way may be enough, unless it cannot end its jobs. */
static int rank_as_victim(const struct registry_model *model) {
    int rank = is_idle(model) ? 4 : 2 * !model->is_stalled + (model->claimant != NULL);
    return 2 * rank + (model->state == MODEL_SLEEPING);
}

static bool goes_before(const struct registry_model *model, const struct registry_model *other) {
    int lead = other ? rank_as_victim(model) - rank_as_victim(other) : 1;
    return lead ? lead > 0 : model->last_use < other->last_use;
}

static bool unload_or_drain(struct registry *registry, const struct registry_model *spared,
                            bool takes_sleepers, const void *claimant) {
    struct registry_model *victim = NULL;
    for (struct registry_model *model = registry->models; model; model = model->next) {
        if (model->is_closing)
            return false; /* that may be enough */
        if (model == spared || !is_resident(model) ||
            (model->state == MODEL_SLEEPING && !takes_sleepers))
            continue;
        victim = goes_before(model, victim) ? model : victim;
    }
    if (victim && is_idle(victim)) {
        put_away(registry, victim, false);
        return true;
    }
    if (victim && !victim->claimant)
        victim->claimant = claimant;
    return false;
}

bool make_way(struct registry *registry, const struct registry_model *spared,
              const void *claimant) {
    return registry->is_router && unload_or_drain(registry, spared, true, claimant);
}

/* A load or an unloading may outlast any patience, and the memory can be had after it. */
static bool is_any_in_transit(const struct registry *registry) {
    const struct registry_model *model = registry->models;
    while (model && !model->is_closing && !(model->state == MODEL_LOADING && model->bytes))
        model = model->next;
    return model != NULL;
}

bool relieve_shortage(void *user, const quern_scheduler *scheduler, enum shortage shortage) {
    struct registry *registry = user;
    os_lock(&registry->lock);
    struct registry_model *model = registry->models;
    while (model && (model->state != MODEL_LOADED || model->is_closing ||
                     model->served.scheduler != scheduler))
        model = model->next;
    if (model && !(model->is_stalled = shortage == SHORTAGE_OF_OLDEST))
        drop_claims(registry, model);
    bool is_coming =
        (model && shortage && make_way(registry, model, model->is_stalled ? model : NULL)) ||
        is_any_in_transit(registry);
    os_unlock(&registry->lock);
    return is_coming;
}

static size_t count_others(const struct registry *registry, const struct registry_model *own,
                           bool counts_sleepers) {
    size_t count = 0;
    for (const struct registry_model *model = registry->models; model; model = model->next)
        count +=
            model != own && (counts_sleepers ? is_resident(model) : model->state == MODEL_LOADED);
    return count;
}

struct model_load {
    struct model_host host; /* first, so that it leads to the rest */
    struct registry *registry;
    struct registry_model *model;
    bool is_cancelled;
};

/* The lock is left, since taking may wait for a step. */
static bool take_bytes(struct registry *registry, struct registry_model *model, uint64_t bytes) {
    if (bytes <= model->bytes)
        return true;
    uint64_t more = bytes - model->bytes;
    os_unlock(&registry->lock);
    bool taken = group_take_bytes(&registry->group, more);
    os_lock(&registry->lock);
    model->bytes += taken ? more : 0;
    return taken;
}

static bool reserve(struct model_host *host, uint64_t bytes, uint64_t spare, quern_error *error) {
    struct model_load *load = (struct model_load *)host;
    struct registry *registry = load->registry;
    struct registry_model *model = load->model;
    if (bytes > host->room)
        return FAIL(error,
                    "the model needs %.0f MB of memory, but %.0f MB is available; use a smaller "
                    "model or type",
                    (double)bytes / 1e6, (double)host->room / 1e6);
    os_lock(&registry->lock);
    while (!take_bytes(registry, model, bytes + spare)) {
        if (!count_others(registry, model, true)) {
            /* Only requests hold memory now, and they may be waiting for this very model. */
            set_bytes(registry, model, bytes);
            break;
        }
        if ((load->is_cancelled = !is_wanted(model) || registry->stopping))
            break;
        if (make_way(registry, model, registry))
            continue;
        /* A busy model may need what this load holds to end, so the load starts again. */
        if ((load->is_cancelled = model->bytes > 0)) {
            model->awaited_bytes = bytes + spare;
            break;
        }
        await_change(registry);
    }
    if (!load->is_cancelled)
        drop_claims(registry, registry);
    os_unlock(&registry->lock);
    return !load->is_cancelled || FAIL(error, "the model is no longer wanted");
}

static void load_model(struct registry *registry, struct registry_model *model) {
    struct model_load load = {.host = {.group = &registry->group,
                                       .reserve = reserve,
                                       .room = registry->model_room,
                                       .status = model->status,
                                       .is_quiet = registry->has_started},
                              .registry = registry,
                              .model = model};
    model->state = MODEL_LOADING;
    model->served = (struct served_model){.host = &load.host,
                                          .name = model->entry.name,
                                          .last_scrape = &model->last_scrape,
                                          .adapters.chosen = &model->adapter_scales};
    os_unlock(&registry->lock);
    quern_error error = {0};
    bool ok = reserve(&load.host, 0, model->awaited_bytes, &error) &&
              registry->options.open(registry->options.user, &model->entry, &model->served, &error);
    model->served.host = NULL;
    if (!ok)
        served_model_close(&model->served);
    os_trim_heap();
    os_lock(&registry->lock);
    model->state = ok ? MODEL_LOADED : MODEL_UNLOADED;
    model->has_failed = !ok && !load.is_cancelled;
    if (ok) {
        set_bytes(registry, model, model->served_bytes = model->served.fixed_bytes);
        model->loads++;
        model->users += model->waiters;
        model->last_use = clock_seconds();
    } else {
        set_bytes(registry, model, 0);
        model->must_unload = false;
        model->failures += model->has_failed;
        model->failure = error;
    }
    if (!load.is_cancelled) {
        model->waiters = 0;
        model->is_asked_for = false;
        log_change(registry, model, ok ? "loaded" : error.message);
    }
    os_wake(&registry->changed);
}

static struct registry_model *next_to_load(const struct registry *registry) {
    struct registry_model *next = NULL;
    for (struct registry_model *model = registry->models; model; model = model->next)
        if (is_wanted(model) && model->state != MODEL_LOADED && !model->is_stale &&
            (!next || model->ticket < next->ticket))
            next = model;
    return next;
}

/* Takes one step towards loading it. False if that must wait. */
static bool work_on(struct registry *registry, struct registry_model *model) {
    size_t max = (size_t)registry->options.max_loaded;
    if (model->users || model->is_closing)
        return false;
    if (max && count_others(registry, model, false) >= max)
        return unload_or_drain(registry, model, false, registry);
    drop_claims(registry, registry);
    if (model->state == MODEL_SLEEPING)
        put_away(registry, model, false);
    else
        load_model(registry, model);
    return true;
}

/* Returns whether it did anything, in which case the list may have changed. */
static bool tidy(struct registry *registry, double *next_expiry) {
    for (struct registry_model **link = &registry->models, *model; (model = *link);
         link = &model->next) {
        if (put_away_if_due(registry, model))
            return true;
        if (model->is_stale && model->state == MODEL_UNLOADED && !model->visitors) {
            *link = model->next;
            catalog_entry_free(&model->entry);
            free(model);
            return true;
        }
        *next_expiry = fmin(*next_expiry, expiry(model));
    }
    return false;
}

void *loader_main(void *argument) {
    enum { LONGEST_WAIT_SECONDS = 3600 };
    struct registry *registry = argument;
    os_lock(&registry->lock);
    while (!registry->stopping) {
        double deadline = clock_seconds() + LONGEST_WAIT_SECONDS;
        if (tidy(registry, &deadline))
            continue;
        struct registry_model *model = next_to_load(registry);
        if (!model) {
            drop_claims(registry, registry);
            os_wait_until(&registry->changed, &registry->lock, deadline);
        } else if (!work_on(registry, model)) {
            await_change(registry);
        }
    }
    os_unlock(&registry->lock);
    return NULL;
}
