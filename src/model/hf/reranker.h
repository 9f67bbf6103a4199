/* Qwen3-Reranker, whose folder is a plain language model's. A document's score is the probability
 * that the model answers yes rather than no to a set question. */
#ifndef QUERN_MODEL_HF_RERANKER_H
#define QUERN_MODEL_HF_RERANKER_H

#include "model/hf/reader.h"

/* No setting tells it from a chat model, so this goes by general.name, the name of the model that
 * it was tuned from, and the title in README.md. */
bool hf_recognize_reranker(const char *folder, const struct metadata *meta, struct hf_config *hf,
                           quern_error *error);
/* Adds the question, and the classifier if the folder has none. The tensors and the tokenizer must
 * be in place. */
bool hf_complete_reranker(struct checkpoint *checkpoint, const struct hf_config *hf,
                          quern_error *error);

#endif
