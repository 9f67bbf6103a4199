/* What requests hold of a registry: a model each, and bytes of the memory budget. */
#include "service/registry/state.h"

#include "os/memory.h"

#include <math.h>

/* A request of up to this size is no threat, so large ones never keep it waiting. */
#define SMALL_BYTES ((uint64_t)512 << 10)
enum { MAX_SMALL_PASSES = 8 };
/* Enough for a usual reply, which therefore never waits for others to end. */
#define FREE_GROWTH_BYTES ((uint64_t)256 << 10)
/* After one of this size, the allocator may be sitting on much of it. */
#define TRIM_BYTES ((uint64_t)512 << 10)
/* A request that holds a model may be what another is waiting for. */
#define PATIENCE_SECONDS 60.0

static bool is_ready(const struct registry_model *model, const struct lease *lease) {
    if (model->is_closing || model->must_unload)
        return false;
    return model->state == MODEL_LOADED
               ? lease->only_looks || !model->claimant
               : model->state == MODEL_SLEEPING && lease->only_looks && !model->waiters;
}

static bool is_still_wanted(struct registry *registry, const struct lease *lease) {
    os_unlock(&registry->lock);
    bool is_wanted = lease->is_wanted(lease->user);
    os_lock(&registry->lock);
    return is_wanted;
}

/* A model that the request needs cannot make way for it. Until one has loaded, it counts as 0. */
static uint64_t room_beside(const struct registry *registry, const struct registry_model *model) {
    return registry->model_room - (model ? model->served_bytes : 0);
}

static bool is_within(uint64_t bytes, uint64_t limit, quern_error *error) {
    return bytes <= limit || bytes <= SMALL_BYTES ||
           FAIL(error,
                "the request needs %.1f MB of memory, and this server's budget allows requests "
                "%.1f MB",
                (double)bytes / 1e6, (double)limit / 1e6);
}

enum wait_result { WAIT_READY, WAIT_STALE, WAIT_FAILED };

/* The caller is then a user, if the model is ready. */
static enum wait_result await_model(struct registry *registry, struct registry_model *model,
                                    const struct lease *lease, quern_error *error) {
    uint64_t loads = model->loads, failures = model->failures;
    bool is_wanted = true;
    if (is_ready(model, lease)) {
        model->users++;
        return WAIT_READY;
    }
    queue_load(registry, model);
    model->waiters++;
    /* The end of a load counts each waiter out, and its model stays for them. */
    while (model->loads == loads && model->failures == failures) {
        bool has_come = model->state == MODEL_LOADED && is_ready(model, lease);
        if (has_come || model->is_stale || !is_wanted) {
            model->waiters--;
            model->users += has_come;
            os_wake(&registry->changed);
            error_set(error, "the client hung up");
            return has_come ? WAIT_READY : is_wanted ? WAIT_STALE : WAIT_FAILED;
        }
        await_change(registry);
        is_wanted = is_still_wanted(registry, lease);
    }
    if (model->failures == failures)
        return WAIT_READY;
    error_copy(error, &model->failure);
    return WAIT_FAILED;
}

static enum lease_result take_model(struct registry *registry, struct lease *lease,
                                    const char *name, bool may_load, quern_error *error) {
    for (;;) {
        struct registry_model *model = find_listed_model(registry, name, error);
        if (!model)
            return LEASE_UNKNOWN;
        if (model->entry.refusal) {
            error_set(error, "%s: %s", model->entry.name, model->entry.refusal);
            return LEASE_NOT_LOADED;
        }
        if (!may_load && registry->is_router && model->state == MODEL_UNLOADED &&
            !model->is_asked_for) {
            error_set(error, "the model '%s' is not loaded: POST it to /models/load first",
                      model->entry.name);
            return LEASE_NOT_LOADED;
        }
        if (!is_within(lease->bytes, room_beside(registry, model), error))
            return LEASE_TOO_LARGE;
        if (lease->only_looks && model->is_closing) { /* which is no reason to wake it */
            await_change(registry);
            continue;
        }
        model->visitors++;
        enum wait_result result = await_model(registry, model, lease, error);
        model->visitors--;
        if (result == WAIT_STALE)
            continue;
        if (result == WAIT_FAILED)
            return LEASE_FAILED;
        lease->model = model;
        lease->served = &model->served;
        lease->bytes_before_model = lease->bytes;
        model->last_use = lease->only_looks ? model->last_use : clock_seconds();
        return is_within(lease->bytes, room_beside(registry, model), error) ? LEASE_GRANTED
                                                                            : LEASE_TOO_LARGE;
    }
}

enum lease_result lease_model(struct registry *registry, struct lease *lease, const char *name,
                              bool may_load, quern_error *error) {
    os_lock(&registry->lock);
    enum lease_result result = take_model(registry, lease, name, may_load, error);
    os_unlock(&registry->lock);
    return result;
}

/* Of what the largest model in use leaves. */
static uint64_t common_share(const struct registry *registry) {
    uint64_t largest = 0;
    for (const struct registry_model *model = registry->models; model; model = model->next)
        if ((model->state != MODEL_UNLOADED || !registry->is_router) &&
            model->served_bytes > largest)
            largest = model->served_bytes;
    return request_share(registry->model_room - largest);
}

