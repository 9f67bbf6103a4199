/* A family of models: its names, its tensors, and what its layers are. */
#ifndef QUERN_MODEL_FAMILY_H
#define QUERN_MODEL_FAMILY_H

#include "backend/backend.h"
#include "model/roles.h"

enum tensor_flags {
    TENSOR_OPTIONAL = 1 << 0,
    /* A matrix for each expert, stacked along a third dimension. Its bias has a row for each. */
    TENSOR_PER_EXPERT = 1 << 1,
    /* For a fused role: their outputs take turns, and are not one after another. */
    TENSOR_ALTERNATING = 1 << 2,

    /* A vector or a convolution that may have a bias beside it. */
    TENSOR_BIASED = 1 << 3,
    /* A matrix that has no bias, although another tensor has the name of one. */
    TENSOR_UNBIASED = 1 << 4,
    /* For a delta net's fused role: each key head has its rows of all the slices together. */
    TENSOR_BY_KEY_HEAD = 1 << 5,

    /* The rest say how a Hugging Face tensor becomes GGUF's. */

    /* Hugging Face rotates a head's output i with i + n/2, and GGUF's llama 2i with 2i + 1, where
     * n is the rotated size. */
    HF_INTERLEAVE_HEADS = 1 << 6,
    /* Hugging Face keeps the value heads of one key head together, and GGUF deals them out. */
    HF_DEAL_VALUE_HEADS = 1 << 7,
    HF_TRANSPOSE = 1 << 8,
    /* The same, if its shape says so. */
    HF_EITHER_WAY = 1 << 9,
    /* A folder has each head's query, key and value together. */
    HF_QKV_BY_HEAD = 1 << 10,
    HF_ADD_ONE = 1 << 11,
    HF_NEGATIVE_EXP = 1 << 12,
    /* For a fused role: GGUF gets a tensor for each slice. */
    HF_SPLIT = 1 << 13,
    /* A folder has a plain vector, where GGUF has this shape. */
    HF_RESHAPE = 1 << 14,
    /* GGUF keeps a convolution's middle dimension of 1. */
    HF_THREE_DIMENSIONS = 1 << 15,
    /* GGUF has a stack of matrices as one tall matrix, as the folder does. */
    HF_UNSTACKED = 1 << 16
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): tables read best in this order. */
struct tensor_spec {
    enum tensor_role role;
    /* For a layer's tensor, what follows "blk.N.". */
    const char *gguf_name;
    /* The name within the base model or its layer; "../" leaves the base model, for a head, or an
     * MTP head's layer. A "|" separates other spellings, and "#" stands for an expert's or a
     * shard's number. "a*b" is the product of two, and "a+b" has the columns of both. NULL for one
     * that folders lack. */
    const char *hf_name;
    enum dimension columns, rows;
    int flags;
};

struct checkpoint;
struct hf_reader;
struct key_reader;
struct layer_config;
struct model_config;

#define FAMILY_TABLES 6
/* A GGUF name for a fused tensor that only folders have. */
#define NOT_IN_GGUF "?"
/* A row for a tensor that the family lacks, although a later table has it. */
#define WITHOUT(role) role, "", NULL, DIM_ONE, DIM_ONE, 0
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What Ollama calls a layer's tensor, after "blk.N.". */
struct tensor_alias {
    enum tensor_role role;
    const char *name;
};

struct family {
    const char *name;  /* general.architecture */
    const char *alias; /* what Ollama calls it; may be NULL */
    /* If set, it is no model but an MTP head for that family's, whose KV caches it reads. */
    const struct family *assists;
    /* A role's row comes from the first table that has one. Each ends with an empty row. */
    const struct tensor_spec *tables[FAMILY_TABLES];
    const struct tensor_alias *tensor_aliases; /* ended by an empty row; may be NULL */
    /* Parts of the names of tensors that are of no use: in a folder, and for text. May be NULL. */
    const char *const *hf_ignored, *const *companions;
    /* What absent keys mean. A family without RoPE has a base of 0. */
    float norm_epsilon, rope_base;
    enum norm_type norm;
    enum activation activation; /* of each FFN's gate; SiLU unless it is set */
    bool is_encoder, alibi, has_experts;
    struct routing routing;   /* the gating and normalize that absent keys mean */
    bool rope_adjacent_pairs; /* rotate 2i with 2i + 1, not i with i + n/2 */
    bool has_sliding_window;  /* attention.sliding_window, if set, applies to every layer */
    /* Its MTP head reads the residual streams as the last layer leaves them. Other heads read the
     * output norm's result, and have one stream. */
    bool mtp_takes_raw_rows;
    /* Sets what holds for the whole model, once the common keys are read. May be NULL. */
    void (*configure)(struct key_reader *reader, struct model_config *config);
    /* Gives a layer its mixer and FFN. NULL means use_attention and use_ffn. */
    void (*configure_layer)(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer);
    /* Corrects tensors that another converter writes wrongly, before they are loaded. May be
     * NULL. */
    bool (*repair)(struct checkpoint *checkpoint, quern_error *error);

    const char *const *hf_model_types; /* config.json's model_type */
    /* If set, a key that config.json must have, since another family has the same model_type. */
    const char *hf_mark;
    const char *hf_layer_prefix; /* if folders may have another than "layers." */
    /* Turns config.json into keys. */
    void (*hf_read_config)(struct hf_reader *reader);
};

/* What config.json and GGUF's keys may call an FFN's activation, the usual name first. */
const char *const *activation_names(enum activation activation);

/* NULL if the family has no such tensor. */
const struct tensor_spec *family_tensor(const struct family *family, enum tensor_role role);

/* Whether it is multiplied or looked up, and not loaded as floats. */
static inline bool tensor_is_matrix(const struct tensor_spec *spec) {
    return spec->rows != DIM_ONE && !role_traits[spec->role].is_convolution &&
           !role_traits[spec->role].is_floats;
}

/* GGUF's readers want F32 for whatever is added or convolved, and for routers. */
static inline bool tensor_stays_f32(const struct tensor_spec *spec) {
    return !tensor_is_matrix(spec) || spec->rows == DIM_SINGLE || role_traits[spec->role].stays_f32;
}

bool tensor_may_have_bias(const struct family *family, const struct tensor_spec *spec);

#define TENSOR_NAME_SIZE 128
/* `layer` is ignored for a tensor outside the layers. */
void tensor_gguf_name(const struct tensor_spec *spec, size_t layer, char name[TENSOR_NAME_SIZE]);
/* Turns the name X.weight into X.bias. False for any other name. */
bool tensor_bias_name(char *name);
/* `parts` is NULL, or a list as NAMES makes it. */
bool name_has_part(const char *name, const char *const *parts);
/* Whether a tensor's name, in a GGUF file or a folder, is that of a part which the language model
 * never uses: a vision or audio tower, or a head that predicts further tokens. */
bool tensor_is_companion(const char *name);

#endif
