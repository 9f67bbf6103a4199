/* The options for speculative decoding, and the draft model that they may name. */
#ifndef QUERN_CLI_OPTIONS_DRAFTING_H
#define QUERN_CLI_OPTIONS_DRAFTING_H

#include "cli/options/groups.h"
#include "quern_draft.h"

struct draft_settings {
    quern_draft_options options;
    unsigned kinds; /* that --spec-type named */
    const char *source, *quant, *key_type, *value_type;
};

extern const struct option draft_options[];

/* Start from {0}. Close it even after a failure, and after what uses its options. */
struct drafting {
    quern_draft_options options;
    quern_model *model;
};

/* A draft model runs on the CPU, with the main model's settings and context's options. */
bool drafting_open(struct drafting *drafting, const struct draft_settings *settings,
                   const struct source_settings *model, quern_context_options context,
                   quern_error *error);
void drafting_close(struct drafting *drafting);

#endif
