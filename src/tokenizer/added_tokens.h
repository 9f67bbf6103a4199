/* Tokens that are found in the text by name, before it is split into words. */
#ifndef QUERN_TOKENIZER_ADDED_TOKENS_H
#define QUERN_TOKENIZER_ADDED_TOKENS_H

#include "base/unicode.h"
#include "quern.h"

struct added_token {
    char *name;
    size_t size;
    quern_token token;
    bool control;
    bool normalized;     /* it is meant to be found in the normalized text instead */
    bool single_word;    /* it does not count inside a word */
    bool lstrip, rstrip; /* it swallows the white space on that side */
    bool strips_ascii;   /* and then only ASCII's, as in llama.cpp */
};

/* Start from {0}. */
struct added_tokens {
    struct added_token *items;
    size_t count, capacity;
    bool first_bytes[256];
};

/* Adds a copy of `token` under a copy of `name`. Sort before finding. */
bool added_tokens_add(struct added_tokens *set, struct added_token token, struct slice name,
                      quern_error *error);
void added_tokens_sort(struct added_tokens *set);
void added_tokens_free(struct added_tokens *set);

struct added_match {
    const struct added_token *token; /* NULL if there is none, with both offsets at the end */
    size_t start, end;
};

/* Says whether a token counts at an offset. */
typedef bool added_token_filter(const void *user, const struct added_token *token, size_t offset);

/* The leftmost and then longest token at or after `from`, with the space that it swallows. */
struct added_match added_tokens_find(const struct added_tokens *set, struct slice text, size_t from,
                                     added_token_filter *accepts, const void *user);

#endif
