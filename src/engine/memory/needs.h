/* The memory that running a model takes, found without reading its weights. */
#ifndef QUERN_ENGINE_MEMORY_NEEDS_H
#define QUERN_ENGINE_MEMORY_NEEDS_H

#include "model/model.h"

/* In bytes, with the context full. */
struct memory_needs {
    uint64_t weights, cache, working;
    uint64_t program; /* code, libraries, the tokenizer and all else that the process holds */
};

static inline uint64_t memory_total(const struct memory_needs *needs) {
    return needs->weights + needs->cache + needs->working + needs->program;
}

struct run_shape {
    size_t context, micro_batch;
};

/* A model as it would be placed. Callers may change the fields from `sequences` to `weight_scale`.
 */
struct estimator {
    const struct blueprint *model;
    struct placement placement;
    struct model_tensors on_host;
    struct kv_layout caches[MAX_KV_CACHES];
    int threads;
    size_t sequences, logit_rows; /* 1 by default; a step has no more logits than tokens */
    bool embeds; /* short texts share a micro-batch, and each token may give a state */
    uint64_t program;
    double weight_scale;         /* for another file of the same model */
    struct head_estimator *head; /* NULL if it would have no MTP head */
};

struct head_estimator {
    struct checkpoint *checkpoint;
    struct blueprint blueprint;
    struct estimator estimator;
};

/* Close it whatever the result. Of the context's options, only the cache's types count. */
bool estimator_open(struct estimator *estimator, const struct blueprint *model,
                    const quern_model_options *options, const quern_context_options *context,
                    quern_error *error);
/* The host's needs are known only after this. */
bool estimator_place(struct estimator *estimator, struct placement placement, quern_error *error);
/* After that. A head that does not serve is left for loading to report. */
bool estimator_find_head(struct estimator *estimator, const quern_model_options *options,
                         const quern_context_options *context, quern_error *error);
void estimator_close(struct estimator *estimator);

/* Sets `program`, from this process as it is with the model's tokenizer. */
bool estimator_measure_program(struct estimator *estimator, const quern_model_options *options,
                               quern_error *error);
/* The same without building the tokenizer, and on the high side. */
void estimator_guess_program(struct estimator *estimator);
/* An estimate, with the trie that grammars use. */
uint64_t tokenizer_bytes(size_t vocabulary);

/* With all the weights resident. A device's `program` is left at 0. */
struct memory_needs estimate_needs(const struct estimator *estimator, enum side side,
                                   struct run_shape shape);
struct memory_needs estimate_head_needs(const struct estimator *estimator, struct run_shape shape);
size_t estimate_batch_rows(const struct estimator *estimator, struct run_shape shape);
/* Parts of the host's: for a batch, for its results, and for a position in every KV cache. */
uint64_t estimate_batch_bytes(const struct estimator *estimator, size_t rows);
uint64_t estimate_result_bytes(const struct estimator *estimator, struct run_shape shape);
/* Of the results, all but what a sampler holds. */
uint64_t estimate_logit_bytes(const struct estimator *estimator, struct run_shape shape);
uint64_t estimate_position_bytes(const struct estimator *estimator);

/* The longest context, up to the shape's, for which `fits` holds; 0 if there is none. */
typedef bool shape_test(const void *user, struct run_shape shape);
size_t longest_context(struct run_shape shape, shape_test *fits, const void *user);

#endif
