#include "model/load/read_config.h"

#include "base/memory.h"
#include "model/families/registry.h"
#include "model/ffn/ffn.h"
#include "model/load/draft_kinds.h"
#include "model/load/unread_keys.h"
#include "model/mixers/mixers.h"
#include "model/mixers/rope.h"

#include <string.h>

static void read_heads(struct key_reader *reader, struct model_config *config) {
    static const char key[] = "attention.head_count";
    for (size_t i = 0; i < config->layer_count; i++)
        config->heads =
            max_size(config->heads, key_layer_size(reader, key, i, KEY_REQUIRED, 0, MAX_HEADS));
    if (!config->heads)
        config->heads = key_layer_size(reader, key, 0, KEY_REQUIRED, 1, MAX_HEADS);
    config->head_size = key_size(reader, "attention.key_length",
                                 (int64_t)(config->width / config->heads), 2, MAX_HEAD_SIZE);
}

static void read_common(struct key_reader *reader, struct model_config *config) {
    int64_t blocks = (int64_t)key_size(reader, "block_count", KEY_REQUIRED, 1, MAX_LAYERS);
    if (!config->family->assists)
        config->mtp_layers = key_size(reader, "nextn_predict_layers", 0, 0, blocks - 1);
    config->layer_count = (size_t)blocks - (reader->ok ? config->mtp_layers : 0);
    config->width = key_size(reader, "embedding_length", KEY_REQUIRED, 1, MAX_WIDTH);
    read_heads(reader, config);
    config->positions = key_size(reader, "context_length", KEY_REQUIRED, 1, INT32_MAX);
    config->context =
        min_size(config->positions, key_size(reader, "max_seq_length", INT32_MAX, 1, INT32_MAX));
    config->logit_cap = key_positive(reader, "final_logit_softcapping", 0);
    /* GGUF numbers these from 0, for none. */
    if (key_find(reader, "pooling_type"))
        config->pooling = (enum quern_pooling)(
            QUERN_POOLING_NONE +
            key_size(reader, "pooling_type", 0, 0, QUERN_POOLING_RANK - QUERN_POOLING_NONE));
    if (config->family->has_sliding_window)
        config->sliding_window = key_size(reader, "attention.sliding_window", 0, 0, INT32_MAX);
    rope_configure(reader, config);
}

static void read_layers(struct key_reader *reader, struct model_config *config, size_t count) {
    const struct family *family = config->family;
    if (reader->ok)
        config->layers = mem_alloc(count, sizeof *config->layers, reader->error);
    reader->ok = config->layers != NULL;
    for (size_t i = 0; reader->ok && i < count; i++) {
        struct layer_config *layer = &config->layers[i];
        *layer = (struct layer_config){.index = i,
                                       .residual_scale = 1,
                                       .moe.routing = family->routing,
                                       .activation.gate = family->activation ? family->activation
                                                                             : ACTIVATION_SILU};
        if (family->configure_layer) {
            family->configure_layer(reader, config, layer);
        } else {
            use_attention(reader, config, layer);
            use_ffn(reader, config, layer);
        }
    }
}

/* A file may have the epsilon of each kind of norm, or only that of the other kind. */
static void read_epsilon(struct key_reader *reader, struct model_config *config) {
    static const char *const keys[] = {"attention.layer_norm_rms_epsilon",
                                       "attention.layer_norm_epsilon"};
    bool is_layer_norm = config->norm == NORM_LAYER;
    float other = key_positive(reader, keys[!is_layer_norm], config->family->norm_epsilon);
    config->norm_epsilon = key_positive(reader, keys[is_layer_norm], other);
}

static void read_classifier(struct key_reader *reader, struct model_config *config) {
    const char *name = key_text(reader, "classifier.activation", "tanh");
    config->pooler_activation = !strcmp(name, "gelu")   ? ACTIVATION_GELU
                                : !strcmp(name, "silu") ? ACTIVATION_SILU
                                : !strcmp(name, "tanh") ? ACTIVATION_TANH
                                                        : ACTIVATION_NONE;
    key_check(reader, config->pooler_activation != ACTIVATION_NONE, "is not tanh, gelu or silu");
    key_require(reader, "classifier.pooling_type",
                (config->is_encoder ? QUERN_POOLING_CLS : QUERN_POOLING_LAST) - QUERN_POOLING_NONE);
}

/* 0 if there is no such tensor. */
static size_t row_count(const struct checkpoint *checkpoint, const struct family *family,
                        enum tensor_role role) {
    const struct tensor_spec *spec = family_tensor(family, role);
    const struct tensor *tensor = spec ? checkpoint_find(checkpoint, spec->gguf_name) : NULL;
    return tensor ? tensor->shape[1] : 0;
}

