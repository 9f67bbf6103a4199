#include "model/adapter/peft_config.h"

#include "model/family.h"

#include <float.h>
#include <math.h>

/* A pattern that backtracks more than this on one name is stopped. */
#define MATCH_LIMIT "100000"

static const struct {
    const char *key, *meaning;
} refused[] = {
    {"use_dora", "DoRA"},
    {"modules_to_save", "replacing whole modules"},
    {"trainable_token_indices", "replacing tokens' embeddings"},
    {"lora_bias", "a bias in an adapter"},
    {"alora_invocation_tokens", "an activated LoRA (aLoRA)"},
    {"invocation_string", "an activated LoRA (aLoRA)"},
    {"layer_replication", "repeating layers"},
    {"use_qalora", "QA-LoRA"},
    {"use_bdlora", "block-diagonal LoRA"},
    {"arrow_config", "Arrow routing"},
    {"kasa_config", "KaSA"},
};

/* These are read, or only steer training, or choose what the tensors' names and shapes show. */
static const char *const *const known =
    NAMES("peft_type", "lora_alpha", "alpha_pattern", "use_rslora", "init_lora_weights", "r",
          "rank_pattern", "target_modules", "target_parameters", "exclude_modules",
          "layers_to_transform", "layers_pattern", "fan_in_fan_out", "bias", "ensure_weight_tying",
          "lora_dropout", "inference_mode", "task_type", "auto_mapping", "base_model_name_or_path",
          "revision", "peft_version", "megatron_core", "megatron_config", "runtime_config",
          "qalora_group_size", "loftq_config", "eva_config", "corda_config", "astra_config",
          "lora_ga_config", "velora_config", "monteclora_config");

/* As Python judges it. */
static bool is_set(json_object *value) {
    if (json_object_is_type(value, json_type_array))
        return json_object_array_length(value) > 0;
    return json_object_is_type(value, json_type_object) ? json_object_object_length(value) > 0
                                                        : json_object_get_boolean(value);
}

static bool check_keys(json_object *root, const quern_reporter *reporter, quern_error *error) {
    json_object *type = json_object_object_get(root, "peft_type");
    if (!type || strcmp(json_name(type), "LORA") != 0)
        return FAIL(error, "peft_type is %.60s, and only \"LORA\" is supported", json_shown(type));
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        json_object *value = json_object_object_get(root, refused[i].key);
        if (is_set(value))
            return FAIL(error, "%s is %.100s, but %s is not supported", refused[i].key,
                        json_shown(value), refused[i].meaning);
    }
    /* The others, such as PiSSA, subtract the adapter's first values from the model's weights. */
    const char *start = json_member_string(root, "init_lora_weights");
    if (start && !is_in_list(start, NAMES("gaussian", "eva", "orthogonal", "mica", "nora")))
        return FAIL(error,
                    "init_lora_weights is \"%.60s\", which changes the base model; have PEFT save "
                    "it as a plain LoRA, or merge it into its model",
                    start);
    json_object_object_foreach(root, key, value) {
        if (is_set(value) && !is_in_list(key, known))
            report_warning(reporter, "ignoring the adapter's unknown setting %.100s", key);
    }
    return true;
}

static bool read_alpha(const char *key, json_object *value, double *alpha, quern_error *error) {
    *alpha = json_number(value);
    return fabs(*alpha) <= FLT_MAX ||
           FAIL(error, "%.100s is %.60s, which is no alpha", key, json_shown(value));
}

static bool fail_in_pattern(int code, quern_error *error) {
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY)
        return FAIL_FOR_MEMORY(error);
    PCRE2_UCHAR message[256];
    pcre2_get_error_message(code, message, sizeof message);
    return FAIL(error, "%s", (const char *)message);
}

/* A key is a regular expression for the end of a name, from its start or a dot on. */
static bool add_rule(struct peft_config *config, const char *key, json_object *value,
                     quern_error *error) {
    struct alpha_rule *rule = &config->rules[config->rule_count++];
    char *source = mem_format(error, "(*LIMIT_MATCH=" MATCH_LIMIT ")(?:.*\\.)?(%s)$", key);
    if (!source)
        return false;
    int code;
    PCRE2_SIZE offset;
    rule->modules = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &code,
                                  &offset, NULL);
    free(source);
    return (rule->modules || fail_in_pattern(code, error) || FAIL_IN(error, "%.100s", key)) &&
           read_alpha(key, value, &rule->alpha, error);
}

static bool read_rules(struct peft_config *config, json_object *pattern, quern_error *error) {
    if (!json_object_is_type(pattern, json_type_object))
        return FAIL(error, "it is no object");
    config->rules =
        mem_alloc((size_t)json_object_object_length(pattern), sizeof *config->rules, error);
    config->match = pcre2_match_data_create(1, NULL);
    bool ok = (config->rules && config->match) || FAIL_FOR_MEMORY(error);
    json_object_object_foreach(pattern, key, value) {
        ok = ok && add_rule(config, key, value, error);
    }
    return ok;
}

bool peft_config_read(struct peft_config *config, json_object *root, const quern_reporter *reporter,
                      quern_error *error) {
    if (!json_object_is_type(root, json_type_object))
        return FAIL(error, "it is no object");
    json_object *given = json_object_object_get(root, "lora_alpha");
    json_object *pattern = json_object_object_get(root, "alpha_pattern");
    double alpha = 8;
    if (!check_keys(root, reporter, error) ||
        (given && !read_alpha("lora_alpha", given, &alpha, error)))
        return false;
    config->alpha = (float)alpha;
    config->is_rank_stabilized = is_set(json_object_object_get(root, "use_rslora"));
    return !is_set(pattern) || read_rules(config, pattern, error) ||
           FAIL_IN(error, "alpha_pattern");
}

void peft_config_release(struct peft_config *config) {
    for (size_t i = 0; i < config->rule_count; i++)
        pcre2_code_free(config->rules[i].modules);
    free(config->rules);
    pcre2_match_data_free(config->match);
}

bool peft_scale(const struct peft_config *config, const char *name, size_t rank, double *scale,
                quern_error *error) {
    double alpha = config->alpha;
    for (size_t i = 0; i < config->rule_count; i++) {
        int code = pcre2_match(config->rules[i].modules, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0,
                               0, config->match, NULL);
        if (code >= 0) {
            alpha = config->rules[i].alpha;
            break;
        }
        if (code != PCRE2_ERROR_NOMATCH)
            return fail_in_pattern(code, error) || FAIL_IN(error, "alpha_pattern");
    }
    *scale = alpha / (config->is_rank_stabilized ? sqrt((double)rank) : (double)rank);
    return true;
}
