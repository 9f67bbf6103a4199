/* The model runner: takes a context's micro-batches through the layers that this process has. It
 * knows pages and recurrent states only by number, so a pipeline rank needs nothing else. */
#ifndef QUERN_ENGINE_RUNNER_H
#define QUERN_ENGINE_RUNNER_H

#include "model/forward.h"
#include "model/model.h"

struct runner {
    const quern_model *model;
    uint32_t rank_context; /* the number by which other ranks know it; 0 if there are none */
    struct kv_layout layouts[MAX_KV_CACHES]; /* of the whole model */
    struct forward forward;
    float *row;    /* room for a recurrent state, or for a row that crosses to another rank */
    uint8_t *page; /* room for a page in canonical form */
};

/* The model's KV caches, in the options' types. Those past its cache_count have no layers. */
bool kv_layouts_for(const struct model_config *config, const quern_context_options *options,
                    struct kv_layout layouts[MAX_KV_CACHES], quern_error *error);

/* The options' context must be given. Close it whatever the result. */
bool runner_open(struct runner *runner, const quern_model *model,
                 const quern_context_options *options, quern_error *error);
void runner_close(struct runner *runner);

struct micro_batch {
    struct batch batch;
    const uint32_t *states;               /* the number of each segment's recurrent state */
    const float *const *media_rows;       /* as in struct forward */
    const quern_adapter *const *adapters; /* each segment's; NULL if none has one */
};

/* The size of the rows that pass from the layer before `border` to the one after it. */
size_t boundary_bytes(const struct model_config *config, size_t border, const struct batch *batch);

/* Runs the layers here: on the tokens, or on a later rank on `boundary_rows`. Unless that is NULL,
 * it then gets the rows for the next rank. */
bool runner_run(struct runner *runner, const struct micro_batch *micro_batch,
                uint8_t *boundary_rows, quern_error *error);

/* Where a micro-batch's results go. */
struct destination {
    enum forward_result result;
    size_t first_row, count;
};

bool runner_reserve_results(struct runner *runner, size_t count, size_t width, quern_error *error);
/* Makes the results of the rows that the last rank sends back. */
bool runner_output(struct runner *runner, const uint8_t *boundary_rows,
                   struct destination destination, quern_error *error);
const float *runner_result(const struct runner *runner, size_t row);
/* Waits for a GPU, and tells whether all that it was asked has worked. */
bool runner_finish(const struct runner *runner, quern_error *error);

#endif
