/* A compiled chat template, and the one way from messages to a prompt's text. */
#ifndef QUERN_CHAT_TEMPLATE_TEMPLATE_H
#define QUERN_CHAT_TEMPLATE_TEMPLATE_H

#include "chat/template/history.h"
#include "chat/template/turns.h"

enum { EFFORT_NONE = 0, EFFORT_MEDIUM = 3, EFFORT_COUNT = 7 };
/* Among a template's efforts: it does not think unless it is given one. */
enum { WAITS_FOR_EFFORT = 1 << EFFORT_COUNT };
extern const char *const effort_names[EFFORT_COUNT];

struct chat_template {
    const char *source;
    const struct jinja_node *body;
    struct text bos, eos;
    unsigned needs;   /* those of every conversation */
    unsigned efforts; /* a bit for each reasoning effort that it has, from "none" up */
    /* Ollama's templates for Llama 3 and Mistral offer the tools only until one has answered. */
    bool withdraws_tools;
};

/* Compiles `source`, which must last, and tries it out to find its needs. */
void chat_template_load(struct jinja *jinja, struct chat_template *template);
/* The messages are as they were sent. */
struct text chat_template_render(struct jinja *jinja, const struct chat_template *template,
                                 const struct chat_input *input);
/* render.c: the messages are from history_read. They are changed as `needs` says, and no more. */
struct text chat_template_run(struct jinja *jinja, const struct chat_template *template,
                              const struct chat_input *input, unsigned needs);

struct pictured_text {
    struct text text;
    const struct image_slot *slots; /* one for each image, in the text's order */
};
/* image_places.c: as chat_template_render, for messages that have passed through images_stand_in.
 * `marker` is what the model's own template writes for an image. */
struct pictured_text chat_template_render_images(struct jinja *jinja,
                                                 const struct chat_template *template,
                                                 const struct chat_input *input, size_t count,
                                                 const char *marker);

/* needs.c */
unsigned chat_template_find_needs(struct jinja *loader, struct chat_template template);
bool chat_template_withdraws_tools(struct jinja *loader, const struct chat_template *template);

/* fallbacks.c: runs the template with the fewest more needs under which it shows this history. */
struct text chat_template_run_checked(struct jinja *jinja, const struct chat_template *template,
                                      const struct chat_input *input);

/* prefill.c: the prompt that ends inside the last message, which is the assistant's. */
struct text chat_template_continue(struct jinja *jinja, const struct chat_template *template,
                                   const struct chat_input *input);

/* turn_marks.c */
struct turn_marks chat_template_find_marks(struct jinja *jinja,
                                           const struct chat_template *template,
                                           const quern_tokenizer *tokenizer);

/* efforts.c */
unsigned chat_template_find_efforts(struct jinja *loader, struct chat_template template);
/* thinking.c: sets llama.cpp's defaults for thinking, under each name that templates use. */
void chat_set_thinking(struct jinja *jinja, const struct chat_template *template,
                       struct value variables);

#endif
