/* Finds a folder's tensors by the names in a family's table, and accounts for the rest. */
#ifndef QUERN_MODEL_HF_NAMES_H
#define QUERN_MODEL_HF_NAMES_H

#include "model/hf/reader.h"

#define STORED_NAME_SIZE (2 * TENSOR_NAME_SIZE)

struct stored_names {
    const struct hf_config *hf;
    const struct tensor_store *store;
    const struct tensor **sorted;
    bool *used; /* for each stored tensor */
    const struct name_layout *layout;
    char layer_prefix[TENSOR_NAME_SIZE]; /* all that precedes a layer's number */
};

/* Training code saves a wrapped module's tensors under the wrapper's attribute. Removes those. */
void name_unwrap(char *name);

/* What it allocates lives as long as the checkpoint. */
bool names_open(struct stored_names *names, struct checkpoint *checkpoint,
                const struct hf_config *hf, quern_error *error);

/* The stored name of one of a row's spellings. False if it has not so many. */
bool names_spell(const struct stored_names *names, const struct tensor_spec *spec, size_t spelling,
                 size_t layer, size_t expert, char name[STORED_NAME_SIZE]);

/* The tensor whose name is `name` and `suffix`, which then counts as used; or NULL. */
const struct tensor *names_take(const struct stored_names *names, const char *name,
                                const char *suffix);
/* Likewise for the bias of the weight of that name. */
const struct tensor *names_take_bias(const struct stored_names *names, const char *name);

/* An unused tensor that has this name under another prefix; or NULL. */
const char *names_find_similar(const struct stored_names *names, const char *name);

/* Fails for an unused tensor that could change the mathematics, and warns of others. */
bool names_check_leftovers(const struct stored_names *names, const quern_reporter *reporter,
                           quern_error *error);

#endif
