/* A thread pool. Each thread owns a fixed range of a job's tasks, and steals when it is done. */
#ifndef QUERN_BASE_POOL_H
#define QUERN_BASE_POOL_H

#include "base/error.h"

#define POOL_MAX_THREADS 1024

struct numa_nodes;
struct pool;

/* `thread` is below pool_size(), and no two running tasks have the same. */
typedef void pool_task(void *job, size_t task, int thread);

/* The calling thread counts as one. With threads <= 0, takes usable_cores(). */
struct pool *pool_new(int threads, quern_error *error);
/* The same, on these nodes instead of the machine's. */
struct pool *pool_new_on(const struct numa_nodes *nodes, int threads, quern_error *error);
void pool_free(struct pool *pool);
/* Ends the pool's threads. From then on its jobs run on `other`, which has as many and must last.
 */
void pool_delegate(struct pool *pool, struct pool *other);
int pool_size(const struct pool *pool);
/* With n nodes, the k-th n-th of a job's tasks runs on node k, but for those that are stolen. The
 * system puts a page on the node that first touches it. */
size_t pool_numa_nodes(const struct pool *pool);

/* Runs tasks 0 to count - 1, fewer than 2^31, and returns when all have ended. */
void pool_run(struct pool *pool, pool_task *run, void *job, size_t count);

/* The same for tasks that are cheaper in a row than apart. A thread takes a third of those that are
 * left in a range at once, so the last are still small enough to even out the threads. */
typedef void pool_stretch(void *job, size_t first_task, size_t end_task, int thread);
void pool_run_stretches(struct pool *pool, pool_stretch *run, void *job, size_t count);

/* The same for tasks that can fail. After a failure the rest are skipped. */
typedef bool pool_fallible_task(void *job, size_t task, int thread, quern_error *error);
bool pool_try(struct pool *pool, pool_fallible_task *run, void *job, size_t count,
              quern_error *error);

#endif
