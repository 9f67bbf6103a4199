/* Quern: run language models. Programs and binaries made with these headers keep working.
 *
 * A call that can fail returns false or NULL and describes the cause in its quern_error, which
 * may be NULL. The library never prints, exits or aborts. Every _free function accepts NULL.
 *
 * Start an options struct from all zeros. Zero means the default, and so does a NULL pointer to
 * the struct. Later versions put new members in `reserved`, so no struct changes its size, and a
 * library refuses options that it does not know. Options and their strings are copied as needed.
 *
 * Each type says which threads may use it. Objects that share no model are independent.
 */
#ifndef QUERN_H
#define QUERN_H

#include "quern_error.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QUERN_VERSION "0.1.0"

typedef int32_t quern_token;
#define QUERN_NO_TOKEN (-1)

/* A model, with all its contexts and their sequences, belongs to one thread at a time. But any
 * thread may make a call that takes a const quern_model. */
typedef struct quern_model quern_model;
typedef struct quern_context quern_context;
typedef struct quern_sequence quern_sequence;
/* May be used from many threads at once, even while its model is in use. */
typedef struct quern_tokenizer quern_tokenizer;
/* Belongs to one thread at a time, which need not be its model's. */
typedef struct quern_sampler quern_sampler;
/* One for a process. It belongs to one thread at a time, together with the model that it holds. */
typedef struct quern_ranks quern_ranks;

/* The QUERN_VERSION of the library that is running, which may be later than the header's. */
const char *quern_version(void);

/* Releases an array or string that the library returned as the caller's. */
void quern_free(void *memory);

/* Models */

#define QUERN_GPU_LAYERS_AUTO (-1) /* those that fill three quarters of the GPU's free memory */
#define QUERN_GPU_LAYERS_ALL (-2)

typedef struct quern_model_options {
    const char *hub_file;     /* which file of a hub repository to use */
    const char *quant;        /* quantize while loading, to a type or mix such as "Q8_0" */
    const char *isa;          /* the highest instruction set to use, such as "avx2" */
    const char *pretokenizer; /* replaces the file's tokenizer.ggml.pre */
    const char *rope_scaling; /* replaces the model's: "none", "linear" or "yarn" */
    float rope_scale;         /* the factor by which rope_scaling stretches the context */
    float rope_base;          /* replaces the model's base frequency */
    int32_t yarn_original_context;
    int32_t threads;  /* by default, as many as this process may use */
    bool lock_memory; /* keep the weights from being swapped out */
    quern_reporter reporter;

    /* How many of the last layers go to a GPU; the output layer counts as one. If there is no GPU
     * that works, the reporter is warned and the model runs on the CPU. */
    int32_t gpu_layers;
    int32_t cpu_expert_layers; /* this many of the first layers keep their experts on the CPU */
    const char *device;        /* such as "CUDA1"; by default the one that main_gpu counts to */
    int32_t main_gpu;          /* from 0, or -1 for none */

    /* On rank 0, splits the layers over these. They hold one model at a time, and any other is
     * loaded whole by this process. gpu_layers then counts within each rank's own layers. */
    quern_ranks *ranks;
    const char *tensor_split; /* each rank's share of the layers, such as "3,2"; by default equal */

    /* Keys that replace the model's own, each "KEY=TYPE:VALUE" or several with commas between. A
     * type is int, float, bool or str. */
    const char *const *overrides;
    size_t override_count;

    /* The GGUF file with the model's vision tower. A folder or a name on the hub brings its own. */
    const char *mmproj;
    int32_t image_min_tokens, image_max_tokens; /* for one image; by default the model's own */
    bool no_mmproj;                             /* neither fetch nor use a vision tower */
    bool mmproj_is_optional; /* if `mmproj` does not serve, the model still opens, for text */

    /* Load a next-token (MTP) head to draft with: the one in `mtp`, or else the model's own, or
     * else the one that lies beside a model on the hub. */
    bool use_mtp;
    bool mtp_is_optional; /* if `mtp` does not serve, the model still opens, without it */
    uint8_t unused[4];
    const char *mtp; /* a source that holds only a head, such as a Gemma assistant */

    /* The most that the whole process may hold, with one full sequence in one context; by default
     * 95% of what is available. Weights that do not fit are read from the file as they are needed.
     * That context has these options, and gets a length and micro-batch that fit if they give none.
     */
    uint64_t memory_bytes;
    const struct quern_context_options *memory_context;

    uint64_t reserved[8];
} quern_model_options;

