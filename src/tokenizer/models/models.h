/* What the tokenizers library calls a model: the way from one pre-tokenized word to its tokens. */
#ifndef QUERN_TOKENIZER_MODELS_MODELS_H
#define QUERN_TOKENIZER_MODELS_MODELS_H

#include "tokenizer/spec.h"
#include "tokenizer/vocabulary.h"

/* Set the members as far as `float_totals`, and then load it by its algorithm. */
struct word_model {
    const struct vocabulary *vocabulary;
    const struct tokenizer_spec *spec;
    quern_token unknown; /* may be QUERN_NO_TOKEN, except for WordPiece */
    bool float_totals;   /* Unigram's, as in sentencepiece: their rounding decides close calls */
    quern_token byte_tokens[256]; /* each may be QUERN_NO_TOKEN */

    struct bpe_merge *merges; /* BPE by merges: in order, with a hash table of their indexes */
    int32_t *slots;
    size_t slot_mask;
    bool joins_mark[256]; /* whether some token has that byte just before a SPACE_MARK */

    double unknown_score; /* Unigram's */
};

/* One thread's working memory. Start from {0}. */
struct word_scratch {
    struct symbol *symbols; /* BPE's */
    struct merge_candidate *heap;
    size_t symbol_capacity, heap_count, heap_capacity;
    size_t last_cut;              /* where the latest merge's right half started */
    struct buffer marked_word;    /* WordPiece's */
    struct viterbi_node *lattice; /* Unigram's */
    size_t lattice_capacity;
};

/* Appends the tokens of a word that is spelled as the vocabulary spells. */
typedef bool word_encoder(const struct word_model *model, struct slice word,
                          struct word_scratch *scratch, struct token_list *tokens,
                          quern_error *error);
word_encoder bpe_encode, unigram_encode, wordpiece_encode;

bool bpe_load(struct word_model *model, const struct metadata *meta, const quern_reporter *reporter,
              quern_error *error);
/* For a model with neither merges nor scores, in which the token with the lower id merges first.
 * Gives the size of the left half in the merge that makes the word one token, or 0 if none does. */
bool bpe_last_merge(const struct word_model *model, struct slice word, struct word_scratch *scratch,
                    size_t *cut, quern_error *error);
bool unigram_load(struct word_model *model, const struct metadata *meta, quern_error *error);

/* fallback.c: what stands for a character that has no token */

void fallback_init(struct word_model *model);
/* Published byte-level vocabularies leave out control bytes, and bytes that start no character in
 * use. Any other byte without a token is an error. */
bool fallback_drops_byte(const struct word_model *model, struct character character);
/* Appends the character's byte tokens, or else the unknown token. The tokens of its word begin at
 * `word_start`. */
bool fallback_add(const struct word_model *model, struct slice character, size_t word_start,
                  struct token_list *tokens, quern_error *error);

#endif
