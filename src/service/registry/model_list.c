/* The registry's list of models: keeping it in step with the catalog, and finding and showing them.
 */
#include "service/registry/state.h"

#include <math.h>
#include <time.h>

/* The catalog is read again for a list or a name, but no more often than this. */
#define SCAN_SECONDS 1.0

static bool is_same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Whether a model that was loaded from one would be the other's. */
static bool is_same_model(const struct catalog_entry *a, const struct catalog_entry *b) {
    bool is_same = strcmp(a->name, b->name) == 0 && is_same_text(a->source, b->source) &&
                   is_same_text(a->mmproj, b->mmproj) && is_same_text(a->mtp, b->mtp) &&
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

bool enlist_model(struct registry *registry, struct catalog_entry *entry, quern_error *error) {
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
        if (catalog->entries[i].name && !enlist_model(registry, &catalog->entries[i], error))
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

struct registry_model *find_listed_model(struct registry *registry, const char *name,
                                         quern_error *error) {
    refresh(registry);
    struct registry_model *model = look_up(registry, name);
    if (!model)
        error_set(error, "the model '%.200s' is not found; /v1/models lists this server's", name);
    return model;
}

void queue_load(struct registry *registry, struct registry_model *model) {
    if (!model->waiters && !model->is_asked_for)
        model->ticket = ++registry->tickets;
    os_wake(&registry->changed);
}

void ask_for_model(struct registry *registry, struct registry_model *model) {
    queue_load(registry, model);
    model->must_unload = false;
    model->is_asked_for = model->state != MODEL_LOADED || model->is_closing;
    model->last_use = clock_seconds();
}

enum lease_result registry_load(struct registry *registry, const char *name, quern_error *error) {
    os_lock(&registry->lock);
    struct registry_model *model = find_listed_model(registry, name, error);
    enum lease_result result = !model                 ? LEASE_UNKNOWN
                               : model->entry.refusal ? LEASE_NOT_LOADED
                                                      : LEASE_GRANTED;
    if (result == LEASE_GRANTED)
        ask_for_model(registry, model);
    else if (model)
        error_set(error, "%s: %s", model->entry.name, model->entry.refusal);
    os_unlock(&registry->lock);
    return result;
}

bool registry_unload(struct registry *registry, const char *name) {
    os_lock(&registry->lock);
    struct registry_model *model = find_listed_model(registry, name, NULL);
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
    const struct registry_model *named = name ? find_listed_model(registry, name, NULL) : NULL;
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
