/* Chooses each tensor's type, so that a file of a given size loses the least. */
#ifndef QUERN_TOOLS_CALIBRATION_SIZE_SIZE_MIX_H
#define QUERN_TOOLS_CALIBRATION_SIZE_SIZE_MIX_H

#include "model/quantize/recipe.h"
#include "tools/calibration/journal.h"
#include "tools/calibration/size/sensitivity.h"

/* Start from {0}, and free it whatever the result. The arrays have an entry for each tensor. */
struct size_mix {
    const struct checkpoint *checkpoint;
    struct sensitivity *sensitivities; /* wanted for those whose types no option sets */
    const struct weight_type **types;
    const struct weight_type *usual; /* of a tensor that is not measured */
};

/* Makes `recipe` ask the mix, which must then stay where it is, for types. */
bool size_mix_start(struct size_mix *mix, const struct checkpoint *checkpoint, uint64_t size,
                    struct recipe_options *recipe, quern_error *error);
/* Fails if no mix makes a file so small. `planned` has the types that the recipe now gives. */
bool size_mix_check(const struct size_mix *mix, const struct tensor *planned, uint64_t size,
                    quern_error *error);
/* Measures the tensors, chooses their types, and names the recipe after the commonest. */
bool size_mix_choose(struct size_mix *mix, const struct calibration *calibration,
                     const struct tensor *planned, uint64_t size, const struct journal *journal,
                     struct recipe_options *recipe, quern_error *error);
void size_mix_free(struct size_mix *mix);

#endif
