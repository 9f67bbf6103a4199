/* The one place where messages become a prompt. It knows the ChatML format. */
#ifndef QUERN_TEXT_CHAT_H
#define QUERN_TEXT_CHAT_H

#include "text/vocabulary.h"

/* Fills the empty list `tokens`, as quern_chat_prompt describes. */
bool chat_prompt(const quern_tokenizer *tokenizer, const char *chat_template,
                 const quern_message *messages, size_t count, struct token_list *tokens,
                 quern_error *error);

#endif
