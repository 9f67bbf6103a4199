/* The steps of reading a folder, each of which has its own file. */
#ifndef QUERN_MODEL_HF_STEPS_H
#define QUERN_MODEL_HF_STEPS_H

#include "model/hf/reader.h"

/* Turns config.json into keys. */
bool hf_read_config(const char *path, struct checkpoint *checkpoint, struct hf_config *hf,
                    quern_error *error);
/* Sets the pooling and the longest input, if the folder has a modules.json. */
bool hf_read_modules(const char *folder, struct checkpoint *checkpoint, struct hf_config *hf,
                     quern_error *error);
/* Adds those modules' weights to the storage, each under the name of its folder. */
bool hf_read_dense_modules(const char *folder, struct checkpoint *checkpoint, quern_error *error);
/* Fills the checkpoint's list from its storage, and checks every shape. Vectors become F32. */
bool hf_map_tensors(struct checkpoint *checkpoint, const struct hf_config *hf,
                    const quern_reporter *reporter, quern_error *error);
/* Then adds the folder's next-token heads, if the family can run them. Odd ones are left out, with
 * a warning. */
bool hf_map_mtp(struct checkpoint *checkpoint, const struct hf_config *hf,
                const quern_reporter *reporter, quern_error *error);
struct stored_names;
/* For that, adds the tensors of the one head that `names` and `config` describe. */
bool hf_map_mtp_layer(struct checkpoint *checkpoint, const struct stored_names *names,
                      const struct model_config *config, quern_error *error);
/* Reads generation_config.json, if there is one. Warns of settings that have no key. */
bool hf_read_generation(const char *folder, struct metadata *meta, const quern_reporter *reporter,
                        quern_error *error);
/* No setting tells a Qwen3 reranker from a chat model, so this goes by general.name, the name of
 * the model that it was tuned from, and the title in README.md. */
bool hf_recognize_reranker(const char *folder, const struct metadata *meta, struct hf_config *hf,
                           quern_error *error);
/* Adds the question, and the classifier if the folder has none. The tensors and the tokenizer must
 * be in place. */
bool hf_complete_reranker(struct checkpoint *checkpoint, const struct hf_config *hf,
                          quern_error *error);
/* For a model with engram_tokens, gives one id to all the tokens that read alike. The tokenizer
 * must be in place. */
bool hf_map_engram_tokens(struct metadata *meta, const struct hf_config *hf, quern_error *error);

#endif
