/* The registry's life, and its list of models. */
#include "service/registry_state.h"

#include "os/machine.h"

#include <math.h>
#include <time.h>

/* The catalog is read again for a list or an unknown name, but no more often than this. */
#define SCAN_SECONDS 1.0
#define MEGABYTES(count) ((uint64_t)(count) << 20)

static bool is_same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Whether a model that was loaded from one would be the other's. */
static bool is_same_model(const struct catalog_entry *a, const struct catalog_entry *b) {
    bool is_same = strcmp(a->name, b->name) == 0 && is_same_text(a->source, b->source) &&
                   a->bytes == b->bytes && a->modified == b->modified &&
                   a->setting_count == b->setting_count;
    for (size_t i = 0; is_same && i < a->setting_count; i++)
        is_same = is_same_text(a->settings[i].key, b->settings[i].key) &&
                  is_same_text(a->settings[i].value, b->settings[i].value);
    return is_same;
}

static void swap_texts(char **a, char **b) {
    char *text = *a;
    *a = *b;
    *b = text;
}

/* Takes over the entry, unless it fails. */
static bool add_model(struct registry *registry, struct catalog_entry *entry, quern_error *error) {
    struct registry_model *model = mem_alloc(1, sizeof *model, error), **link = &registry->models;
    if (!model)
        return false;
    while (*link && strcmp((*link)->entry.name, entry->name) < 0)
        link = &(*link)->next;
    *model = (struct registry_model){
        .next = *link, .entry = *entry, .idle_seconds = registry->options.idle_seconds};
    *link = model;
    *entry = (struct catalog_entry){0};
    return true;
}

/* A loaded model points to its entry's name, source and settings, so those stay where they are. */
static void update_entry(struct catalog_entry *own, struct catalog_entry *entry) {
    swap_texts(&own->aliases, &entry->aliases);
    swap_texts(&own->tags, &entry->tags);
    swap_texts(&own->refusal, &entry->refusal);
    own->origin = entry->origin;
    own->sidecars = entry->sidecars;
    own->is_default = entry->is_default;
    own->is_hidden = entry->is_hidden;
    catalog_entry_free(entry);
    *entry = (struct catalog_entry){0};
}

static bool merge(struct registry *registry, struct catalog *catalog, quern_error *error) {
    for (struct registry_model *model = registry->models; model; model = model->next) {
        struct catalog_entry *entry = catalog->entries, *end = entry + catalog->count;
        while (entry < end && !(entry->name && is_same_model(&model->entry, entry)))
            entry++;
        model->is_stale |= entry == end;
        if (!model->is_stale)
            update_entry(&model->entry, entry);
    }
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->entries[i].name && !add_model(registry, &catalog->entries[i], error))
            return false;
    return true;
}

static bool scan(struct registry *registry, bool warns, quern_error *error) {
    struct catalog_options options = registry->options.catalog;
    options.reporter = warns ? options.reporter : (quern_reporter){0};
    struct catalog catalog = {0};
    os_lock(&registry->scan_lock);
    bool ok = catalog_scan(&catalog, &options, error);
    os_lock(&registry->lock);
    ok = ok && merge(registry, &catalog, error);
    registry->last_scan = clock_seconds();
    os_wake(&registry->changed);
    os_unlock(&registry->lock);
    os_unlock(&registry->scan_lock);
    catalog_free(&catalog);
    return ok;
}

bool registry_rescan(struct registry *registry, quern_error *error) {
    return !registry->is_router || scan(registry, true, error);
}

/* If it fails, as with a preset that is half written, the list stays as it was. */
static void refresh(struct registry *registry) {
    if (!registry->is_router || clock_seconds() - registry->last_scan < SCAN_SECONDS)
        return;
    registry->last_scan = clock_seconds();
    os_unlock(&registry->lock);
    quern_error error;
    scan(registry, false, &error);
    os_lock(&registry->lock);
}

static struct registry_model *look_up(const struct registry *registry, const char *name) {
    struct registry_model *near = NULL;
    for (struct registry_model *model = registry->models; model; model = model->next) {
        if (!registry->is_router || (!model->is_stale && strcmp(model->entry.name, name) == 0))
            return model;
        if (!near && !model->is_stale && catalog_entry_answers_to(&model->entry, name))
            near = model;
    }
    return near;
}

struct registry_model *find_model(struct registry *registry, const char *name, quern_error *error) {
    struct registry_model *model = look_up(registry, name);
    /* One that is about to be loaded may have changed since it was listed. */
    if (!model || model->state != MODEL_LOADED) {
        refresh(registry);
        model = look_up(registry, name);
    }
    if (!model)
        error_set(error, "the model '%.200s' is not found; /v1/models lists this server's", name);
    return model;
}

void queue_load(struct registry *registry, struct registry_model *model) {
    if (!model->waiters && !model->is_asked_for)
        model->ticket = ++registry->tickets;
    os_wake(&registry->changed);
}

static void ask_for(struct registry *registry, struct registry_model *model) {
    queue_load(registry, model);
    model->must_unload = false;
    model->is_asked_for = model->state != MODEL_LOADED || model->is_closing;
    model->last_use = clock_seconds();
}

enum lease_result registry_load(struct registry *registry, const char *name, quern_error *error) {
    os_lock(&registry->lock);
    struct registry_model *model = find_model(registry, name, error);
    enum lease_result result = !model                 ? LEASE_UNKNOWN
                               : model->entry.refusal ? LEASE_NOT_LOADED
                                                      : LEASE_GRANTED;
    if (result == LEASE_GRANTED)
        ask_for(registry, model);
    else if (model)
        error_set(error, "%s: %s", model->entry.name, model->entry.refusal);
    os_unlock(&registry->lock);
    return result;
}

