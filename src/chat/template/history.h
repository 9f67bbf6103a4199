/* A conversation in OpenAI's form, and the changes to it that a template may need. */
#ifndef QUERN_CHAT_TEMPLATE_HISTORY_H
#define QUERN_CHAT_TEMPLATE_HISTORY_H

#include "chat/template/images.h"
#include "chat/template/sight.h"

#define THINK "<think>"
#define THINK_END "</think>"

/* The key by which history_read marks a message whose name the model must see. */
#define SHOWS_NAME "quern_shows_name"

/* Among the needs that one trial may find, the earlier are preferred. */
enum need {
    NEEDS_PARTS = 1 << 0,         /* content is a list of parts */
    NEEDS_NO_SYSTEM = 1 << 1,     /* every system turn becomes a user's */
    NEEDS_ONE_SYSTEM = 1 << 2,    /* those at the start are joined */
    NEEDS_EARLY_SYSTEM = 1 << 3,  /* later ones become a user's */
    NEEDS_ALTERNATION = 1 << 4,   /* the user and the assistant take turns, calls apart */
    NEEDS_TOOLS_AS_TEXT = 1 << 5, /* the system turn lists them */
    NEEDS_SHORT_IDS = 1 << 6,     /* nine letters and digits */
    NEEDS_NAMED_RESULTS = 1 << 7, /* a tool's message names the tool */
    NEEDS_NULL_CONTENT = 1 << 8,  /* a call with no text has none, or "", in place of no key */
    NEEDS_EMPTY_CONTENT = 1 << 9,
    NEEDS_TEXT_ARGUMENTS = 1 << 10,    /* JSON in a string, in place of an object */
    NEEDS_CALLS_AS_TEXT = 1 << 11,     /* so is a call; with both, a result is a user's */
    NEEDS_ONE_PREAMBLE = 1 << 12,      /* text beside a call joins the reasoning, if there is any */
    NEEDS_NO_PREAMBLE = 1 << 13,       /* it goes before the call's turn */
    NEEDS_NO_OLD_PREAMBLE = 1 << 14,   /* likewise, but only once the assistant has answered */
    NEEDS_ONE_CALL = 1 << 15,          /* each has a turn of its own */
    NEEDS_USER_FIRST = 1 << 16,        /* the first turn after the system's is a user's */
    NEEDS_USER_FOR_TOOLS = 1 << 17,    /* likewise, but only if there are tools */
    NEEDS_NO_EMPTY_REPLY = 1 << 18,    /* an assistant's turn has text or calls */
    NEEDS_NO_ORPHANS = 1 << 19,        /* a result with no call is a user's */
    NEEDS_NAMES_AS_TEXT = 1 << 20,     /* a speaker's name is shown in the text */
    NEEDS_REASONING = 1 << 21,         /* each assistant's turn has it, even if empty */
    NEEDS_REASONING_AS_PART = 1 << 22, /* of the content */
    NEEDS_TOOL_LIST = 1 << 23,         /* even if empty, and also as the text `functions` */
    NEEDS_FULL_TOOLS = 1 << 24,        /* with all that may be left out, such as a description */
    NEEDS_NULLS_AS_TEXT = 1 << 25,     /* a null among a call's arguments is the string "null" */
    NEEDS_OPAQUE_TEXT = 1 << 26        /* it finds nothing when it searches a message's text */
};

struct chat_input {
    struct value messages, tools, variables; /* as from JSON; the last two may be undefined */
    bool wants_reply;
    unsigned image_roles; /* those whose images the template gets as parts; ROLE_BIT_USER etc. */
    struct sight sight;
};

/* history.c: a checked copy of the messages, with one spelling for each thing. Content is a string,
 * which only a message with calls may lack. */
struct value history_read(struct jinja *jinja, struct value messages, struct sight sight);

/* content_parts.c */

struct content {
    struct value text, reasoning;
    struct value unseen; /* the type of a part, such as an image, that became a note */
};
/* From a list of parts, in the form of any of the protocols. */
struct content content_of_parts(struct jinja *jinja, struct list parts, bool sees);

/* These change the messages that they are given. */

/* results.c: gives each call an id of its own, and puts its result after it. */
struct list history_link_results(struct jinja *jinja, struct list messages, unsigned needs);
/* adapt.c: the messages in the form that a template with those needs takes. */
struct value history_adapt(struct jinja *jinja, const struct chat_input *input, unsigned needs);
/* mentions.c: hides from the template the tags of reasoning that a reply only mentions. */
void mask_mentioned_tags(struct jinja *jinja, struct value message);
struct text unmask_tags(struct jinja *jinja, struct text prompt);

/* tools.c */

/* Adds what may be left out but some templates count on, such as a description. */
void tools_complete(struct jinja *jinja, struct value tools);
/* Tools, calls and results as text, in the form that Hermes made common. */
struct value tools_as_text(struct jinja *jinja, struct value tools);
struct value call_as_text(struct jinja *jinja, struct value call);
struct value result_as_text(struct jinja *jinja, struct value result);

static inline bool results_are_text(unsigned needs) {
    return needs & NEEDS_CALLS_AS_TEXT && needs & NEEDS_TOOLS_AS_TEXT;
}

#endif
