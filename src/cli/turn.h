/* The two halves of a generator's turn: reading a prompt, and writing the reply. */
#ifndef QUERN_CLI_TURN_H
#define QUERN_CLI_TURN_H

#include "cli/commands/run/generator.h"

#include <stdatomic.h>

/* What was done for one reply. */
struct turn {
    const atomic_bool *interrupted;
    size_t reused, evaluated, generated;
    size_t timed; /* the first token comes from the prompt's logits, and takes no time */
    quern_draft_counts guesses;
    double prompt_seconds, reply_seconds;
    bool filled_context;
    quern_reply *reply;
    struct answer *answer;
    bool is_reasoning;
};

/* Leaves the prompt in the generator's sequence, and its logits in the context. */
bool turn_read_prompt(struct generator *generator, const quern_token *prompt, size_t count,
                      struct turn *turn, quern_error *error);
bool turn_write_reply(struct generator *generator, struct turn *turn, quern_error *error);

#endif
