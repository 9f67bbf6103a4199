/* Answers one prompt after another on standard output, and evaluates only what is new in each. */
#ifndef QUERN_CLI_GENERATOR_H
#define QUERN_CLI_GENERATOR_H

#include "cli/groups.h"
#include "quern_grammar.h"

struct generator_settings {
    struct model_settings model;
    struct context_settings context;
    struct sampling_settings sampling;
    struct grammar_settings grammar;
    struct text_list stops;
    int32_t most_tokens;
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
    struct buffer gbnf;
    quern_grammar *grammar; /* ready for the next reply; NULL if replies are free */
    struct buffer *stops;
    bool has_prompted;
    bool starts_text; /* so the space that a tokenizer puts before the first word is dropped */
    bool was_interrupted;
};

/* `escape` is whether stop strings may hold escapes. */
bool generator_open(struct generator *generator, const struct generator_settings *settings,
                    bool escape, quern_error *error);
void generator_close(struct generator *generator);

/* Fails unless the context can hold a prompt of that many tokens. */
bool generator_admits(const struct generator *generator, size_t count, quern_error *error);

/* Prints the reply and a newline, and appends the reply to `reply`. Ctrl-C cuts it short. */
bool generator_reply(struct generator *generator, const quern_token *prompt, size_t count,
                     struct buffer *reply, quern_error *error);

#endif
