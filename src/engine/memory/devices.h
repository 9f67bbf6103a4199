/* A context's work in one process: the caches, recurrent states and passes of the layers there.
 * Pages and states are known by number, so another process can replay all that is asked of it. */
#ifndef QUERN_ENGINE_MEMORY_DEVICES_H
#define QUERN_ENGINE_MEMORY_DEVICES_H

#include "model/forward.h"

/* On one back end. */
struct stage {
    struct forward forward;
    struct backend *backend; /* NULL if the model has no part on this side */
    struct rows **states;    /* by number */
    size_t state_count, state_capacity;
    struct batch batch;
    struct segment *segments; /* the batch's, with this stage's states */
    size_t segment_capacity;
};

struct stages {
    const quern_model *model;
    struct kv_layout shapes[CACHE_KINDS]; /* of the whole model */
    struct stage sides[SIDES];
    struct forward *holder; /* has the hidden rows */
    float *row;             /* room for a row of state, or one that crosses to another process */
    uint8_t *page;          /* room for a page in canonical form */
    struct rows *results;
    size_t result_capacity, result_width;
};

/* The caches that these settings and options call for. One with no layers is not needed. */
bool context_cache_shapes(const struct model_config *settings, const quern_context_options *options,
                          struct kv_layout shapes[CACHE_KINDS], quern_error *error);

/* The options' context must be given. Close them whatever the result. */
bool stages_open(struct stages *stages, const quern_model *model,
                 const quern_context_options *options, quern_error *error);
void stages_close(struct stages *stages);

enum order_kind {
    ADD_PAGE,   /* the cache `which` gets memory for the page `target` */
    FREE_PAGE,  /* that memory returns to the system */
    COPY_PAGE,  /* from `source` */
    READ_PAGE,  /* its first `source` positions */
    WRITE_PAGE, /* likewise */
    NEW_STATE,  /* the state `target` starts as zeros, or as a copy of `source` if that is not 0 */
    FREE_STATE,
    READ_STATE,  /* its row `which` */
    WRITE_STATE, /* likewise */
    IDENTIFY,    /* adds the digest of the weights to the 8 bytes */
    STAGE_ORDERS
};

/* The data has the canonical form of the whole model. Each stage reads or writes its own layers. */
struct order {
    uint32_t kind, which, target, source;
    uint8_t *data;
    size_t size;
};

bool stages_obey(struct stages *stages, const struct order *order, quern_error *error);

/* A micro-batch, whose segments have their states by number. */
struct pass {
    struct batch batch;
    const uint32_t *states;
};

/* The size of the rows that pass from the layer before `border` to the one after it. */
size_t crossing_bytes(const struct model_config *settings, size_t border,
                      const struct batch *batch);

/* Runs the layers here, on the tokens or else on the rows that `crossing` has. Unless that is NULL
 * it gets the rows that go on. */
bool stages_run(struct stages *stages, const struct pass *pass, uint8_t *crossing,
                quern_error *error);

/* Where a micro-batch's results go. */
struct destination {
    enum forward_result result;
    size_t first_row, count;
};

bool stages_reserve_results(struct stages *stages, size_t count, size_t width, quern_error *error);
/* Gives the results of the last run, or of `crossing` if that is not NULL. */
bool stages_output(struct stages *stages, const uint8_t *crossing, struct destination destination,
                   quern_error *error);
const float *stages_result(const struct stages *stages, size_t row);
/* Waits for a device, and tells whether all that it was asked has worked. */
bool stages_finish(const struct stages *stages, quern_error *error);

#endif
