/* Scores each answer of a task by the mean log-probability of its tokens, as llama.cpp does. */
#ifndef QUERN_TOOLS_TASKS_TASK_SCORES_H
#define QUERN_TOOLS_TASKS_TASK_SCORES_H

#include "quern_adapter.h"
#include "tools/tasks/task_set.h"

/* The most answers that are evaluated together, unless one task has more. */
enum { TASK_BATCH_ANSWERS = 16 };

struct task_run {
    const quern_model *model;
    quern_context *context;
    const quern_adapter *adapter; /* may be NULL */
    const struct task_set *set;
    const quern_reporter *reporter;

    /* Gets each task in order, with a score for each answer and the index of the model's choice.
     * A failure ends the run. */
    bool (*on_task)(void *user, const struct task *task, const double *scores, size_t chosen,
                    quern_error *error);
    void *user;
};

/* A task that is too long for the context fails before any is evaluated. */
bool tasks_score(const struct task_run *run, quern_error *error);

#endif
