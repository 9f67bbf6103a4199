/* How far changed models' predictions lie from the original's. */
#ifndef QUERN_TOOLS_CALIBRATION_COMPARISON_H
#define QUERN_TOOLS_CALIBRATION_COMPARISON_H

#include "tools/calibration/stage.h"
#include "tools/statistics.h"

/* Over tokens. The second is 1 where both models find the same token likeliest, and else 0. */
struct fidelity {
    struct moments divergence, same_top;
};

/* A model's STAGE_OUTPUT, and the activations that have reached it. */
struct compared_model {
    struct stage *stage;
    const struct activations *activations;
    struct fidelity fidelity; /* gets the result */
};

/* Scores each chunk's tokens from `first` on. */
bool compare_predictions(struct compared_model base, struct compared_model *others, size_t count,
                         size_t first, quern_error *error);

/* Compares the checkpoint as it is now with a snapshot of the original, on the held-out text. */
bool compare_held_out(const struct calibration *calibration, const struct tensor *original,
                      struct fidelity *fidelity, quern_error *error);

#endif
