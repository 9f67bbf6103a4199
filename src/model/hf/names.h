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
    size_t first_layer;                  /* the number that the config's first layer has */
    /* What precedes the numbers of next-token heads that have names of their own, and how much of
     * that ends with "mtp.". It is empty for heads that follow the model's layers. */
    char mtp_prefix[TENSOR_NAME_SIZE];
    size_t mtp_root;
    bool has_mtp;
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

size_t names_count_mtp_heads(const struct stored_names *names);
/* The same names, with that head as the only layer. */
struct stored_names names_of_mtp_head(const struct stored_names *names, size_t head);
bool names_is_in_mtp(const struct stored_names *names, const char *name);

/* Whether the tensor is known to be of no use. */
bool names_is_ignored(const struct stored_names *names, const char *name);
/* Fails for an unused tensor that could change the mathematics, and warns of others. */
bool names_check_leftovers(const struct stored_names *names, const quern_reporter *reporter,
                           quern_error *error);

#endif
