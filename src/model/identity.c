#include "model/identity.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <stdatomic.h>
#include <xxhash.h>

/* Tensors' digests are seeded by name and added, so neither the order of loading nor the sharing
 * among threads matters. */
struct identity_job {
    const quern_model *model;
    _Atomic uint64_t sum;
};

static uint64_t mix_number(uint64_t digest, uint64_t number) {
    uint8_t bytes[8];
    store_le64(bytes, number);
    return XXH3_64bits_withSeed(bytes, sizeof bytes, digest);
}

static uint64_t mix_floats(uint64_t digest, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        digest = mix_number(digest, float_to_bits(values[i]));
    return digest;
}

static uint64_t name_digest(const quern_model *model, const struct model_tensor *tensor) {
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(family_tensor(model->settings.family, tensor->stored_role), tensor->layer,
                     name);
    return mix_number(XXH3_64bits(name, strlen(name)),
                      2 * tensor->first_output + (tensor->use == USE_BIAS));
}

static bool add_tensor(void *argument, size_t index, int thread, quern_error *error) {
    (void)thread;
    struct identity_job *job = argument;
    const quern_model *model = job->model;
    const struct model_tensor *tensor = &model->tensors[index];
    const struct weights *weights = model_weights(model, tensor->layer, tensor->role);
    uint64_t digest = name_digest(model, tensor);
    if (tensor->use != USE_MATRIX) {
        const struct rows *rows =
            (tensor->use == USE_BIAS ? weights->bias : weights->vector)[tensor->role];
        for (size_t row = 0; row < tensor->rows; row++)
            digest = mix_floats(digest, model->backend->rows_read(rows, row), tensor->columns);
    } else {
        size_t row_bytes = type_bytes(tensor->type, tensor->columns);
        uint8_t *blocks = mem_alloc(row_bytes, 1, error);
        if (!blocks)
            return false;
        digest = mix_number(digest, tensor->type->id);
        for (size_t row = 0; row < tensor->rows; row++) {
            model->backend->matrix_read(weights->matrix[tensor->role], row, blocks);
            digest = XXH3_64bits_withSeed(blocks, row_bytes, digest);
        }
        free(blocks);
    }
    atomic_fetch_add(&job->sum, digest);
    return true;
}

static uint64_t mix_settings(uint64_t digest, const struct model_settings *settings) {
    const struct routing *routing = &settings->routing;
    const size_t numbers[] = {settings->heads,
                              settings->attention[CACHE_WINDOW].window,
                              float_to_bits(settings->norm_epsilon),
                              float_to_bits(settings->attention_scale),
                              settings->alibi,
                              routing->used,
                              routing->groups,
                              routing->groups_used,
                              routing->gating,
                              routing->normalize,
                              float_to_bits(routing->scale)};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        digest = mix_number(digest, numbers[i]);
    for (size_t layer = 0; layer < settings->layers; layer++)
        digest = mix_number(digest, settings->layer[layer].mixer);
    return digest;
}

bool model_identity(const quern_model *model, const struct rope ropes[CACHE_KINDS],
                    uint64_t *identity, quern_error *error) {
    struct identity_job job = {.model = model};
    if (!pool_try(model->pool, add_tensor, &job, model->tensor_count, error))
        return false;
    *identity = mix_settings(atomic_load(&job.sum), &model->settings);
    /* One position's rotation stands for all of RoPE's settings. */
    for (int kind = 0; kind < CACHE_KINDS; kind++) {
        float rotation[2 * MAX_HEAD_SIZE];
        rope_rotation(&ropes[kind], 1, rotation);
        *identity = mix_floats(*identity, rotation, 4 * ropes[kind].pairs);
    }
    return true;
}
