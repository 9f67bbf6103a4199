/* Reads a projector's keys, and the sizes that only its tensors show. */
#include "model/keys.h"
#include "model/vision/tower/families.h"
#include "model/vision/tower/weights.h"

#include <math.h>
#include <stdio.h>

#define MAX_WIDTH (1 << 16)
#define MAX_MERGE 16

/* PROJECTOR_TYPES if it is none of ours. */
static enum projector_type find_type(const char *name) {
    for (size_t type = 0; type < PROJECTOR_TYPES; type++) {
        const struct tower_family *family = &tower_families[type];
        if (!strcmp(name, family->name) ||
            (family->other_name && !strcmp(name, family->other_name)))
            return (enum projector_type)type;
    }
    return PROJECTOR_TYPES;
}

static void read_type(struct key_reader *reader, struct vision_config *config) {
    key_check(reader, key_flag(reader, "has_vision_encoder", true),
              "is false: this projector is not for images");
    const char *name =
        key_text(reader, "vision.projector_type", key_text(reader, "projector_type", NULL));
    if (!reader->ok)
        return;
    if (name && find_type(name) < PROJECTOR_TYPES) {
        config->type = find_type(name);
        return;
    }
    reader->ok = name ? FAIL(reader->error, "projectors of the type '%s' are not supported", name)
                      : FAIL(reader->error, "the projector lacks the key clip.projector_type");
}

static void read_colours(struct key_reader *reader, const char *name, float min, float values[3]) {
    const struct meta_entry *list = key_find(reader, name);
    key_check(reader, list && list->count == 3, "must hold a number for each of three colours");
    for (size_t i = 0; list && reader->ok && i < 3; i++) {
        values[i] = list->type == META_STRING ? NAN : (float)meta_entry_number(list, i);
        key_check(reader, isfinite(values[i]) && values[i] > min, "holds an impossible value");
    }
}

static void read_patches(struct key_reader *reader, const struct tower_family *family,
                         struct vision_config *config) {
    config->patch_size = key_size(reader, "vision.patch_size", KEY_REQUIRED, 1, 256);
    config->merge = key_size(reader, family->merge_key, (int64_t)family->merge, 1, MAX_MERGE);
    config->image_size = key_size(reader, "vision.image_size", KEY_REQUIRED, 1, MAX_WIDTH);
    if (family->positions == POSITIONS_GRID) {
        config->positions = config->image_size / config->patch_size;
        key_check(reader, config->positions && config->positions % config->merge == 0,
                  "does not hold a whole number of tokens");
    }
    config->patch_side = config->patch_size * (family->has_no_layers ? config->merge : 1);
    config->token_side = family->has_no_layers ? 1 : config->merge;
    read_colours(reader, "vision.image_mean", -INFINITY, config->mean);
    read_colours(reader, "vision.image_std", 0, config->deviation);
}

static void read_attention(struct key_reader *reader, const struct tower_family *family,
                           struct vision_config *config) {
    config->heads = key_size(reader, "vision.attention.head_count", KEY_REQUIRED, 1, 1024);
    config->head_size = key_size(reader, "vision.attention.head_dim",
                                 (int64_t)(config->width / config->heads), 2, MAX_HEAD_SIZE);
    if (reader->ok && config->head_size % (family->rope ? 4 : 2))
        reader->ok =
            FAIL(reader->error, "heads of %zu channels are not supported", config->head_size);
    config->kv_heads =
        key_size(reader, "vision.attention.head_count_kv", (int64_t)config->heads, 1, 1024);
    key_check(reader, config->heads % config->kv_heads == 0, "must divide the number of heads");
    if (!family->has_windows)
        return;
    config->full_period = key_size(reader, "vision.n_wa_pattern", KEY_REQUIRED, 0, INT32_MAX);
    config->window = key_size(reader, "vision.window_size", 112, 1, MAX_WIDTH) /
                     (config->patch_size * config->merge);
    key_check(reader, config->window, "is smaller than a token");
    config->window = config->full_period ? config->window : 0;
}

