#include "base/pool.h"

#include "base/memory.h"
#include "os/machine.h"
#include "os/thread.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

/* A waiting thread spins, then yields, so that it never starves the thread it waits for, and
 * then sleeps. Together they outlast the gap between two tokens. */
enum { SPINS = 256, YIELDS = 2000 };

struct pool_worker {
    /* Tasks not yet taken: the first in the low half, the end in the high half. The owner takes
     * from the front and thieves from the back, so each reads its memory in order. */
    alignas(128) _Atomic uint64_t range;
    struct pool *pool;
    os_thread thread;
};

struct pool {
    int size, started, nodes;
    pool_stretch *run;
    void *job;
    atomic_bool takes_several;
    os_mutex lock;
    os_condition changed;
    atomic_bool stopping;
    atomic_int sleepers;
    alignas(128) atomic_size_t jobs_posted;
    /* A job ends when its tasks have, so a thread that gets no CPU time holds nobody up. */
    alignas(128) atomic_size_t tasks_done;
    struct pool_worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_until(struct pool *pool, atomic_size_t *counter, size_t target) {
    for (int i = 0; i < SPINS + YIELDS; i++) {
        if (atomic_load(counter) >= target)
            return;
        if (i < SPINS)
            relax();
        else
            os_yield();
    }
    os_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(counter) < target)
        os_wait(&pool->changed, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    os_unlock(&pool->lock);
}

static void advance(struct pool *pool, atomic_size_t *counter, size_t amount) {
    atomic_fetch_add(counter, amount);
    if (atomic_load(&pool->sleepers)) {
        os_lock(&pool->lock);
        os_wake(&pool->changed);
        os_unlock(&pool->lock);
    }
}

/* Returns how many tasks it took, from *task on. */
static size_t take_tasks(struct pool *pool, int thread, bool from_front, size_t *task) {
    struct pool_worker *owner = &pool->workers[thread];
    uint64_t range = atomic_load(&owner->range);
    for (;;) {
        uint32_t first = (uint32_t)range, end = (uint32_t)(range >> 32);
        if (first == end)
            return 0;
        uint64_t count = atomic_load(&pool->takes_several) ? divide_up(end - first, 3) : 1;
        uint64_t rest = from_front ? range + count : range - (count << 32);
        if (atomic_compare_exchange_weak(&owner->range, &range, rest)) {
            *task = from_front ? first : end - count;
            return count;
        }
    }
}

static int node_of(const struct pool *pool, int thread) {
    return thread * pool->nodes / pool->size;
}

static int first_thread_of(const struct pool *pool, int node) {
    return (node * pool->size + pool->nodes - 1) / pool->nodes;
}

/* The job is read only after a task is taken, which keeps that job from ending. */
static void work(struct pool *pool, int thread) {
    int node = node_of(pool, thread), first = first_thread_of(pool, node);
    int neighbours = first_thread_of(pool, node + 1) - first;
    size_t done = 0, task;
    for (int i = 0; i < pool->size; i++) {
        int owner =
            i < neighbours ? first + (thread - first + i) % neighbours : (first + i) % pool->size;
        for (size_t count; (count = take_tasks(pool, owner, i == 0, &task)); done += count)
            pool->run(pool->job, task, task + count, thread);
    }
    if (done)
        advance(pool, &pool->tasks_done, done);
}

static void *worker_main(void *argument) {
    struct pool_worker *self = argument;
    struct pool *pool = self->pool;
    for (size_t seen = 0;;) {
        wait_until(pool, &pool->jobs_posted, seen + 1);
        seen = atomic_load(&pool->jobs_posted);
        if (atomic_load(&pool->stopping))
            return NULL;
        work(pool, (int)(self - pool->workers));
    }
}

static size_t pool_bytes(int threads) {
    return sizeof(struct pool) + (size_t)threads * sizeof(struct pool_worker);
}

struct pool *pool_new(int threads, quern_error *error) {
    if (threads <= 0)
        threads = usable_cores();
    struct numa_nodes nodes = os_numa_nodes(threads);
    return pool_new_on(&nodes, threads, error);
}

struct pool *pool_new_on(const struct numa_nodes *nodes, int threads, quern_error *error) {
    if (threads > POOL_MAX_THREADS) {
        error_set(error, "%d threads is more than the limit of %d", threads, POOL_MAX_THREADS);
        return NULL;
    }
    struct pool *pool = pages_alloc(pool_bytes(threads), error);
    if (!pool)
        return NULL;
    pool->size = threads;
    pool->nodes = nodes->count;
    for (pool->started = 1; pool->started < threads; pool->started++) {
        struct pool_worker *worker = &pool->workers[pool->started];
        worker->pool = pool;
        int status = os_thread_start(&worker->thread, worker_main, worker);
        if (status) {
            error_set(error, "cannot start %d threads: %s", threads, strerror(status));
            pool_free(pool);
            return NULL;
        }
        /* The calling thread is its owner's to place. */
        if (pool->nodes > 1)
            os_thread_place(worker->thread, &nodes->processors[node_of(pool, pool->started)]);
    }
    return pool;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    advance(pool, &pool->jobs_posted, 1);
    for (int i = 1; i < pool->started; i++)
        os_thread_join(pool->workers[i].thread);
    pages_free(pool, pool_bytes(pool->size));
}

int pool_size(const struct pool *pool) {
    return pool->size;
}

size_t pool_numa_nodes(const struct pool *pool) {
    return (size_t)pool->nodes;
}

static void run_job(struct pool *pool, pool_stretch *run, void *job, size_t count,
                    bool takes_several) {
    if (count <= 1 || pool->size == 1) {
        run(job, 0, count, 0);
        return;
    }
    pool->run = run;
    pool->job = job;
    atomic_store_explicit(&pool->takes_several, takes_several, memory_order_relaxed);
    size_t target = atomic_load(&pool->tasks_done) + count, threads = (size_t)pool->size;
    for (size_t i = 0; i < threads; i++) {
        uint64_t first = count * i / threads, end = count * (i + 1) / threads;
        atomic_store_explicit(&pool->workers[i].range, end << 32 | first, memory_order_release);
    }
    advance(pool, &pool->jobs_posted, 1);
    work(pool, 0);
    wait_until(pool, &pool->tasks_done, target);
}

void pool_run_stretches(struct pool *pool, pool_stretch *run, void *job, size_t count) {
    run_job(pool, run, job, count, true);
}

struct plain_job {
    pool_task *run;
    void *job;
};

static void run_each(void *argument, size_t first_task, size_t end_task, int thread) {
    const struct plain_job *job = argument;
    for (size_t task = first_task; task < end_task; task++)
        job->run(job->job, task, thread);
}

void pool_run(struct pool *pool, pool_task *run, void *job, size_t count) {
    run_job(pool, run_each, &(struct plain_job){.run = run, .job = job}, count, false);
}

struct fallible_job {
    pool_fallible_task *run;
    void *job;
    quern_error *error;
    atomic_bool failed;
};

static void run_fallible(void *argument, size_t task, int thread) {
    struct fallible_job *job = argument;
    quern_error error;
    if (atomic_load(&job->failed) || job->run(job->job, task, thread, &error))
        return;
    if (!atomic_exchange(&job->failed, true))
        error_copy(job->error, &error);
}

bool pool_try(struct pool *pool, pool_fallible_task *run, void *job, size_t count,
              quern_error *error) {
    struct fallible_job fallible = {.run = run, .job = job, .error = error};
    pool_run(pool, run_fallible, &fallible, count);
    return !atomic_load(&fallible.failed);
}
