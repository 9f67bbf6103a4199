/* DeciLM, and the Llama-Nemotron models that architecture search pruned from Llama 3: each layer
 * has its own sizes, and may lack attention or an FFN. */
#include "model/families/common.h"

#include "base/memory.h"

#include <string.h>

static const struct tensor_spec tensors[] = {
    {ROLE_ATTENTION_OUT, "attn_output.weight", "self_attn.o_proj.weight|self_attn.linear_attn.weight", DIM_ATTENDED, DIM_WIDTH, 0},
    {0},
};

static void configure_layer(struct key_reader *reader, const struct model_config *config,
                            struct layer_config *layer) {
    size_t index = layer->index;
    if (key_layer_size(reader, "attention.head_count", index, KEY_REQUIRED, 0, MAX_HEADS)) {
        if (key_layer_size(reader, "attention.head_count_kv", index, 1, 0, MAX_HEADS))
            use_attention(reader, config, layer);
        else
            use_linear_mixer(layer);
    }
    if (key_layer_size(reader, "feed_forward_length", index, KEY_REQUIRED, 0, MAX_WIDTH))
        use_dense_ffn(reader, layer);
}

struct block_sizes {
    uint32_t heads[MAX_LAYERS], kv_heads[MAX_LAYERS], ffn[MAX_LAYERS];
};

/* One half of a block, or NULL if it is turned off. Any setting but `size_key` must be unset. */
static json_object *open_half(struct hf_reader *reader, json_object *block, const char *name,
                              const char *size_key, bool may_be_linear) {
    json_object *half = json_member(block, name, json_type_object);
    if (!half)
        hf_refuse(reader, "one of block_configs lacks its %s", name);
    if (!half || hf_flag(reader, "no_op", json_object_object_get(half, "no_op"), false))
        return NULL;
    json_object_object_foreach(half, key, value) {
        bool is_known =
            !strcmp(key, size_key) || (may_be_linear && !strcmp(key, "replace_with_linear"));
        if (!is_known && value &&
            (!json_object_is_type(value, json_type_boolean) || json_object_get_boolean(value)))
            hf_refuse(reader, "block_configs sets %s.%.100s, which is not supported", name, key);
    }
    return half;
}

static void read_block(struct hf_reader *reader, json_object *block, size_t layer,
                       struct block_sizes *sizes) {
    size_t heads = reader->hf->heads;
    json_object *attention = open_half(reader, block, "attention", "n_heads_in_group", true);
    json_object *is_linear = json_object_object_get(attention, "replace_with_linear");
    sizes->heads[layer] = attention ? (uint32_t)heads : 0;
    if (attention && !hf_flag(reader, "replace_with_linear", is_linear, false)) {
        size_t group = hf_size(reader, "n_heads_in_group",
                               json_object_object_get(attention, "n_heads_in_group"), 0);
        if (heads % group)
            hf_refuse(reader, "n_heads_in_group is %zu, which does not divide the heads", group);
        sizes->kv_heads[layer] = (uint32_t)(heads / group);
    }

    json_object *ffn = open_half(reader, block, "ffn", "ffn_mult", false);
    if (!ffn)
        return;
    double factor = hf_number(reader, "ffn_mult", json_object_object_get(ffn, "ffn_mult"), 0);
    double width = 2 * factor * (double)reader->hf->width / 3;
    if (width >= 1 && width <= MAX_WIDTH)
        sizes->ffn[layer] = (uint32_t)round_up((size_t)width, 256);
    else
        hf_refuse(reader, "the ffn_mult of block %zu is missing or out of range", layer);
}

static void read_hf_config(struct hf_reader *reader) {
    hf_read_decoder(reader);
    hf_copy_layer_sizes(reader, "num_key_value_heads_per_layer", "attention.head_count_kv");
    size_t layers = reader->hf->layers;
    json_object *blocks = hf_find(reader, "block_configs");
    if (!blocks)
        return;
    if (!json_object_is_type(blocks, json_type_array) ||
        json_object_array_length(blocks) != layers) {
        hf_refuse(reader, "block_configs should list every layer");
        return;
    }
    struct block_sizes sizes = {0};
    for (size_t i = 0; i < layers; i++)
        read_block(reader, json_object_array_get_idx(blocks, i), i, &sizes);
    hf_put_array(reader, "attention.head_count", META_U32, sizes.heads, layers);
    hf_put_array(reader, "attention.head_count_kv", META_U32, sizes.kv_heads, layers);
    hf_put_array(reader, "feed_forward_length", META_U32, sizes.ffn, layers);
}

const struct family deci_family = {
    .name = "deci",
    .tables = {tensors, llama_tensors, decoder_tensors},
    .norm_epsilon = 1e-6f,
    .rope_base = 1e4f,
    .rope_adjacent_pairs = true,
    .configure_layer = configure_layer,
    .hf_model_types = NAMES("nemotron-nas", "deci"),
    .hf_read_config = read_hf_config,
};
