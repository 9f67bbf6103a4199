#include "backend/cpu/recurrent/delta_journal.h"

struct replay_job {
    const struct cpu *cpu;
    const struct delta_replay *replay;
};

static struct delta_entry entry_of(const struct delta_replay *replay, size_t token, size_t layer) {
    return delta_entry_at(&replay->shape, replay->journal, replay->state,
                          replay->first_token + token, layer);
}

/* The convolution's earlier inputs become the latest of the old ones and the journal's. */
static void replay_inputs(const struct delta_replay *replay, size_t layer, float *earlier) {
    size_t channels = delta_channels(&replay->shape), kept = replay->shape.conv_size - 1;
    for (size_t tap = 0, from = replay->count; tap < kept; tap++, from++)
        memcpy(earlier + tap * channels,
               from < kept ? earlier + from * channels
                           : entry_of(replay, from - kept, layer).inputs,
               channels * sizeof *earlier);
}

/* A task is one value head of one layer. */
static void replay_task(void *argument, size_t task, int thread) {
    const struct replay_job *job = argument;
    const struct delta_replay *replay = job->replay;
    const struct delta_shape *shape = &replay->shape;
    size_t size = shape->head_size, layer = task / shape->value_heads;
    size_t head = task % shape->value_heads;
    float *states = row_at(replay->state, layer), decays[SCAN_TOKENS], betas[SCAN_TOKENS];
    for (size_t t = 0; t < replay->count; t++) {
        decays[t] = entry_of(replay, t, layer).decays[head];
        betas[t] = entry_of(replay, t, layer).betas[head];
    }
    const float *convolved = entry_of(replay, 0, layer).convolved;
    const float *keys = convolved + (shape->key_heads + key_head_of(shape, head)) * size;
    size_t stride = replay->state->count * replay->journal->stride;
    /* Nobody wants the outputs, so any queries do. */
    job->cpu->kernels.delta_rule(
        &(struct delta_steps){.rule = RULE_DELTA,
                              .state = states + head * size * size,
                              .size = size,
                              .channels = size,
                              .tokens = replay->count,
                              .queries = keys,
                              .keys = keys,
                              .values = convolved + (2 * shape->key_heads + head) * size,
                              .decays = decays,
                              .betas = betas,
                              .out = thread_scratch(job->cpu, thread),
                              .key_stride = stride,
                              .value_stride = stride});
    if (!head)
        replay_inputs(replay, layer, states + shape->value_heads * size * size);
}

void cpu_delta_replay(struct backend *backend, const struct delta_replay *replay) {
    struct replay_job job = {.cpu = cpu_of(backend), .replay = replay};
    pool_run(job.cpu->pool, replay_task, &job, replay->state->count * replay->shape.value_heads);
}
