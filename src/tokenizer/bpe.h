/* Byte-pair encoding of one word, by a list of merges or by SentencePiece's scores. */
#ifndef QUERN_TOKENIZER_BPE_H
#define QUERN_TOKENIZER_BPE_H

#include "tokenizer/fallback.h"

struct bpe {
    const struct vocabulary *vocabulary;
    const struct fallback *fallback;
    const struct rules *rules;
    uint32_t *ranks;      /* by scores: of each token, where the lowest is made first */
    struct merge *merges; /* by merges: in order, with a hash table of their indexes */
    int32_t *slots;
    size_t slot_mask;
    bool joins_mark[256]; /* whether some token has that byte just before a SPACE_MARK */
};

/* One thread's working memory. Start from {0}. */
struct bpe_scratch {
    struct symbol *symbols;
    struct candidate *heap;
    size_t symbol_capacity, heap_count, heap_capacity;
};

/* Set the first three pointers, and free it even if this fails. */
bool bpe_load(struct bpe *bpe, const struct metadata *meta, const quern_reporter *reporter,
              quern_error *error);
void bpe_free(struct bpe *bpe);

/* Appends the tokens of a word that is spelled as the vocabulary spells. */
bool bpe_encode(const struct bpe *bpe, struct slice word, struct bpe_scratch *scratch,
                struct token_list *tokens, quern_error *error);
void bpe_scratch_free(struct bpe_scratch *scratch);

#endif
