/* Which type a named recipe gives to each matrix. */
#ifndef QUERN_MODEL_QUANTIZE_RECIPE_RULES_H
#define QUERN_MODEL_QUANTIZE_RECIPE_RULES_H

#include "model/checkpoint.h"

struct quant_recipe {
    const char *name;
    uint32_t file_type; /* general.file_type */
    enum type_id type;  /* of a matrix that no rule names */
};

/* Fails with the list of names. */
const struct quant_recipe *recipe_by_name(const char *name, quern_error *error);
/* The name that goes with a general.file_type, whether or not we write it; or NULL. */
const char *recipe_file_type_name(int64_t file_type);
/* Of the recipe that has the name of a type. */
uint32_t recipe_file_type_of(const struct weight_type *type);

/* A setting such as "block_count": the first layer's if each has its own, or 0 if it is absent. */
size_t recipe_model_count(const struct checkpoint *checkpoint, const char *suffix);

enum tensor_treatment { TENSOR_BY_RECIPE, TENSOR_KEPT, TENSOR_WIDENED /* to F32 */ };

enum tensor_treatment recipe_treatment(const struct tensor *tensor);
bool recipe_is_embedding(const struct tensor *tensor);
/* Whether it is the output matrix, or the embedding that doubles as one. */
bool recipe_is_output(const struct checkpoint *checkpoint, const struct tensor *tensor);
/* `overriding` has an entry for each tensor: the type that a pattern gives it, or NULL. */
const struct weight_type *recipe_choose(const struct quant_recipe *recipe,
                                        const struct checkpoint *checkpoint,
                                        const struct tensor *tensor, bool has_imatrix,
                                        const struct weight_type *const *overriding);
/* `type`, or its substitute if a row of `columns` is no whole number of its blocks. */
const struct weight_type *recipe_fit_row(const struct weight_type *type, size_t columns);
/* Whether llama-quantize refuses to give the tensor this type without an importance matrix. */
bool recipe_needs_importance(const struct tensor *tensor, const struct weight_type *type);

#endif
