/* barriers MODEL THREADS DEPTH
 * Generates after a prompt of DEPTH tokens. Prints a token's barriers, and the share of its
 * processor time that only one thread can do; then how many tasks a job has, for a token and for
 * the prompt. The linker sends every pool_run through here, where one thread runs the tasks that
 * were planned for THREADS. */
#include "base/pool.h"
#include "os/clock.h"
#include "quern.h"

#include <stdio.h>
#include <stdlib.h>

enum { GENERATED = 32, MAX_DEPTH = 8192, MAX_JOBS = 1 << 20 };

/* A job of one task has no barrier, and counts as serial. */
static size_t barriers, tasks_of_jobs[MAX_JOBS];
static double shared_seconds;

static void count_job(size_t tasks, double start) {
    if (tasks <= 1)
        return;
    shared_seconds += clock_seconds() - start;
    tasks_of_jobs[barriers++ % MAX_JOBS] = tasks;
}

static int compare_sizes(const void *left, const void *right) {
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    return (a > b) - (a < b);
}

struct task_counts {
    size_t fewest, median;
};

static struct task_counts count_tasks(void) {
    size_t jobs = barriers < MAX_JOBS ? barriers : MAX_JOBS;
    qsort(tasks_of_jobs, jobs, sizeof *tasks_of_jobs, compare_sizes);
    return (struct task_counts){.fewest = tasks_of_jobs[0], .median = tasks_of_jobs[jobs / 2]};
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void __wrap_pool_run(struct pool *pool, pool_task *run, void *job, size_t count);
void __wrap_pool_run_stretches(struct pool *pool, pool_stretch *run, void *job, size_t count);

void __wrap_pool_run(struct pool *pool, pool_task *run, void *job, size_t count) {
    (void)pool;
    double start = clock_seconds();
    for (size_t task = 0; task < count; task++)
        run(job, task, 0);
    count_job(count, start);
}

void __wrap_pool_run_stretches(struct pool *pool, pool_stretch *run, void *job, size_t count) {
    (void)pool;
    double start = clock_seconds();
    run(job, 0, count, 0);
    count_job(count, start);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

int main(int argc, char **argv) {
    size_t depth = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;
    if (depth < 1 || depth > MAX_DEPTH) {
        fprintf(stderr, "usage: barriers MODEL THREADS DEPTH, with a depth of 1 to %d\n",
                MAX_DEPTH);
        return 2;
    }
    static const quern_token tokens[MAX_DEPTH];
    quern_model_options options = {.threads = (int32_t)strtol(argv[2], NULL, 10)};
    quern_error error;
    quern_model *model = quern_model_open(argv[1], &options, &error);
    quern_context *context = model ? quern_context_new(model, NULL, &error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, &error) : NULL;
    barriers = 0;
    bool ok =
        sequence && quern_step(context, &(quern_input){sequence, tokens, depth, 1}, 1, &error);
    struct task_counts prompt = count_tasks();
    barriers = 0;
    shared_seconds = 0;
    double start = clock_seconds();
    for (int i = 0; ok && i < GENERATED; i++)
        ok = quern_step(context, &(quern_input){sequence, tokens, 1, 1}, 1, &error);
    double seconds = clock_seconds() - start;
    struct task_counts token = count_tasks();
    if (ok)
        printf("barriers: %.1f\nserial share: %.2f%%\n"
               "tasks a job, for a token: fewest %zu, median %zu\n"
               "tasks a job, for the prompt: fewest %zu, median %zu\n",
               (double)barriers / GENERATED, 100 * (1 - shared_seconds / seconds), token.fewest,
               token.median, prompt.fewest, prompt.median);
    else
        fprintf(stderr, "%s\n", error.message);
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_model_free(model);
    return ok ? 0 : 1;
}
