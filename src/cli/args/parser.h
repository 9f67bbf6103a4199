/* Reads a command's arguments and environment by its table of options. */
#ifndef QUERN_CLI_ARGS_PARSER_H
#define QUERN_CLI_ARGS_PARSER_H

#include "cli/args/command.h"

#include <string.h>

#define VARIABLE_PREFIX "LLAMA_ARG_"

/* A row of a table whose groups have been spread out. */
struct parsed_option {
    struct option option; /* with its offset counted from the command's settings */
    bool from_environment, from_arguments;
};

struct option_parser {
    struct parsed_option *rows;
    size_t count, capacity;
    void *settings;
    size_t settings_size;
    bool wants_help;
    void (*answer)(void); /* of an option that was given */
};

bool parser_init(struct option_parser *parser, const struct command *command, quern_error *error);
void parser_free(struct option_parser *parser);

/* Fills the settings from arguments that end with NULL. Failure is wrong usage. */
bool parser_read(struct option_parser *parser, char *const *arguments, quern_error *error);

/* The parser that filled the running command's settings. */
extern struct option_parser *command_parser;

/* A parser with a copy of the settings so far. Free it even after a failure. */
bool parser_copy(struct option_parser *copy, const struct option_parser *parser,
                 quern_error *error);
/* Sets an option by a flag's name without its dashes, or by its variable's, unless the arguments
 * gave it. Returns its row, or NULL after a failure. */
const struct parsed_option *parser_set(struct option_parser *parser, const char *key,
                                       const char *value, quern_error *error);

static inline bool option_is_operand(const struct option *option) {
    return option->names[0] != '-';
}

/* The names without an operand's, or NULL if that is the only one. */
static inline const char *option_flags(const struct option *option) {
    return strchr(option->names, '-');
}

#endif
