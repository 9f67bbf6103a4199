/* The texts of a vocabulary's tokens as a trie, so that a grammar rules out many at once. */
#ifndef QUERN_GRAMMAR_TOKEN_TRIE_H
#define QUERN_GRAMMAR_TOKEN_TRIE_H

#include "tokenizer/encoder.h"

struct trie_node {
    quern_token token; /* whose text ends here, or QUERN_NO_TOKEN */
    uint32_t end;      /* the first node that is not below this one */
    uint32_t depth;
    uint8_t byte;
};

/* Each node comes before those below it. Tokens with the same text have a node each. */
struct token_trie {
    size_t count, longest;
    struct trie_node nodes[];
};

/* What characters may match of a token: nothing, if it is a control token or ends a reply. */
struct slice matchable_text(const quern_tokenizer *tokenizer, quern_token token);

/* Built at the first call, from any thread, and freed with the tokenizer. */
const struct token_trie *token_trie_of(const quern_tokenizer *tokenizer, quern_error *error);

#endif
