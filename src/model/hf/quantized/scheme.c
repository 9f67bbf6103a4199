#include "model/hf/quantized/scheme.h"

#include "base/c_locale.h"
#include "base/file.h"
#include "base/memory.h"
#include "model/family.h"

#define MAX_BLOCK_SIDE (1 << 24)

static json_object *member(json_object *object, const char *key) {
    json_object *value = NULL;
    json_object_object_get_ex(object, key, &value);
    return value;
}

static bool refuse(const char *key, json_object *value, quern_error *error) {
    return FAIL(error, "%s is %.200s, which is not supported", key, json_shown(value));
}

static bool is_one_of(json_object *value, const char *const *choices) {
    while (*choices && !equal_in_any_case(json_name(value), *choices))
        choices++;
    return *choices;
}

/* An absent or null key passes. */
static bool allow(json_object *object, const char *key, const char *const *choices,
                  quern_error *error) {
    json_object *value = member(object, key);
    return !value || is_one_of(value, choices) || refuse(key, value, error);
}

static bool flag(json_object *object, const char *key, bool fallback) {
    json_object *value = member(object, key);
    return value ? json_object_get_boolean(value) : fallback;
}

static bool is_within(json_object *value, int64_t min, int64_t max) {
    return json_object_is_type(value, json_type_int) && json_object_get_int64(value) >= min &&
           json_object_get_int64(value) <= max;
}

static bool read_block(json_object *object, const char *key, struct quant_scheme *scheme,
                       quern_error *error) {
    json_object *block = member(object, key);
    for (size_t i = 0; block && i < 2; i++) {
        if (!json_object_is_type(block, json_type_array) || json_object_array_length(block) != 2 ||
            !is_within(json_object_array_get_idx(block, i), 1, MAX_BLOCK_SIDE))
            return refuse(key, block, error);
        scheme->block[i] = (size_t)json_object_get_int(json_object_array_get_idx(block, i));
    }
    return true;
}

static bool read_width(json_object *object, const char *key, int min, int max,
                       struct quant_scheme *scheme, quern_error *error) {
    json_object *bits = member(object, key);
    if (bits && !is_within(bits, min, max))
        return refuse(key, bits, error);
    scheme->widths |= bits ? 1u << json_object_get_int(bits) : 0;
    return true;
}

static void read_group_size(json_object *object, struct quant_scheme *scheme) {
    if (is_within(member(object, "group_size"), 1, MAX_BLOCK_SIDE) && scheme->block[0] <= 1) {
        scheme->block[0] = 1;
        scheme->block[1] = (size_t)json_object_get_int(member(object, "group_size"));
    }
}

/* The algorithms that are left out scale or rotate the activations too. */
static bool check_algorithm(json_object *object, quern_error *error) {
    return allow(object, "quant_algo",
                 NAMES("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "FP8_BLOCK_SCALES", "MXFP8",
                       "NVFP4", "W4A16_NVFP4", "MXFP4", "MIXED_PRECISION"),
                 error);
}

static bool read_floats(json_object *config, struct quant_scheme *scheme, quern_error *error) {
    json_object *layers = json_member(config, "quantized_layers", json_type_object);
    if (layers) {
        json_object_object_foreach(layers, name, layer) {
            if (!check_algorithm(layer, error))
                return FAIL_IN(error, "%.200s", name);
        }
    }
    return check_algorithm(config, error) && read_block(config, "weight_block_size", scheme, error);
}

/* GPTQModel's `dynamic` gives some modules other settings. */
static void read_gptq_flags(json_object *settings, struct quant_scheme *scheme) {
    scheme->is_symmetric &= flag(settings, "sym", true);
    scheme->reorders_columns |=
        flag(settings, "desc_act", false) && !flag(settings, "static_groups", false);
}

static bool read_gptq(json_object *config, struct quant_scheme *scheme, quern_error *error) {
    const char *format = member(config, "checkpoint_format") ? "checkpoint_format" : "format";
    scheme->lowers_zeros = !is_one_of(member(config, format), NAMES("gptq_v2"));
    read_group_size(config, scheme);
    read_gptq_flags(config, scheme);
    json_object *overrides = json_member(config, "dynamic", json_type_object);
    if (overrides) {
        json_object_object_foreach(overrides, pattern, settings) {
            (void)pattern;
            read_gptq_flags(settings, scheme);
        }
    }
    if (flag(config, "is_marlin_format", false))
        return refuse("is_marlin_format", member(config, "is_marlin_format"), error);
    return read_width(config, "bits", 2, 8, scheme, error) &&
           allow(config, format, NAMES("gptq", "gptq_v2"), error) &&
           allow(config, "pack_dtype", NAMES("int32"), error);
}

static bool read_awq(json_object *config, struct quant_scheme *scheme, quern_error *error) {
    scheme->is_symmetric = false;
    read_group_size(config, scheme);
    return read_width(config, "bits", 4, 4, scheme, error) &&
           read_width(config, "w_bit", 4, 4, scheme, error) &&
           allow(config, "version", NAMES("gemm"), error) &&
           allow(config, "format", NAMES("gemm"), error);
}

