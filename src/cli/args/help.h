/* Help, made from the tables of commands and options. */
#ifndef QUERN_CLI_ARGS_HELP_H
#define QUERN_CLI_ARGS_HELP_H

#include "cli/args/parser.h"

#include <stdio.h>

void help_list_commands(FILE *out);

typedef void command_printer(const struct command *command, const struct option_parser *parser);

command_printer help_print_usage, help_describe_command;
bool help_for_each_command(command_printer *print, quern_error *error);

/* These print the files that are installed. */
bool print_man_page(quern_error *error);
bool print_bash_completion(quern_error *error);
bool print_zsh_completion(quern_error *error);

#endif
