#include "model/residual/ngram_table.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <xxhash.h>

#define LAYERS_KEY "ple.layers"
#define MULTIPLIERS_KEY "ple.layer_multipliers"
#define OFFSETS_KEY "ple.head_offsets"
#define SIZES_KEY "ple.head_vocab_sizes"
#define TOKEN_MAP_KEY "engram.token_map"

/* Checks a list, and adds it to the digest. NULL after a failure. */
static const struct meta_entry *read_list(struct key_reader *reader, struct ngram_config *ngrams,
                                          const char *name, size_t count, int64_t min,
                                          int64_t max) {
    const struct meta_entry *entry = key_find(reader, name);
    key_check(reader, entry && entry->is_array && entry->count >= count, "is missing or too short");
    for (size_t i = 0; reader->ok && i < count; i++) {
        uint8_t bytes[8];
        store_le64(bytes, key_element(reader, entry, i, min, max));
        ngrams->digest = XXH3_64bits_withSeed(bytes, sizeof bytes, ngrams->digest);
    }
    return reader->ok ? entry : NULL;
}

/* What stands for a token before the start: the end of a text, or else a padding token. */
static void read_filler(struct key_reader *reader, struct ngram_config *ngrams) {
    const struct meta_entry *map = key_find(reader, TOKEN_MAP_KEY);
    if (!map) {
        ngrams->filler = key_size(reader, "ple.eos_token_id", KEY_REQUIRED, 0, INT32_MAX);
        return;
    }
    ngrams->mapped_tokens = map->count;
    read_list(reader, ngrams, TOKEN_MAP_KEY, map->count, 0, INT32_MAX);
    ngrams->filler =
        key_size(reader, "engram.pad_token_id", KEY_REQUIRED, 0, (int64_t)map->count - 1);
}

void ngrams_configure(struct key_reader *reader, struct model_config *config) {
    struct ngram_config *ngrams = &config->ngrams;
    const struct meta_entry *layers = key_find(reader, LAYERS_KEY);
    if (!layers || !layers->count)
        return;
    read_list(reader, ngrams, LAYERS_KEY, layers->count, 0, (int64_t)config->layer_count - 1);
    ngrams->size = key_size(reader, "ple.ngram_size", KEY_REQUIRED, 2, MAX_NGRAM);
    ngrams->heads =
        (ngrams->size - 1) * key_size(reader, "ple.heads_per_ngram", KEY_REQUIRED, 1, MAX_HEADS);
    ngrams->head_size =
        key_size(reader, "embedding_length_per_layer_input", KEY_REQUIRED, 1, MAX_HEAD_SIZE);
    if (family_tensor(config->family, ROLE_NGRAM_CONV))
        ngrams->conv_size = key_size(reader, "ple.conv_kernel", KEY_REQUIRED, 2, MAX_TAPS);
    read_filler(reader, ngrams);
    size_t heads = layers->count * ngrams->heads;
    read_list(reader, ngrams, MULTIPLIERS_KEY, layers->count * ngrams->size, 0, INT64_MAX - 1);
    const struct meta_entry *offsets = read_list(reader, ngrams, OFFSETS_KEY, heads, 0, UINT32_MAX);
    const struct meta_entry *sizes = read_list(reader, ngrams, SIZES_KEY, heads, 1, UINT32_MAX);
    for (size_t i = 0; reader->ok && i < heads; i++)
        ngrams->rows =
            max_size(ngrams->rows, (size_t)(meta_entry_int(offsets, i) + meta_entry_int(sizes, i)));
}

void use_ngrams(struct key_reader *reader, const struct model_config *config,
                struct layer_config *layer) {
    const struct meta_entry *layers = key_find(reader, LAYERS_KEY);
    for (size_t i = 0; config->ngrams.size && reader->ok && i < layers->count; i++)
        if (meta_entry_int(layers, i) == (int64_t)layer->index)
            layer->ngram_reader = i + 1;
    if (layer->ngram_reader)
        layer->state.recurrent_floats += ngram_conv_floats(config);
}

void ngram_table_open(struct ngram_table *table, const struct checkpoint *checkpoint,
                      const struct tensor *tensor, struct pool *pool) {
    store_watch(checkpoint->storage);
    *table = (struct ngram_table){.checkpoint = checkpoint_keep(checkpoint),
                                  .tensor = tensor,
                                  .multipliers = checkpoint_setting(checkpoint, MULTIPLIERS_KEY),
                                  .offsets = checkpoint_setting(checkpoint, OFFSETS_KEY),
                                  .sizes = checkpoint_setting(checkpoint, SIZES_KEY),
                                  .token_map = checkpoint_setting(checkpoint, TOKEN_MAP_KEY),
                                  .pool = pool};
}

void ngram_table_close(struct ngram_table *table) {
    checkpoint_free(table->checkpoint);
}

struct lookup_job {
    const struct ngram_table *table;
    const struct ngram_config *config;
    size_t reader;
    const struct batch *batch;
    float *values;
};

/* The hash of the `length` tokens that end at a row. With no map, the end of a text hides what is
 * before it. */
static uint64_t hash_ngram(const struct lookup_job *job, size_t row, size_t length) {
    const struct meta_entry *map = job->table->token_map;
    uint64_t hash = 0;
    bool is_hidden = false;
    for (size_t back = 0; back < length; back++) {
        size_t token =
            (size_t)job->batch->ids[back ? LOOKUP_EARLIER + back - 1 : LOOKUP_TOKEN][row];
        is_hidden |= token >= (map ? map->count : INT32_MAX) ||
                     (!map && back && token == job->config->filler);
        token = is_hidden ? job->config->filler : token;
        hash ^= (map ? (uint64_t)meta_entry_int(map, token) : token) *
                (uint64_t)meta_entry_int(job->table->multipliers,
                                         job->reader * job->config->size + back);
    }
    return hash;
}

/* A task for each row keeps many reads on their way at once. */
static bool read_row(void *argument, size_t task, int thread, quern_error *error) {
    (void)thread;
    const struct lookup_job *job = argument;
    const struct ngram_config *config = job->config;
    size_t head = task % config->heads, own = job->reader * config->heads + head;
    uint64_t hash =
        hash_ngram(job, task / config->heads, 2 + head / (config->heads / (config->size - 1)));
    uint64_t row = (uint64_t)meta_entry_int(job->table->offsets, own) +
                   hash % (uint64_t)meta_entry_int(job->table->sizes, own);
    return tensor_read_floats(job->table->tensor, row, 1, job->values + task * config->head_size,
                              error);
}

bool ngram_table_read(const struct ngram_table *table, const struct ngram_config *config,
                      const struct layer_config *layer, const struct batch *batch, float *values,
                      quern_error *error) {
    struct lookup_job job = {table, config, layer->ngram_reader - 1, batch, values};
    return pool_try(table->pool, read_row, &job, batch->count * config->heads, error) ||
           FAIL_IN(error, "cannot read the n-gram table");
}
