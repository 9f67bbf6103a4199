#include "model/hf_config.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Keys of related models that ask for mathematics that we lack, each with the value, if there is
 * one, at which it changes nothing. */
static const struct {
    const char *key;
    double neutral;
} unsupported_keys[] = {
    {"alibi", 0},
    {"attention_chunk_size", NAN},
    {"attention_multiplier", NAN},
    {"attn_logit_softcapping", 0},
    {"clip_qkv", NAN},
    {"embedding_multiplier", 1},
    {"expert_weights_scale", 1},
    {"final_logit_softcapping", 0},
    {"is_causal", 1},
    {"logit_scale", 1},
    {"logits_scaling", 1},
    {"no_rope_layers", NAN},
    {"num_experts", 0},
    {"num_local_experts", 0},
    {"query_pre_attn_scalar", NAN},
    {"residual_multiplier", 1},
    {"rope_interleaved", 0},
    {"routed_scaling_factor", 1},
    {"scale_depth", NAN},
    {"scale_emb", 1},
    {"use_bidirectional_attention", 0},
};

void config_refuse(struct config_reader *reader, const char *format, ...) {
    if (!reader->failed && reader->error) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(reader->error->message, sizeof reader->error->message, format, arguments);
        va_end(arguments);
    }
    reader->failed = true;
}

json_object *config_find(const struct config_reader *reader, const char *key) {
    json_object *value = NULL;
    if (!json_object_object_get_ex(json_member(reader->root, "text_config", json_type_object), key,
                                   &value))
        json_object_object_get_ex(reader->root, key, &value);
    return value;
}

/* NaN for a value that is no number. */
static double number_of(json_object *value) {
    bool is_number =
        json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    return is_number ? json_object_get_double(value) : NAN;
}

static void refuse_value(struct config_reader *reader, const char *key, json_object *value,
                         const char *reason) {
    config_refuse(reader, "%s is %.200s, %s", key, json_object_to_json_string(value), reason);
}

double config_number(struct config_reader *reader, const char *key, json_object *value,
                     double fallback) {
    double number = number_of(value);
    if (number >= FLT_MIN && number <= FLT_MAX)
        return number;
    if (value)
        refuse_value(reader, key, value, "and should be a number above zero");
    return fallback;
}

size_t config_size(struct config_reader *reader, const char *key, json_object *value,
                   size_t fallback) {
    double number = number_of(value);
    if (number >= 1 && number <= INT32_MAX && number == floor(number))
        return (size_t)number;
    if (value)
        refuse_value(reader, key, value, "and should be a whole number from 1 to 2147483647");
    else if (!fallback)
        config_refuse(reader, "%s is missing", key);
    return max_size(fallback, 1);
}

bool config_flag(struct config_reader *reader, const char *key, json_object *value, bool fallback) {
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    if (value)
        refuse_value(reader, key, value, "and should be true or false");
    return fallback;
}

void config_put(struct config_reader *reader, const char *key, enum meta_type type,
                const void *value) {
    char full_key[128];
    snprintf(full_key, sizeof full_key, "%s.%s", reader->config->family->name, key);
    reader->failed = reader->failed ||
                     !meta_set(&reader->checkpoint->meta, full_key, type, value, reader->error);
}

void config_put_size(struct config_reader *reader, const char *key, size_t value) {
    config_put(reader, key, META_U32, &(uint32_t){(uint32_t)value});
}

void config_put_number(struct config_reader *reader, const char *key, double value) {
    config_put(reader, key, META_F32, &(float){(float)value});
}

/* Carries a size over from config.json's key to GGUF's. */
static size_t copy_size(struct config_reader *reader, const char *key, const char *gguf_key,
                        size_t fallback) {
    size_t size = config_size(reader, key, config_find(reader, key), fallback);
    config_put_size(reader, gguf_key, size);
    return size;
}

static bool read_flag(struct config_reader *reader, const char *key, bool fallback) {
    return config_flag(reader, key, config_find(reader, key), fallback);
}

static bool is_text(json_object *value, const char *text) {
    return json_object_is_type(value, json_type_string) &&
           strcmp(json_object_get_string(value), text) == 0;
}

