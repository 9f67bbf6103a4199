#include "model/identity.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <math.h>
#include <stdatomic.h>
#include <xxhash.h>

#define SAMPLE_SPACING_BYTES 8000000
#define READ_BYTES ((size_t)256 << 10)

/* Tensors' digests are seeded by name and added, so neither the order of loading nor the sharing
 * among threads matters. */
struct identity_job {
    const quern_model *model;
    const struct device_weights *device;
    _Atomic uint64_t sum;
};

uint64_t mix_number(uint64_t digest, uint64_t number) {
    uint8_t bytes[8];
    store_le64(bytes, number);
    return XXH3_64bits_withSeed(bytes, sizeof bytes, digest);
}

static uint64_t mix_floats(uint64_t digest, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        digest = mix_number(digest, float_to_bits(values[i]));
    return digest;
}

static uint64_t name_digest(const struct model_config *config, const struct model_tensor *tensor) {
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(family_tensor(config->family, tensor->stored_role), tensor->layer, name);
    return mix_number(XXH3_64bits(name, strlen(name)),
                      2 * tensor->first_output + (tensor->use == USE_BIAS));
}

static bool add_tensor(void *argument, size_t index, int thread, quern_error *error) {
    (void)thread;
    struct identity_job *job = argument;
    const struct device_weights *device = job->device;
    const struct model_tensor *tensor = &device->tensors[index];
    if (tensor->is_copy)
        return true;
    const struct weights *weights = weights_for(device, tensor->layer, tensor->role);
    uint64_t digest = name_digest(&job->model->config, tensor);
    if (tensor->use != USE_MATRIX) {
        const struct rows *rows =
            (tensor->use == USE_BIAS ? weights->bias : weights->vector)[tensor->role];
        for (size_t row = 0; row < tensor->rows; row++)
            digest = mix_floats(digest, device->backend->rows_read(rows, row), tensor->columns);
    } else {
        size_t row_bytes = type_bytes(tensor->type, tensor->columns);
        size_t band = weights->in_file[tensor->role] ? divide_up(READ_BYTES, row_bytes) : 1;
        uint8_t *blocks = mem_alloc(band, row_bytes, error);
        bool ok = blocks != NULL;
        digest = mix_number(digest, tensor->type->id + weights->extras[tensor->role]);
        for (size_t row = 0; ok && row < tensor->rows; row++) {
            if (row % band == 0)
                ok =
                    weights_read_rows(device, weights, tensor->role, row,
                                      min_size(band, tensor->rows - row), row_bytes, blocks, error);
            digest = XXH3_64bits_withSeed(blocks + row % band * row_bytes, row_bytes, digest);
        }
        free(blocks);
        if (!ok)
            return false;
    }
    atomic_fetch_add(&job->sum, digest);
    return true;
}

#define TABLE_TASK_ROWS ((size_t)4096)

static bool add_table_rows(void *argument, size_t task, int thread, quern_error *error) {
    (void)thread;
    struct identity_job *job = argument;
    const struct tensor *table = job->model->ngram_table.tensor;
    size_t first = task * TABLE_TASK_ROWS,
           count = min_size(TABLE_TASK_ROWS, table->shape[1] - first);
    uint8_t *rows = mem_alloc(count, tensor_row_bytes(table), error);
    bool ok = rows && table->read(table, first, count, rows, error);
    uint64_t seed =
        mix_number(mix_number(task, table->type->id), float_to_bits(tensor_scale(table, first)));
    if (ok)
        atomic_fetch_add(&job->sum,
                         XXH3_64bits_withSeed(rows, count * tensor_row_bytes(table), seed));
    free(rows);
    return ok;
}

bool weights_digest(const quern_model *model, const struct device_weights *weights,
                    uint64_t *digest, quern_error *error) {
    struct identity_job job = {.model = model, .device = weights, .sum = 0};
    /* A paged model has room for only a few strips, which many threads would take from each other.
     */
    bool is_serial = model->paging.has_strips;
    bool ok = is_serial || pool_try(model->pool, add_tensor, &job, weights->tensor_count, error);
    for (size_t i = 0; ok && is_serial && i < weights->tensor_count; i++)
        ok = add_tensor(&job, i, 0, error);
    /* Every rank has the n-gram table, and the first counts it. */
    const struct tensor *table = model->ngram_table.tensor;
    if (ok && table && model->placement.embedder != ELSEWHERE &&
        weights == &model->weights[model->placement.embedder])
        ok = pool_try(model->pool, add_table_rows, &job,
                      divide_up(table->shape[1], TABLE_TASK_ROWS), error);
    *digest = atomic_load(&job.sum);
    return ok;
}

