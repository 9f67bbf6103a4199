/* The options that choose a chat template and steer reasoning, for `run` and `serve`. */
#ifndef QUERN_CLI_OPTIONS_CHAT_H
#define QUERN_CLI_OPTIONS_CHAT_H

#include "cli/options/groups.h"

struct chat_settings {
    struct prompt_settings template;
    const char *variables;
    enum toggle reasoning;
    const char *reasoning_effort, *reasoning_format;
    bool preserves_reasoning;
    int32_t reasoning_budget;
};

extern const struct option chat_options[];

/* What the settings come to. */
struct chat_choices {
    char *template;            /* for quern_chat_new; may be NULL */
    char *variables;           /* a JSON object, for quern_conversation */
    bool reasoning_is_content; /* these two are for quern_reply_options */
    bool stops_thinking;       /* even if the template cannot */
    int32_t reasoning_budget;
};

/* It reads the template's file, so call it before loading a model. Free it even after a failure. */
bool chat_choices_read(const struct chat_settings *settings, struct chat_choices *choices,
                       quern_error *error);
void chat_choices_free(struct chat_choices *choices);

#endif
