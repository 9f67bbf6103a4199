/* Unigram: of all ways to cut a word into tokens, the one with the highest total score. */
#ifndef QUERN_TOKENIZER_UNIGRAM_H
#define QUERN_TOKENIZER_UNIGRAM_H

#include "tokenizer/fallback.h"

struct unigram {
    const struct vocabulary *vocabulary; /* with its prefixes indexed */
    const struct fallback *fallback;
    bool float_totals; /* as sentencepiece has them: their rounding decides close calls */
    float *scores;
    double unknown_score;
};

/* One thread's working memory. Start from {0}, and free `steps`. */
struct unigram_scratch {
    struct step *steps;
    size_t capacity;
};

/* Set the first three fields, and free `scores` even if this fails. */
bool unigram_load(struct unigram *model, const struct metadata *meta, quern_error *error);

bool unigram_encode(const struct unigram *model, struct slice word, struct unigram_scratch *scratch,
                    struct token_list *tokens, quern_error *error);

#endif
