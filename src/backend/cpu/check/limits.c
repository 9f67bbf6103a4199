/* The speeds that no kernel can pass on this machine. */
#include "backend/cpu/check/check.h"

#include "base/memory.h"
#include "os/clock.h"
#include "os/machine.h"

#include <math.h>

#define TASK_BYTES ((size_t)2 << 20)
/* Several times the largest last-level caches. */
#define MAX_BYTES ((size_t)1 << 30)
#define PEAK_ROUNDS ((size_t)1 << 18)
#define PEAK_TASKS_PER_THREAD 32
#define PASSES 3

struct limits_job {
    const struct kernels *kernels;
    uint8_t *memory;
    bool asks_ahead;
};

/* Untouched pages would all be one page of zeros. */
static void touch_task(void *argument, size_t task, int thread) {
    (void)thread;
    memset(((struct limits_job *)argument)->memory + task * TASK_BYTES, 1, TASK_BYTES);
}

static void read_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct limits_job *job = argument;
    job->kernels->read_memory(job->memory + task * TASK_BYTES, TASK_BYTES, job->asks_ahead);
}

static void peak_task(void *argument, size_t task, int thread) {
    (void)task, (void)thread;
    ((struct limits_job *)argument)->kernels->integer_peak(PEAK_ROUNDS);
}

static double tasks_per_second(struct pool *pool, pool_task *run, void *job, size_t count) {
    double best = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        double start = clock_seconds();
        pool_run(pool, run, job, count);
        best = fmax(best, (double)count / (clock_seconds() - start));
    }
    return best;
}

bool measure_bandwidth(const struct kernels *kernels, struct pool *pool, size_t max_bytes,
                       double *bandwidth, quern_error *error) {
    size_t tasks = divide_up(min_size(max_bytes, usable_memory() / 2), TASK_BYTES);
    struct limits_job job = {.kernels = kernels, .memory = pages_alloc(tasks * TASK_BYTES, error)};
    if (!job.memory)
        return false;
    pool_run(pool, touch_task, &job, tasks);
    /* Some processors read a plain stream faster if their own prefetcher is left alone. */
    double unaided = tasks_per_second(pool, read_task, &job, tasks);
    job.asks_ahead = true;
    *bandwidth = TASK_BYTES * fmax(unaided, tasks_per_second(pool, read_task, &job, tasks));
    pages_free(job.memory, tasks * TASK_BYTES);
    return true;
}

bool measure_limits(const struct kernels *kernels, struct pool *pool, struct machine_limits *limits,
                    quern_error *error) {
    if (!kernels->read_memory || !kernels->integer_peak)
        return FAIL(error, "portable kernels cannot measure the machine's limits");
    if (!measure_bandwidth(kernels, pool, MAX_BYTES, &limits->read_bandwidth, error))
        return false;
    struct limits_job job = {.kernels = kernels};
    limits->integer_peak =
        kernels->integer_peak(PEAK_ROUNDS) *
        tasks_per_second(pool, peak_task, &job, PEAK_TASKS_PER_THREAD * (size_t)pool_size(pool));
    return true;
}
