/* A compiled chat template, what it can take, and the one way from messages to a prompt's text. */
#ifndef QUERN_TEXT_CHAT_TEMPLATE_H
#define QUERN_TEXT_CHAT_TEMPLATE_H

#include "text/chat/turns.h"
#include "text/jinja/value.h"

/* What a template needs done to OpenAI's form of a conversation. Among those that one trial may
 * find, the earlier are preferred. */
enum need {
    NEEDS_PARTS = 1 << 0,         /* content is a list of parts */
    NEEDS_NO_SYSTEM = 1 << 1,     /* every system turn becomes a user's */
    NEEDS_ONE_SYSTEM = 1 << 2,    /* those at the start are joined */
    NEEDS_EARLY_SYSTEM = 1 << 3,  /* later ones become a user's */
    NEEDS_ALTERNATION = 1 << 4,   /* a user's turns in a row are joined */
    NEEDS_TOOLS_AS_TEXT = 1 << 5, /* the system turn lists them */
    NEEDS_SHORT_IDS = 1 << 6,     /* nine letters and digits */
    NEEDS_NAMED_RESULTS = 1 << 7, /* a tool's message names the tool */
    NEEDS_NULL_CONTENT = 1 << 8,  /* a call with no text has none, or "", in place of no key */
    NEEDS_EMPTY_CONTENT = 1 << 9,
    NEEDS_TEXT_ARGUMENTS = 1 << 10, /* JSON in a string, in place of an object */
    NEEDS_CALLS_AS_TEXT = 1 << 11,  /* so is a call; with both, a result is a user's */
    NEEDS_ONE_PREAMBLE = 1 << 12,   /* text before a call joins the reasoning, if there is any */
    NEEDS_NO_PREAMBLE = 1 << 13,    /* it is left out */
    NEEDS_ONE_CALL = 1 << 14        /* each has a turn of its own */
};

struct chat_template {
    const char *source;
    const struct node *body;
    struct text bos, eos;
    unsigned needs;
    unsigned efforts; /* a bit for each reasoning effort that it has, from "none" up */
};

struct chat_input {
    struct value messages, tools, variables; /* as from JSON; the last two may be undefined */
    bool wants_reply;
};

/* Compiles `source`, which must last, and tries it out to find its needs. */
void chat_template_load(struct jinja *jinja, struct chat_template *template);
struct text chat_template_render(struct jinja *jinja, const struct chat_template *template,
                                 const struct chat_input *input);
unsigned chat_template_find_needs(struct jinja *loader, struct chat_template template);
struct turn_marks chat_template_find_marks(struct jinja *jinja,
                                           const struct chat_template *template,
                                           const quern_tokenizer *tokenizer);

/* thinking.c */

unsigned chat_template_find_efforts(struct jinja *loader, struct chat_template template);
/* Gives the variables llama.cpp's defaults for thinking, under each name that templates use. */
void chat_set_thinking(struct jinja *jinja, const struct chat_template *template,
                       struct value variables);

/* A copy of the messages, in the form that a template with those needs takes. */
struct value chat_messages_adapt(struct jinja *jinja, const struct chat_input *input,
                                 unsigned needs);

/* Adds what may be left out but some templates count on: a description, or the list itself. */
struct value chat_tools_complete(struct jinja *jinja, struct value tools);

/* Undefined unless it is a dict with that key. */
static inline struct value member(struct jinja *jinja, struct value dict, const char *key) {
    const struct value *found =
        dict.kind == VALUE_DICT ? dict_find(jinja, dict.list, string_value(key)) : NULL;
    return found ? *found : UNDEFINED;
}

static inline void set_member(struct jinja *jinja, struct value dict, const char *key,
                              struct value value) {
    dict_set(jinja, dict.list, string_value(key), value);
}

/* Sets a dict's member unless it has one, and returns it. */
static inline struct value set_default(struct jinja *jinja, struct value dict, const char *key,
                                       struct value value) {
    if (dict.kind == VALUE_DICT && member(jinja, dict, key).kind == VALUE_UNDEFINED)
        set_member(jinja, dict, key, value);
    return member(jinja, dict, key);
}

static inline void remove_member(struct jinja *jinja, struct value dict, const char *key) {
    struct value *found = dict_find(jinja, dict.list, string_value(key));
    if (!found)
        return;
    struct value *end = dict.list->items + dict.list->count;
    memmove(found - 1, found + 1, (size_t)(end - found - 1) * sizeof *found);
    dict.list->count -= 2;
}

static inline bool has_role(struct jinja *jinja, struct value message, const char *role) {
    return value_is_string(member(jinja, message, "role"), role);
}

#endif