/* How the states of a text's tokens become its embedding. */
enum quern_pooling {
    QUERN_POOLING_DEFAULT, /* the model's own */
    QUERN_POOLING_NONE,    /* an embedding for each token */
    QUERN_POOLING_MEAN,
    QUERN_POOLING_CLS, /* the first token's */
    QUERN_POOLING_LAST,
    QUERN_POOLING_RANK /* a reranker's scores */
};

typedef struct quern_model_info {
    const char *name;
    const char *architecture;
    const char *file_type; /* such as "Q4_K_M" */
    const char *isa;       /* the kernels in use */
    uint64_t parameters;
    uint64_t weight_bytes;
    int32_t layers;
    int32_t width;
    int32_t vocabulary; /* logits in a row, which may be more than the tokenizer has tokens */
    int32_t context;    /* the longest sequence that the model is made for */
    int32_t threads;
    int32_t labels;             /* the scores that a reranker gives; 0 for other models */
    enum quern_pooling pooling; /* QUERN_POOLING_DEFAULT if the model names none */
    bool rewinds;               /* a sequence can go back to any of its prefixes */
    bool is_encoder;            /* it embeds or ranks, and cannot generate */
    int32_t gpu_layers;         /* those that did go to a GPU */
    const char *device, *device_description; /* its vendor and its own name, or NULL */
    bool has_mtp;                            /* a next-token head was loaded with it */
    uint8_t unused[7];
    uint64_t paged_bytes; /* of the weights, that stay in the file; 0 if all are in memory */
    uint64_t reserved[14];
} quern_model_info;

/* `source` is a GGUF file or any of its shards, a Hugging Face folder, or owner/repo[:QUANT]. */
quern_model *quern_model_open(const char *source, const quern_model_options *options,
                              quern_error *error);
void quern_model_free(quern_model *model);
/* Both results last as long as the model. */
const quern_model_info *quern_model_describe(const quern_model *model);
const quern_tokenizer *quern_model_tokenizer(const quern_model *model);
/* How much of its paged weights the model has read since it was opened. */
uint64_t quern_model_bytes_read(const quern_model *model);

/* Several machines */

typedef struct quern_ranks_options {
    int32_t timeout; /* the seconds of silence after which a rank is lost; by default 60 */
    void (*on_loss)(const char *message); /* is told why, on a thread of the library's */
    uint64_t reserved[16];
} quern_ranks_options;

/* Joins the processes that mpirun started, through libquern-mpi.so, and checks that they have one
 * version. From then on, MPI ends them all if one is lost. */
quern_ranks *quern_ranks_join(const quern_ranks_options *options, quern_error *error);
int32_t quern_rank(const quern_ranks *ranks);
/* For each rank but 0: runs its layers of the models that rank 0 opens, until that frees its ranks.
 * With a NULL source it takes rank 0's, with its threads, gpu_layers and cpu_expert_layers. After a
 * failure the process should exit, which ends the others. */
bool quern_ranks_work(quern_ranks *ranks, const char *source, const quern_model_options *options,
                      quern_error *error);
/* Free the model first. */
void quern_ranks_free(quern_ranks *ranks);

/* Text */

enum quern_tokenize_flags {
    QUERN_ADD_SPECIAL = 1,  /* add BOS and EOS, if the vocabulary asks for them */
    QUERN_PARSE_SPECIAL = 2 /* read the names of control tokens as those tokens */
};

/* Opens a model's tokenizer without its weights. */
quern_tokenizer *quern_tokenizer_open(const char *source, const quern_model_options *options,
                                      quern_error *error);
void quern_tokenizer_free(quern_tokenizer *tokenizer);
int32_t quern_tokenizer_size(const quern_tokenizer *tokenizer);

