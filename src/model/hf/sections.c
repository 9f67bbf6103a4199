#include "model/hf/sections.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static void check_activation(struct hf_reader *reader) {
    const struct hf_config *hf = reader->hf;
    const char *const *names =
        activation_names(hf->activation ? hf->activation : hf->family->activation);
    json_object *activation = hf_find(reader, "hidden_activation");
    if (!activation || is_in_list(json_name(activation), names))
        return;
    char reason[64];
    snprintf(reason, sizeof reason, "and only %s is supported for this model_type", names[0]);
    hf_refuse_value(reader, "hidden_activation", activation, reason);
}

void hf_read_layer_count(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    hf->layers = hf_get_size(reader, "num_hidden_layers", 0);
    if (hf->layers > MAX_LAYERS) {
        hf_refuse(reader, "num_hidden_layers is %zu, over the limit of %d", hf->layers, MAX_LAYERS);
        hf->layers = 1;
    }
}

void hf_read_sizes(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    check_activation(reader);
    if (!hf->layers)
        hf_read_layer_count(reader);
    hf_put_size(reader, "block_count", hf->layers);
    hf->context = hf_copy_size(reader, "max_position_embeddings", "context_length", 2048);
    hf->width = hf_copy_size(reader, "hidden_size", "embedding_length", 0);
    if (hf_find(reader, "intermediate_size"))
        hf_copy_size(reader, "intermediate_size", "feed_forward_length", 0);
    hf->heads = hf_copy_size(reader, "num_attention_heads", "attention.head_count", 0);
    hf_copy_size(reader, "num_key_value_heads", "attention.head_count_kv", hf->heads);
    if (!hf->head_size)
        hf->head_size = hf_get_size(reader, "head_dim", hf->width / hf->heads);
    hf_put_size(reader, "attention.key_length", hf->head_size);
    hf_put_size(reader, "attention.value_length", hf->head_size);
    if (hf->family->norm == NORM_LAYER)
        hf_put_number(reader, "attention.layer_norm_epsilon",
                      hf_get_number(reader, "layer_norm_eps", 1e-12));
    else
        hf_put_number(reader, "attention.layer_norm_rms_epsilon",
                      hf_get_number(reader, "rms_norm_eps", 1e-6));
}

bool hf_read_layer_types(struct hf_reader *reader, const char *type, size_t period,
                         bool marks[MAX_LAYERS]) {
    size_t layers = reader->hf->layers;
    json_object *types = hf_find(reader, "layer_types");
    reader->has_read_layer_types = true;
    if (types && (!json_object_is_type(types, json_type_array) ||
                  json_object_array_length(types) < layers)) {
        hf_refuse_value(reader, "layer_types", types, "and should list every layer");
        types = NULL;
    }
    bool is_periodic = true;
    for (size_t i = 0; i < layers; i++) {
        bool usual = (i + 1) % period;
        json_object *own = types ? json_object_array_get_idx(types, i) : NULL;
        bool is_indexed = json_is_text(own, "indexed_attention") ||
                          json_is_text(own, "deepseek_sparse_attention");
        marks[i] = types ? json_is_text(own, type) : usual;
        if (types && !marks[i] && !json_is_text(own, "full_attention") &&
            !(is_indexed && family_tensor(reader->hf->family, ROLE_INDEX_QUERY)))
            hf_refuse_value(reader, "one of layer_types", own, "which is not supported");
        is_periodic &= marks[i] == usual;
    }
    return is_periodic;
}

/* UINT32_MAX for one that is not allowed. */
static uint32_t item_of(json_object *list, size_t index, const char *const *names) {
    bool is_pattern = json_object_is_type(list, json_type_string) &&
                      index < (size_t)json_object_get_string_len(list);
    json_object *item =
        json_object_is_type(list, json_type_array) ? json_object_array_get_idx(list, index) : NULL;
    for (uint32_t i = 0; names && names[i]; i++)
        if (is_pattern ? names[i][0] == json_object_get_string(list)[index] && !names[i][1]
                       : json_is_text(item, names[i]))
            return i;
    bool is_whole =
        json_object_is_type(item, json_type_int) || json_object_is_type(item, json_type_boolean);
    return !names && is_whole && json_object_get_int(item) >= 0
               ? (uint32_t)json_object_get_int(item)
               : UINT32_MAX;
}

