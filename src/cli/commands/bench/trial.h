/* One row of a benchmark: what to time, and how long it took. */
#ifndef QUERN_CLI_COMMANDS_BENCH_TRIAL_H
#define QUERN_CLI_COMMANDS_BENCH_TRIAL_H

#include "quern.h"

struct bench_trial {
    const char *source;
    quern_model *model;
    quern_context_options options;
    int32_t cpu_expert_layers, batch, sequences, repetitions;
    int32_t depth, prompt, generated; /* tokens of each sequence */
    bool warm_up;
};

/* Fills in the seconds that each repetition took. */
bool trial_run(const struct bench_trial *trial, double *seconds, quern_error *error);

#endif
