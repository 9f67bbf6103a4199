/* Prompts given as text or as token ids. */
#ifndef QUERN_SERVER_PROMPTS_H
#define QUERN_SERVER_PROMPTS_H

#include "server/exchange.h"

enum { MAX_PROMPTS = 2048 };

/* Start from {0}. */
struct prompts {
    quern_prompt *items;
    size_t count, tokens;
};

/* Makes `count` empty ones. */
bool prompts_reserve(struct exchange *exchange, struct prompts *prompts, size_t count);
/* Reads a text, an array of ids and texts that make one prompt, or an array of either. Ids are
 * taken as they are, with no BOS added. */
void prompts_read(struct exchange *exchange, struct prompts *prompts, const char *key);
/* Counts the tokens, and refuses an empty prompt or one that leaves less than `room` of the
 * context. */
void prompts_check(struct exchange *exchange, struct prompts *prompts, size_t room);
void prompts_free(struct prompts *prompts);

/* Each adds to both the text and the tokens. */
void prompt_add_text(struct exchange *exchange, quern_prompt *prompt, json_object *string,
                     int flags);
void prompt_add_items(struct exchange *exchange, quern_prompt *prompt, json_object *items);
void prompt_release(quern_prompt *prompt);

#endif
