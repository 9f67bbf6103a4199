/* Tables of n-gram embeddings in a folder. GGUF stores the constants of their hashes, which a
 * model's own code derives from config.json. */
#ifndef QUERN_MODEL_HF_NGRAMS_H
#define QUERN_MODEL_HF_NGRAMS_H

#include "model/hf/reader.h"

void hf_read_qwen_ngrams(struct hf_reader *reader);
/* DeepSeek's. Its map of tokens is all zeros until hf_map_engram_tokens has run. */
void hf_read_engrams(struct hf_reader *reader);

#endif
