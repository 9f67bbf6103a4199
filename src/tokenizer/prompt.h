/* Text from a template and from a user, in which only the template's can be a control token. */
#ifndef QUERN_TOKENIZER_PROMPT_H
#define QUERN_TOKENIZER_PROMPT_H

#include "tokenizer/vocabulary.h"

/* Start with only `error` set. */
struct prompt {
    struct buffer text, is_markup; /* the second has a flag for each byte of the first */
    quern_error *error;
};

bool prompt_append(struct prompt *prompt, struct slice text, bool is_markup);
/* Appends the prompt's tokens, with no BOS or EOS. */
bool prompt_encode(const struct prompt *prompt, const quern_tokenizer *tokenizer,
                   struct token_list *tokens);
void prompt_free(struct prompt *prompt);

#endif
