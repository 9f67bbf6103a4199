/* Answers one prompt after another on standard output, and evaluates only what is new in each. */
#ifndef QUERN_CLI_COMMANDS_RUN_GENERATOR_H
#define QUERN_CLI_COMMANDS_RUN_GENERATOR_H

#include "cli/options/drafting.h"
#include "quern_grammar.h"
#include "quern_reply.h"

struct generator_settings {
    struct source_settings model;
    struct context_settings context;
    struct sampling_settings sampling;
    struct draft_settings draft;
    struct grammar_settings grammar;
    struct text_list stops;
    int32_t max_tokens;
    const char *cache_path;
    bool cache_all, cache_read_only;
    bool show_special, show_tokens, show_timings;
};

extern const struct option generator_options[];

/* Start from {0}, and close it even after a failure. */
struct generator {
    const struct generator_settings *settings;
    quern_model *model;
    const quern_tokenizer *tokenizer;
    quern_context *context;
    quern_sequence *sequence;
    quern_sequence *checkpoint; /* at the latest prompt, if the model cannot rewind */
    quern_sampler *sampler;
    struct drafting drafting;
    quern_drafter *drafter;
    struct buffer gbnf;
    quern_grammar *grammar; /* of the latest reply; NULL if it is free */
    char *rules;            /* that it was compiled from */
    char **stops;
    bool has_prompted;
    bool starts_text; /* so the space that a tokenizer puts before the first word is dropped */
    bool was_interrupted;
};

/* `escape` is whether stop strings may hold escapes. */
bool generator_open(struct generator *generator, const struct generator_settings *settings,
                    bool escape, quern_error *error);
void generator_close(struct generator *generator);

/* Writes the sequence to the --prompt-cache, unless there is none or it is only read. */
bool generator_save_cache(const struct generator *generator, quern_error *error);

/* Fails unless the context can hold a prompt of that many tokens. */
bool generator_admits(const struct generator *generator, size_t count, quern_error *error);

struct answer {
    struct buffer content, reasoning;
};

/* Prints the reply to the options' prompt and a newline, and fills an empty `answer`. Ctrl-C cuts
 * it short. The grammar and the stop strings are the generator's own. */
bool generator_reply(struct generator *generator, quern_reply_options options,
                     struct answer *answer, quern_error *error);
void answer_free(struct answer *answer);

#endif
