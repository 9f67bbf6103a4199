/* The text with which a chat template opens and closes the assistant's turn. */
#ifndef QUERN_CHAT_TEMPLATE_TURNS_H
#define QUERN_CHAT_TEMPLATE_TURNS_H

#include "base/unicode.h"
#include "quern_chat.h"

struct turn_marks {
    /* The token or tag straight after the assistant's content when another turn follows. Empty if
     * there is none, or if it also stands inside a turn, as gpt-oss's <|end|> after reasoning. */
    const char *end;
    /* What add_generation_prompt appends by default; may be empty. */
    const char *generation_prompt;
};

/* Those of the template that quern_chat_source gives. They last as long as the chat. */
const struct turn_marks *chat_turn_marks(const quern_chat *chat);

/* The size of the added token, <tag> or [TAG] that starts the text, or 0. */
size_t leading_tag_size(const quern_tokenizer *tokenizer, struct slice text);

#endif