/* Accepts any bytes. *tokens is the caller's. */
bool quern_tokenize(const quern_tokenizer *tokenizer, const char *text, size_t size, int flags,
                    quern_token **tokens, size_t *count, quern_error *error);

/* A reranker's query and document, as plain text, with the special tokens that the model puts
 * around and between them. Token type 1 begins at *second_start, which is *count if the model uses
 * type 0 throughout. *tokens is the caller's. */
bool quern_tokenize_pair(const quern_tokenizer *tokenizer, const char *first, size_t first_size,
                         const char *second, size_t second_size, quern_token **tokens,
                         size_t *count, size_t *second_start, quern_error *error);

/* A token's bytes, which may be part of a character. Empty for an id outside the vocabulary. */
const char *quern_token_text(const quern_tokenizer *tokenizer, quern_token token, size_t *size);
bool quern_token_is_control(const quern_tokenizer *tokenizer, quern_token token);
bool quern_token_ends_reply(const quern_tokenizer *tokenizer, quern_token token);
/* QUERN_NO_TOKEN if the vocabulary has none. */
quern_token quern_token_bos(const quern_tokenizer *tokenizer);
quern_token quern_token_eos(const quern_tokenizer *tokenizer);
bool quern_tokenizer_adds_bos(const quern_tokenizer *tokenizer);

typedef struct quern_message {
    const char *role;
    const char *content;
} quern_message;

/* The model's chat template, or NULL. */
const char *quern_chat_template(const quern_tokenizer *tokenizer);

/* The prompt that asks for the assistant's next turn, by `chat_template` or, if that is NULL, by
 * the model's own. A message's text never becomes a control token. *tokens is the caller's.
 * quern_chat.h does the same with tools, and compiles a template only once. */
bool quern_chat_prompt(const quern_tokenizer *tokenizer, const char *chat_template,
                       const quern_message *messages, size_t message_count, quern_token **tokens,
                       size_t *count, quern_error *error);

/* Evaluation */

/* Sees the hidden state after the embedding (layer -1) and after each layer. */
typedef void quern_layer_observer(void *user, int32_t layer, const float *rows, size_t row_count,
                                  size_t width);

typedef struct quern_context_options {
    int32_t context;        /* the most tokens in a sequence; by default the model's own */
    int32_t micro_batch;    /* tokens that pass through the layers together; by default 512 */
    const char *key_type;   /* "i16", the default, "q8_0", "f16" or "f32" */
    const char *value_type; /* likewise */
    quern_layer_observer *observer;
    void *observer_user;
    uint64_t reserved[16];
} quern_context_options;

/* Holds the cache, which grows as it is used. Free sequences first, and the model last. */
quern_context *quern_context_new(quern_model *model, const quern_context_options *options,
                                 quern_error *error);
void quern_context_free(quern_context *context);
int32_t quern_context_limit(const quern_context *context);

quern_sequence *quern_sequence_new(quern_context *context, quern_error *error);
/* A copy that shares the cache of the tokens so far. */
quern_sequence *quern_sequence_fork(const quern_sequence *sequence, quern_error *error);
void quern_sequence_free(quern_sequence *sequence);
/* The tokens evaluated so far; valid until the sequence changes. */
const quern_token *quern_sequence_tokens(const quern_sequence *sequence, size_t *count);
/* Keeps as much as it can of the prefix that the sequence shares with `tokens`, forgets the rest,
 * and returns the length kept. A count of 0 empties the sequence. So does going back at all with
 * recurrent layers, or by more than 64 tokens once a sliding window is full: to return to a point
 * in such a model, keep a fork made there. */
size_t quern_sequence_keep_prefix(quern_sequence *sequence, const quern_token *tokens,
                                  size_t count);

/* Saves a sequence, or restores it in place of its contents. Only the same weights, RoPE settings
 * and cache types can restore a state. */
bool quern_sequence_save(const quern_sequence *sequence, const char *path, quern_error *error);
bool quern_sequence_restore(quern_sequence *sequence, const char *path, quern_error *error);

