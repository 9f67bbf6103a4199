/* From a protocol's turns to OpenAI's messages, and from those to the prompt. */
#ifndef QUERN_SERVER_TRANSCRIPT_H
#define QUERN_SERVER_TRANSCRIPT_H

#include "server/generation.h"

/* Start from {.generation = ...}. */
struct transcript {
    struct generation *generation;
    struct json_writer messages; /* without the array's brackets */
    /* The turn that is being gathered. Its arrays lack their brackets too. */
    const char *role, *call_id, *name;
    struct json_writer parts, calls;
    const char *effort; /* of reasoning, if the history has changed it */
    bool thinks_only_if_asked;
};

/* Ends any turn, and starts one unless `role` is NULL. `call_id` is for a tool's result. */
void transcript_turn(struct transcript *transcript, const char *role, const char *call_id);
/* Adds a string, a part or an array of them to the turn. The chat layer reads any protocol's parts.
 */
void transcript_content(struct transcript *transcript, json_object *content);
/* Writes content to one of the transcript's writers, and takes the images out of it. */
void transcript_put(struct transcript *transcript, struct json_writer *out, json_object *content);
/* Likewise writes a part for an image that is given as base64 or a URL. */
void transcript_put_image(struct transcript *transcript, struct json_writer *out,
                          json_object *source);
/* Adds a call up to its arguments. The caller then writes those to `calls`, as an object or a
 * string that holds one, and "}}". `space` is a namespace, or NULL. */
void transcript_open_call(struct transcript *transcript, const char *id, const char *space,
                          const char *name);
/* Reads the tools and the reasoning settings, makes the prompt, and frees the transcript. */
void transcript_render(struct transcript *transcript);

bool type_ends_with(json_object *object, const char *end);

/* protocols/response_items.c */
void read_response_item(struct transcript *transcript, json_object *item);

/* variables.c */

/* Writes the template's variables as a JSON object, and sets how the reply may reason. */
void put_variables(struct transcript *transcript, struct json_writer *out);

/* tools.c */

/* Sets the tools, in OpenAI's form, and the choice among them. */
void read_tools(struct generation *generation);
/* Writes the name of the function that stands for a tool. */
void put_function_name(struct json_writer *writer, const char *space, const char *name);
/* If the part refers to a tool that the template may have left out, writes the tool's definition
 * as a part, and returns true. */
bool put_tool_reference(struct exchange *exchange, struct json_writer *parts, json_object *part);
bool is_custom_call(const struct generation *generation, const struct reply_block *call);
/* Writes a field with a call's arguments, or with the free text of a custom tool's call. */
void put_call_input(struct generation *generation, const char *key, const struct reply_block *call);

#endif
