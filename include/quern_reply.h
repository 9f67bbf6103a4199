/* Reading a reply as it is generated: whole characters, stop strings, reasoning and tool calls. */
#ifndef QUERN_REPLY_H
#define QUERN_REPLY_H

#include "quern_chat.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It belongs to one thread at a time. */
typedef struct quern_reply quern_reply;

enum quern_tool_choice { QUERN_TOOLS_AUTO, QUERN_TOOLS_NONE, QUERN_TOOLS_REQUIRED };

/* Nothing here has to outlive quern_reply_new but the chat. */
typedef struct quern_reply_options {
    const quern_chat *chat;     /* NULL for a plain continuation, which is all content */
    const quern_prompt *prompt; /* with a chat, since its end may have opened the reasoning */
    const char *tools;          /* as in quern_conversation */
    enum quern_tool_choice tool_choice;
    const char *tool_name; /* the tool that must be called, or NULL */
    bool one_tool_call;
    const char *schema, *grammar; /* NULL, or the JSON Schema or the GBNF of the content */
    bool reasoning_is_content;    /* leave it in the content, with its markers */
    int32_t reasoning_budget;     /* the most tokens of reasoning; 0 for no limit */
    bool show_control_tokens;
    const char *const *stops; /* looked for in the content, but not in reasoning or calls */
    size_t stop_count;
    const quern_token *stop_tokens; /* each ends the reply, as the end of a turn does */
    size_t stop_token_count;
    uint64_t widen_schema; /* nonzero leaves out what `schema` cannot enforce, rather than fail */
    uint64_t reserved[13];
} quern_reply_options;

enum quern_part_kind {
    QUERN_PART_CONTENT,
    QUERN_PART_REASONING,
    QUERN_PART_TOOL_NAME,     /* comes only once its call is whole */
    QUERN_PART_TOOL_ARGUMENTS /* a JSON object, straight after the name */
};

/* The text is valid UTF-8, and lasts until the next call on the reply. */
typedef struct quern_part {
    enum quern_part_kind kind;
    const char *text;
    size_t size;
} quern_part;

quern_reply *quern_reply_new(const quern_tokenizer *tokenizer, const quern_reply_options *options,
                             quern_error *error);
void quern_reply_free(quern_reply *reply);
/* The GBNF that holds the whole reply to its options, or NULL if it is free. */
const char *quern_reply_grammar(const quern_reply *reply);

/* Takes the next token, or QUERN_NO_TOKEN at the end to release what was held back. Give it the
 * token that ends the reply too: an unfinished call is then content, and is otherwise left out. */
bool quern_reply_add(quern_reply *reply, quern_token token, quern_error *error);
/* In place of QUERN_NO_TOKEN, when a limit ends the reply. A call that only seems whole, since its
 * closing markers could be part of a value, is then left out too. */
bool quern_reply_cut(quern_reply *reply, quern_error *error);
/* False when no part is ready. */
bool quern_reply_next(quern_reply *reply, quern_part *part);
/* The stop string that ended the reply, or NULL. It is "" after a stop token, or an end of the turn
 * that only the template knows. Later tokens are ignored. */
const char *quern_reply_stop(const quern_reply *reply);

#ifdef __cplusplus
}
#endif

#endif