static void read_layers(struct key_reader *reader, const struct tower_family *family,
                        struct vision_config *config) {
    config->width = key_size(reader, "vision.embedding_length", KEY_REQUIRED, 1, MAX_WIDTH);
    config->epsilon = key_positive(reader, "vision.attention.layer_norm_epsilon", family->epsilon);
    config->layers = key_size(reader, "vision.block_count", KEY_REQUIRED, !family->has_no_layers,
                              family->has_no_layers ? 0 : MAX_TOWER_LAYERS);
    bool gelu = key_flag(reader, "use_gelu", false), silu = key_flag(reader, "use_silu", false);
    key_check(reader, !gelu || !silu, "and clip.use_gelu are both set");
    config->activation = gelu ? family->gelu : silu ? ACTIVATION_SILU : family->activation;
    if (!family->has_no_layers)
        read_attention(reader, family, config);
}

/* Other towers have these, and they would change ours. */
static void refuse_foreign_keys(struct key_reader *reader, const struct tower_family *family) {
    static const char *const names[] = {"vision.feature_layer", "vision.wa_layer_indexes",
                                        "vision.wa_pattern_mode", "vision.swiglu_clamp",
                                        "vision.expert_used_count"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        key_check(reader, !key_find(reader, names[i]), "is not supported");
    if (!family->has_windows)
        key_size(reader, "vision.n_wa_pattern", 0, 0, 0);
}

/* With 1 for a tensor that is missing, which is refused later by its name. */
static size_t stored_size(const struct checkpoint *projector, const char *stem, int dimension) {
    char name[64];
    snprintf(name, sizeof name, "%s.weight", stem);
    const struct tensor *tensor = checkpoint_find(projector, name);
    return tensor ? max_size(tensor->shape[dimension], 1) : 1;
}

/* Converters have written wrong numbers in the keys for these, which llama.cpp does not read. */
static void read_tensor_sizes(const struct checkpoint *projector, const struct tower_family *family,
                              struct vision_config *config) {
    config->text_width = stored_size(projector, family->last_matrix, !family->transposes_last);
    size_t inputs = stored_size(projector, "v.blk.0.ffn_up", 0);
    config->ffn_width =
        inputs == config->width ? stored_size(projector, "v.blk.0.ffn_up", 1) : inputs;
    size_t positions = stored_size(projector, "v.position_embd", 1);
    if (family->positions == POSITIONS_STRETCHED)
        config->positions = (size_t)sqrt((double)positions);
    if (family->positions == POSITIONS_AXES)
        config->positions = positions;
}

static bool check_tensors(struct key_reader *reader, const struct checkpoint *projector,
                          struct vision_config *config) {
    struct tower_weights *weights = tower_weights_find(projector, config, reader->error);
    if (!weights)
        return false;
    const struct meta_entry *listed = key_find(reader, "vision.is_deepstack_layers");
    for (size_t i = 0; i < config->layers; i++) {
        bool is_there = weights->layers[i].has_deepstack;
        config->deepstack_layers += is_there;
        key_check(reader, !listed || key_element(reader, listed, i, 0, 1) == is_there,
                  "does not agree with the tensors");
    }
    config->weight_bytes = tower_weights_bytes(weights);
    tower_weights_free(weights);
    return reader->ok;
}

bool vision_config_read(const struct checkpoint *projector, struct vision_config *config,
                        quern_error *error) {
    struct key_reader reader = {.meta = &projector->meta, .prefix = "clip", .error = error};
    reader.was_read = mem_alloc(projector->meta.count, sizeof(bool), error);
    reader.ok = reader.was_read != NULL;
    if (!reader.ok)
        return false;
    *config = (struct vision_config){0};
    read_type(&reader, config);
    const struct tower_family *family = &tower_families[config->type];
    read_patches(&reader, family, config);
    read_layers(&reader, family, config);
    refuse_foreign_keys(&reader, family);
    read_tensor_sizes(projector, family, config);
    bool ok = reader.ok && check_tensors(&reader, projector, config);
    free(reader.was_read);
    return ok;
}

const char *vision_type_name(const struct checkpoint *projector) {
    const char *name = "";
    meta_get_string(&projector->meta, "clip.projector_type", &name, NULL);
    meta_get_string(&projector->meta, "clip.vision.projector_type", &name, NULL);
    return name;
}

bool vision_type_is_supported(const struct checkpoint *projector) {
    return find_type(vision_type_name(projector)) < PROJECTOR_TYPES;
}
