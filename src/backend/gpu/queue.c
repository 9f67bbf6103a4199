/* All that goes to the driver. Launches wait until something needs their results, and a list that
 * repeats, as a generation step's does, is then replayed as a graph. */
#include "backend/gpu/state.h"

/* Beside larger batches the cost of launching is nothing. */
#define REPLAY_MAX_TOKENS 64
#define WRITE_MAX_BYTES ((size_t)4 << 20)

static void note(struct gpu *gpu, gpu_fault fault) {
    if (!fault || gpu->lost)
        return;
    gpu->failed = gpu->lost = true;
    error_set(&gpu->failure, "%s failed: %s; -ngl 0 runs on the CPU", gpu->device.name, fault);
}

bool gpu_report(struct gpu *gpu, quern_error *error) {
    if (!gpu->failed)
        return true;
    gpu->failed = gpu->lost;
    gpu->queue_count = gpu->write.size = 0;
    gpu->epoch++;
    return FAIL_WITH(error, &gpu->failure);
}

bool gpu_reserve_on_host(struct gpu *gpu, void *items_address, size_t *capacity, size_t count,
                         size_t size) {
    gpu->failed = gpu->failed || !mem_reserve(items_address, capacity, count, size, &gpu->failure);
    return !gpu->failed;
}

static void forget(struct gpu *gpu, struct replay *replay) {
    if (replay->graph)
        gpu->device.driver->forget(gpu->stream, replay->graph);
    free(replay->launches);
    *replay = (struct replay){0};
}

/* The queue's graph, if it has been sent before. */
static struct gpu_graph *find_graph(struct gpu *gpu) {
    size_t count = gpu->queue_count, size = count * sizeof *gpu->queue;
    struct replay *oldest = gpu->replays;
    for (struct replay *replay = gpu->replays; replay < gpu->replays + REPLAYS; replay++) {
        if (replay->count == count && memcmp(replay->launches, gpu->queue, size) == 0) {
            replay->last_use = gpu->epoch;
            gpu->lacks_graphs =
                !replay->graph &&
                gpu->device.driver->record(gpu->stream, gpu->queue, count, &replay->graph);
            return replay->graph;
        }
        oldest = replay->last_use < oldest->last_use ? replay : oldest;
    }
    forget(gpu, oldest);
    struct launch *copy = malloc(size);
    if (copy)
        *oldest = (struct replay){memcpy(copy, gpu->queue, size), count, NULL, gpu->epoch};
    return NULL;
}

static void send_launches(struct gpu *gpu) {
    const struct gpu_driver *driver = gpu->device.driver;
    bool may_repeat = gpu->queue_count > 1 && gpu->batch.count <= REPLAY_MAX_TOKENS;
    struct gpu_graph *graph = may_repeat && !gpu->lacks_graphs ? find_graph(gpu) : NULL;
    note(gpu, graph ? driver->replay(gpu->stream, graph)
                    : driver->launch(gpu->stream, gpu->queue, gpu->queue_count));
}

/* Returns whether more may be sent. */
static bool flush(struct gpu *gpu) {
    if (!gpu->failed && gpu->queue_count)
        send_launches(gpu);
    if (!gpu->failed && gpu->write.size)
        note(gpu, gpu->device.driver->upload(gpu->stream, gpu->write_target, gpu->write.data,
                                             gpu->write.size));
    gpu->queue_count = gpu->write.size = 0;
    return !gpu->failed;
}

bool gpu_finish(struct backend *backend, quern_error *error) {
    struct gpu *gpu = gpu_of(backend);
    if (flush(gpu))
        note(gpu, gpu->device.driver->wait(gpu->stream));
    return gpu_report(gpu, error);
}

