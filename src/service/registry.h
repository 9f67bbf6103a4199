/* The models of one server: which are loaded, who is using them, and which must make way. Any
 * thread may call these. */
#ifndef QUERN_SERVICE_REGISTRY_H
#define QUERN_SERVICE_REGISTRY_H

#include "catalog/catalog.h"
#include "service/served_model.h"

struct registry;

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
/* The part of the memory budget that is set aside for stored responses. */
uint64_t registry_store_bytes(const struct registry *registry);
/* Reads the catalog again. A model whose entry has changed or gone is unloaded once it is idle. */
bool registry_rescan(struct registry *registry, quern_error *error);
/* Unloads the model now, or else once it is idle. False if there is no such model. */
bool registry_unload(struct registry *registry, const char *name);

#endif
