#include "model/hf/reader.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Keys that change the mathematics, each with the value, if there is one, at which it does not.
 * They are refused unless the family has looked for them. */
static const struct {
    const char *key;
    double neutral;
} unsupported_keys[] = {
    {"add_cross_attention", 0},
    {"alibi", 0},
    {"attention_chunk_size", NAN},
    {"attention_multiplier", NAN},
    {"attention_scale", NAN},
    {"attn_logit_softcapping", 0},
    {"bidirectional", 0},
    {"clip_qkv", NAN},
    {"draft_vocab_size", NAN},
    {"embedding_multiplier", 1},
    {"embedding_scale", 1},
    {"expert_weights_scale", 1},
    {"final_logit_softcapping", 0},
    {"is_causal", 1},
    {"llama_4_scaling", NAN},
    {"lm_head_multiplier", 1},
    {"logit_scale", 1},
    {"logits_scaling", 1},
    {"loop_num", 1},
    {"n_group", 1},
    {"n_routed_experts", 0},
    {"n_shared_experts", 0},
    {"no_rope_layer_interval", NAN},
    {"no_rope_layers", NAN},
    {"num_local_experts", 0},
    {"num_loops", 1},
    {"parallel_attn", 0},
    {"query_pre_attn_scalar", NAN},
    {"residual_multiplier", 1},
    {"residual_scale", 1},
    {"rope_interleaved", 0},
    {"routed_scaling_factor", 1},
    {"scale_depth", NAN},
    {"scale_emb", 1},
    {"sliding_window_pattern", NAN},
    {"swiglu_limit", 0},
    {"use_bidirectional_attention", 0},
    {"use_dynamic_ntk", 0},
    {"use_logn_attn", 0},
    {"use_parallel_residual", 0},
};

/* Other spellings of a key, in order of preference. */
static const struct {
    const char *key, *other;
} spellings[] = {
    {"hidden_activation", "hidden_act"},
    {"hidden_activation", "activation_function"},
    {"hidden_size", "n_embd"},
    {"intermediate_size", "n_inner"},
    {"max_position_embeddings", "n_positions"},
    {"max_position_embeddings", "model_max_length"},
    {"max_position_embeddings", "max_sequence_length"},
    {"moe_intermediate_size", "expert_intermediate_size"},
    {"num_attention_heads", "n_head"},
    {"num_experts_per_tok", "top_k_experts"},
    {"num_experts_per_tok", "num_experts_per_token"},
    {"num_experts_per_tok", "experts_per_token"},
    {"num_hidden_layers", "n_layer"},
    {"num_hidden_layers", "num_layers"},
    {"num_experts_per_tok", "moe_top_k"},
    {"n_routed_experts", "moe_num_experts"},
    {"vocab_size", "padded_vocab_size"},
    {"num_local_experts", "num_experts"},
    {"n_routed_experts", "num_experts"},
    {"n_routed_experts", "num_local_experts"},
    {"layer_norm_eps", "layer_norm_epsilon"},
    {"layer_norm_eps", "norm_epsilon"},
    {"rms_norm_eps", "norm_eps"},
    {"scoring_func", "score_function"},
    {"scoring_func", "score_func"},
    {"sliding_window_pattern", "_sliding_window_pattern"},
};

void hf_refuse(struct hf_reader *reader, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(reader->failed ? NULL : reader->error, format, arguments);
    va_end(arguments);
    reader->failed = true;
}

/* A null counts as given. */
static bool is_given(const struct hf_reader *reader, const char *key, json_object **value) {
    return json_object_object_get_ex(json_member(reader->root, "text_config", json_type_object),
                                     key, value) ||
           json_object_object_get_ex(reader->root, key, value);
}

static const char *spelling_of(const struct hf_reader *reader, const char *key) {
    for (size_t i = 0; !is_given(reader, key, NULL) && i < COUNT_OF(spellings); i++)
        if (strcmp(spellings[i].key, key) == 0 && is_given(reader, spellings[i].other, NULL))
            return spellings[i].other;
    return key;
}

/* Each of these is another spelling of the other. */
static bool counts_experts(const char *key) {
    return is_in_list(key, NAMES("n_routed_experts", "num_local_experts"));
}

json_object *hf_find(struct hf_reader *reader, const char *key) {
    for (size_t i = 0; i < COUNT_OF(unsupported_keys); i++)
        if (strcmp(unsupported_keys[i].key, key) == 0 ||
            (counts_experts(key) && counts_experts(unsupported_keys[i].key)))
            reader->used_keys |= (uint64_t)1 << i;
    json_object *value = NULL;
    return is_given(reader, spelling_of(reader, key), &value)
               ? value
               : json_object_object_get(reader->defaults, key);
}

bool json_is_text(json_object *value, const char *text) {
    return json_object_is_type(value, json_type_string) &&
           strcmp(json_object_get_string(value), text) == 0;
}

bool hf_is(struct hf_reader *reader, const char *key, const char *text) {
    return json_is_text(hf_find(reader, key), text);
}

void hf_refuse_value(struct hf_reader *reader, const char *key, json_object *value,
                     const char *reason) {
    hf_refuse(reader, "%s is %.200s, %s", spelling_of(reader, key), json_shown(value), reason);
}

/* NULL after a failure. */
static json_object *parse(struct hf_reader *reader, const char *json) {
    json_object *object = reader->failed ? NULL : json_parse(json, strlen(json), reader->error);
    reader->failed = !object;
    return object;
}