void gpu_launch(struct gpu *gpu, enum kernel kernel, const void *arguments, size_t size, size_t x,
                size_t y, size_t z) {
    if (gpu->write.size)
        flush(gpu);
    gpu->epoch++;
    if (x * y * z == 0 || !gpu_reserve_on_host(gpu, &gpu->queue, &gpu->queue_capacity,
                                               gpu->queue_count + 1, sizeof *gpu->queue))
        return;
    struct launch *launch = &gpu->queue[gpu->queue_count++];
    *launch =
        (struct launch){.kernel = (int)kernel, .grid = {(unsigned)x, (unsigned)y, (unsigned)z}};
    memcpy(launch->arguments.bytes, arguments, size);
}

void gpu_write(struct gpu *gpu, void *to, const void *from, size_t size) {
    flush(gpu);
    gpu_write_more(gpu, to, from, size);
}

void gpu_write_more(struct gpu *gpu, void *to, const void *from, size_t size) {
    size_t waiting = gpu->write.size;
    if (!waiting || waiting >= WRITE_MAX_BYTES || gpu->write_target + waiting != to) {
        flush(gpu);
        gpu->write_target = to;
    }
    gpu->epoch++;
    gpu->failed = gpu->failed || !buffer_append(&gpu->write, from, size, &gpu->failure);
}

void gpu_read(struct gpu *gpu, void *to, const void *from, size_t size) {
    if (flush(gpu))
        note(gpu, gpu->device.driver->download(gpu->stream, to, from, size));
    if (gpu->failed)
        memset(to, 0xff, size);
}

void gpu_copy(struct gpu *gpu, void *to, const void *from, size_t size) {
    gpu->epoch++;
    if (flush(gpu))
        note(gpu, gpu->device.driver->copy(gpu->stream, to, from, size));
}

void gpu_zero(struct gpu *gpu, void *memory, size_t size) {
    gpu->epoch++;
    if (flush(gpu))
        note(gpu, gpu->device.driver->zero(gpu->stream, memory, size));
}

void *gpu_allocate(struct gpu *gpu, size_t size, const char *what) {
    const struct gpu_driver *driver = gpu->device.driver;
    void *memory = NULL;
    gpu_fault fault = flush(gpu) ? driver->allocate(gpu->stream, max_size(size, 1), &memory) : NULL;
    if (!fault)
        return memory;
    /* A device that is only full still answers. */
    struct gpu_facts facts = {0};
    note(gpu, driver->wait(gpu->stream));
    note(gpu, driver->describe(gpu->device.index, &facts));
    if (!gpu->lost)
        error_shortage(
            &gpu->failure,
            "%s is out of memory for %s: %.1f MB more is needed, and %.1f of its %.1f MB is "
            "free; lower -ngl, -c or -ub",
            gpu->device.name, what, (double)size / 1e6, (double)facts.free_bytes / 1e6,
            (double)facts.total_bytes / 1e6);
    gpu->failed = true;
    return NULL;
}

void gpu_release(struct gpu *gpu, void *memory) {
    if (!memory)
        return;
    flush(gpu);
    note(gpu, gpu->device.driver->release(gpu->stream, memory));
}

void *gpu_scratch(struct gpu *gpu, enum scratch_use use, size_t size) {
    if (!gpu->scratch[use].data || size > gpu->scratch[use].size) {
        /* Room to spare, since moving it ends the replay of every step that used it. */
        size += size / 4 + 4096;
        gpu_release(gpu, gpu->scratch[use].data);
        gpu->scratch[use].data = gpu_allocate(gpu, size, "working memory");
        gpu->scratch[use].size = size;
    }
    return gpu->failed ? NULL : gpu->scratch[use].data;
}

void gpu_free_queue(struct gpu *gpu) {
    for (int use = 0; use < SCRATCH_USES; use++)
        gpu_release(gpu, gpu->scratch[use].data);
    for (size_t i = 0; i < REPLAYS; i++)
        forget(gpu, &gpu->replays[i]);
    free(gpu->queue);
    buffer_free(&gpu->write);
}
