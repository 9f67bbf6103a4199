#include "model/identity.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <stdatomic.h>
#include <xxhash.h>

#define SAMPLE_SPACING_BYTES 8000000

/* Tensors' digests are seeded by name and added, so neither the order of loading nor the sharing
 * among threads matters. */
struct identity_job {
    const quern_model *model;
    const struct part *part;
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

static uint64_t name_digest(const struct model_config *settings,
                            const struct model_tensor *tensor) {
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(family_tensor(settings->family, tensor->stored_role), tensor->layer, name);
    return mix_number(XXH3_64bits(name, strlen(name)),
                      2 * tensor->first_output + (tensor->use == USE_BIAS));
}

static bool add_tensor(void *argument, size_t index, int thread, quern_error *error) {
    (void)thread;
    struct identity_job *job = argument;
    const struct part *part = job->part;
    const struct model_tensor *tensor = &part->tensors[index];
    if (tensor->is_copy)
        return true;
    const struct weights *weights = part_weights(part, tensor->layer, tensor->role);
    uint64_t digest = name_digest(&job->model->settings, tensor);
    if (tensor->use != USE_MATRIX) {
        const struct rows *rows =
            (tensor->use == USE_BIAS ? weights->bias : weights->vector)[tensor->role];
        for (size_t row = 0; row < tensor->rows; row++)
            digest = mix_floats(digest, part->backend->rows_read(rows, row), tensor->columns);
    } else {
        size_t row_bytes = type_bytes(tensor->type, tensor->columns);
        uint8_t *blocks = mem_alloc(row_bytes, 1, error);
        if (!blocks)
            return false;
        digest = mix_number(digest, tensor->type->id);
        for (size_t row = 0; row < tensor->rows; row++) {
            part->backend->matrix_read(weights->matrix[tensor->role], row, blocks);
            digest = XXH3_64bits_withSeed(blocks, row_bytes, digest);
        }
        free(blocks);
    }
    atomic_fetch_add(&job->sum, digest);
    return true;
}

static uint64_t mix_settings(uint64_t digest, const struct model_config *settings) {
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

bool part_digest(const quern_model *model, const struct part *part, uint64_t *digest,
                 quern_error *error) {
    struct identity_job job = {model, part, .sum = 0};
    bool ok = pool_try(model->pool, add_tensor, &job, part->tensor_count, error);
    *digest = atomic_load(&job.sum);
    return ok;
}

uint64_t model_identity_v1(const quern_model *model, const struct rope ropes[CACHE_KINDS],
                           uint64_t digests) {
    uint64_t identity = mix_settings(digests, &model->settings);
    /* One position's rotation stands for all of RoPE's settings. */
    for (int kind = 0; kind < CACHE_KINDS; kind++) {
        float rotation[2 * MAX_HEAD_SIZE];
        rope_rotation(&ropes[kind], 1, rotation);
        identity = mix_floats(identity, rotation, 4 * ropes[kind].pairs);
    }
    return identity;
}

/* What version 1's identity leaves out of the settings that change a token's logits. */
static uint64_t mix_other_settings(uint64_t digest, const struct model_config *settings) {
    const char *family = settings->family->name;
    const size_t numbers[] = {settings->layers,
                              settings->width,
                              settings->vocabulary,
                              settings->layer_norm,
                              float_to_bits(settings->embedding_scale),
                              float_to_bits(settings->logit_cap),
                              settings->ffn_activation,
                              settings->up_activation,
                              float_to_bits(settings->activation_limit),
                              settings->layer_input,
                              settings->attention[CACHE_FULL].kv_heads,
                              settings->attention[CACHE_FULL].head_size,
                              settings->attention[CACHE_WINDOW].kv_heads,
                              settings->attention[CACHE_WINDOW].head_size,
                              settings->gated_attention,
                              settings->normalize_values,
                              settings->rope.size,
                              settings->window_rope.size,
                              settings->delta.key_heads,
                              settings->delta.value_heads,
                              settings->delta.head_size,
                              settings->delta.conv_size,
                              settings->routing.experts,
                              settings->expert_ffn,
                              settings->is_encoder};
    digest = XXH3_64bits_withSeed(family, strlen(family), digest);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        digest = mix_number(digest, numbers[i]);
    for (size_t i = 0; i < settings->layers; i++)
        digest = mix_number(mix_number(digest, settings->layer[i].ffn),
                            settings->layer[i].borrows_cache);
    return digest;
}

uint64_t model_identity(const quern_model *model, uint64_t identity_v1) {
    return mix_other_settings(identity_v1, &model->settings);
}

static uint64_t mix_rope(uint64_t digest, const struct rope_settings *rope) {
    const float numbers[] = {(float)rope->scaling,
                             (float)rope->original_context,
                             rope->base,
                             rope->factor,
                             rope->beta_fast,
                             rope->beta_slow,
                             rope->attention_factor,
                             rope->yarn_magnitude,
                             rope->exact_ramp};
    return mix_floats(digest, numbers, COUNT_OF(numbers));
}

/* Evenly spaced rows: enough to meet a fine-tune of one expert, or a hole in a download. */
static bool mix_samples(uint64_t *digest, const struct tensor *tensor, quern_error *error) {
    uint8_t *row = mem_alloc(tensor_row_bytes(tensor), 1, error);
    size_t gaps = max_size(tensor->shape[2] - 1, 2 + tensor_bytes(tensor) / SAMPLE_SPACING_BYTES);
    bool ok = row != NULL;
    for (size_t i = 0; ok && i <= gaps; i++)
        if ((ok = tensor->read(tensor, (tensor_rows(tensor) - 1) * i / gaps, 1, row, error)))
            *digest = XXH3_64bits_withSeed(row, tensor_row_bytes(tensor), *digest);
    free(row);
    *digest = mix_number(mix_number(*digest, tensor->type->id), tensor_rows(tensor));
    return ok;
}

bool blueprint_fingerprint(const struct blueprint *blueprint, uint64_t *fingerprint,
                           quern_error *error) {
    const struct model_config *settings = &blueprint->settings;
    const struct model_tensors *tensors = &blueprint->tensors;
    *fingerprint = mix_other_settings(mix_settings(0, settings), settings);
    *fingerprint = mix_rope(mix_rope(*fingerprint, &settings->rope), &settings->window_rope);
    *fingerprint = mix_number(*fingerprint, settings->pooler_activation);
    for (size_t i = 0; i < tensors->count; i++) {
        *fingerprint = mix_number(*fingerprint, name_digest(settings, &tensors->uses[i]));
        if (!mix_samples(fingerprint, tensors->sources[i], error))
            return false;
    }
    return true;
}
