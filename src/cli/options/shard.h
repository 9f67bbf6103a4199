/* The options that divide a written model into shards. */
#ifndef QUERN_CLI_OPTIONS_SHARD_H
#define QUERN_CLI_OPTIONS_SHARD_H

#include "cli/args/option.h"

/* Fills a struct gguf_write_options. */
extern const struct option shard_options[];

#endif
