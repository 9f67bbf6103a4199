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
/* Groups grow past GROUP_THREADS only when there would be more than a word has bits. */
enum { GROUP_THREADS = 8, MAX_GROUPS = 64 };

struct pool_worker {
    /* Tasks not yet taken: the first in the low half, the end in the high half. The owner takes
     * from the front and thieves from the back, so each reads its memory in order. */
    alignas(128) _Atomic uint64_t range;
    struct pool *pool;
    os_thread thread;
};

/* Neighbouring threads of one node. They keep their own accounts, so that no word is written by
 * every thread, and a thief need not look at every range. A pool of one group keeps none. */
struct pool_group {
    alignas(128) _Atomic uint64_t stocked; /* a bit for each range with tasks not yet taken */
    atomic_size_t unfinished;
    size_t tasks;
};

struct pool {
    int size, started, nodes, group_count;
    struct pool *delegate;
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
    alignas(128) _Atomic uint64_t stocked_groups;
    struct pool_group groups[MAX_GROUPS];
    struct pool_worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    /* Most cores take `yield` as a no-op. This drains the pipeline, which is more like a pause. */
    __asm__ volatile("isb");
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

/* Returns the new value. */
static size_t advance(struct pool *pool, atomic_size_t *counter, size_t amount) {
    size_t value = atomic_fetch_add(counter, amount) + amount;
    if (atomic_load(&pool->sleepers)) {
        os_lock(&pool->lock);
        os_wake(&pool->changed);
        os_unlock(&pool->lock);
    }
    return value;
}

static int node_of(const struct pool *pool, int thread) {
    return thread * pool->nodes / pool->size;
}

static int group_of(const struct pool *pool, int thread) {
    return thread * pool->group_count / pool->size;
}

static int first_thread_of(const struct pool *pool, int group) {
    return (group * pool->size + pool->group_count - 1) / pool->group_count;
}

static uint64_t bit(int index) {
    return (uint64_t)1 << index;
}

static uint64_t low_bits(int count) {
    return count < 64 ? bit(count) - 1 : UINT64_MAX;
}

/* The first set bit from `start` on, wrapping around. There must be one. */
static int next_bit(uint64_t bits, int start) {
    uint64_t later = bits & ~low_bits(start);
    return __builtin_ctzll(later ? later : bits);
}

static void mark_empty(struct pool *pool, int owner) {
    int group = group_of(pool, owner);
    uint64_t own = bit(owner - first_thread_of(pool, group));
    if (atomic_fetch_and(&pool->groups[group].stocked, ~own) == own)
        atomic_fetch_and(&pool->stocked_groups, ~bit(group));
}

/* Returns how many tasks it took, from *task on. */
static size_t take_tasks(struct pool *pool, int owner, bool from_front, size_t *task) {
    _Atomic uint64_t *shared = &pool->workers[owner].range;
    uint64_t range = atomic_load(shared);
    for (;;) {
        uint32_t first = (uint32_t)range, end = (uint32_t)(range >> 32);
        if (first == end)
            return 0;
        uint64_t count = atomic_load(&pool->takes_several) ? divide_up(end - first, 3) : 1;
        uint64_t rest = from_front ? range + count : range - (count << 32);
        if (!atomic_compare_exchange_weak(shared, &range, rest))
            continue;
        if (pool->group_count > 1 && count == end - first)
            mark_empty(pool, owner);
        *task = from_front ? first : end - count;
        return count;
    }
}

/* Runs what is left of a range, and reports it. The job is touched only between taking a task and
 * reporting it, since that keeps the job from ending. */
static void drain(struct pool *pool, int owner, int thread) {
    size_t done = 0, task;
    for (size_t count; (count = take_tasks(pool, owner, owner == thread, &task)); done += count)
        pool->run(pool->job, task, task + count, thread);
    if (done && pool->group_count > 1) {
        struct pool_group *group = &pool->groups[group_of(pool, owner)];
        done = atomic_fetch_sub(&group->unfinished, done) == done ? group->tasks : 0;
    }
    if (done)
        advance(pool, &pool->tasks_done, done);
}

/* Thieves start at different ranges. One that sees a newer job goes back to its own range. */
static void steal_from(struct pool *pool, int group, int thread, size_t job_number) {
    int first = first_thread_of(pool, group), size = first_thread_of(pool, group + 1) - first;
    uint64_t left = low_bits(size) & ~(group == group_of(pool, thread) ? bit(thread - first) : 0);
    while (left && atomic_load(&pool->jobs_posted) == job_number) {
        if (pool->group_count > 1 && !(left &= atomic_load(&pool->groups[group].stocked)))
            return;
        int index = next_bit(left, thread % size);
        drain(pool, first + index, thread);
        left &= ~bit(index);
    }
}

/* Its own range, then its group's, its node's and the rest. Any one thread can do a whole job. */
static void work(struct pool *pool, int thread, size_t job_number) {
    int group = group_of(pool, thread), in_node = pool->group_count / pool->nodes;
    drain(pool, thread, thread);
    steal_from(pool, group, thread, job_number);
    uint64_t near = low_bits(in_node) << group / in_node * in_node;
    uint64_t left = low_bits(pool->group_count) & ~bit(group);
    while (left && (left &= atomic_load(&pool->stocked_groups))) {
        int other = next_bit(left & near ? left & near : left, thread % pool->group_count);
        steal_from(pool, other, thread, job_number);
        left &= ~bit(other);
    }
}

static void *worker_main(void *argument) {
    struct pool_worker *self = argument;
    struct pool *pool = self->pool;
    for (size_t seen = 0;;) {
        wait_until(pool, &pool->jobs_posted, seen + 1);
        seen = atomic_load(&pool->jobs_posted);
        if (atomic_load(&pool->stopping))
            return NULL;
        work(pool, (int)(self - pool->workers), seen);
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
    size_t in_node = divide_up((size_t)threads, (size_t)nodes->count * GROUP_THREADS);
    pool->group_count = nodes->count * (int)min_size(in_node, MAX_GROUPS / (size_t)nodes->count);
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

static void stop_threads(struct pool *pool) {
    atomic_store(&pool->stopping, true);
    advance(pool, &pool->jobs_posted, 1);
    for (; pool->started > 1; pool->started--)
        os_thread_join(pool->workers[pool->started - 1].thread);
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    stop_threads(pool);
    pages_free(pool, pool_bytes(pool->size));
}

void pool_delegate(struct pool *pool, struct pool *other) {
    stop_threads(pool);
    pool->delegate = other;
}

int pool_size(const struct pool *pool) {
    return pool->size;
}

size_t pool_numa_nodes(const struct pool *pool) {
    return (size_t)pool->nodes;
}

static size_t first_task_of(const struct pool *pool, int thread, size_t count) {
    return count * (size_t)thread / (size_t)pool->size;
}

/* Comes before the ranges are stored: a thread still in the last job may take from them at once. */
static void open_accounts(struct pool *pool, size_t count) {
    uint64_t stocked_groups = 0;
    size_t task = 0;
    for (int index = 0; index < pool->group_count; index++) {
        int first = first_thread_of(pool, index), end = first_thread_of(pool, index + 1);
        size_t first_task = task;
        uint64_t stocked = 0;
        for (int thread = first; thread < end; thread++) {
            size_t next = first_task_of(pool, thread + 1, count);
            stocked |= next > task ? bit(thread - first) : 0;
            task = next;
        }
        struct pool_group *group = &pool->groups[index];
        group->tasks = task - first_task;
        atomic_store_explicit(&group->unfinished, group->tasks, memory_order_relaxed);
        atomic_store_explicit(&group->stocked, stocked, memory_order_relaxed);
        stocked_groups |= stocked ? bit(index) : 0;
    }
    atomic_store_explicit(&pool->stocked_groups, stocked_groups, memory_order_relaxed);
}

static void run_job(struct pool *pool, pool_stretch *run, void *job, size_t count,
                    bool takes_several) {
    if (count <= 1 || pool->size == 1) {
        run(job, 0, count, 0);
        return;
    }
    while (pool->delegate)
        pool = pool->delegate;
    pool->run = run;
    pool->job = job;
    atomic_store_explicit(&pool->takes_several, takes_several, memory_order_relaxed);
    size_t target = atomic_load(&pool->tasks_done) + count;
    if (pool->group_count > 1)
        open_accounts(pool, count);
    for (int i = 0; i < pool->size; i++) {
        uint64_t first = first_task_of(pool, i, count), end = first_task_of(pool, i + 1, count);
        atomic_store_explicit(&pool->workers[i].range, end << 32 | first, memory_order_release);
    }
    work(pool, 0, advance(pool, &pool->jobs_posted, 1));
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
