/* Benchmarks in which a model picks one of several texts, from llama-perplexity's files. */
#ifndef QUERN_TOOLS_TASKS_TASK_SET_H
#define QUERN_TOOLS_TASKS_TASK_SET_H

#include "base/memory.h"
#include "base/unicode.h"

enum task_format { HELLASWAG, WINOGRANDE, MULTIPLE_CHOICE, TASK_FORMATS };

enum { MAX_TASK_ANSWERS = 100 };

struct task_answer {
    struct slice text;
    bool is_right;
};

/* An answer goes between the two texts. Only Winogrande has the second. */
struct task {
    struct slice before, after;
    size_t first_answer, answer_count; /* among the set's */
    size_t place;                      /* its line, or in a binary file its number; from 1 */
};

/* Start from {0}. */
struct task_set {
    enum task_format format;
    struct task *tasks;
    size_t count, capacity;
    struct task_answer *answers;
    size_t answer_count, answer_capacity;
    bool ends_mid_line; /* no newline follows Winogrande's last task */
};

/* Reads at least one task. It changes the file's contents, into which the set then points. Free
 * the set even after a failure. */
bool task_set_parse(struct task_set *set, enum task_format format, struct buffer *file,
                    quern_error *error);
void task_set_free(struct task_set *set);

/* Leaves the tasks that llama-perplexity would score, in its order. A `count` of 0 is all. */
void task_set_select(struct task_set *set, size_t count);

#endif
