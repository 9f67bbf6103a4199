/* A chat: the user's messages and the model's replies, in turn. */
#ifndef QUERN_CLI_COMMANDS_RUN_CONVERSATION_H
#define QUERN_CLI_COMMANDS_RUN_CONVERSATION_H

#include "cli/commands/run/generator.h"
#include "cli/terminal/line_input.h"

struct conversation_settings {
    const char *system;        /* NULL for the template's default */
    const char *first_message; /* NULL to read it, like the rest */
    bool single_turn;
    struct line_input input;
};

/* Returns at the end of the input, or on Ctrl-C unless somebody is typing. */
bool converse(struct generator *generator, const struct conversation_settings *settings,
              quern_error *error);

#endif
