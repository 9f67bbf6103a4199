/* The options that `run` and `serve` share, and the served model that they describe. */
#ifndef QUERN_CLI_OPTIONS_SERVING_H
#define QUERN_CLI_OPTIONS_SERVING_H

#include "cli/options/adapters.h"
#include "cli/options/groups.h"

struct chat_settings {
    struct prompt_settings template;
    const char *variables;
    enum toggle reasoning;
    const char *reasoning_effort, *reasoning_format;
    bool preserves_reasoning;
    int32_t reasoning_budget;
};

extern const struct option chat_options[];

/* Sets the template, its variables, and what becomes of reasoning. */
bool read_chat_defaults(const struct chat_settings *settings, struct generation_defaults *defaults,
                        quern_error *error);

struct draft_settings {
    quern_draft_options options;
    unsigned kinds; /* that --spec-type named */
    const char *source, *quant, *key_type, *value_type;
};

extern const struct option draft_options[];

/* Adds speculative decoding to options that already describe the main model. They may then
 * refer to *path, which the caller frees. */
bool choose_drafting(const struct draft_settings *settings, struct served_model_options *options,
                     char **path, quern_error *error);
/* Once the model is open: n-grams stand in for a head that was asked for, and is not there. */
void settle_drafting(const struct draft_settings *settings, struct served_model *served);

struct serving_settings {
    struct source_settings model;
    struct adapter_settings adapters;
    struct context_settings context;
    struct sampling_settings sampling;
    struct draft_settings draft;
    struct chat_settings chat;
    struct grammar_settings grammar;
    struct text_list stops;
    int32_t max_tokens;
    bool shows_images;                /* from the start */
    bool show_control_tokens, escape; /* the second is for the stop strings */
};

/* Reads the files that the settings name, so that a wrong path fails before a model is loaded. */
bool read_defaults(const struct serving_settings *settings, struct generation_defaults *defaults,
                   quern_error *error);
/* Loads the models, and completes and checks the defaults. */
bool open_served_model(const struct serving_settings *settings, bool must_generate,
                       struct served_model *served, quern_error *error);

#endif
