#include "model/settings.h"

#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Far above any real model, and low enough that no product of sizes overflows. */
enum { MAX_LAYERS = 4096, MAX_HEADS = 1024, MAX_WIDTH = 1 << 20 };

/* Reads keys under the architecture's prefix. After a failure, further reads do nothing. */
struct key_reader {
    const struct metadata *meta;
    const char *prefix;
    char key[128];
    bool ok;
    quern_error *error;
};

#define REQUIRED (-1)

static const char *full_key(struct key_reader *reader, const char *name) {
    snprintf(reader->key, sizeof reader->key, "%s.%s", reader->prefix, name);
    return reader->key;
}

static size_t read_size(struct key_reader *reader, const char *name, int64_t fallback,
                        int64_t least, int64_t most) {
    const char *key = full_key(reader, name);
    int64_t value = fallback;
    if (reader->ok && fallback == REQUIRED && !meta_find(reader->meta, key))
        reader->ok = FAIL(reader->error, "the model lacks the key %s", key);
    reader->ok = reader->ok && meta_get_int(reader->meta, key, &value, reader->error);
    if (reader->ok && (value < least || value > most))
        reader->ok = FAIL(reader->error, "%s is %" PRId64 ", outside %" PRId64 " to %" PRId64, key,
                          value, least, most);
    return reader->ok ? (size_t)value : 1;
}

/* Converters write 0 for a setting that is not in use. */
static float read_positive(struct key_reader *reader, const char *name, float fallback) {
    float value = 0;
    const char *key = full_key(reader, name);
    reader->ok = reader->ok && meta_get_float(reader->meta, key, &value, reader->error);
    if (reader->ok && (!isfinite(value) || value < 0))
        reader->ok = FAIL(reader->error, "%s is %g, but must be positive", key, value);
    return value > 0 ? value : fallback;
}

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

