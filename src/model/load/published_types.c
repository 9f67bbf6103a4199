#include "model/load/published_types.h"

#include "base/c_locale.h"
#include "os/text.h"

#include <stdio.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MODULE_NAME_SIZE = 2 * TENSOR_NAME_SIZE };

/* By the name of an algorithm or a format. FP8 is held as Q8_0, unless a matrix has only one scale.
 */
static enum type_id float_type(const char *name) {
    return contains_in_any_case(name, "nvfp4")   ? TYPE_NVFP4
           : contains_in_any_case(name, "mxfp4") ? TYPE_MXFP4
           : equal_in_any_case(name, "fp8")      ? TYPE_F8_E4M3
                                                 : TYPE_Q8_0;
}

/* An integer less a zero point needs one more bit, and a block needs one scale. */
static enum type_id integer_type(const struct quant_scheme *scheme) {
    unsigned widths = (scheme->widths ? scheme->widths : 1u << 4) << !scheme->is_symmetric;
    if (scheme->reorders_columns || scheme->block[1] % 32 || widths >= 1u << 6)
        return TYPE_Q8_0;
    return widths >= 1u << 5 ? TYPE_Q5_0 : TYPE_Q4_0;
}

/* Publishers put the layers under various parents. NULL for a module outside the language model. */
static const char *from_layers(const char *module) {
    const char *layers = strstr(module, "layers.");
    return tensor_is_companion(module) ? NULL : layers ? layers : module;
}

static bool index_algorithms(struct published_types *types, json_object *modules,
                             quern_error *error) {
    bool ok = (types->algorithms = json_object_new_object()) || FAIL_FOR_MEMORY(error);
    json_object_object_foreach(modules, module, settings) {
        json_object *algorithm = json_member(settings, "quant_algo", json_type_string);
        ok = ok &&
             (!algorithm || !from_layers(module) ||
              json_add(types->algorithms, from_layers(module), json_object_get(algorithm), error));
    }
    return ok;
}

static bool read_settings(struct published_types *types, json_object *settings,
                          const struct quant_scheme *scheme, quern_error *error) {
    static const char *const lists[] = {"ignore", "exclude_modules", "modules_to_not_convert",
                                        "ignored_layers"};
    for (size_t i = 0; !types->exclusions && i < COUNT_OF(lists); i++)
        types->exclusions = json_object_get(json_member(settings, lists[i], json_type_array));
    const char *method = json_name(json_object_object_get(settings, "quant_method"));
    const char *algorithm = json_member_string(settings, "quant_algo");
    const char *format = json_member_string(settings, "format");
    json_object *modules = json_member(settings, "quantized_layers", json_type_object);
    if (scheme->widths || scheme->method == METHOD_GPTQ || scheme->method == METHOD_AWQ)
        types->usual = integer_type(scheme);
    else if (!modules || strcmp(method, "fp8") == 0)
        types->usual = float_type(algorithm ? algorithm : format ? format : method);
    if (types->usual == TYPE_F8_E4M3 && scheme->block[0])
        types->usual = TYPE_Q8_0;
    return !modules || index_algorithms(types, modules, error);
}

/* ModelOpt's older folders keep their settings in a file of their own. */
static bool read_folder(struct published_types *types, json_object *settings, const char *folder,
                        quern_error *error) {
    struct quant_scheme scheme;
    char *path = mem_format(error, "%s/hf_quant_config.json", folder);
    bool ok = path && scheme_read(folder, &scheme, error);
    json_object *own = NULL;
    if (ok && !settings && path_exists(path))
        ok = (own = json_read_file(path, error)) != NULL;
    json_object *inner = json_member(own, "quantization", json_type_object);
    settings = inner ? inner : own ? own : settings;
    ok = ok && (!scheme.method || read_settings(types, settings, &scheme, error));
    json_object_put(own);
    free(path);
    return ok;
}

