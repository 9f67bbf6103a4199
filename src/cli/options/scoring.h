/* What the commands that run a model over a long text have in common. */
#ifndef QUERN_CLI_OPTIONS_SCORING_H
#define QUERN_CLI_OPTIONS_SCORING_H

#include "cli/options/adapters.h"
#include "cli/options/groups.h"
#include "tools/perplexity.h"

struct scoring_settings {
    struct source_settings model;
    struct adapter_settings adapters;
    struct context_settings context;
    struct prompt_settings text;
    int32_t chunks, first_chunk;
    bool parse_special;
};

extern const struct option scoring_options[];

/* Start from its first two fields, and close it even after a failure. */
struct scoring {
    bool sums_inputs; /* as in struct model_opening */
    size_t sequences; /* likewise */
    quern_model *model;
    quern_adapter *adapter;
    struct corpus corpus;
    struct perplexity_run run;
};

bool scoring_open(struct scoring *scoring, const struct scoring_settings *settings,
                  quern_error *error);
/* Loads the model with that, and makes the corpus of the text that the settings give. */
bool scoring_load(struct scoring *scoring, const struct scoring_settings *settings,
                  quern_error *error);
/* Chooses the chunks, and readies a run that prints the perplexity so far after each. */
bool scoring_prepare(struct scoring *scoring, const struct scoring_settings *settings,
                     quern_error *error);
void scoring_close(struct scoring *scoring);

/* Refuses a path that is the text, or one of the model's or the adapters' files. */
bool scoring_check_output(const struct scoring_settings *settings, const char *path,
                          quern_error *error);

void print_final_perplexity(struct moments losses);

#endif
