/* Quantizing with calibration: weights are rounded so that the model's outputs on a text, and not
 * the weights themselves, change the least. docs/contributing/calibration.md has the method. */
#ifndef QUERN_TOOLS_CALIBRATION_CALIBRATE_H
#define QUERN_TOOLS_CALIBRATION_CALIBRATE_H

#include "model/quantize/recipe.h"
#include "tools/calibration/comparison.h"

struct calibration_options {
    const char *text_path;       /* NULL has the model write a text */
    const char *saved_text_path; /* NULL, or where that text goes */
    /* What the checkpoint was opened with. The threads and the reporter serve every step. */
    const char *source;
    quern_model_options model;
    int32_t chunks, chunk_size;
    bool rescales;
    uint64_t size;                /* of the file, in place of the recipe's name; or 0 */
    struct recipe_options recipe; /* with no importance matrix */
    bool keep_shards;
};

/* Quantizes the checkpoint and writes it. The same call goes on from where an earlier one was
 * interrupted. *fidelity is on the held-out text, and stays {0} for a model that has no logits. */
bool calibrate_and_write(struct checkpoint *checkpoint, const char *output,
                         const struct calibration_options *options, struct fidelity *fidelity,
                         quern_error *error);

#endif
