#include "tools/read_speeds.h"

#include "backend/cpu/check/check.h"
#include "backend/cpu/isa.h"
#include "base/pool.h"
#include "os/clock.h"
#include "os/memory.h"

#include <stdatomic.h>

#define SECONDS 0.25
#define MEMORY_BYTES ((size_t)256 << 20)
enum { MIN_PIECES = 64, MAX_PIECES = 1024 };

struct disk_trial {
    FILE *file;
    uint8_t *buffers;
    size_t piece_bytes, piece_count;
    double deadline;
    atomic_size_t bytes;
};

static void read_piece(void *argument, size_t task, int thread) {
    struct disk_trial *trial = argument;
    size_t size = trial->piece_bytes;
    if (clock_seconds() > trial->deadline)
        return;
    ptrdiff_t count = os_read_at(trial->file, task * 2654435761U % trial->piece_count * size,
                                 trial->buffers + (size_t)thread * size, size);
    trial->bytes += count > 0 ? (size_t)count : 0;
}

bool measure_disk_speed(const struct tensor_store *store, struct paging_sizes sizes, double *speed,
                        quern_error *error) {
    const struct input_file *largest = &(struct input_file){0};
    for (size_t i = 0; store && i < store->file_count; i++)
        if (store->files[i]->input.stream && store->files[i]->input.size > largest->size)
            largest = &store->files[i]->input;
    struct disk_trial trial = {.piece_bytes = round_up(sizes.piece_bytes + 1, OS_DIRECT_ALIGNMENT)};
    trial.piece_count = largest->size / trial.piece_bytes;
    *speed = 0;
    if (trial.piece_count < MIN_PIECES || !(trial.file = os_reopen_direct(largest->stream)))
        return true;
    /* So large an allocation is aligned to a page. */
    size_t bytes = max_size(sizes.readers * trial.piece_bytes, OS_HUGE_PAGE);
    struct pool *pool = pool_new((int)sizes.readers, error);
    bool ok = pool && (trial.buffers = pages_alloc(bytes, error));
    if (ok) {
        double start = clock_seconds();
        trial.deadline = start + SECONDS;
        pool_run(pool, read_piece, &trial, min_size(trial.piece_count, MAX_PIECES));
        *speed = (double)trial.bytes / (clock_seconds() - start);
    }
    pages_free(trial.buffers, bytes);
    pool_free(pool);
    fclose(trial.file);
    return ok;
}

bool measure_memory_speed(int threads, double *speed, quern_error *error) {
    const struct kernels *kernels = best_kernels();
    *speed = 0;
    if (!kernels->read_memory)
        return true;
    struct pool *pool = pool_new(threads, error);
    bool ok = pool && measure_bandwidth(kernels, pool, MEMORY_BYTES, speed, error);
    pool_free(pool);
    return ok;
}
