/* A folder's image processor, as a projector's keys. A setting that its file leaves out takes the
 * default of transformers' class. */
#include "base/file.h"
#include "base/json.h"
#include "model/vision/processor/processor.h"

#include <math.h>

struct processor_source {
    json_object *settings;
    json_object *tower; /* config.json's vision_config */
    struct metadata *meta;
    quern_error *error;
};

/* NULL if it is absent or null. */
static json_object *member(json_object *object, const char *key) {
    return json_object_is_type(object, json_type_object) ? json_object_object_get(object, key)
                                                         : NULL;
}

static bool refuse(const struct processor_source *source, const char *key) {
    return FAIL(source->error, "%s is %s, which is not supported", key,
                json_shown(member(source->settings, key)));
}

/* These leave *value alone if the setting is absent. */

static bool read_flag(const struct processor_source *source, const char *key, bool *value) {
    json_object *flag = member(source->settings, key);
    if (flag)
        *value = json_object_get_boolean(flag);
    return !flag || json_object_is_type(flag, json_type_boolean) || refuse(source, key);
}

/* The setting is a number, or an object that holds one under `part`. */
static bool read_count(const struct processor_source *source, const char *key, const char *part,
                       uint32_t *value) {
    json_object *count = member(source->settings, key);
    if (!count)
        return true;
    if (part && json_object_is_type(count, json_type_object))
        count = member(count, part);
    double number = json_number(count);
    if (!(number >= 1 && number <= UINT32_MAX && number == floor(number)))
        return refuse(source, key);
    *value = (uint32_t)number;
    return true;
}

static bool read_channels(const struct processor_source *source, const char *key, float values[3]) {
    json_object *list = member(source->settings, key);
    bool is_list = json_object_is_type(list, json_type_array);
    if (is_list && json_object_array_length(list) != 3)
        return refuse(source, key);
    for (size_t c = 0; list && c < 3; c++) {
        double number = json_number(is_list ? json_object_array_get_idx(list, c) : list);
        if (!(fabs(number) < 1e6))
            return refuse(source, key);
        values[c] = (float)number;
    }
    return true;
}

static bool require_flag(const struct processor_source *source, const char *key, bool wanted) {
    bool value = wanted;
    return read_flag(source, key, &value) && (value == wanted || refuse(source, key));
}

/* For a size that the tower's weights fix, and that the processor only repeats. */
static bool require_towers(const struct processor_source *source, const char *key, const char *part,
                           const char *tower_key) {
    uint32_t own = 0;
    json_object *towers = member(source->tower, tower_key);
    return read_count(source, key, part, &own) &&
           (!own || !towers || own == json_number(towers) ||
            FAIL(source->error, "%s is %u, but the tower's %s is %s", key, own, tower_key,
                 json_shown(towers)));
}

static bool set_count(const struct processor_source *source, const char *key, uint32_t value) {
    return meta_set_u32(source->meta, key, value, source->error);
}

/* Families */

static bool import_idefics3(const struct processor_source *source) {
    uint32_t edge = 4 * 364;
    bool splits = true;
    return require_towers(source, "max_image_size", "longest_edge", "image_size") &&
           read_count(source, "size", "longest_edge", &edge) &&
           set_count(source, LONGEST_EDGE_KEY, edge) &&
           read_flag(source, "do_image_splitting", &splits) &&
           (splits || meta_set_bool(source->meta, SPLITS_KEY, false, source->error));
}

/* A bound has had three spellings. */
static bool import_qwen_bound(const struct processor_source *source, const char *name,
                              const char *edge, uint32_t value, const char *key) {
    const char *part = member(member(source->settings, "size"), name) ? name : edge;
    return (member(source->settings, name) ? read_count(source, name, NULL, &value)
                                           : read_count(source, "size", part, &value)) &&
           set_count(source, key, value);
}

static bool import_qwen(const struct processor_source *source) {
    return require_towers(source, "patch_size", NULL, "patch_size") &&
           require_towers(source, "merge_size", NULL, "spatial_merge_size") &&
           require_towers(source, "temporal_patch_size", NULL, "temporal_patch_size") &&
           import_qwen_bound(source, "min_pixels", "shortest_edge", 56 * 56, MIN_PIXELS_KEY) &&
           import_qwen_bound(source, "max_pixels", "longest_edge", 28 * 28 * 1280, MAX_PIXELS_KEY);
}

static bool import_gemma3(const struct processor_source *source) {
    return require_flag(source, "do_pan_and_scan", false) &&
           require_towers(source, "size", "height", "image_size") &&
           require_towers(source, "size", "width", "image_size");
}

static bool import_gemma4(const struct processor_source *source) {
    uint32_t patch = 16, pooling = 3, tokens = 280;
    if (!require_towers(source, "patch_size", NULL, "patch_size") ||
        !require_towers(source, "pooling_kernel_size", NULL, "pooling_kernel_size") ||
        !read_count(source, "patch_size", NULL, &patch) ||
        !read_count(source, "pooling_kernel_size", NULL, &pooling) ||
        !read_count(source, "max_soft_tokens", NULL, &tokens))
        return false;
    double unit = (double)patch * pooling, pixels = tokens * unit * unit;
    return pixels <= QUERN_MAX_IMAGE_PIXELS ? set_count(source, MAX_PIXELS_KEY, (uint32_t)pixels)
                                            : refuse(source, "max_soft_tokens");
}

/* Its patch_size is not read: transformers puts the tower's in its place. */
static bool import_pixtral(const struct processor_source *source) {
    uint32_t edge = 1024;
    return read_count(source, "size", "longest_edge", &edge) &&
           set_count(source, LONGEST_EDGE_KEY, edge);
}

