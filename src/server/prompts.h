/* Prompts given as text or as token ids. */
#ifndef QUERN_SERVER_PROMPTS_H
#define QUERN_SERVER_PROMPTS_H

#include "server/images/images.h"

enum { MAX_PROMPTS = 2048 };

/* Start from {0}. */
struct prompts {
    quern_prompt *items;
    size_t count, tokens;
    bool takes_images;
    struct request_images images;
    size_t *image_ends; /* for each prompt, how many images it and those before it have */
};

/* Makes `count` empty ones. */
bool prompts_reserve(struct exchange *exchange, struct prompts *prompts, size_t count);
/* Fills an empty prompt from a text, or from an array of ids and texts. */
typedef void prompt_reader(struct exchange *exchange, quern_prompt *prompt, json_object *items);
/* Reads one such prompt, or an array of them. One may also be llama.cpp's object with images. */
void prompts_read(struct exchange *exchange, struct prompts *prompts, const char *key,
                  prompt_reader *read);
/* Counts the tokens, and refuses an empty prompt or one that leaves less than `room` of the
 * context. The message for that ends with `advice`. */
void prompts_check(struct exchange *exchange, struct prompts *prompts, size_t room,
                   const char *advice);
/* Gives the request that prompt's images. */
void prompts_place_images(const struct prompts *prompts, size_t index, quern_request *request);
/* Writes the first one's text as a string that prompts_read would take with the same images. */
void put_raw_prompt(struct exchange *exchange, const struct prompts *prompts);
void prompts_free(struct prompts *prompts);

/* The flags for tokenizing a prompt, by the request's add_special_tokens. */
int special_token_flags(struct exchange *exchange);

/* Fills an empty prompt's tokens, but not its text. */
bool prompt_tokenize(struct exchange *exchange, quern_prompt *prompt, json_object *string,
                     int flags);
/* Fills both. Ids are taken as they are, with no BOS added. */
prompt_reader prompt_read_items;

#endif
