/* Runs a command under --mpi: rank 0 runs it, and the others work for that rank. */
#ifndef QUERN_CLI_RANKS_H
#define QUERN_CLI_RANKS_H

#include "cli/args/parser.h"
#include "quern.h"

/* A part of the options that fill a quern_model_options. */
extern const struct option rank_options[];

/* Joins the ranks if the arguments ask for that, and otherwise sets *ranks to NULL. It comes before
 * they are read in earnest, so that only rank 0 warns of them. */
bool ranks_join_if_asked(const struct command *command, char *const *arguments, quern_ranks **ranks,
                         quern_error *error);
enum status ranks_run_command(quern_ranks *ranks, const struct command *command,
                              const struct option_parser *parser, quern_error *error);

#endif
