#include "model/vision/hf/settings.h"

#include "base/memory.h"
#include "model/family.h"

#include <math.h>

#define EPSILON_KEY "vision.attention.layer_norm_epsilon"
#define MERGE_KEY "vision.spatial_merge_size"
#define SCALE_KEY "vision.projector.scale_factor"

struct tower_sizes {
    size_t image, patch, width, ffn, layers, heads;
};

/* From here on, the reader sees only vision_config. */
static void enter(struct hf_reader *reader, const char *defaults) {
    reader->root = json_member(reader->root, "vision_config", json_type_object);
    hf_assume(reader, defaults);
    hf_require(reader, JSON("num_channels": 3, "in_channels": 3, "in_chans": 3));
}

static void put_type(struct hf_reader *reader, const char *key, const char *type) {
    hf_put(reader, key, META_STRING, &(struct meta_string){.data = type, .size = strlen(type)});
}

static void put_sizes(struct hf_reader *reader, struct tower_sizes sizes) {
    hf_put_size(reader, "vision.image_size", sizes.image);
    hf_put_size(reader, "vision.patch_size", sizes.patch);
    hf_put_size(reader, "vision.embedding_length", sizes.width);
    hf_put_size(reader, "vision.feed_forward_length", sizes.ffn);
    hf_put_size(reader, "vision.block_count", sizes.layers);
    hf_put_size(reader, "vision.attention.head_count", sizes.heads);
}

/* llama.cpp's converter leaves these keys out, and its files all have the usual value. */
static void put_if_unusual(struct hf_reader *reader, const char *key, size_t value, size_t usual) {
    if (value != usual)
        hf_put_size(reader, key, value);
}

static void require_size(struct hf_reader *reader, const char *key, size_t wanted) {
    if (hf_find(reader, key) && hf_get_size(reader, key, 0) != wanted)
        hf_refuse_value(reader, key, hf_find(reader, key), "which is not supported");
}

static bool uses_activation(struct hf_reader *reader, enum activation activation) {
    json_object *name = hf_find(reader, "hidden_activation");
    return name && is_in_list(json_name(name), activation_names(activation));
}

static void put_activation(struct hf_reader *reader, enum activation activation) {
    if (!uses_activation(reader, activation))
        hf_refuse_value(reader, "hidden_activation", hf_find(reader, "hidden_activation"),
                        "which is not supported");
    hf_put_flag(reader, activation == ACTIVATION_SILU ? "use_silu" : "use_gelu", true);
}

static void require_rope(struct hf_reader *reader, double base) {
    json_object *group = hf_find(reader, "rope_parameters");
    json_object *type = json_member(group, "rope_type", json_type_string), *theta = NULL;
    if (!json_object_object_get_ex(group, "rope_theta", &theta))
        theta = hf_find(reader, "rope_theta");
    if (type && !is_in_list(json_name(type), NAMES("default", "axial")))
        hf_refuse_value(reader, "rope_type", type, "which is not supported");
    if (theta && json_number(theta) != base)
        hf_refuse_value(reader, "rope_theta", theta, "which is not supported");
}

static struct tower_sizes read_usual_sizes(struct hf_reader *reader) {
    struct tower_sizes sizes = {0};
    sizes.image = hf_get_size(reader, "image_size", 224);
    sizes.patch = hf_get_size(reader, "patch_size", 16);
    sizes.width = hf_get_size(reader, "hidden_size", 768);
    sizes.ffn = hf_get_size(reader, "intermediate_size", 3072);
    sizes.layers = hf_get_size(reader, "num_hidden_layers", 12);
    sizes.heads = hf_get_size(reader, "num_attention_heads", 12);
    put_sizes(reader, sizes);
    return sizes;
}

static struct tower_sizes read_siglip(struct hf_reader *reader, const char *type) {
    struct tower_sizes sizes = read_usual_sizes(reader);
    put_type(reader, "projector_type", type);
    put_activation(reader, ACTIVATION_GELU_TANH);
    hf_put_number(reader, EPSILON_KEY, hf_get_number(reader, "layer_norm_eps", 1e-6));
    return sizes;
}