uint64_t weights_stamp(const quern_model *model) {
    const struct checkpoint *checkpoint = model->paging.is_paged
                                              ? model->weights[HOST].paging.checkpoint
                                              : model->ngram_table.checkpoint;
    if (!checkpoint || !checkpoint->storage->stamp || model->ranks)
        return 0;
    uint64_t stamp = mix_text(checkpoint->storage->stamp, QUERN_VERSION);
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        stamp = mix_number(mix_text(stamp, tensor->name), tensor->type->id + extras_digest(tensor));
    }
    return stamp;
}

struct config_field {
    size_t offset, size;
};

#define FIELD(type, name)                                                                          \
    { offsetof(struct type, name), sizeof((struct type *)0)->name }
#define MODEL(name) FIELD(model_config, name)
#define ROPE(name) FIELD(rope_config, name)
#define LAYER(name) FIELD(layer_config, name)
/* NOLINTBEGIN(bugprone-macro-parentheses): these are the names of members. */
#define CACHE(name)                                                                                \
    LAYER(name.heads), LAYER(name.kv_heads), LAYER(name.key_size), LAYER(name.value_size),         \
        LAYER(name.window), LAYER(name.ratio), LAYER(name.max_dense), LAYER(name.latent),          \
        LAYER(name.shares_kv), LAYER(name.recurrent_floats)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A field is hashed with its place in its list, and not at all while it is 0. So add a new one at
 * the end, with 0 for what earlier releases did, and their saved states still match. */
/* clang-format off */
static const struct config_field model_fields[] = {
    MODEL(layer_count), MODEL(width), MODEL(vocabulary), MODEL(norm), MODEL(norm_epsilon),
    MODEL(embedding_scale), MODEL(logit_cap), MODEL(layer_input), MODEL(alibi), MODEL(is_encoder),
    MODEL(pooler_activation), MODEL(token_types), MODEL(pooled), MODEL(labels), MODEL(logit_scale),
    MODEL(streams.count), MODEL(streams.rank), MODEL(streams.sinkhorn_rounds),
    MODEL(streams.epsilon), MODEL(streams.lags), MODEL(ngrams.size), MODEL(ngrams.heads),
    MODEL(ngrams.head_size), MODEL(ngrams.rows), MODEL(ngrams.conv_size), MODEL(ngrams.filler),
    MODEL(ngrams.digest), MODEL(result_epsilon), MODEL(normalizes_embedding),
    MODEL(dense_width), MODEL(ngrams.mapped_tokens)};
static const struct config_field rope_fields[] = {
    ROPE(scaling), ROPE(size), ROPE(original_context), ROPE(base), ROPE(factor), ROPE(beta_fast),
    ROPE(beta_slow), ROPE(attention_factor), ROPE(yarn_magnitude), ROPE(exact_ramp),
    ROPE(adjacent_pairs)};
static const struct config_field layer_fields[] = {
    LAYER(topology), LAYER(residual_scale), LAYER(state.heads), LAYER(state.kv_heads),
    LAYER(state.key_size), LAYER(state.value_size), LAYER(state.window), LAYER(state.shares_kv),
    LAYER(state.recurrent_floats), LAYER(attention.rope), LAYER(attention.scale),
    LAYER(attention.gated), LAYER(attention.normalize_values), LAYER(delta.key_heads),
    LAYER(delta.value_heads), LAYER(delta.head_size), LAYER(delta.conv_size),
    LAYER(activation.gate), LAYER(activation.up), LAYER(activation.limit), LAYER(ffn_width),
    LAYER(moe.routing.experts), LAYER(moe.routing.used), LAYER(moe.routing.groups),
    LAYER(moe.routing.groups_used), LAYER(moe.routing.gating), LAYER(moe.routing.normalize),
    LAYER(moe.routing.scale), LAYER(moe.expert_width), LAYER(moe.shared_width),
    LAYER(state.ratio), LAYER(state.max_dense), LAYER(state.latent), LAYER(attention.score_cap),
    LAYER(attention.value_scale), LAYER(attention.normalize_heads), LAYER(attention.chunked),
    LAYER(attention.temperature.length), LAYER(attention.temperature.offset),
    LAYER(attention.temperature.scale), LAYER(latent.query_rank), LAYER(latent.key_size),
    LAYER(latent.value_size), LAYER(latent.output_groups), LAYER(latent.epsilon),
    LAYER(latent.groups_overlap), LAYER(indexer.top), LAYER(indexer.top_blocks),
    LAYER(indexer.block_size), LAYER(indexer.within_blocks), LAYER(indexer.has_layer_norm),
    LAYER(indexer.keys_from_entries), LAYER(min_log_decay), LAYER(sigmoid_gates), LAYER(ssm.heads),
    LAYER(ssm.head_size), LAYER(ssm.groups), LAYER(ssm.state_size), LAYER(ssm.conv_size),
    LAYER(conv_size), LAYER(ngram_reader), LAYER(moe.latent_width),
    LAYER(moe.activation.gate), LAYER(moe.activation.up), LAYER(moe.activation.limit),
    LAYER(moe.is_hashed), LAYER(moe.weighs_inputs), CACHE(compressed), CACHE(index_keys),
    LAYER(delta.is_grouped), LAYER(attention.norms_by_head), LAYER(moe.routing.groups_by_best)};