/* Until they have a model, requests together keep to their share, so that those that wait leave
 * jobs the memory to end. A few small ones may go past it. So may the first in line, one at a time,
 * since the share might never have room for it. */
static bool may_take(struct registry *registry, struct lease *lease, uint64_t bytes,
                     bool is_first) {
    bool is_small = lease->bytes + bytes <= SMALL_BYTES;
    if (!bytes ||
        ((is_first || is_small) && registry->request_bytes + bytes <= common_share(registry)))
        return true;
    if (is_small && (lease->has_small_pass || registry->small_passes < MAX_SMALL_PASSES)) {
        registry->small_passes += !lease->has_small_pass;
        return lease->has_small_pass = true;
    }
    if (!registry->large_pass && is_first)
        registry->large_pass = lease;
    return registry->large_pass == lease;
}

static bool keep_waiting(struct registry *registry, const struct lease *lease, double deadline) {
    if (clock_seconds() >= deadline || !is_still_wanted(registry, lease))
        return false;
    await_change(registry);
    return true;
}

/* Requests wait in order of arrival, but one that holds bytes already goes ahead of new ones. */
static bool await_share(struct registry *registry, struct lease *lease, uint64_t bytes) {
    struct place_in_line own, **link = &registry->line;
    while (*link && !lease->bytes)
        link = &(*link)->next;
    own.next = *link;
    *link = &own;
    bool may, has_waited = false;
    while (!(may = may_take(registry, lease, bytes, registry->line == &own)) &&
           keep_waiting(registry, lease, INFINITY))
        has_waited = true;
    for (link = &registry->line; *link != &own;)
        link = &(*link)->next;
    *link = own.next;
    if (has_waited)
        os_wake(&registry->changed);
    return may;
}

/* Requests that have their models may take half a share more, for grammars and answers. If all went
 * on from there, they could fill the memory with none complete, so only one does. */
static bool may_grow(struct registry *registry, const struct lease *lease, uint64_t bytes) {
    if (lease->bytes + bytes <= lease->bytes_before_model + FREE_GROWTH_BYTES ||
        registry->request_bytes + bytes <= common_share(registry) / 2 * 3)
        return true;
    registry->growth_pass = registry->growth_pass ? registry->growth_pass : lease;
    return registry->growth_pass == lease;
}

static bool await_growth(struct registry *registry, const struct lease *lease, uint64_t bytes) {
    while (!may_grow(registry, lease, bytes))
        if (!keep_waiting(registry, lease, INFINITY))
            return false;
    return true;
}

static bool take_bytes(struct registry *registry, struct lease *lease, uint64_t bytes) {
    double deadline = lease->model ? clock_seconds() + PATIENCE_SECONDS : INFINITY;
    registry->request_bytes += bytes;
    bool taken;
    do {
        os_unlock(&registry->lock);
        taken = group_take_bytes(&registry->group, bytes);
        os_lock(&registry->lock);
    } while (!taken &&
             (make_way(registry, lease->model, lease) || keep_waiting(registry, lease, deadline)));
    drop_claims(registry, lease);
    registry->request_bytes -= taken ? 0 : bytes;
    return taken;
}

enum lease_result lease_bytes(struct registry *registry, struct lease *lease, uint64_t bytes,
                              quern_error *error) {
    os_lock(&registry->lock);
    uint64_t room = room_beside(registry, registry->is_router ? lease->model : registry->models);
    bool fits = is_within(lease->bytes + bytes, request_share(room), error);
    bool taken = fits &&
                 (lease->model ? await_growth(registry, lease, bytes)
                               : await_share(registry, lease, bytes)) &&
                 take_bytes(registry, lease, bytes);
    os_unlock(&registry->lock);
    lease->bytes += taken ? bytes : 0;
    if (fits && !taken)
        error_set(error, "the server's memory is all in use");
    return taken ? LEASE_GRANTED : fits ? LEASE_BUSY : LEASE_TOO_LARGE;
}

void lease_return_bytes(struct registry *registry, struct lease *lease, uint64_t bytes) {
    if (bytes >= TRIM_BYTES)
        os_trim_heap();
    budget_settle(&registry->group.budget, bytes, 0);
    lease->bytes -= bytes;
    os_lock(&registry->lock);
    registry->request_bytes -= bytes;
    os_unlock(&registry->lock);
}

void lease_end(struct registry *registry, struct lease *lease, double idle_seconds) {
    lease_return_bytes(registry, lease, lease->bytes);
    os_lock(&registry->lock);
    struct registry_model *model = lease->model;
    if (model && !lease->only_looks) {
        model->last_use = clock_seconds();
        model->idle_seconds = isnan(idle_seconds) ? model->idle_seconds : idle_seconds;
    }
    if (model)
        model->users--;
    registry->small_passes -= lease->has_small_pass;
    registry->large_pass = registry->large_pass == lease ? NULL : registry->large_pass;
    registry->growth_pass = registry->growth_pass == lease ? NULL : registry->growth_pass;
    os_wake(&registry->changed);
    os_unlock(&registry->lock);
    *lease = (struct lease){0};
}