static void read_rope(struct key_reader *reader, struct model_settings *settings) {
    struct rope_settings *rope = &settings->rope;
    int64_t head_size = (int64_t)settings->head_size;
    rope->size = read_size(reader, "rope.dimension_count", head_size, 2, head_size);
    if (reader->ok && rope->size % 2)
        reader->ok = FAIL(reader->error, "%s is %zu, but must be even", reader->key, rope->size);
    rope->base = read_positive(reader, "rope.freq_base", 10000);
    rope->factor =
        read_positive(reader, "rope.scaling.factor", read_positive(reader, "rope.scale_linear", 1));
    rope->original_context =
        read_size(reader, "rope.scaling.original_context_length", 0, 0, INT32_MAX);
    if (!rope->original_context)
        rope->original_context = settings->context;
    rope->beta_fast = read_positive(reader, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = read_positive(reader, "rope.scaling.yarn_beta_slow", 1);

    const char *scaling = rope->factor == 1 ? "none" : "linear";
    reader->ok = reader->ok &&
                 meta_get_string(reader->meta, full_key(reader, "rope.scaling.type"), &scaling,
                                 reader->error) &&
                 rope_scaling_by_name(scaling, &rope->scaling, reader->error) &&
                 meta_get_bool(reader->meta, full_key(reader, "rope.scaling.yarn_exact_ramp"),
                               &rope->exact_ramp, reader->error);

    rope->attention_factor = read_positive(reader, "rope.scaling.attn_factor", 1);
    rope->yarn_magnitude = read_positive(reader, "rope.scaling.yarn_attn_factor", 0);
}

static void read_attention(struct key_reader *reader, struct model_settings *settings) {
    settings->heads = read_size(reader, "attention.head_count", REQUIRED, 1, MAX_HEADS);
    int64_t heads = (int64_t)settings->heads;
    settings->kv_heads = read_size(reader, "attention.head_count_kv", heads, 1, heads);
    if (reader->ok && settings->heads % settings->kv_heads)
        reader->ok = FAIL(reader->error, "%s is %zu, which does not divide the %zu heads",
                          reader->key, settings->kv_heads, settings->heads);
    settings->head_size = read_size(reader, "attention.key_length",
                                    (int64_t)settings->width / heads, 2, MAX_HEAD_SIZE);
    int64_t head_size = (int64_t)settings->head_size;
    read_size(reader, "attention.value_length", head_size, head_size, head_size);
    if (settings->family->has_sliding_window)
        settings->window = read_size(reader, "attention.sliding_window", 0, 0, INT32_MAX);
}

static bool read_vocabulary(const struct checkpoint *checkpoint, struct model_settings *settings,
                            quern_error *error) {
    const char *name = family_tensor(settings->family, ROLE_EMBEDDING)->gguf_name;
    const struct tensor *embedding = checkpoint_find(checkpoint, name);
    if (!embedding)
        return FAIL(error, "the model lacks the tensor %s", name);
    settings->vocabulary = embedding->shape[1];
    if (settings->vocabulary < 1 || settings->vocabulary > INT32_MAX)
        return FAIL(error, "the tensor %s has %zu rows", name, settings->vocabulary);
    return true;
}

bool settings_read(const struct checkpoint *checkpoint, struct model_settings *settings,
                   quern_error *error) {
    const char *architecture = NULL;
    if (!meta_get_string(&checkpoint->meta, "general.architecture", &architecture, error))
        return false;
    if (!architecture)
        return FAIL(error, "this is not a model: it lacks the key general.architecture");
    *settings = (struct model_settings){.family = family_by_name(architecture, error)};
    if (!settings->family)
        return false;

    struct key_reader reader = {&checkpoint->meta, architecture, .ok = true, .error = error};
    if (read_size(&reader, "expert_count", 0, 0, INT32_MAX) && reader.ok)
        return FAIL(error, "%s is set, but models with experts are not supported", reader.key);
    settings->layers = read_size(&reader, "block_count", REQUIRED, 1, MAX_LAYERS);
    settings->width = read_size(&reader, "embedding_length", REQUIRED, 1, MAX_WIDTH);
    settings->ffn = read_size(&reader, "feed_forward_length", REQUIRED, 1, MAX_WIDTH);
    settings->context = read_size(&reader, "context_length", REQUIRED, 1, INT32_MAX);
    settings->norm_epsilon = read_positive(&reader, "attention.layer_norm_rms_epsilon", 1e-5f);
    read_attention(&reader, settings);
    read_rope(&reader, settings);
    return reader.ok && read_vocabulary(checkpoint, settings, error);
}

size_t settings_dimension(const struct model_settings *settings, enum dimension dimension) {
    const size_t sizes[] = {
        [DIM_ONE] = 1,
        [DIM_WIDTH] = settings->width,
        [DIM_VOCABULARY] = settings->vocabulary,
        [DIM_FFN] = settings->ffn,
        [DIM_HEAD] = settings->head_size,
        [DIM_QUERIES] = settings->heads * settings->head_size,
        [DIM_KEYS] = settings->kv_heads * settings->head_size,
        [DIM_ROPE_PAIRS] = settings->rope.size / 2,
    };
    return sizes[dimension];
}

bool settings_find_tensor(const struct model_settings *settings,
                          const struct checkpoint *checkpoint, enum tensor_role role, size_t layer,
                          const struct tensor **tensor, quern_error *error) {
    *tensor = NULL;
    const struct tensor_spec *spec = family_tensor(settings->family, role);
    if (!spec)
        return true;
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(spec, layer, name);
    const struct tensor *found = checkpoint_find(checkpoint, name);
    if (!found)
        return spec->flags & TENSOR_OPTIONAL || FAIL(error, "the model lacks the tensor %s", name);
    size_t columns = settings_dimension(settings, spec->columns);
    size_t rows = settings_dimension(settings, spec->rows);
    if (found->shape[0] != columns || found->shape[1] != rows || tensor_rows(found) != rows)
        return FAIL(error, "the tensor %s is %zu x %zu, but the model's settings make it %zu x %zu",
                    name, found->shape[0], tensor_rows(found), columns, rows);
    *tensor = found;
    return true;
}
