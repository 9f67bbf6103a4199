/* The options that divide a written model into shards. */
#ifndef QUERN_CLI_SHARD_OPTIONS_H
#define QUERN_CLI_SHARD_OPTIONS_H

#include "cli/option.h"

/* Fills a struct gguf_write_options. */
extern const struct option shard_options[];

#endif
