/* What stands for a character that has no token. */
#ifndef QUERN_TOKENIZER_FALLBACK_H
#define QUERN_TOKENIZER_FALLBACK_H

#include "tokenizer/rules.h"
#include "tokenizer/vocabulary.h"

struct fallback {
    quern_token byte_tokens[256], unknown; /* any may be QUERN_NO_TOKEN */
    bool fuse_unknown, drop_unknown, byte_level;
};

void fallback_init(struct fallback *fallback, const struct vocabulary *vocabulary,
                   const struct rules *rules, quern_token unknown);

/* Published byte-level vocabularies leave out control bytes, and bytes that start no character in
 * use. Any other byte without a token is an error. */
bool fallback_drops_byte(const struct fallback *fallback, struct character character);

/* Appends the character's byte tokens, or else the unknown token. The tokens of its word begin at
 * `word_start`. */
bool fallback_add(const struct fallback *fallback, struct slice character, size_t word_start,
                  struct token_list *tokens, quern_error *error);

#endif
