#include "model/config.h"

#include "base/memory.h"
#include "base/portable_math.h"
#include "model/unread_keys.h"

#include <math.h>
#include <string.h>

bool rope_scaling_by_name(const char *name, enum rope_scaling *scaling, quern_error *error) {
    static const char *const names[] = {[ROPE_PLAIN] = "none",
                                        [ROPE_LINEAR] = "linear",
                                        [ROPE_YARN] = "yarn",
                                        [ROPE_LONG] = "longrope"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(names[i], name) == 0) {
            *scaling = (enum rope_scaling)i;
            return true;
        }
    }
    return FAIL(error, "the RoPE scaling '%.40s' is not none, linear, yarn or longrope", name);
}

static void read_yarn(struct key_reader *reader, struct rope_settings *rope) {
    rope->beta_fast = key_positive(reader, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = key_positive(reader, "rope.scaling.yarn_beta_slow", 1);
    rope->exact_ramp = key_flag(reader, "rope.scaling.yarn_exact_ramp",
                                !key_flag(reader, "rope.scaling.yarn_truncate", true));
    rope->yarn_magnitude = key_positive(reader, "rope.scaling.yarn_attn_factor", 0);
    /* llama.cpp's converter also stores attn_factor there, which multiplies YaRN's own factor.
     * Models use it to cancel that factor. */
    double product = rope->yarn_magnitude * (1 + 0.1 * portable_log(rope->factor));
    if (fabs(product - 1) < 1e-3 && !key_find(reader, "rope.scaling.yarn_exact_ramp"))
        rope->yarn_magnitude = (float)product;
}

static void read_rope(struct key_reader *reader, struct model_config *settings) {
    struct rope_settings *rope = &settings->rope;
    int64_t head_size = (int64_t)settings->attention[CACHE_FULL].head_size;
    /* Beside a head_dim, Ollama writes width / heads here even if the heads have another size. */
    bool is_whole =
        key_find(reader, "attention.head_dim") && key_find(reader, "rope.dimension_count");
    rope->size = is_whole ? (size_t)head_size
                          : key_size(reader, "rope.dimension_count", head_size, 2, head_size);
    key_check(reader, rope->size % 2 == 0, "must be even");
    rope->base = key_positive(reader, "rope.freq_base", settings->family->rope_base);
    rope->factor = key_positive(reader, "rope.scaling.factor", 1);
    rope->original_context =
        key_size(reader, "rope.scaling.original_context_length", 0, 0, INT32_MAX);
    if (!rope->original_context)
        rope->original_context = settings->positions;
    const char *scaling =
        key_text(reader, "rope.scaling.type", rope->factor == 1 ? "none" : "linear");
    reader->ok = reader->ok && rope_scaling_by_name(scaling, &rope->scaling, reader->error);
    rope->attention_factor = key_positive(reader, "rope.scaling.attn_factor", 1);
    read_yarn(reader, rope);
    if (settings->family->rope_base == 0)
        rope->size = 0;
}

static void read_head_size(struct key_reader *reader, struct model_config *settings) {
    int64_t size =
        (int64_t)key_size(reader, "attention.key_length",
                          (int64_t)(settings->width / settings->heads), 2, MAX_HEAD_SIZE);
    key_size(reader, "attention.value_length", size, size, size);
    for (int kind = 0; kind < CACHE_KINDS; kind++)
        settings->attention[kind].head_size = (size_t)size;
}

static void read_common(struct key_reader *reader, struct model_config *settings) {
    int64_t blocks = (int64_t)key_size(reader, "block_count", KEY_REQUIRED, 1, MAX_LAYERS);
    settings->mtp_layers = key_size(reader, "nextn_predict_layers", 0, 0, blocks - 1);
    settings->layers = (size_t)blocks - (reader->ok ? settings->mtp_layers : 0);
    settings->width = key_size(reader, "embedding_length", KEY_REQUIRED, 1, MAX_WIDTH);
    settings->heads = key_size(reader, "attention.head_count", KEY_REQUIRED, 1, MAX_HEADS);
    settings->positions = key_size(reader, "context_length", KEY_REQUIRED, 1, INT32_MAX);
    settings->context =
        min_size(settings->positions, key_size(reader, "max_seq_length", INT32_MAX, 1, INT32_MAX));
    bool has_experts = key_size(reader, "expert_count", 0, 0, MAX_EXPERTS);
    for (size_t i = 0; i < settings->layers; i++)
        settings->layer[i].ffn =
            key_layer_size(reader, "feed_forward_length", i, has_experts ? 0 : KEY_REQUIRED,
                           !has_experts, MAX_WIDTH);
    settings->logit_cap = key_positive(reader, "final_logit_softcapping", 0);
    settings->attention_scale = key_positive(reader, "attention.scale", 0);
    /* GGUF numbers these from 0, for none. */
    if (key_find(reader, "pooling_type"))
        settings->pooling = (enum quern_pooling)(
            QUERN_POOLING_NONE +
            key_size(reader, "pooling_type", 0, 0, QUERN_POOLING_RANK - QUERN_POOLING_NONE));
    read_head_size(reader, settings);
    read_rope(reader, settings);
}

/* A file may have the epsilon of each kind of norm, or only that of the other kind. */
static void read_epsilon(struct key_reader *reader, struct model_config *settings) {
    static const char *const keys[] = {"attention.layer_norm_rms_epsilon",
                                       "attention.layer_norm_epsilon"};
    float other = key_positive(reader, keys[!settings->layer_norm], settings->family->norm_epsilon);
    settings->norm_epsilon = key_positive(reader, keys[settings->layer_norm], other);
}

static void read_classifier(struct key_reader *reader, struct model_config *settings) {
    const char *name = key_text(reader, "classifier.activation", "tanh");
    settings->pooler_activation = !strcmp(name, "gelu")   ? ACTIVATION_GELU
                                  : !strcmp(name, "silu") ? ACTIVATION_SILU
                                  : !strcmp(name, "tanh") ? ACTIVATION_TANH
                                                          : ACTIVATION_NONE;
    key_check(reader, settings->pooler_activation != ACTIVATION_NONE, "is not tanh, gelu or silu");
    key_require(reader, "classifier.pooling_type",
                (settings->is_encoder ? QUERN_POOLING_CLS : QUERN_POOLING_LAST) -
                    QUERN_POOLING_NONE);
}

/* Gives `mixer` to the layers that an array of flags names, or else to all but the last of each
 * `period`. A period of 0 takes them all. */
static void set_mixers(struct key_reader *reader, struct model_config *settings, enum mixer mixer,
                       const char *flags_key, size_t period) {
    const struct meta_entry *flags = key_find(reader, flags_key);
    for (size_t i = 0; i < settings->layers; i++)
        if (flags && flags->is_array ? key_layer_size(reader, flags_key, i, 0, 0, 1)
                                     : !period || (i + 1) % period)
            settings->layer[i].mixer = mixer;
}

void settings_read_windows(struct key_reader *reader, struct model_config *settings, size_t period,
                           int64_t usual_window) {
    static const char pattern_key[] = "attention.sliding_window_pattern";
    size_t window = key_size(reader, "attention.sliding_window", usual_window, 0, INT32_MAX);
    const struct meta_entry *pattern = key_find(reader, pattern_key);
    if (pattern && !pattern->is_array)
        period = key_size(reader, pattern_key, 0, 0, INT32_MAX);
    settings->attention[CACHE_WINDOW].window = window;
    if (window)
        set_mixers(reader, settings, MIXER_WINDOW, pattern_key, period);
}

void settings_read_window_rope(struct key_reader *reader, struct model_config *settings) {
    int64_t head_size = (int64_t)settings->attention[CACHE_WINDOW].head_size;
    struct rope_settings *rope = &settings->window_rope;
    *rope = (struct rope_settings){.factor = 1, .attention_factor = 1};
    rope->size = key_size(reader, "rope.dimension_count_swa", head_size, 2, head_size);
    key_check(reader, rope->size % 2 == 0, "must be even");
    rope->base = key_positive(reader, "rope.freq_base_swa", 10000);
}

/* Ollama marks the delta nets by giving them no key-value heads. */
static void read_layers_without_heads(struct key_reader *reader, struct model_config *settings) {
    static const char key[] = "attention.head_count_kv";
    bool has_marks = false;
    for (size_t i = 0; i < settings->layers; i++)
        has_marks |= !key_layer_size(reader, key, i, 1, 0, MAX_HEADS);
    for (size_t i = 0; has_marks && i < settings->layers; i++)
        settings->layer[i].mixer =
            key_layer_size(reader, key, i, 1, 0, MAX_HEADS) ? MIXER_FULL : MIXER_DELTA;
}

void settings_read_delta(struct key_reader *reader, struct model_config *settings) {
    struct delta_shape *delta = &settings->delta;
    delta->conv_size = key_size(reader, "ssm.conv_kernel", KEY_REQUIRED, 2, 16);
    delta->head_size = key_size(reader, "ssm.state_size", KEY_REQUIRED, 16, MAX_HEAD_SIZE);
    key_check(reader, delta->head_size % 16 == 0, "must be a multiple of 16");
    delta->key_heads = key_size(reader, "ssm.group_count", KEY_REQUIRED, 1, MAX_HEADS);
    delta->value_heads = key_size(reader, "ssm.time_step_rank", KEY_REQUIRED, 1, MAX_HEADS);
    key_check(reader, delta->value_heads % delta->key_heads == 0,
              "must be a multiple of ssm.group_count");
    int64_t values = (int64_t)(delta->value_heads * delta->head_size);
    key_size(reader, "ssm.inner_size", values, values, values);
    set_mixers(reader, settings, MIXER_DELTA, "attention.recurrent_layers",
               key_size(reader, "full_attention_interval", 4, 1, INT32_MAX));
    read_layers_without_heads(reader, settings);
    key_check(reader,
              key_flag(reader, "ssm.v_head_reordered", true) ||
                  delta->value_heads == delta->key_heads,
              "is false, which is not supported");
}

static void read_routing(struct key_reader *reader, struct routing *routing) {
    int64_t experts = (int64_t)routing->experts;
    routing->groups = max_size(key_size(reader, "expert_group_count", 0, 0, experts), 1);
    key_check(reader, routing->experts % routing->groups == 0, "must divide expert_count");
    int64_t groups = (int64_t)routing->groups;
    routing->groups_used =
        groups > 1 ? key_size(reader, "expert_group_used_count", KEY_REQUIRED, 1, groups) : 1;
    routing->used = key_size(reader, "expert_used_count", KEY_REQUIRED, 1,
                             experts / groups * (int64_t)routing->groups_used);
    /* GGUF numbers these from 1. */
    size_t gating = key_size(reader, "expert_gating_func", 0, 0, GATINGS);
    if (gating)
        routing->gating = (enum gating)(gating - 1);
    routing->normalize = key_flag(reader, "expert_weights_norm", routing->normalize);
    routing->scale = key_positive(reader, "expert_weights_scale", 1);
}

void settings_read_experts(struct key_reader *reader, struct model_config *settings, bool shared) {
    settings->routing.experts = key_size(reader, "expert_count", 0, 0, MAX_EXPERTS);
    key_check(reader, settings->routing.experts != 1, "is 1, which leaves nothing to choose");
    if (!settings->routing.experts)
        return;
    read_routing(reader, &settings->routing);
    /* Ollama's files and early ones leave this key out. */
    const struct tensor *down =
        tensor_find(reader->tensors, reader->tensor_count, "blk.0.ffn_down_exps.weight");
    settings->expert_ffn =
        key_size(reader, "expert_feed_forward_length",
                 (int64_t)(down ? down->shape[0] : settings->layer[0].ffn), 1, MAX_WIDTH);
    for (size_t i = 0; i < settings->layers; i++)
        settings->layer[i].ffn = shared ? key_size(reader, "expert_shared_feed_forward_length",
                                                   (int64_t)settings->layer[i].ffn, 0, MAX_WIDTH)
                                        : 0;
}

static void read_kv_heads(struct key_reader *reader, struct model_config *settings, size_t layer) {
    static const char global_key[] = "attention.global_head_count_kv";
    size_t *kv_heads = &settings->attention[settings->layer[layer].mixer].kv_heads;
    int64_t heads = (int64_t)settings->heads;
    /* Ollama may give full layers a count of their own. */
    bool is_apart = settings->layer[layer].mixer == MIXER_FULL && key_find(reader, global_key);
    size_t own = key_layer_size(reader, is_apart ? global_key : "attention.head_count_kv", layer,
                                heads, 1, heads);
    if (reader->ok && settings->heads % own)
        reader->ok = FAIL(reader->error, "%s is %zu, which does not divide the %zu heads",
                          reader->key, own, settings->heads);
    key_check(reader, !*kv_heads || own == *kv_heads, "differs among layers of one kind");
    *kv_heads = own;
}

static void assign_slots(struct key_reader *reader, struct model_config *settings) {
    for (size_t i = 0; reader->ok && i < settings->layers; i++) {
        struct layer_settings *layer = &settings->layer[i];
        size_t *slots = &settings->slots[layer->mixer];
        if (layer->mixer != MIXER_DELTA)
            read_kv_heads(reader, settings, i);
        /* An encoder needs a layer's keys only during that layer. */
        if (!layer->borrows_cache)
            *slots = settings->is_encoder ? 1 : *slots + 1;
        if (reader->ok && !*slots)
            reader->ok = FAIL(reader->error, "layer %zu has no earlier cache to share", i);
        layer->slot = *slots - 1;
    }
}

/* 0 if there is no such tensor. */
static size_t row_count(const struct checkpoint *checkpoint, const struct family *family,
                        enum tensor_role role) {
    const struct tensor_spec *spec = family_tensor(family, role);
    const struct tensor *tensor = spec ? checkpoint_find(checkpoint, spec->gguf_name) : NULL;
    return tensor ? tensor->shape[1] : 0;
}

static bool read_row_counts(const struct checkpoint *checkpoint, struct model_config *settings,
                            quern_error *error) {
    const struct family *family = settings->family;
    settings->token_types = row_count(checkpoint, family, ROLE_TYPE_EMBEDDING);
    settings->labels = row_count(checkpoint, family, ROLE_CLASSIFIER);
    size_t pooler_rows = row_count(checkpoint, family, ROLE_POOLER);
    settings->pooled = pooler_rows ? settings->width : 0;
    if (!settings->labels && pooler_rows == 1)
        settings->labels = settings->pooled = 1;
    settings->vocabulary = row_count(checkpoint, family, ROLE_EMBEDDING);
    const char *name = family_tensor(family, ROLE_EMBEDDING)->gguf_name;
    if (!settings->vocabulary)
        return FAIL(error, "the model lacks the tensor %s", name);
    return settings->vocabulary <= INT32_MAX ||
           FAIL(error, "the tensor %s has %zu rows", name, settings->vocabulary);
}

static bool is_of_type(const struct metadata *meta, const char *wanted) {
    const char *type = "";
    return meta_get_string(meta, "general.type", &type, NULL) && !strcmp(type, wanted);
}

bool config_read_architecture(const struct metadata *meta, const char **architecture,
                              quern_error *error) {
    *architecture = NULL;
    if (is_of_type(meta, "imatrix"))
        return FAIL(error,
                    "the input is no model, but an importance matrix for quantize --imatrix");
    return meta_get_string(meta, "general.architecture", architecture, error) &&
           (*architecture ||
            FAIL(error, "this is not a model: it lacks the key general.architecture"));
}

/* Repositories keep these GGUF files beside their models. */
static const char *companion_role(const struct metadata *meta, const char *architecture) {
    if (is_of_type(meta, "adapter"))
        return "a LoRA adapter; merge it into its base model";
    return strcmp(architecture, "clip") ? NULL : "a vision or audio projector (mmproj) for one";
}

bool config_read_keys(const struct checkpoint *checkpoint, struct model_config *settings,
                      quern_error *error) {
    const struct metadata *meta = &checkpoint->meta;
    const char *architecture = NULL;
    if (!config_read_architecture(meta, &architecture, error))
        return false;
    const char *role = companion_role(meta, architecture);
    if (role)
        return FAIL(error, "this is not a model, but %s", role);
    const struct family *family = family_by_name(architecture, error);
    if (!family)
        return false;
    *settings = (struct model_config){
        .family = family, .embedding_scale = 1, .ffn_activation = ACTIVATION_SILU};

    struct key_reader reader = {.meta = meta,
                                .prefix = architecture,
                                .tensors = checkpoint->tensors,
                                .tensor_count = checkpoint->tensor_count,
                                .was_read = mem_alloc(meta->count, sizeof(bool), error),
                                .ok = true,
                                .error = error};
    if (!reader.was_read)
        return false;
    read_common(&reader, settings);
    if (family->has_sliding_window)
        settings_read_windows(&reader, settings, 0, 0);
    if (family->adjust && reader.ok)
        family->adjust(&reader, settings);
    read_epsilon(&reader, settings);
    read_classifier(&reader, settings);
    assign_slots(&reader, settings);
    refuse_unread_keys(&reader, settings);
    free(reader.was_read);
    return reader.ok;
}

bool config_read(const struct checkpoint *checkpoint, struct model_config *settings,
                 quern_error *error) {
    return config_read_keys(checkpoint, settings, error) &&
           read_row_counts(checkpoint, settings, error);
}

size_t config_dimension(const struct model_config *settings, size_t layer,
                        enum dimension dimension) {
    const struct layer_settings *own = &settings->layer[layer];
    const struct delta_shape *delta = &settings->delta;
    struct attention_settings attention = {0};
    if (own->mixer != MIXER_DELTA)
        attention = settings->attention[own->mixer];
    size_t attended = settings->heads * attention.head_size;
    size_t keys = attention.kv_heads * attention.head_size;
    size_t queries = settings->gated_attention ? 2 * attended : attended;
    const size_t sizes[] = {
        [DIM_ONE] = 1,
        [DIM_SINGLE] = 1,
        [DIM_WIDTH] = settings->width,
        [DIM_VOCABULARY] = settings->vocabulary,
        [DIM_POSITIONS] = settings->positions,
        [DIM_TOKEN_TYPES] = settings->token_types,
        [DIM_POOLED] = settings->pooled,
        [DIM_LABELS] = settings->labels,
        [DIM_HEADS] = settings->heads,
        [DIM_HEAD] = attention.head_size,
        [DIM_ATTENDED] = attended,
        [DIM_QUERIES] = queries,
        [DIM_KEYS] = keys,
        [DIM_QKV] = queries + 2 * keys,
        [DIM_ROPE_PAIRS] = settings->rope.size / 2,
        [DIM_FFN] = own->ffn,
        [DIM_GATE_UP] = 2 * own->ffn,
        [DIM_EXPERTS] = settings->routing.experts,
        [DIM_EXPERT_FFN] = settings->expert_ffn,
        [DIM_EXPERT_GATE_UP] = 2 * settings->expert_ffn,
        [DIM_DELTA_HEADS] = delta->value_heads,
        [DIM_DELTA_HEAD] = delta->head_size,
        [DIM_DELTA_VALUES] = delta->value_heads * delta->head_size,
        [DIM_DELTA_QKV] = delta_channels(delta),
        [DIM_DELTA_QKV_GATE] = delta_channels(delta) + delta->value_heads * delta->head_size,
        [DIM_DELTA_BETA_ALPHA] = 2 * delta->value_heads,
        [DIM_DELTA_TAPS] = delta->conv_size,
        [DIM_LAYER_INPUT] = settings->layer_input,
        [DIM_LAYER_INPUTS] = settings->layers * settings->layer_input,
    };
    return sizes[dimension];
}
