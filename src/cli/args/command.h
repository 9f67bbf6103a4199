/* A command is one file, commands/NAME.c, which the build finds by itself:
 *
 *     struct NAME_settings {
 *         struct source_settings model;
 *         int32_t rounds;
 *     };
 *
 *     static const struct option options[] = {
 *         {GROUP(model_options, struct NAME_settings, model)},
 *         {OPTION("-r --rounds", "N", "how often to do it"),
 *          FIELD(struct NAME_settings, rounds), .initial = "3", .min = 1},
 *         {0}};
 *
 *     static enum status run(void *settings, quern_error *error) { ... }
 *
 *     COMMAND(NAME, "its aliases", "what it does");
 *
 * Results go to standard output, whose failure main() notices. */
#ifndef QUERN_CLI_ARGS_COMMAND_H
#define QUERN_CLI_ARGS_COMMAND_H

#include "cli/args/option.h"

enum status { STATUS_OK, STATUS_FAILED, STATUS_USAGE };

struct command {
    const char *name;
    const char *aliases; /* separated by spaces, or NULL */
    const char *summary;
    const struct option *options;
    size_t settings_size;
    /* Gets the parsed settings. Unless it succeeds, main() prints the error. */
    enum status (*run)(void *settings, quern_error *error);
};

#define COMMAND(NAME, its_aliases, its_summary)                                                    \
    const struct command NAME##_command = {.name = #NAME,                                          \
                                           .aliases = (its_aliases),                               \
                                           .summary = (its_summary),                               \
                                           .options = options,                                     \
                                           .settings_size = sizeof(struct NAME##_settings),        \
                                           .run = run}

/* In order of name, and ended by NULL. */
extern const struct command *const commands[];

/* For `return WRONG_USAGE(error, ...)`. */
#define WRONG_USAGE(...) (error_set(__VA_ARGS__), STATUS_USAGE)

static inline enum status status_of(bool succeeded) {
    return succeeded ? STATUS_OK : STATUS_FAILED;
}

#endif
