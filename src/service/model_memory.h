/* Opening a model only once its server's memory budget has room for it. */
#ifndef QUERN_SERVICE_MODEL_MEMORY_H
#define QUERN_SERVICE_MODEL_MEMORY_H

#include "api/model.h"
#include "quern_scheduler.h"

struct scheduler_group;

/* The server in which a model runs beside others. */
struct model_host {
    struct scheduler_group *group;
    /* Counts at least `bytes` for the model while it loads, and `spare` too if other models can
     * make way for that. It may wait for them, or fail so that the load starts again. */
    bool (*reserve)(struct model_host *host, uint64_t bytes, uint64_t spare, quern_error *error);
    uint64_t room;                 /* for this model if it were alone */
    quern_scheduler_status status; /* from before it slept */
    bool is_quiet;                 /* other threads may be printing, so it shows no progress */
};

/* As model_open. Adds to *bytes all that the model takes in such a context, but its caches. It is
 * paged only if it could not fit alone. */
quern_model *open_within_budget(struct model_host *host, uint64_t *bytes, const char *source,
                                const quern_model_options *options, struct model_opening *opening,
                                quern_error *error);

#endif
