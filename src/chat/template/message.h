/* Small helpers for messages, which are Jinja's dicts. */
#ifndef QUERN_CHAT_TEMPLATE_MESSAGE_H
#define QUERN_CHAT_TEMPLATE_MESSAGE_H

#include "chat/jinja/value.h"

/* Beside true and false, a byte's flag of markup may be one of these. */
enum {
    FLAG_CUT = 2, /* the end of the text that is to be continued */
    FLAG_MASKED,  /* the end of a tag that is only mentioned */
    FLAG_IMAGE,   /* an image's stand-in */
    FLAG_GAP      /* between two parts of a message that has images */
};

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

/* Sets a dict's member unless it has one that is not none, and returns it. */
struct value set_default(struct jinja *jinja, struct value dict, const char *key,
                         struct value value);
/* Removes a member, and returns it. */
struct value take_member(struct jinja *jinja, struct value dict, const char *key);

/* Both as strings, with the gap between them unless one is empty. */
struct value joined(struct jinja *jinja, struct value a, const char *gap, struct value b);

struct value message_new(struct jinja *jinja, const char *role, struct value content);
void set_role(struct jinja *jinja, struct value message, const char *role);
void add_content(struct jinja *jinja, struct value message, const char *gap, struct value more);
/* Adds {"type": TYPE, TYPE: text} to a list, or only the type if `text` is undefined. */
void add_part(struct jinja *jinja, struct value parts, const char *type, struct value text);
/* Under each name that templates read. */
void set_reasoning(struct jinja *jinja, struct value message, struct value reasoning);
/* Appends the content, reasoning and calls of `later`. */
void merge_messages(struct jinja *jinja, struct value message, struct value later);

static inline bool has_role(struct jinja *jinja, struct value message, const char *role) {
    return value_is_string(member(jinja, message, "role"), role);
}

/* One of system, user, assistant and tool, or else NULL. */
const char *standard_role(struct jinja *jinja, struct value message);

static inline struct list calls_of(struct jinja *jinja, struct value message) {
    struct value calls = member(jinja, message, "tool_calls");
    return calls.kind == VALUE_LIST ? *calls.list : (struct list){0};
}

#endif