bool hf_read_layer_list(struct hf_reader *reader, const char *key, const char *const *names,
                        uint32_t items[MAX_LAYERS]) {
    json_object *list = hf_find(reader, key);
    for (size_t i = 0; i < reader->hf->layers; i++) {
        items[i] = item_of(list, i, names);
        if (list && items[i] == UINT32_MAX)
            hf_refuse_value(reader, key, list,
                            names ? "and should name a supported kind for every layer"
                                  : "and should list a whole number for every layer");
        items[i] = items[i] == UINT32_MAX ? 0 : items[i];
    }
    return list != NULL;
}

size_t hf_count_leading(struct hf_reader *reader, const char *key, const char *const *names,
                        size_t fallback) {
    uint32_t kinds[MAX_LAYERS] = {0};
    if (!hf_read_layer_list(reader, key, names, kinds))
        return fallback;
    size_t count = 0;
    for (size_t i = 0; i < reader->hf->layers; i++)
        if (!kinds[i] && count++ != i)
            hf_refuse_value(reader, key, hf_find(reader, key),
                            "but those of the first kind must come first");
    return count;
}

size_t hf_get_layers(struct hf_reader *reader, const char *key, size_t first,
                     uint32_t layers[MAX_LAYERS]) {
    json_object *list = hf_find(reader, key);
    bool is_list = json_object_is_type(list, json_type_array), is_listed[MAX_LAYERS] = {0};
    for (size_t i = 0; list && i < (is_list ? json_object_array_length(list) : 1); i++) {
        size_t layer = item_of(list, i, NULL) - first;
        if (layer < reader->hf->layers)
            is_listed[layer] = true;
        else
            hf_refuse_value(reader, key, list, "and should list some of the layers");
    }
    size_t count = 0;
    for (uint32_t i = 0; i < reader->hf->layers; i++)
        if (is_listed[i])
            layers[count++] = i;
    return count;
}

void hf_put_kv_heads(struct hf_reader *reader, const uint32_t attends[MAX_LAYERS]) {
    uint32_t counts[MAX_LAYERS];
    for (size_t i = 0; i < reader->hf->layers; i++)
        counts[i] = attends[i]
                        ? (uint32_t)hf_get_size(reader, "num_key_value_heads", reader->hf->heads)
                        : 0;
    hf_put_array(reader, "attention.head_count_kv", META_U32, counts, reader->hf->layers);
    reader->has_read_layer_types = true;
}

void hf_copy_layer_sizes(struct hf_reader *reader, const char *key, const char *gguf_key) {
    uint32_t sizes[MAX_LAYERS];
    if (hf_read_layer_list(reader, key, NULL, sizes))
        hf_put_array(reader, gguf_key, META_U32, sizes, reader->hf->layers);
}

void hf_read_mixed_windows(struct hf_reader *reader, size_t period) {
    static const char key[] = "attention.sliding_window_pattern";
    bool marks[MAX_LAYERS];
    if (hf_read_layer_types(reader, "sliding_attention", period, marks))
        hf_put_size(reader, key, period);
    else
        hf_put_array(reader, key, META_BOOL, marks, reader->hf->layers);
    if (hf_find(reader, "sliding_window"))
        hf_copy_size(reader, "sliding_window", "attention.sliding_window", 0);
}

static size_t count_sliding_layers(struct hf_reader *reader) {
    size_t layers = reader->hf->layers, count = 0;
    if (!hf_find(reader, "layer_types"))
        return layers - min_size(hf_get_count(reader, "max_window_layers"), layers);
    bool marks[MAX_LAYERS] = {0};
    hf_read_layer_types(reader, "sliding_attention", 1, marks);
    for (size_t i = 0; i < layers; i++)
        count += marks[i];
    return count;
}

void hf_read_window(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    reader->has_read_layer_types = true;
    size_t sliding_layers = count_sliding_layers(reader);
    bool is_usual = hf->family->has_sliding_window || hf_find(reader, "layer_types");
    if (!sliding_layers || !hf_find(reader, "sliding_window") ||
        !hf_get_flag(reader, "use_sliding_window", is_usual))
        return;
    if (!hf->family->has_sliding_window)
        hf_refuse(reader, "use_sliding_window or layer_types asks for a window, which %s lacks",
                  hf->family->name);
    if (sliding_layers < hf->layers)
        hf_refuse(reader, "layer_types or max_window_layers gives a sliding_window to only "
                          "some layers, which is not supported");
    hf->window = hf_copy_size(reader, "sliding_window", "attention.sliding_window", 0);
}

void hf_read_decoder(struct hf_reader *reader) {
    hf_read_sizes(reader);
    hf_read_window(reader);
    hf_read_rope(reader);
}

