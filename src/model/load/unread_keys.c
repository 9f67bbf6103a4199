#include "model/load/unread_keys.h"

#include "base/memory.h"
#include "os/text.h"

#include <string.h>

/* Patterns for the keys that change nothing, whatever they hold. */
/* clang-format off */
static const char *const harmless[] = {
    /* The sizes of tensors, which are checked or refused themselves. */
    "vocab_size*", "embedding_length_out", "dense_?_feat_*", "classifier.output_labels",
    "expert_shared_count", "expert_*feed_forward_length",
    /* Images and sound. Text has one position for all of M-RoPE's sections. */
    "vision[._]*", "audio[._]*", "mm[._]*", "*_token_id", "*deepstack*",
    "image_token_index", "spatial_merge_size",
    "rope.dimension_sections", "rope.section_order", "*mrope_*",
    /* Notes, and settings of other programs' commands. */
    "rope.scaling.finetuned", "tensor_data_layout", "normalize_embeddings", "decision.*",
    /* Ollama puts the architecture's name before these when it writes a file anew. */
    "quantize.*", "split.*", "training.*", "general.*", "tokenizer.*"};
/* clang-format on */

static bool is_harmless(const char *name, const struct model_config *config) {
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (os_matches(harmless[i], name))
            return true;
    /* The first Qwen1.5 files have this set by mistake. */
    if (strcmp(name, "use_parallel_residual") == 0)
        return strcmp(config->family->name, "qwen2") == 0;
    return ((starts_with(name, "expert_") || starts_with(name, "moe_")) && !config->experts) ||
           (strcmp(name, "expert_group_used_count") == 0 &&
            config->layers[config->layer_count - 1].moe.routing.groups <= 1) ||
           ((strstr(name, "_swa") || strstr(name, "sliding_window_pattern")) &&
            !config->has_windows) ||
           (starts_with(name, "ssm.") && !config->recurrent_layers) ||
           (starts_with(name, "attention.") && !config->cache_count);
}

static bool holds_only(const struct meta_entry *entry, double value) {
    for (size_t i = 0; i < entry->count; i++)
        if (entry->type == META_STRING || meta_entry_number(entry, i) != value)
            return false;
    return true;
}

/* Window layers have the full layers' sizes and RoPE, unless the family has read others. */
static void check_window_layers(struct key_reader *reader, const struct model_config *config) {
    const struct rope_config *rope =
        &config->ropes[config->ropes[WINDOW_ROPE].size ? WINDOW_ROPE : MAIN_ROPE];
    const struct kv_layout *layout = &config->caches[config->cache_count - 1];
    key_require(reader, "attention.key_length_swa", (double)layout->key_size);
    key_require(reader, "attention.value_length_swa", (double)layout->value_size);
    key_require(reader, "rope.dimension_count_swa", (double)rope->size);
    key_require(reader, "rope.freq_base_swa", rope->base);
}

/* Keys that may only say what the family does anyway. */
static void check_fixed(struct key_reader *reader, const struct model_config *config) {
    static const char unsupported[] = "has a value that this architecture does not support";
    key_check(reader,
              key_flag(reader, "attention.causal", !config->is_encoder) != config->is_encoder,
              unsupported);
    const char *activation = key_text(reader, "hidden_activation", NULL);
    key_check(reader,
              !activation ||
                  is_in_list(activation, activation_names(config->layers[0].activation.gate)),
              unsupported);
    for (size_t i = 0; i < config->layer_count; i++) {
        bool rotates = config->layers[i].attention.rope != NO_ROPE;
        size_t stated = key_layer_size(reader, "attention.rope_pattern", i, rotates, 0, 1);
        key_check(reader, stated == rotates || !config->ropes[MAIN_ROPE].size, unsupported);
    }
    /* llama.cpp writes -1 for its default. */
    const struct meta_entry *ramp = key_find(reader, "rope.scaling.yarn_ext_factor");
    key_check(reader,
              !ramp || config->ropes[MAIN_ROPE].scaling != ROPE_YARN || holds_only(ramp, 1) ||
                  holds_only(ramp, -1),
              "is not 1, which is not supported");
    int64_t usual = (int64_t)config->sliding_window;
    size_t window = key_size(reader, "attention.sliding_window", usual, 0, INT32_MAX);
    key_check(reader, window == config->sliding_window || window >= config->positions,
              "is set, but this architecture has no sliding window");
    key_require(reader, "attention.max_alibi_bias", config->alibi ? 8 : 0);
    key_require(reader, "embedding_scale", config->embedding_scale);
    if (!(config->logit_scale > 0))
        key_require(reader, "logit_scale", 1);
    key_require(reader, "residual_scale", config->layers[0].residual_scale);
    key_require(reader, "rope.freq_scale", 1);
    key_require(reader, "rope.partial_rotary_factor",
                (double)config->ropes[MAIN_ROPE].size / (double)config->head_size);
    if (config->has_windows && !config->layers[0].state.latent)
        check_window_layers(reader, config);
}

void refuse_unread_keys(struct key_reader *reader, const struct model_config *config) {
    check_fixed(reader, config);
    size_t length = strlen(reader->prefix);
    for (size_t i = 0; reader->ok && i < reader->meta->count; i++) {
        const struct meta_entry *entry = &reader->meta->entries[i];
        bool is_own = starts_with(entry->key, reader->prefix) && entry->key[length] == '.';
        /* Converters write 0 or false for a setting that is not in use. */
        if (reader->was_read[i] || holds_only(entry, 0))
            continue;
        if (is_own && strcmp(entry->key + length, ".expert_count") == 0)
            reader->ok =
                FAIL(reader->error, "%s is set, but this architecture has no experts", entry->key);
        else if (is_own ? !is_harmless(entry->key + length + 1, config)
                        : starts_with(entry->key, "prism.hadamard."))
            reader->ok = FAIL(reader->error,
                              "%.200s is not supported, and ignoring it could change the result",
                              entry->key);
    }
}
