/* A family of models: its names, its tensors, and how its layers differ from the plain decoder. */
#ifndef QUERN_MODEL_FAMILY_H
#define QUERN_MODEL_FAMILY_H

#include "base/error.h"

/* What a tensor does. A layer runs the parts whose tensors it has. A matrix or a LayerNorm named
 * X.weight may have an X.bias beside it, which needs no role or row of its own. */
enum tensor_role {
    ROLE_EMBEDDING,
    ROLE_POSITION_EMBEDDING,
    ROLE_TYPE_EMBEDDING,
    ROLE_EMBEDDING_NORM,
    /* Each layer gets an input of its own: from a table, and from the token's embedding. */
    ROLE_LAYER_INPUTS_EMBEDDING,
    ROLE_LAYER_INPUTS_PROJECTION,
    ROLE_LAYER_INPUTS_NORM,
    ROLE_OUTPUT_NORM,
    ROLE_OUTPUT,
    /* A reranker's score is CLASSIFIER x tanh(POOLER x the first token's state), or in a decoder
     * CLASSIFIER x the last token's. */
    ROLE_POOLER,
    ROLE_CLASSIFIER,
    ROLE_ROPE_DIVISORS,
    ROLE_ROPE_DIVISORS_SHORT,
    ROLE_ROPE_DIVISORS_LONG,

    /* In every layer. Attention, or a delta net, and the feed-forward network can each have a norm
     * on their input, on their result, and on the sum of that with the residual. */
    ROLE_ATTENTION_NORM,
    ROLE_ATTENTION_RESULT_NORM,
    ROLE_ATTENTION_SUM_NORM,
    ROLE_FFN_NORM,
    ROLE_FFN_RESULT_NORM,
    ROLE_FFN_SUM_NORM,
    ROLE_LAYER_SCALE,

    /* In layers that attend. */
    ROLE_QKV, /* QUERY, KEY and VALUE in one */
    ROLE_QUERY,
    ROLE_QUERY_NORM,
    ROLE_SINKS,
    ROLE_ATTENTION_OUT,
    /* In those of them that store keys. With no VALUE, the KEY matrix makes the values too. */
    ROLE_KEY,
    ROLE_VALUE,
    ROLE_KEY_NORM,

    /* In gated delta nets. */
    ROLE_DELTA_QKV_GATE, /* DELTA_QKV and DELTA_GATE in one */
    ROLE_DELTA_QKV,
    ROLE_DELTA_GATE,
    ROLE_DELTA_BETA_ALPHA, /* DELTA_BETA and DELTA_ALPHA in one */
    ROLE_DELTA_ALPHA,
    ROLE_DELTA_BETA,
    ROLE_DELTA_TAPS,
    ROLE_DELTA_DECAY,
    ROLE_DELTA_STEP_BIAS,
    ROLE_DELTA_NORM,
    ROLE_DELTA_OUT,

    /* In a dense feed-forward network, which beside experts is the shared expert. */
    ROLE_GATE_UP, /* GATE and UP in one */
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,

    /* In models with experts. */
    ROLE_SHARED_EXPERT_GATE,
    ROLE_SHARED_RESULT_NORM,
    ROLE_ROUTER_NORM, /* replaces FFN_NORM for the router, whose logits then shrink by sqrt(width)
                       */
    ROLE_ROUTER,
    ROLE_CHOICE_BIAS,
    ROLE_EXPERTS_NORM,   /* replaces FFN_NORM for the experts */
    ROLE_EXPERT_GATE_UP, /* EXPERT_GATE and EXPERT_UP in one */
    ROLE_EXPERT_GATE,
    ROLE_EXPERT_UP,
    ROLE_EXPERT_DOWN,
    ROLE_EXPERT_SCALES,
    ROLE_EXPERTS_RESULT_NORM,

    /* In models with layer inputs. */
    ROLE_LAYER_INPUT_GATE,
    ROLE_LAYER_INPUT_OUT,
    ROLE_LAYER_INPUT_RESULT_NORM,

    ROLE_COUNT,
    NO_ROLE = ROLE_COUNT,
    FIRST_LAYER_ROLE = ROLE_ATTENTION_NORM
};

enum dimension {
    DIM_ONE,    /* as a row count, marks a vector */
    DIM_SINGLE, /* the row count of a matrix with one row */
    DIM_WIDTH,
    DIM_VOCABULARY,
    DIM_POSITIONS,
    DIM_TOKEN_TYPES,
    DIM_POOLED,
    DIM_LABELS,
    DIM_HEADS,
    DIM_HEAD,
    DIM_ATTENDED, /* heads x head size */
    DIM_QUERIES,  /* the same, or twice that with gated attention */
    DIM_KEYS,     /* key-value heads x head size */
    DIM_QKV,
    DIM_ROPE_PAIRS,
    DIM_FFN,
    DIM_GATE_UP,
    DIM_EXPERTS,
    DIM_EXPERT_FFN,
    DIM_EXPERT_GATE_UP,
    DIM_DELTA_HEADS, /* of values */
    DIM_DELTA_HEAD,
    DIM_DELTA_VALUES,
    DIM_DELTA_QKV,
    DIM_DELTA_QKV_GATE,
    DIM_DELTA_BETA_ALPHA,
    DIM_DELTA_TAPS,
    DIM_LAYER_INPUT,
    DIM_LAYER_INPUTS
};

