/* The pool, also on a machine that gives it less than it asks for. Costs are compared in processor
 * time, which other programs do not add to. */
#include "base/pool.h"
#include "os/clock.h"
#include "os/machine.h"
#include "scratch.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum { MAX_TASKS = 300, MAX_THREADS = 20 };

struct tally {
    int runs[MAX_TASKS]; /* not atomic, so that ThreadSanitizer checks the pool's ordering */
    atomic_int busy[MAX_THREADS], clashes;
};

static void count_task(void *job, size_t task, int thread) {
    struct tally *tally = job;
    tally->clashes += tally->busy[thread]++;
    tally->runs[task]++;
    tally->busy[thread]--;
}

static void count_stretch(void *job, size_t first_task, size_t end_task, int thread) {
    for (size_t task = first_task; task < end_task; task++)
        count_task(job, task, thread);
}

static void every_task_runs_once(UNUSED_STATE) {
    for (int threads = 1; threads <= MAX_THREADS; threads += 1 + threads / 2) {
        struct pool *pool = pool_new(threads, NULL);
        assert_int_equal(pool_size(pool), threads);
        for (size_t count = 0; count < MAX_TASKS; count++) {
            struct tally tally = {0};
            pool_run(pool, count_task, &tally, count);
            pool_run_stretches(pool, count_stretch, &tally, count);
            for (size_t task = 0; task < MAX_TASKS; task++)
                assert_int_equal(tally.runs[task], task < count ? 2 : 0);
            assert_int_equal(tally.clashes, 0);
        }
        pool_free(pool);
    }
}

static bool fail_task_7(void *job, size_t task, int thread, quern_error *error) {
    (void)job, (void)thread;
    return task != 7 || FAIL(error, "task %zu", task);
}

static void failures_are_reported(UNUSED_STATE) {
    quern_error error;
    struct pool *pool = pool_new(3, NULL);
    assert_false(pool_try(pool, fail_task_7, NULL, 100, &error));
    assert_string_equal(error.message, "task 7");
    assert_true(pool_try(pool, fail_task_7, NULL, 7, &error));
    pool_free(pool);
    assert_null(pool_new(POOL_MAX_THREADS + 1, &error));
    assert_mentions(error.message, "limit");
}

struct race {
    atomic_int started, finished;
    int finished_meanwhile;
};

static void stall_first_task(void *job, size_t task, int thread) {
    (void)task, (void)thread;
    struct race *race = job;
    if (race->started++ == 0) {
        double deadline = clock_seconds() + 20;
        while (race->finished < MAX_TASKS - 1 && clock_seconds() < deadline)
            usleep(100);
        race->finished_meanwhile = race->finished;
    }
    race->finished++;
}

static void the_others_take_a_slow_cores_work(UNUSED_STATE) {
    struct pool *pool = pool_new(3, NULL);
    for (int round = 0; round < 20; round++) {
        struct race race = {0};
        pool_run(pool, stall_first_task, &race, MAX_TASKS);
        assert_int_equal(race.finished_meanwhile, MAX_TASKS - 1);
    }
    pool_free(pool);
}

struct stall {
    int free_thread;
    double deadline;
    atomic_int started;
};

static void stall_all_but_one(void *job, size_t task, int thread) {
    (void)task;
    struct stall *stall = job;
    stall->started++;
    while (thread != stall->free_thread && stall->started < MAX_TASKS &&
           clock_seconds() < stall->deadline)
        usleep(1000);
}

static void one_thread_reaches_every_group_and_node(UNUSED_STATE) {
    struct numa_nodes nodes = {0};
    for (nodes.count = 1; nodes.count <= 3; nodes.count++) {
        assert_false(sched_getaffinity(0, sizeof(cpu_set_t), &nodes.processors[nodes.count - 1]));
        struct pool *pool = pool_new_on(&nodes, 37, NULL);
        for (int thread = 0; thread < 37; thread += 9) {
            struct stall stall = {.free_thread = thread, .deadline = clock_seconds() + 20};
            pool_run(pool, stall_all_but_one, &stall, MAX_TASKS);
            assert_int_equal(stall.started, MAX_TASKS);
            assert_true(clock_seconds() < stall.deadline);
        }
        pool_free(pool);
    }
}

static double processor_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static void an_idle_pool_sleeps_and_wakes(UNUSED_STATE) {
    struct pool *pool = pool_new(4, NULL);
    double used = 1;
    for (int tries = 0; tries < 300 && used > 0.002; tries++) {
        double start = processor_seconds();
        usleep(100000);
        used = processor_seconds() - start;
    }
    assert_true(used <= 0.002);
    struct race race = {0};
    pool_run(pool, stall_first_task, &race, MAX_TASKS);
    assert_int_equal(race.finished_meanwhile, MAX_TASKS - 1);
    pool_free(pool);
}

static void compute(void *job, size_t task, int thread) {
    (void)job, (void)thread;
    uint64_t value = task;
    for (int i = 0; i < 10000; i++) {
        value = value * 6364136223846793005u + 1;
        __asm__ volatile("" : "+r"(value));
    }
}

/* Many short jobs, as in generating a token. */
static void *run_instance(void *threads) {
    struct pool *pool = pool_new(*(int *)threads, NULL);
    for (int job = 0; job < 500; job++)
        pool_run(pool, compute, NULL, 16);
    pool_free(pool);
    return NULL;
}

static double cost_of(int instances, int threads) {
    pthread_t running[2];
    double start = processor_seconds();
    for (int i = 0; i < instances; i++)
        assert_false(pthread_create(&running[i], NULL, run_instance, &threads));
    for (int i = 0; i < instances; i++)
        pthread_join(running[i], NULL);
    return (processor_seconds() - start) / instances;
}

/* A pool that spun at a barrier would cost a time slice a job: over twenty times as much. */
static void assert_costs_little_more(int instances, int threads) {
    double alone = cost_of(1, 1), crowded = cost_of(instances, threads);
    if (crowded > 4 * alone)
        fail_msg("%.3f s, against %.3f s for one thread", crowded, alone);
}

static void two_instances_share_the_machine(UNUSED_STATE) {
    assert_costs_little_more(2, usable_cores() < 2 ? 1 : 2);
}

static void eight_threads_share_one_cpu(UNUSED_STATE) {
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_false(sched_getaffinity(0, sizeof all, &all) || sched_setaffinity(0, sizeof one, &one));
    struct pool *by_default = pool_new(0, NULL);
    assert_int_equal(pool_size(by_default), 1);
    pool_free(by_default);
    assert_costs_little_more(1, 8);
    assert_costs_little_more(2, 8);
    assert_false(sched_setaffinity(0, sizeof all, &all));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_task_runs_once),
                                       cmocka_unit_test(failures_are_reported),
                                       cmocka_unit_test(the_others_take_a_slow_cores_work),
                                       cmocka_unit_test(one_thread_reaches_every_group_and_node),
                                       cmocka_unit_test(an_idle_pool_sleeps_and_wakes),
                                       cmocka_unit_test(two_instances_share_the_machine),
                                       cmocka_unit_test(eight_threads_share_one_cpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