void hf_read_idefics3_tower(struct hf_reader *reader) {
    hf_copy_size(reader, "scale_factor", SCALE_KEY, 2);
    enter(reader, JSON("hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32,
                       "hidden_activation": "gelu_pytorch_tanh"));
    read_siglip(reader, "idefics3");
}

void hf_read_gemma3_tower(struct hf_reader *reader) {
    size_t tokens = hf_get_size(reader, "mm_tokens_per_image", 256);
    size_t side = (size_t)sqrt((double)tokens);
    enter(reader, JSON("hidden_activation": "gelu_pytorch_tanh"));
    struct tower_sizes sizes = read_siglip(reader, "gemma3");
    size_t patches = sizes.image / sizes.patch;
    if (side * side != tokens || patches % side != 0)
        hf_refuse(reader, "%zu x %zu patches cannot be pooled to the %zu of mm_tokens_per_image",
                  patches, patches, tokens);
    put_if_unusual(reader, SCALE_KEY, patches / side, 4);
}

static void read_gemma4_common(struct hf_reader *reader, const char *type) {
    put_type(reader, "vision.projector_type", type);
    put_activation(reader, ACTIVATION_GELU_TANH);
    hf_put_number(reader, EPSILON_KEY, hf_get_number(reader, "rms_norm_eps", 1e-6));
    put_if_unusual(reader, SCALE_KEY, hf_get_size(reader, "pooling_kernel_size", 3), 3);
}

void hf_read_gemma4_tower(struct hf_reader *reader) {
    enter(reader, JSON("num_hidden_layers": 16, "num_key_value_heads": 12, "head_dim": 64,
                       "hidden_activation": "gelu_pytorch_tanh"));
    struct tower_sizes sizes = read_usual_sizes(reader);
    require_size(reader, "num_key_value_heads", sizes.heads);
    require_size(reader, "head_dim", sizes.width / sizes.heads);
    require_rope(reader, 100);
    read_gemma4_common(reader, "gemma4v");
}

/* It has no layers. Nothing uses its image size, which llama.cpp's converter makes up. */
void hf_read_gemma4_unified_tower(struct hf_reader *reader) {
    enter(reader, JSON("hidden_activation": "gelu_pytorch_tanh"));
    struct tower_sizes sizes = {.image = 224, .patch = hf_get_size(reader, "patch_size", 16)};
    sizes.width = hf_get_size(reader, "mm_embed_dim", 3840);
    put_sizes(reader, sizes);
    read_gemma4_common(reader, "gemma4uv");
}

/* `sizes` lacks the patches, layers and heads. */
static struct tower_sizes read_qwen(struct hf_reader *reader, const char *type,
                                    struct tower_sizes sizes) {
    sizes.patch = hf_get_size(reader, "patch_size", 14);
    sizes.layers = hf_get_size(reader, "depth", 32);
    sizes.heads = hf_get_size(reader, "num_heads", 16);
    if (sizes.layers > MAX_LAYERS) {
        hf_refuse_value(reader, "depth", hf_find(reader, "depth"), "which is too large");
        sizes.layers = 0;
    }
    put_sizes(reader, sizes);
    put_type(reader, "projector_type", type);
    hf_put_number(reader, EPSILON_KEY, 1e-6);
    hf_require(reader, JSON("temporal_patch_size": 2, "spatial_merge_size": 2));
    require_rope(reader, 1e4);
    return sizes;
}

/* Marks the layers that a list names, in ascending order. Returns the first, or else `layers`. */
static size_t mark_layers(struct hf_reader *reader, const char *key, size_t layers,
                          bool marks[MAX_LAYERS]) {
    json_object *list = hf_find(reader, key);
    bool ok = !list || json_object_is_type(list, json_type_array);
    size_t first = layers;
    double last = -1;
    for (size_t i = 0; ok && list && i < json_object_array_length(list); i++) {
        double layer = json_number(json_object_array_get_idx(list, i));
        if ((ok = layer > last && layer < (double)layers && layer == floor(layer))) {
            marks[(size_t)layer] = true;
            first = min_size(first, (size_t)layer);
        }
        last = layer;
    }
    if (!ok)
        hf_refuse_value(reader, key, list, "and should list the tower's layers in ascending order");
    return first;
}

