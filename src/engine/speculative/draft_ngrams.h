/* Draft tokens from the text itself: what followed its latest tokens when they came before. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_NGRAMS_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_NGRAMS_H

#include "quern.h"

enum { MATCH_GRADES = 6 };

/* Start from {0}. */
struct ngrams {
    uint32_t *slots; /* by an n-gram's hash, the position after its latest occurrence */
    size_t slot_count, indexed;
    size_t source;  /* the position of the token that is expected next; 0 for none */
    size_t matched; /* how many tokens before it agree with the latest ones */
    size_t parting; /* where the last long match ended */
    /* How often such a draft token has been right, used or not, by the length of its match. */
    float hit_rates[MATCH_GRADES];
};

/* Call it with the text so far, and again after each new token. */
void ngrams_follow(struct ngrams *ngrams, const quern_token *tokens, size_t count);
/* Writes up to `max` draft tokens after the tokens, with each one's chance of being right if those
 * before it are. Returns how many. */
size_t ngrams_propose(const struct ngrams *ngrams, quern_token *tokens, size_t count, size_t max,
                      float *chances);
void ngrams_release(struct ngrams *ngrams);

#endif
