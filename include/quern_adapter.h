/* LoRA adapters. Each sequence or request has its own, or none, and they still share a step. A
 * sequence's logits do not depend on its neighbours' adapters. */
#ifndef QUERN_ADAPTER_H
#define QUERN_ADAPTER_H

#include "quern.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Never changes, so it may be used from many threads at once. It serves the one model that it was
 * opened for. */
typedef struct quern_adapter quern_adapter;

typedef struct quern_adapter_options {
    const char *hub_file; /* a GGUF file of a hub repository; by default its PEFT files */
    quern_reporter reporter;
    uint64_t reserved[16];
} quern_adapter_options;

/* `source` is an adapter's GGUF file, a PEFT folder, or owner/repo. It is refused if it does not
 * fit the model, or if it changes a matrix on a GPU or a model on several ranks. */
quern_adapter *quern_adapter_open(const quern_model *model, const char *source,
                                  const quern_adapter_options *options, quern_error *error);
/* May come at any time. The weights last while a sequence, a job or a combination uses them. */
void quern_adapter_free(quern_adapter *adapter);

typedef struct quern_adapter_info {
    uint64_t weight_bytes;
    /* What a GGUF file says that it is for, and what prompts should then start with; or "". */
    const char *task_name, *prompt_prefix;
    uint64_t reserved[16];
} quern_adapter_info;

/* Lasts as long as the adapter. */
const quern_adapter_info *quern_adapter_describe(const quern_adapter *adapter);

typedef struct quern_scaled_adapter {
    const quern_adapter *adapter;
    float scale; /* 1 is as it was trained, and 0 leaves it out */
} quern_scaled_adapter;

/* The sum of some adapters of one model, each times its scale. It shares their weights, so it is
 * cheap to make for each request. Their order does not change a bit of the result. */
quern_adapter *quern_adapter_combine(const quern_scaled_adapter *parts, size_t count,
                                     quern_error *error);

/* Evaluates the sequence with that adapter from now on, or with none for NULL. It loses its tokens,
 * unless the weights and scales are those that it had. A fork has the same adapter, and a state is
 * restored only into a sequence that has the one that it was saved with. */
bool quern_sequence_set_adapter(quern_sequence *sequence, const quern_adapter *adapter,
                                quern_error *error);

/* As quern_embed. The adapter may be NULL. */
bool quern_embed_adapted(quern_context *context, const quern_adapter *adapter,
                         const quern_text *texts, size_t count, enum quern_pooling pooling,
                         float *out, quern_error *error);

#ifdef __cplusplus
}
#endif

#endif