/* Where the FFN's width belongs, llama.cpp's files have the text model's. */
void hf_read_qwen2_tower(struct hf_reader *reader) {
    enter(reader, "{}");
    hf_require(reader, JSON("hidden_act": "quick_gelu"));
    struct tower_sizes sizes = {.image = 560, .width = hf_get_size(reader, "embed_dim", 1280)};
    sizes.ffn = hf_get_size(reader, "hidden_size", 3584);
    read_qwen(reader, "qwen2vl_merger", sizes);
}

void hf_read_qwen25_tower(struct hf_reader *reader) {
    static const char key[] = "fullatt_block_indexes";
    enter(reader, JSON("hidden_activation": "silu", "fullatt_block_indexes": [7, 15, 23, 31]));
    struct tower_sizes sizes = {.image = 560, .width = hf_get_size(reader, "hidden_size", 3584)};
    sizes.ffn = hf_get_size(reader, "intermediate_size", 3420);
    sizes = read_qwen(reader, "qwen2.5vl_merger", sizes);
    put_activation(reader, ACTIVATION_SILU);
    put_if_unusual(reader, "vision.window_size", hf_get_size(reader, "window_size", 112), 112);
    bool is_full[MAX_LAYERS] = {0};
    size_t period = mark_layers(reader, key, sizes.layers, is_full) + 1;
    for (size_t layer = 0; layer < sizes.layers; layer++)
        if (is_full[layer] != ((layer + 1) % period == 0))
            hf_refuse_value(reader, key, hf_find(reader, key), "and should be evenly spaced");
    hf_put_size(reader, "vision.n_wa_pattern", period);
}

static void read_qwen3(struct hf_reader *reader, bool has_deepstack) {
    enter(reader,
          JSON("patch_size": 16, "depth": 27, "deepstack_visual_indexes": [8, 16, 24],
                       "hidden_activation": "gelu_pytorch_tanh"));
    double positions = (double)hf_get_size(reader, "num_position_embeddings", 2304);
    struct tower_sizes sizes = {.width = hf_get_size(reader, "hidden_size", 1152)};
    sizes.image = (size_t)sqrt(positions) * hf_get_size(reader, "patch_size", 0);
    sizes.ffn = hf_get_size(reader, "intermediate_size", 4304);
    sizes = read_qwen(reader, "qwen3vl_merger", sizes);
    put_activation(reader, ACTIVATION_GELU_TANH);
    hf_put_size(reader, MERGE_KEY, 2);
    bool marks[MAX_LAYERS] = {0};
    if (has_deepstack)
        mark_layers(reader, "deepstack_visual_indexes", sizes.layers, marks);
    hf_put_array(reader, "vision.is_deepstack_layers", META_BOOL, marks, sizes.layers);
}

void hf_read_qwen3_tower(struct hf_reader *reader) {
    read_qwen3(reader, true);
}

void hf_read_qwen35_tower(struct hf_reader *reader) {
    read_qwen3(reader, false);
}

/* The projector's norm has the text model's epsilon, and a file has only one for all its norms. */
void hf_read_pixtral_tower(struct hf_reader *reader) {
    hf_require(reader, JSON("projector_hidden_act": "gelu", "vision_feature_layer": -1,
                            "rms_norm_eps": 1e-5));
    hf_copy_size(reader, "spatial_merge_size", MERGE_KEY, 2);
    enter(reader, JSON("hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24,
                       "num_attention_heads": 16, "image_size": 1024, "hidden_activation": "gelu"));
    struct tower_sizes sizes = read_usual_sizes(reader);
    put_type(reader, "projector_type", "pixtral");
    put_activation(reader,
                   uses_activation(reader, ACTIVATION_SILU) ? ACTIVATION_SILU : ACTIVATION_GELU);
    hf_put_number(reader, EPSILON_KEY, 1e-5);
    require_size(reader, "head_dim", sizes.width / sizes.heads);
    require_rope(reader, 1e4);
}
