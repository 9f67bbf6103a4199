/* A Modelfile's PARAMETER lines, as flags. */
#include "catalog/ollama/manifest.h"

#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const struct ollama_parameter {
    const char *name, *key;
} parameters_with_flags[] = {{"frequency_penalty", "frequency-penalty"},
                             {"min_p", "min-p"},
                             {"mirostat", "mirostat"},
                             {"mirostat_eta", "mirostat-lr"},
                             {"mirostat_tau", "mirostat-ent"},
                             {"num_ctx", "ctx-size"},
                             {"num_predict", "n-predict"},
                             {"presence_penalty", "presence-penalty"},
                             {"repeat_last_n", "repeat-last-n"},
                             {"repeat_penalty", "repeat-penalty"},
                             {"seed", "seed"},
                             {"stop", "reverse-prompt"},
                             {"temperature", "temp"},
                             {"top_k", "top-k"},
                             {"top_p", "top-p"},
                             {"typical_p", "typical"}};

static const char *const idle_parameters[] = {
    /* These choose how the hardware is used, or what survives a truncation. */
    "draft_num_predict", "main_gpu", "num_batch", "num_gpu", "num_keep", "num_thread", "use_mmap",
    /* Old models have these, and Ollama no longer reads them. */
    "embedding_only", "f16_kv", "logits_all", "low_vram", "num_gqa", "numa", "penalize_newline",
    "rope_frequency_base", "rope_frequency_scale", "tfs_z", "use_mlock", "vocab_only", NULL};

const char *ollama_parameter_name(const char *key) {
    for (size_t i = 0; i < COUNT_OF(parameters_with_flags); i++)
        if (strcmp(key, parameters_with_flags[i].key) == 0)
            return parameters_with_flags[i].name;
    return NULL;
}

static bool set_stops(struct catalog_entry *entry, const char *key, json_object *stops,
                      quern_error *error) {
    bool is_valid = json_object_is_type(stops, json_type_array);
    for (size_t i = 0; is_valid && i < json_object_array_length(stops); i++) {
        json_object *stop = json_object_array_get_idx(stops, i);
        size_t size = (size_t)json_object_get_string_len(stop);
        is_valid = json_object_is_type(stop, json_type_string) &&
                   strlen(json_object_get_string(stop)) == size;
        if (is_valid && size && !catalog_entry_set(entry, key, json_object_get_string(stop), error))
            return false;
    }
    return is_valid || FAIL(error, "its parameter 'stop' is not a list of strings");
}

static bool set_parameter(struct catalog_entry *entry, const char *name, json_object *value,
                          int64_t max_context, quern_error *error) {
    size_t i = 0;
    while (i < COUNT_OF(parameters_with_flags) && strcmp(name, parameters_with_flags[i].name) != 0)
        i++;
    if (i == COUNT_OF(parameters_with_flags))
        return FAIL(error, "its parameter '%.60s' is not supported", name);
    const char *key = parameters_with_flags[i].key;
    if (strcmp(name, "stop") == 0)
        return set_stops(entry, key, value, error);
    if (isnan(json_number(value)))
        return FAIL(error, "its parameter '%s' is not a number", name);
    char limit[24];
    snprintf(limit, sizeof limit, "%" PRId64, max_context);
    /* Ollama lowers it too, and some of its embedders count on that. */
    bool is_too_long =
        strcmp(name, "num_ctx") == 0 && max_context > 0 && json_number(value) > (double)max_context;
    const char *text = is_too_long ? limit : json_print(value, JSON_C_TO_STRING_PLAIN, error);
    return text && catalog_entry_set(entry, key, text, error);
}

bool ollama_set_parameters(struct catalog_entry *entry, json_object *parameters,
                           int64_t max_context, quern_error *error) {
    if (!parameters)
        return true;
    json_object_iter each;
    json_object_object_foreachC(parameters, each) {
        if (each.val && !is_in_list(each.key, idle_parameters) &&
            !set_parameter(entry, each.key, each.val, max_context, error))
            return false;
    }
    return true;
}