static bool check_format(json_object *object, quern_error *error) {
    return allow(object, "format",
                 NAMES("dense", "int-quantized", "float-quantized", "naive-quantized",
                       "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                       "mxfp8-quantized", "mixed-precision"),
                 error);
}

static bool read_config_group(json_object *group, struct quant_scheme *scheme, quern_error *error) {
    json_object *weights = member(group, "weights");
    if (!check_format(group, error) || !allow(weights, "type", NAMES("int", "float"), error) ||
        !allow(weights, "strategy", NAMES("tensor", "channel", "group", "tensor_group", "block"),
               error) ||
        !read_block(weights, "block_structure", scheme, error))
        return false;
    read_group_size(weights, scheme);
    json_object *bits = member(weights, "num_bits");
    if (is_one_of(member(weights, "type"), NAMES("float")))
        return !bits || is_within(bits, 4, 4) || is_within(bits, 8, 8) ||
               refuse("num_bits", bits, error);
    scheme->is_symmetric &= flag(weights, "symmetric", true);
    return read_width(weights, "num_bits", 1, 8, scheme, error);
}

static bool read_compressed(json_object *config, struct quant_scheme *scheme, quern_error *error) {
    json_object *transforms = json_member(config, "transform_config", json_type_object);
    if (transforms && json_object_object_length(transforms))
        return FAIL(error, "transform_config rotates the activations, which is not supported");
    if (!allow(member(config, "sparsity_config"), "format", NAMES("dense"), error))
        return FAIL_IN(error, "sparsity_config");
    json_object *groups = json_member(config, "config_groups", json_type_object);
    if (groups) {
        json_object_object_foreach(groups, name, group) {
            if (!read_config_group(group, scheme, error))
                return FAIL_IN(error, "%.200s", name);
        }
    }
    return check_format(config, error);
}

static const struct {
    const char *name;
    enum quant_method method;
    bool (*read)(json_object *config, struct quant_scheme *scheme, quern_error *error);
} methods[] = {
    {"fp8", METHOD_FLOATS, read_floats},
    {"fbgemm_fp8", METHOD_FLOATS, read_floats},
    {"mxfp8", METHOD_FLOATS, read_floats},
    {"mxfp4", METHOD_FLOATS, read_floats},
    {"modelopt", METHOD_FLOATS, read_floats},
    {"modelopt_mixed", METHOD_FLOATS, read_floats},
    {"gptq", METHOD_GPTQ, read_gptq},
    {"awq", METHOD_AWQ, read_awq},
    {"compressed-tensors", METHOD_COMPRESSED_TENSORS, read_compressed},
};

/* `method` counts unless the settings name one. */
static bool parse(json_object *config, const char *method, struct quant_scheme *scheme,
                  quern_error *error) {
    *scheme = (struct quant_scheme){.is_symmetric = true};
    if (member(config, "quant_method"))
        method = json_name(member(config, "quant_method"));
    for (size_t i = 0; method && i < COUNT_OF(methods); i++) {
        scheme->method = methods[i].method;
        if (equal_in_any_case(method, methods[i].name))
            return methods[i].read(config, scheme, error);
    }
    return FAIL(error,
                "quant_method is %.100s, but Quern reads only FP8, NVFP4, MXFP4, GPTQ, AWQ and "
                "compressed-tensors; use another checkpoint, or a GGUF file",
                method ? method : "missing");
}

bool scheme_parse(json_object *config, struct quant_scheme *scheme, quern_error *error) {
    const char *producer = json_member_string(member(config, "producer"), "name");
    return parse(config, producer, scheme, error) || FAIL_IN(error, "quantization_config");
}

static bool read_file(json_object *root, const char *method, struct quant_scheme *scheme,
                      quern_error *error) {
    if (method) {
        json_object *inner = member(root, "quantization");
        return parse(inner ? inner : root, method, scheme, error);
    }
    json_object *config = member(member(root, "text_config"), "quantization_config");
    config = config ? config : member(root, "quantization_config");
    return !config || scheme_parse(config, scheme, error);
}

/* Nothing in config.json tells that such a folder's weights are rotated. */
static bool refuse_rotated(const char *folder, quern_error *error) {
    char *path = mem_format(error, "%s/hadamard_packing.json", folder);
    bool ok = path &&
              (!path_exists(path) ||
               FAIL(error, "%.800s marks rotated weights, which Quern reads only from a GGUF file",
                    path));
    free(path);
    return ok;
}

bool scheme_read(const char *folder, struct quant_scheme *scheme, quern_error *error) {
    static const struct {
        const char *name, *method;
    } files[] = {{"config.json", NULL},
                 {"hf_quant_config.json", "modelopt"},
                 {"quantize_config.json", "gptq"},
                 {"quant_config.json", "awq"}};
    *scheme = (struct quant_scheme){0};
    bool ok = refuse_rotated(folder, error);
    for (size_t i = 0; ok && !scheme->method && i < COUNT_OF(files); i++) {
        char *path = mem_format(error, "%s/%s", folder, files[i].name);
        ok = path != NULL;
        if (ok && path_exists(path)) {
            json_object *root = json_read_file(path, error);
            ok = root &&
                 (read_file(root, files[i].method, scheme, error) || FAIL_IN(error, "%s", path));
            json_object_put(root);
        }
        free(path);
    }
    return ok;
}
