/* A family of models: its names, its tensors, and how its layers differ from the plain decoder. */
#ifndef QUERN_MODEL_FAMILY_H
#define QUERN_MODEL_FAMILY_H

#include "base/error.h"

enum tensor_role {
    ROLE_EMBEDDING,
    ROLE_OUTPUT_NORM,
    ROLE_OUTPUT,
    ROLE_ROPE_DIVISORS,
    ROLE_ROPE_DIVISORS_SHORT,
    ROLE_ROPE_DIVISORS_LONG,
    /* The rest are in each layer. */
    ROLE_ATTENTION_NORM,
    ROLE_QUERY,
    ROLE_KEY,
    ROLE_VALUE,
    ROLE_QUERY_BIAS,
    ROLE_KEY_BIAS,
    ROLE_VALUE_BIAS,
    ROLE_QUERY_NORM,
    ROLE_KEY_NORM,
    ROLE_ATTENTION_OUT,
    ROLE_ATTENTION_OUT_BIAS,
    ROLE_FFN_NORM,
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,
    ROLE_GATE_BIAS,
    ROLE_UP_BIAS,
    ROLE_DOWN_BIAS,
    ROLE_COUNT,
    FIRST_LAYER_ROLE = ROLE_ATTENTION_NORM
};

enum dimension {
    DIM_ONE, /* as a row count, marks a vector */
    DIM_WIDTH,
    DIM_VOCABULARY,
    DIM_FFN,
    DIM_HEAD,
    DIM_QUERIES, /* heads x head size */
    DIM_KEYS,    /* key-value heads x head size */
    DIM_ROPE_PAIRS
};

enum tensor_flags {
    TENSOR_OPTIONAL = 1,
    /* Hugging Face rotates a head's output i with i + n/2, and GGUF's llama 2i with 2i + 1, where
     * n is the rotated size. Reading a Hugging Face tensor interleaves those outputs. */
    TENSOR_INTERLEAVE_HEADS = 2
};

struct tensor_spec {
    enum tensor_role role;
    /* For a layer's tensor, what follows "blk.N." and the family's hf_layer_prefix "N.". */
    const char *gguf_name, *hf_name; /* hf_name is NULL for one made from config.json */
    enum dimension columns, rows;
    int flags;
};

struct family {
    const char *name;                  /* general.architecture */
    const char *const *hf_model_types; /* config.json's model_type; ends with NULL */
    const char *hf_layer_prefix;
    /* The family's own tensors, then a shared table for the roles that those leave out. Each ends
     * with an empty row. */
    const struct tensor_spec *tensors, *shared_tensors;
    bool rope_adjacent_pairs; /* rotate 2i with 2i + 1, not i with i + n/2 */
    bool has_sliding_window;  /* attention.sliding_window, if set, applies to every layer */
};

/* The tensors of the plain pre-norm decoder. */
extern const struct tensor_spec decoder_tensors[];

/* Both fail with the list of those that we have. */
const struct family *family_by_name(const char *architecture, quern_error *error);
const struct family *family_by_hf_type(const char *model_type, quern_error *error);

/* NULL if the family has no such tensor. */
const struct tensor_spec *family_tensor(const struct family *family, enum tensor_role role);

#define TENSOR_NAME_SIZE 128
/* `layer` is ignored for a tensor outside the layers. */
void tensor_gguf_name(const struct tensor_spec *spec, size_t layer, char name[TENSOR_NAME_SIZE]);

#endif
