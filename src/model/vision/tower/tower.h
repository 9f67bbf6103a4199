/* A vision tower's weights, and its passes over crops. It always runs on the CPU. */
#ifndef QUERN_MODEL_VISION_TOWER_TOWER_H
#define QUERN_MODEL_VISION_TOWER_TOWER_H

#include "base/pool.h"
#include "model/vision/processor/processor.h"

struct tower;
struct tower_pass;

struct tower_options {
    const char *isa;   /* as in quern_model_options */
    struct pool *pool; /* which loads it, and runs its passes */
    bool exact;        /* attention uses F32 keys and values, and not int16 */
};

/* What a loaded tower holds, and what a pass holds beside its result. */
uint64_t tower_bytes(const struct vision_config *config);
uint64_t tower_pass_bytes(const struct vision_config *config, const struct crop *crop,
                          const struct tower_options *options);

/* The config must outlive it. */
struct tower *tower_load(const struct checkpoint *projector, const struct vision_config *config,
                         const struct tower_options *options, quern_error *error);
void tower_free(struct tower *tower);

/* A pass fills `rows`, which is [crop->count][vision_row_width], and borrows it and the crop.
 * Several passes may take turns on one tower, but one thread at a time uses them all. */
struct tower_pass *tower_pass_new(struct tower *tower, const struct crop *crop, float *rows,
                                  quern_error *error);
void tower_pass_free(struct tower_pass *pass);
/* Does about `work` multiply-adds, or the smallest piece if that is more. The result is the same
 * however a pass is cut. It fails for lack of memory, or if the rows are not finite. */
bool tower_pass_advance(struct tower_pass *pass, uint64_t work, quern_error *error);
/* The multiply-adds that are left; 0 once the rows are complete. */
uint64_t tower_pass_left(const struct tower_pass *pass);

#endif