static void refuse_unsupported(struct config_reader *reader) {
    if (config_find(reader, "quantization_config"))
        config_refuse(reader, "quantization_config marks weights quantized by GPTQ, AWQ, FP8 or "
                              "the like; use the unquantized checkpoint, or a GGUF file");
    json_object *activation = config_find(reader, "hidden_act");
    if (activation && !is_text(activation, "silu") && !is_text(activation, "swish"))
        refuse_value(reader, "hidden_act", activation, "and only silu is supported");
    for (size_t i = 0; i < COUNT_OF(unsupported_keys); i++) {
        json_object *value = config_find(reader, unsupported_keys[i].key);
        double number = json_object_is_type(value, json_type_boolean)
                            ? json_object_get_boolean(value)
                            : number_of(value);
        if (value && number != unsupported_keys[i].neutral)
            refuse_value(reader, unsupported_keys[i].key, value, "which is not supported");
    }
    json_object *classes = config_find(reader, "architectures");
    if (classes && strstr(json_object_to_json_string(classes), "Classification"))
        refuse_value(reader, "architectures", classes, "and a classifier's head is not supported");
}

static void read_sizes(struct config_reader *reader) {
    struct hf_config *config = reader->config;
    config->layers = copy_size(reader, "num_hidden_layers", "block_count", 0);
    config->context = copy_size(reader, "max_position_embeddings", "context_length", 2048);
    size_t width = copy_size(reader, "hidden_size", "embedding_length", 0);
    copy_size(reader, "intermediate_size", "feed_forward_length", 0);
    size_t heads = copy_size(reader, "num_attention_heads", "attention.head_count", 0);
    copy_size(reader, "num_key_value_heads", "attention.head_count_kv", heads);
    config->head_size = copy_size(reader, "head_dim", "attention.key_length", width / heads);
    config_put_size(reader, "attention.value_length", config->head_size);
    config_put_number(
        reader, "attention.layer_norm_rms_epsilon",
        config_number(reader, "rms_norm_eps", config_find(reader, "rms_norm_eps"), 1e-6));
}

static size_t count_sliding_layers(struct config_reader *reader) {
    size_t layers = reader->config->layers, count = 0;
    json_object *kinds = config_find(reader, "layer_types");
    if (!kinds) {
        double first = number_of(config_find(reader, "max_window_layers"));
        return first > 0 ? layers - (size_t)fmin(first, (double)layers) : layers;
    }
    if (!json_object_is_type(kinds, json_type_array) || json_object_array_length(kinds) < layers)
        refuse_value(reader, "layer_types", kinds, "and should list every layer");
    for (size_t i = 0; !reader->failed && i < layers; i++) {
        json_object *kind = json_object_array_get_idx(kinds, i);
        if (is_text(kind, "sliding_attention"))
            count++;
        else if (!is_text(kind, "full_attention"))
            refuse_value(reader, "one of layer_types", kind, "which is not supported");
    }
    return count;
}

static void read_window(struct config_reader *reader) {
    struct hf_config *config = reader->config;
    size_t sliding_layers = count_sliding_layers(reader);
    if (!sliding_layers || !config_find(reader, "sliding_window") ||
        !read_flag(reader, "use_sliding_window", config->family->has_sliding_window))
        return;
    if (!config->family->has_sliding_window)
        config_refuse(reader, "use_sliding_window is true, which is not supported for %s",
                      config->family->name);
    if (sliding_layers < config->layers)
        config_refuse(reader, "layer_types or max_window_layers gives a sliding_window to only "
                              "some layers, which is not supported");
    config->window = copy_size(reader, "sliding_window", "attention.sliding_window", 0);
}

static bool read_settings(struct config_reader *reader) {
    struct hf_config *config = reader->config;
    json_object *type = config_find(reader, "model_type");
    if (!json_object_is_type(type, json_type_string))
        return FAIL(reader->error, "model_type is missing");
    config->family = family_by_hf_type(json_object_get_string(type), reader->error);
    if (!config->family || !meta_set_string(&reader->checkpoint->meta, "general.architecture",
                                            config->family->name, reader->error))
        return false;
    refuse_unsupported(reader);
    read_sizes(reader);
    read_window(reader);
    config_read_rope(reader);
    if (config_find(reader, "tie_word_embeddings"))
        config->tying = read_flag(reader, "tie_word_embeddings", false) ? TYING_ON : TYING_OFF;
    return !reader->failed;
}

bool hf_read_config(const char *path, struct checkpoint *checkpoint, struct hf_config *config,
                    quern_error *error) {
    *config = (struct hf_config){0};
    struct config_reader reader = {json_read_file(path, error), checkpoint, config, false, error};
    bool ok = reader.root && (read_settings(&reader) || FAIL_IN(error, "%s", path));
    json_object_put(reader.root);
    return ok;
}
