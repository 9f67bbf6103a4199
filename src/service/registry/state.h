/* What the registry's files share. All of it is under the registry's lock. */
#ifndef QUERN_SERVICE_REGISTRY_STATE_H
#define QUERN_SERVICE_REGISTRY_STATE_H

#include "base/memory.h"
#include "engine/scheduler/group.h"
#include "os/clock.h"
#include "service/registry.h"

/* How often a wait looks for memory again, and for a client that has gone. */
#define POLL_SECONDS 0.02

struct registry_model {
    struct registry_model *next;
    struct catalog_entry entry;
    enum model_state state;
    struct served_model served;
    struct last_scrape last_scrape;
    struct chosen_scales adapter_scales;
    quern_scheduler_status status; /* when it last had a scheduler */
    uint64_t bytes;                /* that the budget counts for it, beside its caches */
    uint64_t served_bytes;         /* the same, when it last was loaded */
    uint64_t awaited_bytes;        /* that a load had to wait for, and the next takes first */

    size_t visitors; /* threads that point to it while they wait */
    size_t users;    /* leases */
    size_t waiters;  /* which become users at the moment that it has loaded */
    uint64_t ticket; /* its place in the queue of loads */
    uint64_t loads, failures;
    quern_error failure;
    bool has_failed;   /* the last time */
    bool is_asked_for; /* by registry_load, and so wanted with no waiter */

    double last_use, idle_seconds;
    /* While another model or a lease claims its place, or the registry does for a load, new leases
     * wait, so that it falls idle and can make way. */
    const void *claimant;
    bool is_stalled;            /* its oldest job lacks memory, so it may never fall idle */
    bool is_closing;            /* outside the lock, so leave it alone */
    bool must_unload, is_stale; /* once it is idle; a stale one then leaves the list */
};

struct place_in_line {
    struct place_in_line *next;
};

struct registry {
    struct registry_options options;
    struct scheduler_group group;
    uint64_t model_room, request_bytes;
    struct place_in_line *line;                   /* of the requests that wait for their share */
    size_t small_passes;                          /* that leases have */
    const struct lease *large_pass, *growth_pass; /* the leases that have them, or NULL */
    bool is_router, has_started, has_thread, stopping;

    os_mutex lock, scan_lock; /* the second comes first */
    os_condition changed;
    os_thread thread;
    struct registry_model *models; /* in order of name */
    uint64_t tickets;
    double last_scan;
};

/* loader.c */

/* The thread of the registry that is its argument. It loads models and puts idle ones away. */
void *loader_main(void *argument);
shortage_handler relieve_shortage;
/* Unloads the least recently used idle model, and returns true. Or else a claimant, if there is
 * one, claims the least recently used busy one. It may leave the lock for a while. */
bool make_way(struct registry *registry, const struct registry_model *spared, const void *claimant);
void drop_claims(struct registry *registry, const void *claimant);
/* Frees an idle model, or all but its description. It leaves the lock for a while. */
void put_away(struct registry *registry, struct registry_model *model, bool sleeps);
/* Does that if its time has come, and returns whether it did. */
bool put_away_if_due(struct registry *registry, struct registry_model *model);

/* model_list.c */

/* Takes over the entry, unless it fails. */
bool enlist_model(struct registry *registry, struct catalog_entry *entry, quern_error *error);
/* NULL, with the cause, if there is none. It may leave the lock to read the catalog again. */
struct registry_model *find_listed_model(struct registry *registry, const char *name,
                                         quern_error *error);
/* Gives it a place in the queue of loads, if it has none. */
void queue_load(struct registry *registry, struct registry_model *model);
/* The same for a load that no request waits for. */
void ask_for_model(struct registry *registry, struct registry_model *model);

static inline void await_change(struct registry *registry) {
    os_wait_until(&registry->changed, &registry->lock, clock_seconds() + POLL_SECONDS);
}

#endif
