#include "model/keys.h"

#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The first is from early versions of llama.cpp, and the rest are Ollama's. */
static const struct {
    const char *name, *other;
} spellings[] = {
    {.name = "rope.scaling.factor", .other = "rope.scale_linear"},
    {.name = "attention.key_length", .other = "attention.head_dim"},
    {.name = "expert_weights_norm", .other = "norm_top_k_prob"},
    {.name = "attention.sliding_window", .other = "attention.chunk_size"},
    {.name = "attention.qk_norm", .other = "use_qk_norm"},
    {.name = "attention.temperature_scale", .other = "rope.scaling_beta"},
    {.name = "rope.freq_base", .other = "rope.global.freq_base"},
    {.name = "rope.freq_base_swa", .other = "rope.local.freq_base"},
    {.name = "rope.dimension_sections", .other = "rope.mrope_section"},
    {.name = "rope.dimension_sections", .other = "mrope_sections"},
    {.name = "rope.scaling.type", .other = "rope.type"},
    {.name = "rope.scaling.yarn_beta_fast", .other = "rope.scaling.beta_fast"},
    {.name = "rope.scaling.yarn_beta_slow", .other = "rope.scaling.beta_slow"},
    {.name = "rope.scaling.yarn_ext_factor", .other = "rope.scaling.extrapolation_factor"},
};

static const struct meta_entry *find_exactly(struct key_reader *reader, const char *name) {
    snprintf(reader->key, sizeof reader->key, "%s.%s", reader->prefix, name);
    const struct meta_entry *entry = meta_find(reader->meta, reader->key);
    if (entry)
        reader->was_read[entry - reader->meta->entries] = true;
    return entry;
}

const struct meta_entry *key_find(struct key_reader *reader, const char *name) {
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strcmp(spellings[i].name, name) == 0 && find_exactly(reader, spellings[i].other) &&
            !find_exactly(reader, name))
            return find_exactly(reader, spellings[i].other);
    return find_exactly(reader, name);
}

static size_t in_range(struct key_reader *reader, int64_t value, int64_t min, int64_t max) {
    if (reader->ok && (value < min || value > max))
        reader->ok = FAIL(reader->error, "%s is %" PRId64 ", outside %" PRId64 " to %" PRId64,
                          reader->key, value, min, max);
    return reader->ok ? (size_t)value : 1;
}

size_t key_size(struct key_reader *reader, const char *name, int64_t fallback, int64_t min,
                int64_t max) {
    int64_t value = fallback;
    if (!key_find(reader, name) && fallback == KEY_REQUIRED && reader->ok)
        reader->ok = FAIL(reader->error, "the model lacks the key %s", reader->key);
    reader->ok = reader->ok && meta_get_int(reader->meta, reader->key, &value, reader->error);
    return in_range(reader, value, min, max);
}

size_t key_element(struct key_reader *reader, const struct meta_entry *list, size_t index,
                   int64_t min, int64_t max) {
    bool whole = list->type != META_F32 && list->type != META_F64 && list->type != META_STRING &&
                 list->type != META_ARRAY;
    key_check(reader, whole && index < list->count, "must hold a whole number for every layer");
    return in_range(reader, reader->ok ? meta_entry_int(list, index) : 0, min, max);
}

size_t key_layer_size(struct key_reader *reader, const char *name, size_t layer, int64_t fallback,
                      int64_t min, int64_t max) {
    const struct meta_entry *entry = key_find(reader, name);
    if (entry && !entry->is_array && entry->type == META_BOOL && max == 1)
        return key_flag(reader, name, false);
    if (!entry || !entry->is_array)
        return key_size(reader, name, fallback, min, max);
    return key_element(reader, entry, layer, min, max);
}

float key_layer_number(struct key_reader *reader, const char *name, size_t layer) {
    const struct meta_entry *entry = key_find(reader, name);
    if (!entry)
        return 0;
    size_t index = entry->is_array ? layer : 0;
    bool is_there = entry->type != META_STRING && entry->type != META_ARRAY && index < entry->count;
    float value = is_there ? (float)meta_entry_number(entry, index) : NAN;
    key_check(reader, isfinite(value), "must hold a number for every layer");
    return reader->ok ? value : 0;
}

bool key_lists(struct key_reader *reader, const char *name, size_t layer) {
    const struct meta_entry *list = key_find(reader, name);
    bool is_listed = false;
    for (size_t i = 0; list && reader->ok && i < list->count; i++)
        is_listed |= key_element(reader, list, i, 0, INT32_MAX) == layer;
    return is_listed;
}

float key_positive(struct key_reader *reader, const char *name, float fallback) {
    float value = 0;
    if (key_find(reader, name) && reader->ok)
        reader->ok = meta_get_float(reader->meta, reader->key, &value, reader->error);
    if (reader->ok && (!isfinite(value) || value < 0))
        reader->ok = FAIL(reader->error, "%s is %g, but must be positive", reader->key, value);
    return value > 0 ? value : fallback;
}

bool key_flag(struct key_reader *reader, const char *name, bool fallback) {
    if (key_find(reader, name) && reader->ok)
        reader->ok = meta_get_bool(reader->meta, reader->key, &fallback, reader->error);
    return fallback;
}

const char *key_text(struct key_reader *reader, const char *name, const char *fallback) {
    if (key_find(reader, name) && reader->ok)
        reader->ok = meta_get_string(reader->meta, reader->key, &fallback, reader->error);
    return fallback;
}

void key_require(struct key_reader *reader, const char *name, double value) {
    double given = key_positive(reader, name, (float)value);
    if (reader->ok && fabs(given - value) > 1e-6 * value)
        reader->ok = FAIL(reader->error, "%s is %g, which is not supported", reader->key, given);
}

void key_check(struct key_reader *reader, bool condition, const char *complaint) {
    if (reader->ok && !condition)
        reader->ok = FAIL(reader->error, "%s %s", reader->key, complaint);
}
