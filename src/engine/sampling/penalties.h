/* The stages that lower the logits of what the history already has: llama.cpp's three penalties,
 * and DRY, which penalises a token that would extend a repeated run. */
#ifndef QUERN_ENGINE_SAMPLING_PENALTIES_H
#define QUERN_ENGINE_SAMPLING_PENALTIES_H

#include "quern.h"

struct history {
    const quern_token *tokens;
    size_t count;
};

/* Start from {0}. The caller lends `by_token` and `runs`. */
struct penalties {
    size_t vocabulary;
    uint32_t *by_token; /* all 0 between calls */

    /* For DRY. */
    const quern_tokenizer *tokenizer;
    size_t breaker_count;
    uint64_t *byte_places; /* for each byte and each breaker, a bit where the breaker has it */
    uint64_t last_places[QUERN_MAX_DRY_BREAKERS];
    size_t longest_run; /* a longer one counts as this long */
    uint32_t *runs;     /* as many as that */
};

/* The tokenizer may be NULL, and then nothing is a sequence breaker. */
bool penalties_open(struct penalties *penalties, const quern_sampler_options *options,
                    size_t vocabulary, const quern_tokenizer *tokenizer, quern_error *error);
void penalties_close(struct penalties *penalties);

void penalize_repeats(struct penalties *penalties, const quern_sampler_options *options,
                      struct history history, float *logits);
/* Only for options with a DRY multiplier. Its time is linear in the window. */
void penalize_runs(struct penalties *penalties, const quern_sampler_options *options,
                   struct history history, float *logits);

#endif
