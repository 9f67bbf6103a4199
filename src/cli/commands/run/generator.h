/* The scheduler's client in `quern run`: prints one reply after another on standard output. */
#ifndef QUERN_CLI_COMMANDS_RUN_GENERATOR_H
#define QUERN_CLI_COMMANDS_RUN_GENERATOR_H

#include "cli/commands/run/images.h"
#include "cli/options/serving.h"

enum { UNTIL_CONTEXT_IS_FULL = -2 }; /* for -n: no limit, and no warning there */

struct generator_settings {
    struct serving_settings serving;
    const char *cache_path;
    bool cache_all, cache_read_only;
    bool show_tokens, show_timings;
};

/* Start from its settings, and close it even after a failure. */
struct generator {
    const struct generator_settings *settings;
    struct served_model served;
    quern_adapter *adapter;
    quern_sequence *restored;         /* from the --prompt-cache, until the first prompt */
    struct image_list images;         /* all of which the next prompt shows */
    struct buffer content, reasoning; /* of the latest reply */
    bool starts_text; /* so the space that a tokenizer puts before the first word is dropped */
    bool was_interrupted;
};

bool generator_open(struct generator *generator, quern_error *error);
void generator_close(struct generator *generator);

/* Fails unless the context can hold a prompt of that many tokens. */
bool generator_admits(const struct generator *generator, size_t count, quern_error *error);

/* Prints the reply to a prompt and a newline. Ctrl-C cuts it short.
 * `checkpoint` is as in quern_request, but 0 puts it before the prompt's last token. */
bool generator_reply(struct generator *generator, const quern_prompt *prompt, size_t checkpoint,
                     quern_error *error);

#endif
