#include "model/quantize/prune_keys.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <stdio.h>

#define KEY_SIZE 256
#define ROTATED_KEY "prism.hadamard.weight_names"

/* One that is missing here makes the layers' settings differ, and so the pruning is refused. */
static const char *const layer_lists[] = {"attention.head_count",
                                          "attention.head_count_kv",
                                          "attention.global_head_count_kv",
                                          "attention.compress_ratios",
                                          "attention.indexer.types",
                                          "attention.recurrent_layers",
                                          "attention.rope_pattern",
                                          "attention.sliding_window_pattern",
                                          "deepstack_mapping",
                                          "expert_feed_forward_length",
                                          "expert_shared_feed_forward_length",
                                          "expert_used_count",
                                          "feed_forward_length",
                                          "kda.gate_lower_bound",
                                          "swiglu_clamp_exp",
                                          "swiglu_clamp_shexp"};
/* Each counts some first blocks. */
static const char *const leading_counts[] = {"block_count", "leading_dense_block_count",
                                             "hash_layer_count"};
/* Each holds layers' numbers. */
static const char *const layer_numbers[] = {
    "attention.kv_source_layers", "attention.indexer.source_layers",
    "attention.indexer.candidate_source_layer", "ple.layers"};

/* NULL unless it holds whole numbers. */
static struct meta_entry *find_integers(struct checkpoint *checkpoint, const char *name) {
    struct meta_entry *entry = (struct meta_entry *)checkpoint_setting(checkpoint, name);
    return entry && entry->type != META_F32 && entry->type != META_F64 &&
                   entry->type != META_BOOL && entry->type != META_STRING &&
                   entry->type != META_ARRAY
               ? entry
               : NULL;
}

/* Keeps the key's type, which holds the number since no number grows. */
static void set_integer(struct meta_entry *entry, size_t index, size_t number) {
    size_t size = meta_type_size(entry->type);
    if (size == 1)
        ((uint8_t *)entry->values)[index] = (uint8_t)number;
    else if (size == 2)
        ((uint16_t *)entry->values)[index] = (uint16_t)number;
    else if (size == 4)
        ((uint32_t *)entry->values)[index] = (uint32_t)number;
    else
        ((uint64_t *)entry->values)[index] = number;
}

static void drop_items(struct meta_entry *list, const struct pruning *pruning) {
    if (!list || !list->is_array)
        return;
    size_t size = meta_type_size(list->type), kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (!pruning_removes(pruning, i))
            memmove((char *)list->values + size * kept++, (char *)list->values + size * i, size);
    list->count = kept;
}

/* For a key that counts the first blocks, or with an `end` those just before that one. */
static void recount(struct meta_entry *entry, const struct pruning *pruning, size_t end) {
    if (!entry || entry->is_array || meta_entry_int(entry, 0) < 0)
        return;
    size_t count = (size_t)meta_entry_int(entry, 0), first = end - min_size(count, end);
    set_integer(entry, 0,
                pruning_kept_before(pruning, first + count) - pruning_kept_before(pruning, first));
}

/* A single number stays even if its layer goes, and is then that of the next. */
static void renumber(struct meta_entry *entry, const struct pruning *pruning) {
    if (!entry)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < entry->count; i++) {
        size_t layer = (size_t)meta_entry_int(entry, i);
        if (!entry->is_array || !pruning_removes(pruning, layer))
            set_integer(entry, kept++, pruning_kept_before(pruning, layer));
    }
    entry->count = kept;
}

static void rename_listed(struct meta_entry *list, const struct pruning *pruning) {
    if (!list || !list->is_array || list->type != META_STRING)
        return;
    struct meta_string *names = list->values;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (pruning_rename(pruning, (char *)names[i].data))
            names[kept++] = (struct meta_string){names[i].data, strlen(names[i].data)};
    list->count = kept;
}

