/* The keys that let callers into the server. */
#ifndef QUERN_CLI_COMMANDS_SERVE_API_KEYS_H
#define QUERN_CLI_COMMANDS_SERVE_API_KEYS_H

#include "cli/args/option.h"

/* Fills an empty buffer with a line for each key of the lists, of the file if `path` is not NULL,
 * and of LLAMA_API_KEY. */
bool read_api_keys(const struct text_list *lists, const char *path, struct buffer *keys,
                   quern_error *error);

#endif
