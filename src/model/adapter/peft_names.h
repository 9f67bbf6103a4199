/* Finds the matrix that one of PEFT's modules adapts, by the names in a family's table. */
#ifndef QUERN_MODEL_ADAPTER_PEFT_NAMES_H
#define QUERN_MODEL_ADAPTER_PEFT_NAMES_H

#include "model/config.h"

#define MODULE_NAME_SIZE 256

struct peft_module {
    /* As PEFT matches it against patterns. For a stack of experts it ends with the parameter's. */
    char name[2 * MODULE_NAME_SIZE];
    const struct tensor *a, *b;
    /* What it adapts. The spec is NULL for a part that the language model does not use. */
    const struct tensor_spec *spec;
    size_t layer;
    size_t first_expert, experts; /* 0 and 1 for a plain matrix */
};

/* Names the module of a tensor whose own name starts at `end`, without PEFT's wrappers. */
bool module_name(struct peft_module *module, const char *tensor, const char *end,
                 quern_error *error);
/* Fills in what it adapts, and checks the shapes. */
bool module_locate(struct peft_module *module, const struct model_config *config,
                   quern_error *error);
/* The embedding's or the output matrix's row, if that is what the name is of; or NULL. */
const struct tensor_spec *module_embedding(const struct peft_module *module,
                                           const struct family *family);

#endif
