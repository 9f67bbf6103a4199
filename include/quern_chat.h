/* Chat: from messages to a prompt, by the model's Jinja template. */
#ifndef QUERN_CHAT_H
#define QUERN_CHAT_H

#include "quern.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A compiled template. It may be used from many threads at once. */
typedef struct quern_chat quern_chat;

/* `chat_template` is Jinja, a name like "chatml", or NULL for the model's own, which is ChatML, or
 * Gemma's, if it has none. The tokenizer must outlive the chat. */
quern_chat *quern_chat_new(const quern_tokenizer *tokenizer, const char *chat_template,
                           quern_error *error);
void quern_chat_free(quern_chat *chat);
/* The template's text. Of a model with another template for tools, that one's. */
const char *quern_chat_source(const quern_chat *chat);

/* Each string is JSON, in the form of OpenAI's chat completions. */
typedef struct quern_conversation {
    const char *messages;
    const char *tools;     /* may be NULL */
    const char *variables; /* NULL, or an object of more variables for the template */
    bool no_generation_prompt;
} quern_conversation;

/* Both arrays are the caller's. The text ends with a NUL that `size` leaves out. */
typedef struct quern_prompt {
    char *text;
    size_t size;
    quern_token *tokens;
    size_t count;
} quern_prompt;

/* No text of a message or a tool becomes a control token, and BOS comes once. A last message
 * from the assistant is left open, to be continued, unless `no_generation_prompt` is set or the
 * variable continue_final_message is false. The variable enable_thinking is true by default. */
bool quern_chat_render(const quern_chat *chat, const quern_conversation *conversation,
                       quern_prompt *prompt, quern_error *error);

/* How many tokens of the conversation's `prompt` the next turn's prompt will start with, whatever
 * the reply. A template may rewrite the rest, as when it drops reasoning. A model that cannot go
 * back should keep its checkpoint there. This renders the conversation again. */
bool quern_chat_border(const quern_chat *chat, const quern_conversation *conversation,
                       const quern_prompt *prompt, size_t *border, quern_error *error);

#ifdef __cplusplus
}
#endif

#endif