static const struct config_field image_rope_fields[] = {
    ROPE(sections[0]), ROPE(sections[1]), ROPE(sections[2]), ROPE(interleaves_sections)};
/* clang-format on */

static uint64_t mix_fields(uint64_t digest, const void *object, const struct config_field *fields,
                           size_t count) {
    for (size_t i = 0; i < count; i++) {
        union {
            uint8_t byte;
            uint32_t word;
            uint64_t wide;
        } bits = {.wide = 0};
        size_t size = fields[i].size;
        memcpy(&bits, (const char *)object + fields[i].offset, size);
        if (bits.wide)
            digest = mix_number(mix_number(digest, i), size == 1   ? bits.byte
                                                       : size == 4 ? bits.word
                                                                   : bits.wide);
    }
    return mix_number(digest, UINT64_MAX);
}

uint64_t mix_text(uint64_t digest, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), digest);
}

uint64_t config_hash(const struct model_config *config) {
    uint64_t digest =
        mix_fields(mix_text(0, config->family->name), config, model_fields, COUNT_OF(model_fields));
    for (enum rope_kind kind = 0; kind < NO_ROPE; kind++)
        digest = mix_fields(digest, &config->ropes[kind], rope_fields, COUNT_OF(rope_fields));
    for (size_t i = 0; i < config->layer_count; i++) {
        const struct layer_config *layer = &config->layers[i];
        digest = mix_text(digest, layer->mixer ? layer->mixer->name : "");
        digest = mix_text(digest, layer->ffn ? layer->ffn->name : "");
        digest = mix_fields(digest, layer, layer_fields, COUNT_OF(layer_fields));
    }
    return digest;
}

uint64_t image_config_hash(const struct model_config *config) {
    uint64_t digest = 0;
    for (enum rope_kind kind = 0; kind < NO_ROPE; kind++)
        digest = mix_fields(digest, &config->ropes[kind], image_rope_fields,
                            COUNT_OF(image_rope_fields));
    for (size_t i = 0; i < config->layer_count; i++)
        digest = mix_number(digest, config->layers[i].attention.unmasks_images);
    return digest;
}

/* One position's angles show which of LongRoPE's divisors the context has chosen. */
static uint64_t mix_ropes(uint64_t digest, const struct rope ropes[ROPES]) {
    for (enum rope_kind kind = 0; kind < ROPES; kind++) {
        float row[2 * MAX_HEAD_SIZE];
        rope_cos_sin(&ropes[kind], (const size_t[]){1, 1, 1}, row);
        digest = mix_floats(digest, row, 4 * ropes[kind].pairs);
    }
    return digest;
}

uint64_t model_identity(const struct model_config *config, const struct rope ropes[ROPES],
                        uint64_t digest) {
    return mix_ropes(mix_number(digest, config_hash(config)), ropes);
}

uint64_t model_identity_v1(const struct model_config *config, const struct rope ropes[ROPES],
                           uint64_t digest) {
    const struct routing *routing = &config->layers[0].moe.routing;
    float scale = 0;
    for (size_t i = 0; i < config->layer_count; i++)
        scale = fmaxf(scale, config->layers[i].attention.scale);
    const size_t numbers[] = {config->heads,
                              config->sliding_window,
                              float_to_bits(config->norm_epsilon),
                              float_to_bits(scale),
                              config->alibi,
                              routing->used,
                              routing->groups,
                              routing->groups_used,
                              routing->gating,
                              routing->normalize,
                              float_to_bits(routing->scale)};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        digest = mix_number(digest, numbers[i]);
    for (size_t i = 0; i < config->layer_count; i++) {
        const struct layer_state *state = &config->layers[i].state;
        digest = mix_number(digest, state->recurrent_floats ? 2 : state->window > 0);
    }
    return mix_ropes(digest, ropes);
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
    *digest = mix_number(mix_number(*digest, tensor->type->id + extras_digest(tensor)),
                         tensor_rows(tensor));
    return ok;
}

bool blueprint_fingerprint(const struct blueprint *blueprint, uint64_t *fingerprint,
                           quern_error *error) {
    const struct model_config *config = &blueprint->config;
    const struct model_tensors *tensors = &blueprint->tensors;
    *fingerprint = config_hash(config);
    for (size_t i = 0; i < tensors->count; i++) {
        *fingerprint = mix_number(*fingerprint, name_digest(config, &tensors->uses[i]));
        if (!mix_samples(fingerprint, tensors->sources[i], error))
            return false;
    }
    return !tensors->ngram_table || mix_samples(fingerprint, tensors->ngram_table, error);
}