bool prune_keys(struct checkpoint *checkpoint, const struct pruning *pruning,
                const struct model_config *whole, quern_error *error) {
    static const char extras[] = "general.tensor_extra.name";
    if (meta_find(&checkpoint->meta, extras))
        return FAIL(error, "%s lists tensors in a way that is not supported", extras);
    for (size_t i = 0; i < COUNT_OF(layer_lists); i++)
        drop_items((struct meta_entry *)checkpoint_setting(checkpoint, layer_lists[i]), pruning);
    for (size_t i = 0; i < COUNT_OF(leading_counts); i++)
        recount(find_integers(checkpoint, leading_counts[i]), pruning, 0);
    for (size_t i = 0; i < COUNT_OF(layer_numbers); i++)
        renumber(find_integers(checkpoint, layer_numbers[i]), pruning);
    recount(find_integers(checkpoint, "attention.shared_kv_layers"), pruning, whole->layer_count);
    recount(find_integers(checkpoint, "nextn_predict_layers"), pruning,
            whole->layer_count + whole->mtp_layers);
    rename_listed((struct meta_entry *)meta_find(&checkpoint->meta, ROTATED_KEY), pruning);
    return true;
}

static const char *spell_key(const struct checkpoint *checkpoint, const char *name,
                             char key[KEY_SIZE]) {
    const char *architecture = "";
    meta_get_string(&checkpoint->meta, "general.architecture", &architecture, NULL);
    snprintf(key, KEY_SIZE, "%s.%s", architecture, name);
    return key;
}

/* llama.cpp gives chunked attention its RoPE by place, whatever the key says. */
static bool slides(const struct layer_config *layer) {
    return layer->state.window && !layer->attention.chunked;
}

static bool is_recurrent(const struct layer_config *layer) {
    return layer->delta.value_heads;
}

static bool has_indexer(const struct layer_config *layer) {
    return layer->index_keys.kv_heads;
}

static const struct {
    const char *name;
    bool (*marks)(const struct layer_config *layer);
    bool lists_heads; /* it has an item for each MTP block too */
    bool chooses_mixer;
} patterns[] = {
    {.name = "attention.sliding_window_pattern", .marks = slides, .lists_heads = true},
    {.name = "attention.recurrent_layers",
     .marks = is_recurrent,
     .lists_heads = true,
     .chooses_mixer = true},
    {.name = "attention.indexer.types", .marks = has_indexer},
};

static bool pin_number(struct checkpoint *checkpoint, const char *name, float wanted, float found,
                       quern_error *error) {
    char key[KEY_SIZE];
    return float_to_bits(wanted) == float_to_bits(found) ||
           meta_set(&checkpoint->meta, spell_key(checkpoint, name, key), META_F32, &wanted, error);
}

bool pin_settings(struct checkpoint *checkpoint, const struct model_config *wanted,
                  const struct model_config *found, quern_error *error) {
    for (size_t p = 0; p < COUNT_OF(patterns); p++) {
        bool marks[MAX_LAYERS] = {0}, differs = false;
        for (size_t i = 0; i < wanted->layer_count; i++) {
            marks[i] = patterns[p].marks(&wanted->layers[i]);
            bool has_other_mixer = wanted->layers[i].mixer != found->layers[i].mixer;
            differs |= marks[i] != patterns[p].marks(&found->layers[i]) &&
                       has_other_mixer == patterns[p].chooses_mixer;
        }
        char key[KEY_SIZE];
        size_t count = wanted->layer_count + (patterns[p].lists_heads ? found->mtp_layers : 0);
        if (differs &&
            !meta_set_array(&checkpoint->meta, spell_key(checkpoint, patterns[p].name, key),
                            META_BOOL, marks, count, error))
            return false;
    }
    const struct layer_config *first = wanted->layers, *found_first = found->layers;
    return pin_number(checkpoint, "residual_scale", first->residual_scale,
                      found_first->residual_scale, error) &&
           (first->mixer != found_first->mixer ||
            pin_number(checkpoint, "attention.scale", first->attention.scale,
                       found_first->attention.scale, error));
}
