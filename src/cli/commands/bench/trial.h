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
    size_t *drawn;       /* the tokens that the model's tests have made up so far */
    uint64_t read_bytes; /* by a paged model, in all the timed repetitions */
};

/* Fills in the seconds that each repetition took, and `read_bytes`. */
bool trial_run(struct bench_trial *trial, double *seconds, quern_error *error);

#endif
