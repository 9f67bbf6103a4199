/* The state of one call of encode_text, which the normalizer and the pre-tokenizer share. */
#ifndef QUERN_TOKENIZER_STAGES_H
#define QUERN_TOKENIZER_STAGES_H

#include "tokenizer/encoder.h"

/* Steps that each lengthen the text would otherwise multiply. Published ones stay far below. */
enum { REWRITTEN_PER_BYTE = 256, REWRITTEN_AT_LEAST = 4096 };

struct encoder {
    const quern_tokenizer *tokenizer;
    struct marked_text input;
    struct token_list *tokens;
    struct buffer rewritten[MAX_TEXT_STEPS]; /* each step's latest result */
    size_t room;                             /* for what all the steps may still write */
    struct matcher matcher;
    struct word_scratch scratch;
    quern_error *error;
};

struct fragment {
    struct slice text;
    bool is_first; /* it starts where the whole text does */
};

static inline struct fragment fragment_range(struct fragment fragment, size_t start, size_t end) {
    return (struct fragment){slice_range(fragment.text, start, end),
                             fragment.is_first && start == 0};
}

/* Applies step `index`, which must not be a split. The result lasts until its next use. */
bool rewrite_fragment(struct encoder *encoder, size_t index, struct fragment *fragment);
bool normalize_fragment(struct encoder *encoder, struct fragment *fragment);
/* Applies the steps from `index` on, and appends the tokens of each word that they leave. */
bool pretokenize(struct encoder *encoder, size_t index, struct fragment fragment);

#endif
