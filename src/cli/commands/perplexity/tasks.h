/* perplexity's benchmarks: HellaSwag, Winogrande and multiple choice. */
#ifndef QUERN_CLI_COMMANDS_PERPLEXITY_TASKS_H
#define QUERN_CLI_COMMANDS_PERPLEXITY_TASKS_H

#include "cli/options/scoring.h"
#include "tools/tasks/task_set.h"

struct task_settings {
    bool is_wanted[TASK_FORMATS];
    int32_t counts[TASK_FORMATS];
};

extern const struct option task_options[];

/* Scores the tasks in the settings' text, and prints the results as llama-perplexity does. */
bool run_tasks(const struct scoring_settings *settings, enum task_format format, size_t count,
               quern_error *error);

#endif
