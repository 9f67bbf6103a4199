/* Help, made from the tables of commands and options. */
#ifndef QUERN_CLI_HELP_H
#define QUERN_CLI_HELP_H

#include "cli/parser.h"

#include <stdio.h>

void help_list_commands(FILE *out);
void help_describe_command(const struct command *command, const struct parser *parser);

#endif
