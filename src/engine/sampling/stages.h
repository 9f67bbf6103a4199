/* The stages of sampling that drop or rescale candidates, for use in any order. Each needs at least
 * one token whose logit is finite, and keeps at least one. */
#ifndef QUERN_ENGINE_SAMPLING_STAGES_H
#define QUERN_ENGINE_SAMPLING_STAGES_H

#include "engine/sampling/candidates.h"

/* These four can ask a grammar. The others need logits that follow it, or listed candidates. */
void keep_top_k(struct candidates *all, size_t k);
void keep_min_p(struct candidates *all, float p, size_t min_keep);
/* Mirostat 1 sizes a top-k from `mu`, in bits, and from how fast the best tokens' chances fall. */
void keep_by_zipf(struct candidates *all, double mu);
void temper_logits(struct candidates *all, double temperature);

void keep_all(struct candidates *all);
void keep_top_p(struct candidates *all, float p, size_t min_keep);
void keep_top_n_sigma(struct candidates *all, float n);
void keep_typical(struct candidates *all, float p, size_t min_keep);
/* Mirostat 2 keeps the tokens whose surprise is at most `mu` bits. */
void keep_unsurprising(struct candidates *all, double mu);
/* XTC drops all but the least likely of the tokens whose chance reaches the threshold. */
void exclude_top_choices(struct candidates *all, float threshold, size_t min_keep);
/* Keeps the tokens of which the model is sure, or ends the reply. */
void keep_for_infill(struct candidates *all, const quern_tokenizer *tokenizer);
/* From `min` for a certain token to `max` for equal chances, by a power of their entropy. */
void temper_by_entropy(struct candidates *all, double min, double max, float exponent);

#endif
