/* Prepares queries, keys and values, and stores the last two in the KV cache. */
#include "backend/cpu/attention/job.h"

/* Tokens whose keys one task stores: a cache line of each F16 channel. */
#define STORE_TOKENS ((size_t)32)
#define PREFETCH_ROWS ((size_t)4)

/* A head is too short a part of its row for the processor to see what comes next. */
static void prefetch_head(const float *head, size_t size) {
    for (size_t i = 0; i < size; i += 16)
        __builtin_prefetch(head + i);
}

/* Copies a query or a key, with its norm, RoPE and balance. */
static void prepare_head(const struct attention_job *job, const float *head, size_t row,
                         size_t kv_head, enum balance_row side, float *out) {
    const struct attention *attention = job->attention;
    bool is_key = side == BALANCE_KEYS;
    const struct rows *rope_cos_sin =
        is_key && attention->key_cos_sin ? attention->key_cos_sin : attention->rope_cos_sin;
    size_t normed = job->latent_size ? job->latent_size : job->key_size;
    apply_norm(job->kernels, is_key ? attention->key_norm : attention->query_norm, head, normed,
               out);
    if (job->latent_size)
        memcpy(out + normed, head + normed, job->key_size * sizeof *out);
    if (rope_cos_sin)
        job->kernels->rotate(out + attention->rope_column, row_at(rope_cos_sin, row),
                             rope_cos_sin->width / 2, attention->adjacent_pairs);
    if (attention->balance && kv_is_integer(job->cache->keys.type))
        job->kernels->finish(
            &(struct epilogue){.sums = row_at(attention->balance, side) + kv_head * job->key_size,
                               .out = out,
                               .rows = 1,
                               .width = job->key_size,
                               .combine = COMBINE_MULTIPLY});
}

/* Overwrites `values`. */
static void store_head(const struct attention_job *job, enum kv_part part, float *values,
                       uint8_t *head, size_t slot) {
    const struct kv_plane *plane = part == KV_KEY ? &job->cache->keys : &job->cache->values;
    _Alignas(64) uint8_t bytes[MAX_HEAD_SIZE * sizeof(float)];
    if (!plane->channels)
        return;
    if (kv_is_integer(plane->type))
        kv_encode(plane->type, part, values, plane->channels, bytes);
    else if (plane->type == KV_F16)
        job->kernels->to_f16(values, plane->channels, bytes);
    else
        type_encode(type_by_id(TYPE_F32), values, NULL, plane->channels, bytes);
    kv_plane_store(plane, head, slot, bytes);
}

static void store_task(void *argument, size_t task, int thread) {
    const struct attention_job *job = argument;
    const struct attention *attention = job->attention;
    const struct batch *batch = job->cpu->batch;
    size_t tasks_for_head = divide_up(batch->count, STORE_TOKENS), kv_head = task / tasks_for_head;
    size_t first = task % tasks_for_head * STORE_TOKENS;
    size_t key_column = kv_head * job->key_size, value_column = kv_head * job->value_size;
    float *prepared = thread_scratch(job->cpu, thread);
    const struct segment *segment = batch->segments;
    for (size_t row = first; row < min_size(first + STORE_TOKENS, batch->count); row++) {
        while (row >= segment->first_row + segment->count)
            segment++;
        size_t ahead = min_size(row + PREFETCH_ROWS, batch->count - 1);
        size_t position = segment->position + row - segment->first_row;
        size_t entry = kv_entries(&job->cache->layout, position), slot = entry % PAGE_POSITIONS;
        if (kv_entries(&job->cache->layout, position + 1) == entry)
            continue;
        uint8_t *head = head_at(job, segment, entry, kv_head);
        prefetch_head(row_at(attention->keys, ahead) + key_column, job->key_size);
        prepare_head(job, row_at(attention->keys, row) + key_column, row, kv_head, BALANCE_KEYS,
                     prepared);
        store_head(job, KV_KEY, prepared + job->latent_size, head, slot);
        if (job->latent_size)
            store_head(job, KV_LATENT, prepared, head, slot);
        if (job->latent_size || !job->value_size)
            continue;
        prefetch_head(row_at(attention->values, ahead) + value_column, job->value_size);
        const float *value = row_at(attention->values, row) + value_column;
        if (attention->normalize_values)
            job->kernels->rms_norm(value, NULL, job->value_size, attention->key_norm.epsilon,
                                   prepared);
        else
            memcpy(prepared, value, job->value_size * sizeof *value);
        store_head(job, KV_VALUE, prepared, head, slot);
    }
}

void store_keys_and_values(const struct attention_job *job) {
    pool_run(job->cpu->pool, store_task, (void *)job,
             job->cache->layout.kv_heads * divide_up(job->cpu->batch->count, STORE_TOKENS));
}

/* Overwrites `values`. */
static void encode_part(const struct attention_job *job, const struct kv_plane *plane,
                        float *values, void *query) {
    if (kv_is_integer(plane->type))
        encode_query(job->kernels, plane->type, values, plane->channels, job->attention->scale,
                     query);
    else
        job->kernels->scale(values, plane->channels, job->attention->scale, query);
}

void prepare_queries(const struct tile_work *work) {
    const struct attention_job *job = work->job;
    size_t count = work->tile.count, distance = PREFETCH_ROWS * job->group;
    float *prepared = work->results;
    for (size_t i = 0; i < min_size(distance, count); i++)
        prefetch_head(raw_query(work, i), job->key_size);
    for (size_t i = 0; i < count; i++) {
        if (i + distance < count)
            prefetch_head(raw_query(work, i + distance), job->key_size);
        float *query = work->queries + i * job->stride;
        prepare_head(job, raw_query(work, i), row_of(work, i), work->kv_head, BALANCE_QUERIES,
                     prepared);
        encode_part(job, &job->cache->keys, prepared + job->latent_size, query);
        if (job->latent_size)
            encode_part(job, &job->cache->values, prepared,
                        query + latent_query_offset(job->cache));
    }
}
