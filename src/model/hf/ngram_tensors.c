#include "model/hf/ngram_tensors.h"

#include "base/bytes.h"
#include "base/memory.h"

static bool read_joined(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error) {
    for (const struct tensor *const *part = (const struct tensor *const *)tensor->source; count;
         part++) {
        size_t skipped = min_size(first, (*part)->shape[1]);
        size_t run = min_size(count, (*part)->shape[1] - skipped);
        if (run && !(*part)->read(*part, skipped, run, rows, error))
            return false;
        first -= skipped;
        count -= run;
        rows += run * tensor_row_bytes(tensor);
    }
    return true;
}

/* The tensor of a layer that has this name within it, which then counts as used; or NULL. */
static const struct tensor *take(const struct stored_names *names, const char *own, size_t spelling,
                                 size_t layer, size_t shard) {
    char name[STORED_NAME_SIZE];
    const struct tensor_spec spec = {.role = ROLE_NGRAM_KEY, .hf_name = own};
    return names_spell(names, &spec, spelling, layer, shard, name) ? names_take(names, name, "")
                                                                   : NULL;
}

static bool check_constants(const struct checkpoint *checkpoint, const struct stored_names *names,
                            const struct layer_config *layer, const char *name, const char *key,
                            size_t count, quern_error *error) {
    const struct tensor *stored = take(names, name, 0, layer->index, 0);
    if (!stored)
        return true;
    const struct meta_entry *derived = checkpoint_setting(checkpoint, key);
    uint8_t *bytes = mem_alloc(count, sizeof(int64_t), error);
    bool agree = tensor_bytes(stored) == count * sizeof(int64_t);
    bool ok = bytes && (!agree || stored->read(stored, 0, tensor_rows(stored), bytes, error));
    for (size_t i = 0; ok && agree && i < count; i++)
        agree = (int64_t)load_le64(bytes + 8 * i) ==
                meta_entry_int(derived, (layer->ngram_reader - 1) * count + i);
    free(bytes);
    return ok && (agree ||
                  FAIL(error, "the tensor %.200s is not what config.json makes it", stored->name));
}

/* Adds a layer's table, or its shards, to `parts`. Returns how many. */
static size_t take_parts(const struct stored_names *names, const char *own, size_t layer,
                         const struct tensor **parts) {
    bool has_shards = strchr(own, '#');
    size_t count = 0;
    while ((has_shards || !count) && (parts[count] = take(names, own, 0, layer, count)))
        count++;
    return count ? count : (parts[0] = take(names, own, 1, layer, 0)) != NULL;
}

/* Shards in FP8 have one scale for all. */
static bool take_scale(struct checkpoint *checkpoint, const struct stored_names *names,
                       size_t layer, struct tensor *table, quern_error *error) {
    const struct tensor *stored =
        take(names, "ple.ple_embedding.ngram_embedding.weight_scale", 0, layer, 0);
    if (!stored)
        return table->type->id != TYPE_F8_E4M3 || table->scales ||
               FAIL(error, "the tensor %.200s lacks its scale", table->name);
    if (table->scales || !tensor_is_readable(stored) || tensor_values(stored) != 1)
        return FAIL(error, "the tensor %.200s should be one number, for one table", stored->name);
    float *scale = checkpoint_alloc(checkpoint, sizeof *scale, error);
    table->scales = scale;
    table->scale_count = 1;
    return scale && tensor_read_floats(stored, 0, 1, scale, error);
}

bool hf_join_ngram_table(struct checkpoint *checkpoint, const struct stored_names *names,
                         const struct model_config *config, struct tensor *table,
                         quern_error *error) {
    const char *own = family_tensor(config->family, ROLE_NGRAM_TABLE)->hf_name;
    const struct tensor **parts = (const struct tensor **)checkpoint_alloc(
        checkpoint, (names->store->tensor_count + 1) * sizeof(struct tensor *), error);
    size_t count = 0;
    for (const struct layer_config *layer = config->layers;
         parts && layer < config->layers + config->layer_count; layer++) {
        if (!layer->ngram_reader)
            continue;
        size_t end = count + take_parts(names, own, layer->index, parts + count);
        if (end == count)
            return FAIL(error, "layer %zu lacks its table of n-gram embeddings", layer->index);
        if (!count) {
            *table = **parts;
            table->shape[1] = 0;
        }
        for (; count < end; table->shape[1] += parts[count++]->shape[1])
            if (!tensor_is_readable(parts[count]) || parts[count]->type != table->type ||
                parts[count]->rank != 2 || parts[count]->shape[0] != table->shape[0] ||
                (count && parts[count]->scales))
                return FAIL(error, "the tensor %.200s is not a table like the first",
                            parts[count]->name);
        if (!take_scale(checkpoint, names, layer->index, table, error) ||
            !check_constants(checkpoint, names, layer, "ple.ple_embedding.layer_multipliers",
                             "ple.layer_multipliers", config->ngrams.size, error) ||
            !check_constants(checkpoint, names, layer, "ple.ple_embedding.ngram_heads_vocab_sizes",
                             "ple.head_vocab_sizes", config->ngrams.heads, error))
            return false;
        /* These follow from the sizes. */
        take(names, "ple.ple_embedding.ngram_heads_offsets", 0, layer->index, 0);
    }
    table->read = read_joined;
    table->source = (const void *)parts;
    return parts != NULL;
}