void hf_read_experts(struct hf_reader *reader, bool normalizes) {
    hf_require(reader, JSON("decoder_sparse_step": 1, "mlp_only_layers": []));
    hf_require(reader, JSON("scoring_func": "softmax"));
    hf_copy_size(reader, "num_local_experts", "expert_count", 0);
    hf_copy_size(reader, "num_experts_per_tok", "expert_used_count", 0);
    hf_copy_size(reader, "moe_intermediate_size", "expert_feed_forward_length",
                 hf_get_count(reader, "intermediate_size"));
    if (hf_get_count(reader, "shared_expert_intermediate_size"))
        hf_copy_size(reader, "shared_expert_intermediate_size", "expert_shared_feed_forward_length",
                     0);
    hf_put_flag(reader, "expert_weights_norm", hf_get_flag(reader, "norm_topk_prob", normalizes));
    hf_copy_number(reader, "routed_scaling_factor", "expert_weights_scale");
    hf_copy_number(reader, "expert_weights_scale", "expert_weights_scale");
}

void hf_read_routed_experts(struct hf_reader *reader) {
    json_object *scoring = hf_find(reader, "scoring_func");
    enum gating gating = json_is_text(scoring, "softmax")        ? GATING_SOFTMAX
                         : json_is_text(scoring, "sqrtsoftplus") ? GATING_ROOT_SOFTPLUS
                                                                 : GATING_SIGMOID;
    if (scoring && gating == GATING_SIGMOID && !json_is_text(scoring, "sigmoid"))
        hf_refuse_value(reader, "scoring_func", scoring, "which is not supported");
    hf_put_size(reader, "expert_gating_func", gating + 1);
    hf_copy_size(reader, "n_routed_experts", "expert_count", 0);
    hf_copy_size(reader, "num_experts_per_tok", "expert_used_count", 0);
    hf_copy_size(reader, "moe_intermediate_size", "expert_feed_forward_length",
                 hf_get_count(reader, "intermediate_size"));
    hf_copy_size(reader, "n_group", "expert_group_count", 1);
    hf_copy_size(reader, "topk_group", "expert_group_used_count", 1);
    hf_put_number(reader, "expert_weights_scale",
                  hf_get_number(reader, "routed_scaling_factor", 1));
    hf_put_flag(reader, "expert_weights_norm", hf_get_flag(reader, "norm_topk_prob", true));
    if (!reader->hf->presence[ROLE_SELECTION_BIAS])
        reader->hf->presence[ROLE_SELECTION_BIAS] = PRESENT;
}

void hf_read_shared_experts(struct hf_reader *reader) {
    hf_read_routed_experts(reader);
    hf_put_size(reader, "expert_shared_count", hf_get_count(reader, "n_shared_experts"));
    hf_put_size(reader, "leading_dense_block_count",
                hf_count_leading(reader, "mlp_layer_types", NAMES("dense", "sparse"),
                                 hf_get_count(reader, "first_k_dense_replace")));
}

/* llama.cpp counts a classifier's outputs by these. transformers saves none if there are two. */
void hf_read_labels(struct hf_reader *reader) {
    json_object *labels = hf_find(reader, "id2label");
    bool are_listed =
        json_object_is_type(labels, json_type_object) && json_object_object_length(labels);
    size_t count = are_listed ? (size_t)json_object_object_length(labels) : 2;
    struct meta_string *names =
        reader->failed ? NULL : mem_alloc(count, sizeof *names, reader->error);
    reader->failed = !names;
    for (size_t i = 0; names && i < count; i++) {
        char id[24];
        snprintf(id, sizeof id, "%zu", i);
        const char *name = are_listed ? json_member_string(labels, id) : i ? "LABEL_1" : "LABEL_0";
        names[i] = (struct meta_string){name ? name : "", name ? strlen(name) : 0};
    }
    hf_put_array(reader, "classifier.output_labels", META_STRING, names, count);
    free(names);
}

void hf_read_encoder(struct hf_reader *reader) {
    hf_require(reader, JSON("is_decoder": false));
    hf_read_sizes(reader);
    hf_put_flag(reader, "attention.causal", false);
    uint32_t types = (uint32_t)hf_get_size(reader, "type_vocab_size", 2);
    reader->failed =
        reader->failed || !meta_set_u32(&reader->checkpoint->meta,
                                        "tokenizer.ggml.token_type_count", types, reader->error);
    if (reader->hf->names_classifier)
        hf_read_labels(reader);
}
