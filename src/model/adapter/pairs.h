/* An adapter as GGUF has it: for a matrix X, the tensors X.lora_a and X.lora_b. */
#ifndef QUERN_MODEL_ADAPTER_PAIRS_H
#define QUERN_MODEL_ADAPTER_PAIRS_H

#include "model/config.h"

#define ADAPTER_ALPHA_KEY "adapter.lora.alpha"
#define ADAPTER_MAX_RANK ((size_t)4096)
#define FACTOR_NAME_SIZE (TENSOR_NAME_SIZE + 8)
#define OTHER_BASE_MODEL "so the adapter seems to be for another base model"

/* What multiplies B x A. */
static inline double pair_scale(float alpha, size_t rank) {
    return alpha != 0 ? alpha / (double)rank : 1;
}

struct pair_shape {
    size_t inputs, outputs, stack; /* an embedding's inputs are its tokens */
};

struct pair_shape pair_shape_of(const struct model_config *config, size_t layer,
                                const struct tensor_spec *spec);
/* `factor` is 'a' or 'b'. */
void pair_name(const struct tensor_spec *spec, size_t layer, char factor,
               char name[FACTOR_NAME_SIZE]);
/* Refuses a matrix that no addend can change, by the name that the adapter has for it. */
bool pair_is_supported(const struct tensor_spec *spec, const char *name, quern_error *error);

#endif
