/* The models of one server: which are loaded, who is using them, and which must make way. Any
 * thread may call these. */
#ifndef QUERN_SERVICE_REGISTRY_H
#define QUERN_SERVICE_REGISTRY_H

#include "catalog/catalog.h"
#include "engine/memory/budget.h"
#include "service/served_model.h"

struct registry;

struct registry_options {
    struct catalog_options catalog;
    uint64_t memory_bytes; /* for the whole process */
    int32_t max_loaded;    /* 0 for no limit */
    double idle_seconds;   /* after which a model sleeps; may be INFINITY */
    bool autoloads;        /* a request loads the model that it names */
    /* Opens an entry's model, and starts its scheduler, on a thread of the registry's. */
    bool (*open)(void *user, const struct catalog_entry *entry, struct served_model *served,
                 quern_error *error);
    /* Says what that would do about images, without opening anything. The path is the caller's. */
    bool (*find_projector)(void *user, const struct catalog_entry *entry, bool *is_off, char **path,
                           quern_error *error);
    void *user;
    void (*log)(const char *format, ...); /* hears when one of several models comes or goes */
};

/* With an entry, which it takes over, it has that one model. Otherwise it has the catalog's. It
 * returns once that model, or those that load at the start, have loaded. */
struct registry *registry_new(const struct registry_options *options, struct catalog_entry *given,
                              quern_error *error);
/* Release every model first. Accepts NULL. */
void registry_free(struct registry *registry);

/* One request's hold on a model, and on memory. Start from the first two fields. */
struct lease {
    bool (*is_wanted)(void *user); /* is asked again and again during a wait */
    void *user;
    struct registry_model *model;
    const struct served_model *served;
    bool only_looks; /* so it does not keep the model awake */
    uint64_t bytes, bytes_before_model;
    uint64_t reading_bytes; /* of those, what its holder needs only until its jobs start */
    bool has_small_pass;    /* to go past the requests' share */
};

enum lease_result {
    LEASE_GRANTED,
    LEASE_UNKNOWN,    /* there is no such model */
    LEASE_NOT_LOADED, /* and it may not be loaded for this */
    LEASE_TOO_LARGE,  /* the bytes can never be had */
    LEASE_BUSY,       /* they could not be had in time */
    LEASE_FAILED      /* or is no longer wanted */
};

/* Waits for the model to load, unless it sleeps and the lease only looks. */
enum lease_result lease_model(struct registry *registry, struct lease *lease, const char *name,
                              bool may_load, quern_error *error);
enum lease_result lease_bytes(struct registry *registry, struct lease *lease, uint64_t bytes,
                              quern_error *error);
void lease_return_bytes(struct registry *registry, struct lease *lease, uint64_t bytes);
/* From now on the model sleeps after `idle_seconds`, unless that is NAN. */
void lease_end(struct registry *registry, struct lease *lease, double idle_seconds);

/* A model that sleeps has given up its weights, but can still describe itself. */
enum model_state { MODEL_UNLOADED, MODEL_LOADING, MODEL_LOADED, MODEL_SLEEPING };

struct model_view {
    const struct catalog_entry *entry;
    enum model_state state;
    const struct served_model *served; /* NULL unless it is loaded or sleeps */
    uint64_t memory_bytes;
    double expires_at;   /* when it will sleep if it stays idle, in Unix seconds; 0 for never */
    const char *failure; /* why its last load failed, or NULL */
};

/* Runs under the registry's lock, so it must neither wait nor call the registry. */
typedef void model_visitor(void *user, const struct model_view *view);
/* Visits the model that answers to `name`, or all if that is NULL. Returns how many. */
size_t registry_visit(struct registry *registry, const char *name, model_visitor *visit,
                      void *user);

/* False if the server was given one model, which then answers to any name. */
bool registry_is_router(const struct registry *registry);
const struct registry_options *registry_options(const struct registry *registry);
struct budget_figures registry_memory(struct registry *registry);
/* The parts of the memory budget that are set aside for stored responses and for ended streams. */
uint64_t registry_store_bytes(const struct registry *registry);
uint64_t registry_replay_bytes(const struct registry *registry);
/* Reads the catalog again. A model whose entry has changed or gone is unloaded once it is idle. */
bool registry_rescan(struct registry *registry, quern_error *error);
/* The same before a list, so that it shows new models. It does nothing if it has just done so. */
void registry_refresh(struct registry *registry);
/* Starts to load the model, and does not wait. */
enum lease_result registry_load(struct registry *registry, const char *name, quern_error *error);
/* Unloads the model now, or else once it is idle. False if there is no such model. */
bool registry_unload(struct registry *registry, const char *name);

#endif