enum tensor_flags {
    TENSOR_OPTIONAL = 1 << 0,
    /* A matrix for each expert, stacked along a third dimension. Its bias has a row for each. */
    TENSOR_PER_EXPERT = 1 << 1,
    /* For a role that holds several: their outputs take turns, and are not one after another. */
    TENSOR_ALTERNATING = 1 << 2,

    /* The rest say how a Hugging Face tensor becomes GGUF's. */

    /* Hugging Face rotates a head's output i with i + n/2, and GGUF's llama 2i with 2i + 1, where
     * n is the rotated size. */
    HF_INTERLEAVE_HEADS = 1 << 3,
    /* Hugging Face keeps the value heads of one key head together, and GGUF deals them out. */
    HF_DEAL_VALUE_HEADS = 1 << 4,
    HF_TRANSPOSE = 1 << 5,
    HF_ADD_ONE = 1 << 6,
    HF_NEGATIVE_EXP = 1 << 7,
    /* For a role that holds several: GGUF gets a tensor for each of them. */
    HF_SPLIT = 1 << 8
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): tables read best in this order. */
struct tensor_spec {
    enum tensor_role role;
    /* For a layer's tensor, what follows "blk.N.". */
    const char *gguf_name;
    /* The name within the base model or its layer; "../" leaves the base model, for a head. A "|"
     * parts other spellings, and "#" stands for an expert's number. NULL for one that folders
     * lack. */
    const char *hf_name;
    enum dimension columns, rows;
    int flags;
};

struct checkpoint;
struct config_reader;
struct json_object;
struct key_reader;
struct model_config;

#define FAMILY_TABLES 4
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

#define SILU_NAMES NAMES("silu", "swish", "swiglu")
#define GELU_NAMES NAMES("gelu", "gelu_python")
#define GELU_TANH_NAMES NAMES("gelu_pytorch_tanh", "gelu_new", "gelu_fast")

/* What Ollama calls a layer's tensor, after "blk.N.". */
struct tensor_alias {
    enum tensor_role role;
    const char *name;
};

struct family {
    const char *name;  /* general.architecture */
    const char *alias; /* what Ollama calls it; may be NULL */
    /* A role's row comes from the first table that has one. Each ends with an empty row. */
    const struct tensor_spec *tables[FAMILY_TABLES];
    const struct tensor_alias *tensor_aliases; /* ended by an empty row; may be NULL */
    /* What absent keys mean. A family without RoPE has a base of 0. */
    float norm_epsilon, rope_base;
    bool rope_adjacent_pairs; /* rotate 2i with 2i + 1, not i with i + n/2 */
    bool has_sliding_window;  /* attention.sliding_window, if set, applies to every layer */
    /* Changes the plain decoder's settings, once the common keys are read. May be NULL. */
    void (*adjust)(struct key_reader *reader, struct model_config *settings);
    /* Corrects tensors that another converter writes wrongly, before they are loaded. May be
     * NULL. */
    bool (*mend)(struct checkpoint *checkpoint, quern_error *error);

    const char *const *hf_model_types; /* config.json's model_type */
    /* If set, a key that config.json must have, since a later family has the same model_type. */
    const char *hf_mark;
    const char *hf_layer_prefix;
    /* Parts of the names of stored tensors that are known to be of no use. May be NULL. */
    const char *const *hf_ignored;
    /* Turns config.json into keys. */
    void (*hf_read_config)(struct config_reader *reader);
};

/* Tables that several families share. */
extern const struct tensor_spec decoder_tensors[], head_norm_tensors[], shared_expert_tensors[],
    encoder_tensors[], qwen35_tensors[];
extern const struct tensor_alias qwen35_tensor_aliases[];
/* An encoder's buffers, and the heads that it was trained with. */
#define ENCODER_IGNORED                                                                            \
    NAMES("position_ids", "token_type_ids", "pooler.", "cls.", "lm_head.", "qa_outputs.")

/* Both fail with the list of those that we have. */
const struct family *family_by_name(const char *architecture, quern_error *error);
const struct family *family_by_hf_type(const char *model_type, struct json_object *config,
                                       quern_error *error);

/* NULL if the family has no such tensor. */
const struct tensor_spec *family_tensor(const struct family *family, enum tensor_role role);

#define TENSOR_NAME_SIZE 128
/* `layer` is ignored for a tensor outside the layers. */
void tensor_gguf_name(const struct tensor_spec *spec, size_t layer, char name[TENSOR_NAME_SIZE]);
/* Turns the name X.weight into X.bias. False for any other name. */
bool tensor_bias_name(char *name);
/* Whether a tensor's name, in a GGUF file or a folder, is that of a part which the language model
 * never uses: a vision or audio tower, or a head that predicts further tokens. */
bool tensor_is_companion(const char *name);

#endif
