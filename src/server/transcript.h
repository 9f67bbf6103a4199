/* From a dialect's turns to OpenAI's messages, and from those to the prompt. */
#ifndef QUERN_SERVER_TRANSCRIPT_H
#define QUERN_SERVER_TRANSCRIPT_H

#include "server/generation.h"

/* Start from {.generation = ...}. */
struct transcript {
    struct generation *generation;
    struct writer messages; /* without the array's brackets */
    /* The turn that is being gathered. Texts are the insides of JSON strings. */
    const char *role, *call_id;
    struct writer text, reasoning, calls;
    const char *effort; /* of reasoning, if the history has changed it */
    bool thinks_only_if_asked;
};

/* Ends any turn, and starts one unless `role` is NULL. `call_id` is for a tool's result. */
void transcript_turn(struct transcript *transcript, const char *role, const char *call_id);
/* Each adds a string, a part or an array of parts to the turn. A part must be text. */
void transcript_text(struct transcript *transcript, json_object *content);
void transcript_reasoning(struct transcript *transcript, json_object *content);
/* `arguments` is an object, or a string that holds one. `space` is a namespace, or NULL. */
void transcript_call(struct transcript *transcript, const char *id, const char *space,
                     const char *name, json_object *arguments);
/* Reads the tools and the reasoning settings, makes the prompt, and frees the transcript. */
void transcript_render(struct transcript *transcript);

/* Writes the template's variables as a JSON object, and sets how the reply may reason. */
void put_variables(struct transcript *transcript, struct writer *out);
/* Sets the tools, in OpenAI's form, and the choice among them. */
void read_tools(struct generation *generation);
/* Writes the name of the function that stands for a tool. */
void put_function_name(struct writer *writer, const char *space, const char *name);

#endif
