/* Pools groups of positions into cache entries. The softmax is kept running, token by token, so a
 * group may be cut anywhere and needs only three numbers of state for each channel. */
#include "backend/cpu/state.h"

#define TASK_CHANNELS ((size_t)64)

struct compression_job {
    const struct cpu *cpu;
    const struct compression *compression;
    size_t parts;
};

/* Some channels of an entry that is being made. Their totals are 0 while it is empty. */
struct running_softmax {
    float *maxima, *totals, *sums;
};

static void add_position(const struct compression_job *job, struct running_softmax entry,
                         size_t row, size_t place, size_t column, size_t count) {
    const struct compression *work = job->compression;
    const float *values = row_at(work->values, row) + column;
    size_t width = work->overlaps ? 2 * work->size : work->size;
    float factors[2][TASK_CHANNELS] = {0}; /* of what is there, and of this position */
    for (size_t i = 0; work->gates && i < count; i++) {
        float gate = row_at(work->gates, row)[column + i] +
                     (work->biases ? work->biases->data[place * width + column + i] : 0);
        float before = entry.totals[i] == 0 ? gate : entry.maxima[i];
        entry.maxima[i] = gate > before ? gate : before;
        factors[0][i] = before - entry.maxima[i];
        factors[1][i] = gate - entry.maxima[i];
    }
    for (size_t i = 0; i < 2; i++)
        job->cpu->kernels.exp_sum(factors[i], TASK_CHANNELS, 0, factors[i]);
    for (size_t i = 0; i < count; i++) {
        entry.totals[i] = entry.totals[i] * factors[0][i] + factors[1][i];
        entry.sums[i] = entry.sums[i] * factors[0][i] + values[i] * factors[1][i];
    }
}

/* Empties an entry, or gives it what another has. */
static void restart(struct running_softmax entry, const struct running_softmax *from,
                    size_t count) {
    for (size_t i = 0; i < count; i++) {
        entry.maxima[i] = from ? from->maxima[i] : 0;
        entry.totals[i] = from ? from->totals[i] : 0;
        entry.sums[i] = from ? from->sums[i] : 0;
    }
}

static void keep_rotation(const struct compression *work, const struct segment *segment) {
    float *kept =
        state_at(segment, work->state) + compression_floats(work->size, work->overlaps, 0);
    for (size_t t = 0; t < segment->count; t++) {
        size_t row = segment->first_row + t;
        if ((segment->position + t) % work->ratio == 0)
            memcpy(kept, row_at(work->cos_sin, row), work->cos_sin->width * sizeof *kept);
        cpu_rows_write(work->group_cos_sin, row, kept);
    }
}

static void compress_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct compression_job *job = argument;
    const struct compression *work = job->compression;
    const struct segment *segment = &job->cpu->batch->segments[task / job->parts];
    size_t size = work->size, first = task % job->parts * TASK_CHANNELS;
    size_t count = min_size(TASK_CHANNELS, size - first);
    float *own = state_at(segment, work->state) + first, *ahead = own + work->overlaps * 3 * size;
    const struct running_softmax entry = {own, own + size, own + 2 * size},
                                 next = {ahead, ahead + size, ahead + 2 * size};
    for (size_t t = 0; t < segment->count; t++) {
        size_t row = segment->first_row + t, place = (segment->position + t) % work->ratio;
        if (!place && work->overlaps)
            restart(entry, &next, count);
        if (!place)
            restart(next, NULL, count);
        if (work->overlaps)
            add_position(job, next, row, place, first, count);
        add_position(job, entry, row, place, work->overlaps * size + first, count);
        float *out = row_at(work->out, row) + first;
        for (size_t i = 0; i < count; i++)
            out[i] = place + 1 == work->ratio ? entry.sums[i] / entry.totals[i] : 0;
    }
    if (!first && work->cos_sin)
        keep_rotation(work, segment);
}

void cpu_compress(struct backend *backend, const struct compression *compression) {
    struct compression_job job = {cpu_of(backend), compression,
                                  divide_up(compression->size, TASK_CHANNELS)};
    pool_run(job.cpu->pool, compress_task, &job, job.cpu->batch->segment_count * job.parts);
}