typedef struct quern_input {
    quern_sequence *sequence;
    const quern_token *tokens; /* appended to the sequence */
    size_t count;
    size_t logit_rows; /* how many of the last tokens need logits */
} quern_input;

/* Evaluates tokens of different sequences together. Bad inputs change nothing. After a later
 * failure, such as logits that are not finite, each sequence goes back to its former tokens as
 * quern_sequence_keep_prefix would. */
bool quern_step(quern_context *context, const quern_input *inputs, size_t input_count,
                quern_error *error);

/* A row of the last step's logits, numbered through its inputs in order; NULL past the last. It
 * lasts until the context evaluates anything else. */
const float *quern_logits(const quern_context *context, size_t row);

/* Embeddings */

typedef struct quern_text {
    const quern_token *tokens;
    size_t count;
    size_t second_start; /* where the second text of a pair starts; 0 for a single text */
} quern_text;

/* Embeds or ranks texts, as many at a time as fit a micro-batch. `out` gets a row for each text, or
 * with QUERN_POOLING_NONE for each token, not normalised. A row is as wide as the model, or with
 * QUERN_POOLING_RANK as its labels. A text's row does not depend on the other texts. */
bool quern_embed(quern_context *context, const quern_text *texts, size_t count,
                 enum quern_pooling pooling, float *out, quern_error *error);

/* Sampling */

typedef struct quern_logit_bias {
    quern_token token;
    float bias; /* -INFINITY bans the token */
} quern_logit_bias;

#define QUERN_MAX_DRY_BREAKERS 64
#define QUERN_MAX_DRY_BREAKER_BYTES 64

/* Zero turns each stage off, so that all zeros is greedy. The members mean what they do in
 * llama.cpp, and quern_model_sampling gives its defaults for them. */
typedef struct quern_sampler_options {
    uint64_t seed;
    float temperature;
    int32_t top_k;
    float top_p;
    float min_p;
    float repeat_penalty;
    float presence_penalty;
    float frequency_penalty;
    int32_t penalty_window; /* how many of the latest tokens are penalised; -1 for all */
    bool ignore_eos;        /* ban the tokens that end a reply */
    const quern_logit_bias *biases;
    size_t bias_count;

    /* The stages that run, by default "edskypmxt": penalties, DRY, top-n-sigma, top-k, typical,
     * top-p, min-p, XTC and temperature. "i" is infill, and "-" runs none. */
    char order[16];
    float typical_p, top_n_sigma;
    float xtc_probability, xtc_threshold;
    float dynatemp_range, dynatemp_exponent;
    float dry_multiplier, dry_base; /* a base under 1 stands for 1.75 */
    int32_t dry_allowed_length;
    int32_t dry_window; /* how many of the latest tokens are searched; -1 for all */
    /* Texts that end a run, with a NULL after the last. By default a newline, :, " and *. */
    const char *const *dry_breakers;
    int32_t min_keep; /* typical, top-p, min-p and XTC leave at least this many tokens */
    int32_t mirostat; /* 1 or 2, in place of every stage but a fixed temperature */
    float mirostat_tau, mirostat_eta;
    /* The length of the prompt. The token after it takes the seed's first random number, so a loop
     * that sets this gets the reply that a job does. */
    uint64_t reply_start;
    uint64_t reserved[5];
} quern_sampler_options;

/* The settings that the model's file recommends, with llama.cpp's defaults for those that it does
 * not. The seed is 0. `quern run` and `quern serve` start from these. */
quern_sampler_options quern_model_sampling(const quern_model *model);

/* Whatever the options, it never picks a token that the model's file suppresses. With DRY or
 * infill, the model must outlive the sampler. */
quern_sampler *quern_sampler_new(const quern_model *model, const quern_sampler_options *options,
                                 quern_error *error);
void quern_sampler_free(quern_sampler *sampler);
/* Picks the token that follows `history`. The same arguments give the same token. But Mirostat
 * follows the sampler's earlier picks, so with it make a sampler for each reply. */
quern_token quern_sample(quern_sampler *sampler, const float *logits, const quern_token *history,
                         size_t history_count);

#ifdef __cplusplus
}
#endif

#endif