static bool read_row_counts(const struct checkpoint *checkpoint, struct model_config *config,
                            quern_error *error) {
    const struct family *family = config->family;
    config->token_types = row_count(checkpoint, family, ROLE_TYPE_EMBEDDING);
    config->labels = row_count(checkpoint, family, ROLE_CLASSIFIER);
    size_t pooler_rows = row_count(checkpoint, family, ROLE_POOLER);
    config->pooled = pooler_rows ? config->width : 0;
    if (!config->labels && pooler_rows == 1)
        config->labels = config->pooled = 1;
    config->vocabulary = row_count(checkpoint, family, ROLE_EMBEDDING);
    const char *name = family_tensor(family, ROLE_EMBEDDING)->gguf_name;
    if (!config->vocabulary)
        return FAIL(error, "the model lacks the tensor %s", name);
    const struct ngram_config *ngrams = &config->ngrams;
    if (ngrams->mapped_tokens && ngrams->mapped_tokens < config->vocabulary)
        return FAIL(error, "engram.token_map has %zu tokens, and the model %zu",
                    ngrams->mapped_tokens, config->vocabulary);
    if (!ngrams->mapped_tokens && ngrams->filler >= config->vocabulary)
        return FAIL(error, "ple.eos_token_id is %zu, outside the vocabulary", ngrams->filler);
    return config->vocabulary <= INT32_MAX ||
           FAIL(error, "the tensor %s has %zu rows", name, config->vocabulary);
}

static bool is_of_type(const struct metadata *meta, const char *wanted) {
    const char *type = "";
    return meta_get_string(meta, "general.type", &type, NULL) && !strcmp(type, wanted);
}

const char *config_read_architecture(const struct metadata *meta, quern_error *error) {
    const char *architecture = NULL;
    if (is_of_type(meta, "imatrix"))
        error_set(error, "the input is no model, but an importance matrix for quantize --imatrix");
    else if (meta_get_string(meta, "general.architecture", &architecture, error) && !architecture)
        error_set(error, "this is not a model: it lacks the key general.architecture");
    return architecture;
}

/* Repositories keep these GGUF files beside their models. */
static const char *companion_role(const struct metadata *meta, const char *architecture) {
    if (is_of_type(meta, "adapter"))
        return "a LoRA adapter; give it to its base model with --lora";
    return strcmp(architecture, "clip")
               ? NULL
               : "a projector (mmproj) for one; give it to that model with --mmproj";
}

/* Leaves the one layer that follows the model's own. */
static void keep_mtp_layer(struct model_config *config) {
    config->mtp.first_block = config->layer_count;
    config->mtp.takes_raw_rows = config->family->mtp_takes_raw_rows;
    config->ngrams = (struct ngram_config){0};
    if (!config->mtp.takes_raw_rows)
        config->streams = (struct stream_config){0};
    config->mtp.hidden_width = config->width * max_size(config->streams.count, 1);
    config->layers[0] = config->layers[config->layer_count];
    config->layers[0].index = 0;
    config->layer_count = 1;
    config->mtp_layers = 0;
}

static bool read_keys(const struct checkpoint *checkpoint, bool wants_mtp,
                      struct model_config *config, quern_error *error) {
    const struct metadata *meta = &checkpoint->meta;
    const char *architecture = config_read_architecture(meta, error);
    *config = (struct model_config){.embedding_scale = 1};
    if (!architecture)
        return false;
    const char *role = companion_role(meta, architecture);
    if (role)
        return FAIL(error, "this is not a model, but %s", role);
    const struct family *family =
        draft_kind_is_supported(checkpoint, error) ? family_by_name(architecture, error) : NULL;
    if (!family)
        return false;
    config->family = family;
    config->norm = family->norm;
    config->is_encoder = family->is_encoder;
    config->alibi = family->alibi;

    struct key_reader reader = {.meta = meta,
                                .prefix = architecture,
                                .tensors = checkpoint->tensors,
                                .tensor_count = checkpoint->tensor_count,
                                .was_read = mem_alloc(meta->count, sizeof(bool), error),
                                .ok = true,
                                .error = error};
    if (!reader.was_read)
        return false;
    read_common(&reader, config);
    if (family->configure && reader.ok)
        family->configure(&reader, config);
    read_layers(&reader, config, config->layer_count + wants_mtp);
    if (wants_mtp && reader.ok)
        keep_mtp_layer(config);
    read_epsilon(&reader, config);
    read_classifier(&reader, config);
    if ((reader.ok = reader.ok && config_gather(config, error)) && !wants_mtp)
        refuse_unread_keys(&reader, config);
    free(reader.was_read);
    return reader.ok;
}

bool config_read_keys(const struct checkpoint *checkpoint, struct model_config *config,
                      quern_error *error) {
    return read_keys(checkpoint, false, config, error);
}

bool config_read_mtp(const struct checkpoint *checkpoint, struct model_config *config,
                     quern_error *error) {
    return read_keys(checkpoint, true, config, error);
}

bool config_read(const struct checkpoint *checkpoint, struct model_config *config,
                 quern_error *error) {
    return config_read_keys(checkpoint, config, error) &&
           read_row_counts(checkpoint, config, error);
}