void hf_set_family(struct hf_reader *reader, const struct family *family) {
    reader->hf->family = family;
    reader->failed =
        reader->failed || !meta_set_string(&reader->checkpoint->meta, "general.architecture",
                                           family->name, reader->error);
}

void hf_assume(struct hf_reader *reader, const char *json) {
    json_object_put(reader->defaults);
    reader->defaults = parse(reader, json);
}

void hf_require(struct hf_reader *reader, const char *json) {
    json_object *required = parse(reader, json);
    if (!required)
        return;
    json_object_object_foreach(required, key, wanted) {
        json_object *value = hf_find(reader, key);
        if (value && !json_object_equal(value, wanted) && json_number(value) != json_number(wanted))
            hf_refuse_value(reader, key, value, "which is not supported");
    }
    json_object_put(required);
}

double hf_number(struct hf_reader *reader, const char *key, json_object *value, double fallback) {
    double number = json_number(value);
    if (number >= FLT_MIN && number <= FLT_MAX)
        return number;
    if (value)
        hf_refuse_value(reader, key, value, "and should be a number above zero");
    return fallback;
}

size_t hf_size(struct hf_reader *reader, const char *key, json_object *value, size_t fallback) {
    double number = json_number(value);
    if (number >= 1 && number <= INT32_MAX && number == floor(number))
        return (size_t)number;
    if (value)
        hf_refuse_value(reader, key, value, "and should be a whole number from 1 to 2147483647");
    else if (!fallback)
        hf_refuse(reader, "%s is missing", key);
    return max_size(fallback, 1);
}

bool hf_flag(struct hf_reader *reader, const char *key, json_object *value, bool fallback) {
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    if (value)
        hf_refuse_value(reader, key, value, "and should be true or false");
    return fallback;
}

void hf_put_array(struct hf_reader *reader, const char *key, enum meta_type type,
                  const void *values, size_t count) {
    struct metadata *meta = &reader->checkpoint->meta;
    char full_key[128];
    snprintf(full_key, sizeof full_key, "%s.%s", reader->hf->family->name, key);
    reader->failed = reader->failed ||
                     !(count ? meta_set_array(meta, full_key, type, values, count, reader->error)
                             : meta_set(meta, full_key, type, values, reader->error));
}

void hf_put(struct hf_reader *reader, const char *key, enum meta_type type, const void *value) {
    hf_put_array(reader, key, type, value, 0);
}

void hf_put_size(struct hf_reader *reader, const char *key, size_t value) {
    hf_put(reader, key, META_U32, &(uint32_t){(uint32_t)value});
}

void hf_put_number(struct hf_reader *reader, const char *key, double value) {
    hf_put(reader, key, META_F32, &(float){(float)value});
}

void hf_put_flag(struct hf_reader *reader, const char *key, bool value) {
    hf_put(reader, key, META_BOOL, &value);
}

void hf_put_mtp_item(struct hf_reader *reader, const char *key, double value) {
    struct mtp_item *items = reader->hf->mtp_items, *item = items;
    while (item->key && item < items + MTP_LISTS - 1)
        item++;
    *item = (struct mtp_item){.key = key, .value = value};
}

size_t hf_get_size(struct hf_reader *reader, const char *key, size_t fallback) {
    return hf_size(reader, key, hf_find(reader, key), fallback);
}

size_t hf_get_count(struct hf_reader *reader, const char *key) {
    json_object *value = hf_find(reader, key);
    return value && json_number(value) != 0 ? hf_size(reader, key, value, 0) : 0;
}

double hf_get_number(struct hf_reader *reader, const char *key, double fallback) {
    return hf_number(reader, key, hf_find(reader, key), fallback);
}

bool hf_get_flag(struct hf_reader *reader, const char *key, bool fallback) {
    return hf_flag(reader, key, hf_find(reader, key), fallback);
}

enum presence hf_get_presence(struct hf_reader *reader, const char *key, bool fallback) {
    return hf_get_flag(reader, key, fallback) ? PRESENT : ABSENT;
}

size_t hf_copy_size(struct hf_reader *reader, const char *key, const char *gguf_key,
                    size_t fallback) {
    size_t size = hf_get_size(reader, key, fallback);
    hf_put_size(reader, gguf_key, size);
    return size;
}

void hf_copy_number(struct hf_reader *reader, const char *key, const char *gguf_key) {
    if (hf_find(reader, key))
        hf_put_number(reader, gguf_key, hf_get_number(reader, key, 1));
}

float *hf_make_constant(struct hf_reader *reader, enum tensor_role role, size_t count,
                        float value) {
    if (count > MAX_WIDTH)
        hf_refuse(reader, "head_dim is %zu, which is too large", count);
    float *values = reader->failed ? NULL
                                   : checkpoint_alloc(reader->checkpoint, count * sizeof *values,
                                                      reader->error);
    for (size_t i = 0; values && i < count; i++)
        values[i] = value;
    reader->hf->made_tensors[role] = values;
    reader->failed = !values;
    return values;
}

void hf_refuse_unused(struct hf_reader *reader) {
    for (size_t i = 0; i < COUNT_OF(unsupported_keys); i++) {
        if (reader->used_keys >> i & 1)
            continue;
        json_object *value = hf_find(reader, unsupported_keys[i].key);
        double number = json_object_is_type(value, json_type_boolean)
                            ? json_object_get_boolean(value)
                            : json_number(value);
        if (value && number != unsupported_keys[i].neutral)
            hf_refuse_value(reader, unsupported_keys[i].key, value, "which is not supported");
    }
}
