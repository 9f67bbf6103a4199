#include "model/hf/sections.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static void check_activation(struct hf_reader *reader) {
    const char *const *names = activation_names(reader->hf->family->activation);
    json_object *activation = hf_find(reader, "hidden_activation");
    if (!activation || is_in_list(json_name(activation), names))
        return;
    char reason[64];
    snprintf(reason, sizeof reason, "and only %s is supported for this model_type", names[0]);
    hf_refuse_value(reader, "hidden_activation", activation, reason);
}

void hf_read_sizes(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    check_activation(reader);
    hf->layers = hf_copy_size(reader, "num_hidden_layers", "block_count", 0);
    if (hf->layers > MAX_LAYERS) {
        hf_refuse(reader, "num_hidden_layers is %zu, over the limit of %d", hf->layers, MAX_LAYERS);
        hf->layers = 1;
    }
    hf->context = hf_copy_size(reader, "max_position_embeddings", "context_length", 2048);
    hf->width = hf_copy_size(reader, "hidden_size", "embedding_length", 0);
    if (hf_find(reader, "intermediate_size"))
        hf_copy_size(reader, "intermediate_size", "feed_forward_length", 0);
    hf->heads = hf_copy_size(reader, "num_attention_heads", "attention.head_count", 0);
    hf_copy_size(reader, "num_key_value_heads", "attention.head_count_kv", hf->heads);
    hf->head_size = hf_copy_size(reader, "head_dim", "attention.key_length", hf->width / hf->heads);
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
        marks[i] = types ? json_is_text(own, type) : usual;
        if (types && !marks[i] && !json_is_text(own, "full_attention"))
            hf_refuse_value(reader, "one of layer_types", own, "which is not supported");
        is_periodic &= marks[i] == usual;
    }
    return is_periodic;
}

void hf_copy_layer_sizes(struct hf_reader *reader, const char *key, const char *gguf_key) {
    json_object *list = hf_find(reader, key);
    uint32_t sizes[MAX_LAYERS];
    for (size_t i = 0; list && i < reader->hf->layers; i++) {
        json_object *size =
            json_object_is_type(list, json_type_array) ? json_object_array_get_idx(list, i) : NULL;
        if (!json_object_is_type(size, json_type_int) || json_object_get_int(size) < 0)
            hf_refuse_value(reader, key, list, "and should list a whole number for every layer");
        sizes[i] = (uint32_t)json_object_get_int(size);
    }
    if (list)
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
    if (hf_find(reader, "shared_expert_intermediate_size"))
        hf_copy_size(reader, "shared_expert_intermediate_size", "expert_shared_feed_forward_length",
                     0);
    hf_put_flag(reader, "expert_weights_norm", hf_get_flag(reader, "norm_topk_prob", normalizes));
    hf_copy_number(reader, "routed_scaling_factor", "expert_weights_scale");
    hf_copy_number(reader, "expert_weights_scale", "expert_weights_scale");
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
