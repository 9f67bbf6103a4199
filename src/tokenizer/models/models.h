/* What the tokenizers library calls models: the ways from one pre-tokenized word to its tokens. */
#ifndef QUERN_TOKENIZER_MODELS_MODELS_H
#define QUERN_TOKENIZER_MODELS_MODELS_H

#include "tokenizer/spec.h"
#include "tokenizer/vocabulary.h"

/* What stands for a character that has no token. */
struct fallback {
    quern_token byte_tokens[256], unknown; /* any may be QUERN_NO_TOKEN */
    bool fuse_unknown, drop_unknown, byte_level;
};

void fallback_init(struct fallback *fallback, const struct vocabulary *vocabulary,
                   const struct tokenizer_spec *spec, quern_token unknown);

/* Published byte-level vocabularies leave out control bytes, and bytes that start no character in
 * use. Any other byte without a token is an error. */
bool fallback_drops_byte(const struct fallback *fallback, struct character character);

/* Appends the character's byte tokens, or else the unknown token. The tokens of its word begin at
 * `word_start`. */
bool fallback_add(const struct fallback *fallback, struct slice character, size_t word_start,
                  struct token_list *tokens, quern_error *error);

/* Byte-pair encoding of one word, by a list of merges or by SentencePiece's scores. */
struct bpe {
    const struct vocabulary *vocabulary;
    const struct fallback *fallback;
    const struct tokenizer_spec *spec;
    uint32_t *ranks;          /* by scores: of each token, where the lowest is made first */
    struct bpe_merge *merges; /* by merges: in order, with a hash table of their indexes */
    int32_t *slots;
    size_t slot_mask;
    bool joins_mark[256]; /* whether some token has that byte just before a SPACE_MARK */
};

/* One thread's working memory. Start from {0}. */
struct bpe_scratch {
    struct symbol *symbols;
    struct merge_candidate *heap;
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

/* WordPiece: the longest token that fits, from left to right. As GGUF spells them, a token that
 * starts a word has SPACE_MARK before it, and one that continues a word has nothing. */
struct wordpiece {
    const struct vocabulary *vocabulary; /* with its prefixes indexed */
    quern_token unknown;
    size_t longest_word; /* in characters; a longer one is unknown */
};

bool wordpiece_encode(const struct wordpiece *model, struct slice word, struct buffer *scratch,
                      struct token_list *tokens, quern_error *error);

/* Unigram: of all ways to cut a word into tokens, the one with the highest total score. */
struct unigram {
    const struct vocabulary *vocabulary; /* with its prefixes indexed */
    const struct fallback *fallback;
    bool float_totals; /* as sentencepiece has them: their rounding decides close calls */
    float *scores;
    double unknown_score;
};

/* One thread's working memory. Start from {0}, and free `lattice`. */
struct unigram_scratch {
    struct viterbi_node *lattice;
    size_t capacity;
};

/* Set the first three fields, and free `scores` even if this fails. */
bool unigram_load(struct unigram *model, const struct metadata *meta, quern_error *error);

bool unigram_encode(const struct unigram *model, struct slice word, struct unigram_scratch *scratch,
                    struct token_list *tokens, quern_error *error);

#endif