enum normalization { NORMALIZE_NOT, NORMALIZE_BY_HALVES, NORMALIZE_AS_CLIP };

static const struct processor_family {
    const char *projector;    /* the start of its types' names */
    const char *classes[3];   /* the starts of the names of transformers' classes */
    enum normalization usual; /* the class's default */
    bool (*import)(const struct processor_source *source);
} families[] = {
    {"idefics3", {"Idefics3", "SmolVLM"}, NORMALIZE_BY_HALVES, import_idefics3},
    {"qwen", {"Qwen"}, NORMALIZE_AS_CLIP, import_qwen},
    {"gemma3", {"Gemma3", "Siglip"}, NORMALIZE_BY_HALVES, import_gemma3},
    {"gemma4", {"Gemma4"}, NORMALIZE_NOT, import_gemma4},
    {"pixtral", {"Pixtral"}, NORMALIZE_AS_CLIP, import_pixtral},
};

/* Settings that all have */

static bool check_class(const struct processor_source *source,
                        const struct processor_family *family) {
    const char *name = json_member_string(source->settings, "image_processor_type");
    for (const char *const *start = family->classes; name && *start; start++)
        if (starts_with(name, *start))
            return true;
    return !name || refuse(source, "image_processor_type");
}

static bool import_filter(const struct processor_source *source) {
    static const enum resize_filter pillows[] = {
        [1] = RESIZE_LANCZOS, [2] = RESIZE_BILINEAR, [3] = RESIZE_BICUBIC};
    uint32_t number = 0;
    if (!read_count(source, "resample", NULL, &number))
        return false;
    if (number >= COUNT_OF(pillows))
        return refuse(source, "resample");
    return !number || meta_set_string(source->meta, RESIZE_FILTER_KEY,
                                      resize_filter_names[pillows[number]], source->error);
}

/* A tower divides by 255, so any other rescaling is folded into the mean and the deviation. */
static bool import_normalization(const struct processor_source *source, enum normalization usual) {
    static const float statistics[][2][3] = {
        [NORMALIZE_NOT] = {{0, 0, 0}, {1, 1, 1}},
        [NORMALIZE_BY_HALVES] = {{0.5f, 0.5f, 0.5f}, {0.5f, 0.5f, 0.5f}},
        [NORMALIZE_AS_CLIP] = {{0.48145466f, 0.4578275f, 0.40821073f},
                               {0.26862954f, 0.26130258f, 0.27577711f}},
    };
    bool normalizes = usual != NORMALIZE_NOT, rescales = true;
    if (!read_flag(source, "do_normalize", &normalizes) ||
        !read_flag(source, "do_rescale", &rescales))
        return false;
    float mean[3], deviation[3];
    memcpy(mean, statistics[normalizes ? usual : NORMALIZE_NOT][0], sizeof mean);
    memcpy(deviation, statistics[normalizes ? usual : NORMALIZE_NOT][1], sizeof deviation);
    if (normalizes && (!read_channels(source, "image_mean", mean) ||
                       !read_channels(source, "image_std", deviation)))
        return false;
    json_object *factor = member(source->settings, "rescale_factor");
    double gain = !rescales ? 255 : factor ? 255 * json_number(factor) : 1;
    if (!(gain > 1e-6 && gain < 1e6))
        return refuse(source, "rescale_factor");
    for (size_t c = 0; c < 3; c++) {
        if (!(deviation[c] > 0))
            return refuse(source, "image_std");
        mean[c] = (float)(mean[c] / gain);
        deviation[c] = (float)(deviation[c] / gain);
    }
    struct metadata *meta = source->meta;
    return meta_set_array(meta, "clip.vision.image_mean", META_F32, mean, 3, source->error) &&
           meta_set_array(meta, "clip.vision.image_std", META_F32, deviation, 3, source->error);
}

static bool import_settings(const struct processor_source *source, const char *type) {
    const struct processor_family *family = families;
    while (!starts_with(type, family->projector))
        if (++family == families + COUNT_OF(families))
            return FAIL(source->error, "no image processor is known for \"%s\"", type);
    return check_class(source, family) && require_flag(source, "do_resize", true) &&
           require_flag(source, "do_center_crop", false) && import_filter(source) &&
           import_normalization(source, family->usual) && family->import(source);
}

/* *file is NULL if there is none. */
static bool read_optional(const char *folder, const char *name, json_object **file,
                          quern_error *error) {
    char *path = mem_format(error, "%s/%s", folder, name);
    *file = NULL;
    bool ok = path && (!path_exists(path) || (*file = json_read_file(path, error)));
    free(path);
    return ok;
}

bool processor_import(const char *folder, json_object *config, struct metadata *meta,
                      quern_error *error) {
    const char *type = "", *name = "processor_config.json";
    json_object *file;
    if (!meta_get_string(meta, "clip.projector_type", &type, error) ||
        !meta_get_string(meta, "clip.vision.projector_type", &type, error) ||
        !read_optional(folder, name, &file, error))
        return false;
    struct processor_source source = {.settings = member(file, "image_processor"),
                                      .tower = member(config, "vision_config"),
                                      .meta = meta,
                                      .error = error};
    if (!source.settings) {
        json_object_put(file);
        name = "preprocessor_config.json";
        if (!read_optional(folder, name, &file, error))
            return false;
        if (!(source.settings = file))
            return FAIL(error,
                        "the folder has no %s, which says how to resize an image; for a model from "
                        "the hub, `quern pull` fetches it",
                        name);
    }
    bool ok = json_object_is_type(source.settings, json_type_object)
                  ? import_settings(&source, type)
                  : FAIL(error, "the image processor's settings are not an object");
    json_object_put(file);
    return ok || FAIL_IN(error, "%s", name);
}