bool published_types_read(struct published_types *types, json_object *config, const char *folder,
                          quern_error *error) {
    struct hf_reader reader = {.root = config};
    const char *key = hf_find(&reader, "dtype") ? "dtype" : "torch_dtype";
    enum type_id plain = hf_is(&reader, key, "float32")   ? TYPE_F32
                         : hf_is(&reader, key, "float16") ? TYPE_F16
                                                          : TYPE_BF16;
    *types = (struct published_types){.plain = plain, .usual = plain};
    json_object *settings = hf_find(&reader, "quantization_config");
    struct quant_scheme scheme;
    bool ok = folder ? read_folder(types, settings, folder, error)
                     : !settings || (scheme_parse(settings, &scheme, error) &&
                                     read_settings(types, settings, &scheme, error));
    types->of_experts = hf_is(&reader, "expert_dtype", "fp4") ? TYPE_MXFP4 : types->usual;
    if (json_is_text(json_object_object_get(settings, "quant_method"), "mxfp4"))
        types->usual = plain;
    return ok;
}

void published_types_release(struct published_types *types) {
    json_object_put(types->exclusions);
    json_object_put(types->algorithms);
}

/* An expression that does not compile matches nothing. */
static bool match_expression(const char *expression, const char *name, bool *matches,
                             quern_error *error) {
    int result;
    size_t offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)expression, PCRE2_ZERO_TERMINATED, 0, &result, &offset, NULL);
    if (!code)
        return result != PCRE2_ERROR_HEAP_FAILED || FAIL_FOR_MEMORY(error);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    result = data ? pcre2_match(code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL)
                  : PCRE2_ERROR_NOMEMORY;
    *matches = result >= 0;
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    return result != PCRE2_ERROR_NOMEMORY || FAIL_FOR_MEMORY(error);
}

/* A pattern is "re:" and an expression, or else a shell's pattern for some parts of the name. */
static bool is_excluded(json_object *patterns, const char *module, bool *excluded,
                        quern_error *error) {
    char name[MODULE_NAME_SIZE + 16], dotted[MODULE_NAME_SIZE + 16], parts[MODULE_NAME_SIZE];
    snprintf(name, sizeof name, "model.%s", module);
    snprintf(dotted, sizeof dotted, "model.%s.", module);
    for (size_t i = 0; patterns && !*excluded && i < json_object_array_length(patterns); i++) {
        const char *pattern = json_name(json_object_array_get_idx(patterns, i));
        if (starts_with(pattern, "re:")) {
            if (!match_expression(pattern + strlen("re:"), name, excluded, error))
                return false;
        } else if (from_layers(pattern)) {
            snprintf(parts, sizeof parts, "*.%s.*", from_layers(pattern));
            *excluded = os_matches(parts, dotted);
        }
    }
    return true;
}

/* The module's own algorithm, or else its nearest parent's. It cuts the name short. */
static const char *find_algorithm(json_object *algorithms, char *module) {
    for (char *end = module + strlen(module); end; end = strrchr(module, '.')) {
        *end = '\0';
        if (json_member_string(algorithms, module))
            return json_member_string(algorithms, module);
    }
    return NULL;
}

/* The module of the first expert stands for all. */
static void name_module(const char *spelling, bool is_in_layer, size_t layer,
                        char module[MODULE_NAME_SIZE]) {
    int size = (int)strcspn(spelling += strspn(spelling, "./"), "|");
    if (is_in_layer)
        snprintf(module, MODULE_NAME_SIZE, "layers.%zu.%.*s", layer, size, spelling);
    else
        snprintf(module, MODULE_NAME_SIZE, "%.*s", size, spelling);
    char *expert = strchr(module, '#'), *suffix = strrchr(module, '.');
    if (expert)
        *expert = '0';
    if (suffix && strcmp(suffix, ".weight") == 0)
        *suffix = '\0';
}

bool published_type(const struct published_types *types, const struct tensor_spec *spec,
                    size_t layer, enum type_id *type, quern_error *error) {
    bool is_in_layer = role_is_per_layer(spec->role), excluded = false;
    *type = !is_in_layer                        ? types->plain
            : role_traits[spec->role].is_routed ? types->of_experts
                                                : types->usual;
    for (const char *spelling = spec->hf_name; spelling && !excluded;) {
        char module[MODULE_NAME_SIZE];
        name_module(spelling, is_in_layer, layer, module);
        if (!is_excluded(types->exclusions, module, &excluded, error))
            return false;
        const char *algorithm = find_algorithm(types->algorithms, module);
        *type = excluded ? types->plain : algorithm ? float_type(algorithm) : *type;
        spelling = strchr(spelling, '|') ? strchr(spelling, '|') + 1 : NULL;
    }
    return true;
}
