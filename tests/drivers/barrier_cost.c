/* barrier_cost THREADS TASKS
 * Prints what one job of the real pool costs in shared memory. The threads take turns, an atomic
 * operation each, as if all had a core, so the counts are the same on any machine.
 *
 * A transfer is an operation that needs a cache line from another core: a read of a line that was
 * written since this thread last had it, or a write to one that others have. So polling is free
 * until the value changes. Writes to one line happen one after another, so the busiest counts too.
 */
#include "os/thread.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 256, MAX_LINES = 1024, LINE_BYTES = 64, JOBS = 4 };
/* Tasks differ in length, so that some threads end early and look for more. */
enum { MIN_TASK_TURNS = 16, MAX_TASK_TURNS = 32 };

static struct simulated_thread {
    sem_t turn;
    void *(*run)(void *argument);
    void *argument;
} simulated[MAX_THREADS];
static _Thread_local size_t current;
static size_t thread_count = 1, transfers;

static struct cache_line {
    uintptr_t address;
    bool is_held[MAX_THREADS], is_shared;
    size_t writes;
} lines[MAX_LINES];

static void await_turn(void) {
    while (sem_wait(&simulated[current].turn))
        continue;
}

static void pass_turn(void) {
    sem_post(&simulated[(current + 1) % thread_count].turn);
    await_turn();
}

static void touch(const void *word, bool writes) {
    pass_turn();
    uintptr_t address = (uintptr_t)word / LINE_BYTES;
    struct cache_line *line = lines;
    while (line->address && line->address != address)
        line++;
    line->address = address;
    if (line->is_held[current] && !(writes && line->is_shared))
        return;
    transfers++;
    line->writes += writes;
    line->is_shared = !writes;
    if (writes)
        memset(line->is_held, 0, sizeof line->is_held);
    line->is_held[current] = true;
}

static void *run_in_turn(void *argument) {
    struct simulated_thread *thread = argument;
    current = (size_t)(thread - simulated);
    await_turn();
    return thread->run(thread->argument);
}

static int start_in_turn(os_thread *handle, void *(*run)(void *argument), void *argument) {
    struct simulated_thread *thread = &simulated[thread_count++];
    thread->run = run;
    thread->argument = argument;
    return os_thread_start(handle, run_in_turn, thread);
}

#undef atomic_load
#undef atomic_store_explicit
#undef atomic_fetch_add
#undef atomic_fetch_sub
#undef atomic_fetch_and
#undef atomic_compare_exchange_weak
#define WRITE(operation, word, ...)                                                                \
    (touch(word, true), operation(word, __VA_ARGS__, memory_order_seq_cst))
#define atomic_load(word) (touch(word, false), *(word))
#define atomic_store_explicit(word, value, order) (touch(word, true), *(word) = (value))
#define atomic_fetch_add(...) WRITE(atomic_fetch_add_explicit, __VA_ARGS__)
#define atomic_fetch_sub(...) WRITE(atomic_fetch_sub_explicit, __VA_ARGS__)
#define atomic_fetch_and(...) WRITE(atomic_fetch_and_explicit, __VA_ARGS__)
#define atomic_compare_exchange_weak(...)                                                          \
    WRITE(atomic_compare_exchange_strong_explicit, __VA_ARGS__, memory_order_seq_cst)
#define os_thread_start start_in_turn
/* A thread that slept would keep the turn for ever. */
#define os_yield() ((void)0)
#define os_lock(mutex) ((void)0)
#define os_unlock(mutex) ((void)0)
#define os_wait(condition, mutex) ((void)0)

#include "base/pool.c" /* NOLINT(bugprone-suspicious-include) */

static void pass_time(void *job, size_t task, int thread) {
    (void)job, (void)thread;
    size_t turns = MIN_TASK_TURNS + (task * 2654435761u >> 16) % (MAX_TASK_TURNS - MIN_TASK_TURNS);
    while (turns--)
        pass_turn();
}

int main(int argc, char **argv) {
    long threads = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    if (threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: barrier_cost THREADS TASKS, with 1 to %d threads\n", MAX_THREADS);
        return 2;
    }
    size_t tasks = strtoul(argv[2], NULL, 10), busiest = 0;
    for (long i = 0; i < threads; i++)
        sem_init(&simulated[i].turn, 0, 0);
    quern_error error;
    struct pool *pool = pool_new_on(&(struct numa_nodes){.count = 1}, (int)threads, &error);
    if (!pool) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    pool_run(pool, pass_time, NULL, tasks); /* fills the caches */
    transfers = 0;
    for (size_t i = 0; i < MAX_LINES; i++)
        lines[i].writes = 0;
    for (int job = 0; job < JOBS; job++)
        pool_run(pool, pass_time, NULL, tasks);
    for (size_t i = 0; i < MAX_LINES; i++)
        busiest = max_size(busiest, lines[i].writes);
    printf("transfers: %.1f\nwrites to the busiest line: %.1f\n", (double)transfers / JOBS,
           (double)busiest / JOBS);
    /* The other threads wait for a turn that never comes. */
    fflush(stdout);
    _Exit(0);
}
