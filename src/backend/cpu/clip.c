#include "backend/cpu/clip.h"

#include "backend/cpu/state.h"

#include <math.h>

#define TASK_ROWS ((size_t)8)
#define GROUP ((size_t)16)
#define CHUNK (32 * GROUP)

struct clip_job {
    const struct kernels *kernels;
    const struct clip *clip;
    size_t count;
};

/* A NaN stays. The fixed count lets the compiler use vectors. */
static void clip_group(const float *restrict values, float min, float max, float *restrict out) {
    for (size_t i = 0; i < GROUP; i++) {
        float raised = values[i] < min ? min : values[i];
        out[i] = raised > max ? max : raised;
    }
}

static void clip_row(const struct kernels *kernels, const struct clip *clip, size_t row) {
    const float *in = row_at(clip->in, row);
    float *out = row_at(clip->out, row);
    _Alignas(64) float clipped[CHUNK];
    if (clip->norm.weights) {
        apply_norm(kernels, clip->norm, in, clip->in->width, out);
        in = out;
    }
    for (size_t first = 0; first < clip->in->width; first += CHUNK) {
        size_t count = min_size(CHUNK, round_up(clip->in->width - first, GROUP));
        for (size_t i = 0; i < count; i += GROUP)
            clip_group(in + first + i, clip->min, clip->max, clipped + i);
        kernels->finish(&(struct epilogue){.sums = clipped,
                                           .out = out + first,
                                           .rows = 1,
                                           .width = count,
                                           .combine = clip->combine,
                                           .activation = clip->activation,
                                           .limit = INFINITY});
    }
}

static void clip_task(void *argument, size_t task, int thread) {
    (void)thread;
    const struct clip_job *job = argument;
    for (size_t row = task * TASK_ROWS; row < min_size(job->count, (task + 1) * TASK_ROWS); row++)
        clip_row(job->kernels, job->clip, row);
}

void cpu_clip(struct backend *backend, const struct clip *clip, size_t count) {
    const struct cpu *cpu = cpu_of(backend);
    struct clip_job job = {.kernels = &cpu->kernels, .clip = clip, .count = count};
    pool_run(cpu->pool, clip_task, &job, divide_up(count, TASK_ROWS));
}
