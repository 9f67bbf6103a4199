/* The registry's life, and how it divides its memory. */
#include "service/registry/state.h"

#include "os/machine.h"

#define MEGABYTES(count) ((uint64_t)(count) << 20)

bool registry_is_router(const struct registry *registry) {
    return registry->is_router;
}

const struct registry_options *registry_options(const struct registry *registry) {
    return &registry->options;
}

struct budget_figures registry_memory(struct registry *registry) {
    return budget_describe(&registry->group.budget);
}

static uint64_t share_of(uint64_t limit, uint64_t parts, uint64_t max) {
    return limit / parts < max ? limit / parts : max;
}

uint64_t registry_store_bytes(const struct registry *registry) {
    return share_of(registry->options.memory_bytes, 64, MEGABYTES(64));
}

uint64_t registry_replay_bytes(const struct registry *registry) {
    return share_of(registry->options.memory_bytes, 256, MEGABYTES(16));
}

/* The program is what is resident now, with a margin for threads' stacks, code that is yet to be
 * touched and the allocator's slack. */
static bool divide_memory(struct registry *registry, quern_error *error) {
    uint64_t limit = registry->options.memory_bytes;
    uint64_t fixed = resident_memory() + MEGABYTES(4) + share_of(limit, 32, MEGABYTES(128)) +
                     registry_store_bytes(registry) + registry_replay_bytes(registry);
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
        ask_for_model(registry, model);
        while (model->is_asked_for)
            os_wait(&registry->changed, &registry->lock);
    }
    registry->has_started = true;
    const struct registry_model *given = registry->is_router ? NULL : registry->models;
    bool ok = !given || !given->has_failed || FAIL_WITH(error, &given->failure);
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
    if ((given ? enlist_model(registry, given, error) : registry_rescan(registry, error)) &&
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