bool registry_unload(struct registry *registry, const char *name) {
    os_lock(&registry->lock);
    struct registry_model *model = find_model(registry, name, NULL);
    if (model) {
        model->is_asked_for = false;
        model->must_unload = model->state != MODEL_UNLOADED && !model->is_closing;
        put_away_if_due(registry, model);
    }
    os_unlock(&registry->lock);
    return model != NULL;
}

static struct model_view view_of(const struct registry_model *model) {
    enum model_state state = !model->is_closing ? model->state : MODEL_UNLOADED;
    if (state != MODEL_LOADED && (model->waiters || model->is_asked_for))
        state = MODEL_LOADING;
    struct model_view view = {.entry = &model->entry,
                              .state = state,
                              .failure = model->has_failed ? model->failure.message : NULL};
    if (state != MODEL_LOADED && state != MODEL_SLEEPING)
        return view;
    view.served = &model->served;
    view.memory_bytes = model->bytes + served_model_status(view.served).cache_bytes;
    double idle = model->users ? 0 : clock_seconds() - model->last_use;
    if (state == MODEL_LOADED && isfinite(model->idle_seconds))
        view.expires_at = (double)time(NULL) + model->idle_seconds - idle;
    return view;
}

size_t registry_visit(struct registry *registry, const char *name, model_visitor *visit,
                      void *user) {
    os_lock(&registry->lock);
    const struct registry_model *named = name ? find_model(registry, name, NULL) : NULL;
    size_t count = 0;
    for (const struct registry_model *model = registry->models; model; model = model->next) {
        if (name ? model != named : model->is_stale)
            continue;
        struct model_view view = view_of(model);
        visit(user, &view);
        count++;
    }
    os_unlock(&registry->lock);
    return count;
}

void registry_refresh(struct registry *registry) {
    os_lock(&registry->lock);
    refresh(registry);
    os_unlock(&registry->lock);
}

bool registry_is_router(const struct registry *registry) {
    return registry->is_router;
}

const struct registry_options *registry_options(const struct registry *registry) {
    return &registry->options;
}

struct budget_figures registry_memory(struct registry *registry) {
    return budget_describe(&registry->group.budget);
}

uint64_t registry_store_bytes(const struct registry *registry) {
    return registry->store_bytes;
}

static uint64_t share_of(uint64_t limit, uint64_t parts, uint64_t max) {
    return limit / parts < max ? limit / parts : max;
}

/* The program is what is resident now, with a margin for threads' stacks, code that is yet to be
 * touched and the allocator's slack. */
static bool divide_memory(struct registry *registry, quern_error *error) {
    uint64_t limit = registry->options.memory_bytes;
    registry->store_bytes = share_of(limit, 64, MEGABYTES(64));
    uint64_t fixed = resident_memory() + MEGABYTES(4) + share_of(limit, 32, MEGABYTES(128)) +
                     registry->store_bytes;
    registry->group.budget.figures.limit = limit;
    registry->model_room = limit - fixed;
    return budget_take(&registry->group.budget, fixed) ||
           FAIL(error, "the server needs %.0f MB of memory with no model, but has %.0f MB",
                (double)fixed / 1e6, (double)limit / 1e6);
}

/* Only the one given model's failure ends the server. */
static bool load_at_start(struct registry *registry, quern_error *error) {
    os_lock(&registry->lock);
    for (struct registry_model *model = registry->models; model; model = model->next) {
        if (registry->is_router && (!model->entry.loads_at_start || model->entry.refusal))
            continue;
        ask_for(registry, model);
        while (model->is_asked_for)
            os_wait(&registry->changed, &registry->lock);
    }
    registry->has_started = true;
    bool ok = registry->is_router || !registry->models->has_failed ||
              FAIL_WITH(error, &registry->models->failure);
    os_unlock(&registry->lock);
    return ok;
}

static bool start_threads(struct registry *registry, quern_error *error) {
    if (!group_start(&registry->group, error))
        return false;
    int status = os_thread_start(&registry->thread, loader_main, registry);
    registry->has_thread = status == 0;
    return status == 0 || FAIL(error, "cannot start a thread: %s", strerror(status));
}

struct registry *registry_new(const struct registry_options *options, struct catalog_entry *given,
                              quern_error *error) {
    struct registry *registry = mem_alloc(1, sizeof *registry, error);
    if (!registry)
        return NULL;
    *registry = (struct registry){.options = *options,
                                  .group = {.on_shortage = relieve_shortage, .user = registry},
                                  .is_router = !given};
    if ((given ? add_model(registry, given, error) : scan(registry, true, error)) &&
        divide_memory(registry, error) && start_threads(registry, error) &&
        load_at_start(registry, error))
        return registry;
    registry_free(registry);
    return NULL;
}

void registry_free(struct registry *registry) {
    if (!registry)
        return;
    os_lock(&registry->lock);
    registry->stopping = true;
    os_wake(&registry->changed);
    os_unlock(&registry->lock);
    if (registry->has_thread)
        os_thread_join(registry->thread);
    os_lock(&registry->lock);
    for (struct registry_model *model = registry->models; model; model = model->next) {
        while (model->is_closing)
            os_wait(&registry->changed, &registry->lock);
        if (model->state != MODEL_UNLOADED)
            put_away(registry, model, false);
    }
    os_unlock(&registry->lock);
    group_stop(&registry->group);
    for (struct registry_model *model; (model = registry->models);) {
        registry->models = model->next;
        catalog_entry_free(&model->entry);
        free(model);
    }
    free(registry);
}
