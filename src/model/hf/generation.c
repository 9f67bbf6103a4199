/* A folder's generation_config.json, turned into GGUF's general.sampling keys. */
#include "model/hf/steps.h"

#include "base/file.h"
#include "base/json.h"

#include <float.h>
#include <math.h>

#define SAMPLING "general.sampling."

/* Of two spellings, the later wins. */
static const struct sampling_key {
    const char *name, *key;
    enum meta_type type;
} sampling_keys[] = {
    {.name = "temperature", .key = SAMPLING "temp", .type = META_F32},
    {.name = "top_k", .key = SAMPLING "top_k", .type = META_I32},
    {.name = "top_p", .key = SAMPLING "top_p", .type = META_F32},
    {.name = "min_p", .key = SAMPLING "min_p", .type = META_F32},
    {.name = "typical_p", .key = SAMPLING "typical_p", .type = META_F32},
    {.name = "repetition_penalty", .key = SAMPLING "penalty_repeat", .type = META_F32},
    {.name = "penalty_repeat", .key = SAMPLING "penalty_repeat", .type = META_F32},
    {.name = "penalty_last_n", .key = SAMPLING "penalty_last_n", .type = META_I32},
    {.name = "presence_penalty", .key = SAMPLING "penalty_present", .type = META_F32},
    {.name = "frequency_penalty", .key = SAMPLING "penalty_freq", .type = META_F32},
    {.name = "xtc_probability", .key = SAMPLING "xtc_probability", .type = META_F32},
    {.name = "xtc_threshold", .key = SAMPLING "xtc_threshold", .type = META_F32},
    {.name = "mirostat", .key = SAMPLING "mirostat", .type = META_I32},
    {.name = "mirostat_tau", .key = SAMPLING "mirostat_tau", .type = META_F32},
    {.name = "mirostat_eta", .key = SAMPLING "mirostat_eta", .type = META_F32},
    {.name = "sequence", .key = SAMPLING "sequence", .type = META_STRING},
};

/* What changes transformers' choice of tokens, and the value at which it does not. */
static const struct {
    const char *name;
    double neutral;
} lacking[] = {
    {.name = "bad_words_ids"},
    {.name = "begin_suppress_tokens"},
    {.name = "epsilon_cutoff"},
    {.name = "eta_cutoff"},
    {.name = "exponential_decay_length_penalty"},
    {.name = "guidance_scale", .neutral = 1},
    {.name = "min_length"},
    {.name = "min_new_tokens"},
    {.name = "no_repeat_ngram_size"},
    {.name = "num_beams", .neutral = 1},
    {.name = "penalty_alpha"},
    {.name = "sequence_bias"},
    {.name = "stop_strings"},
    {.name = "top_h"},
};

static bool copy_setting(const struct sampling_key *setting, json_object *value,
                         struct metadata *meta, const quern_reporter *reporter,
                         quern_error *error) {
    double number = json_number(value);
    if (setting->type == META_STRING && json_object_is_type(value, json_type_string))
        return meta_set_string(meta, setting->key, json_object_get_string(value), error);
    if (setting->type == META_F32 && fabs(number) <= FLT_MAX)
        return meta_set(meta, setting->key, META_F32, &(float){(float)number}, error);
    if (setting->type == META_I32 && fabs(number) <= INT32_MAX && number == floor(number))
        return meta_set(meta, setting->key, META_I32, &(int32_t){(int32_t)number}, error);
    report_warning(reporter,
                   "generation_config.json's %s is ignored: it is %.200s, and should be %s",
                   setting->name, json_shown(value),
                   setting->type == META_STRING ? "a string"
                   : setting->type == META_I32  ? "a whole number"
                                                : "a number");
    return true;
}

static bool copy_settings(json_object *root, struct metadata *meta, const quern_reporter *reporter,
                          quern_error *error) {
    for (size_t i = 0; i < COUNT_OF(sampling_keys); i++) {
        json_object *value = json_object_object_get(root, sampling_keys[i].name);
        if (value && !copy_setting(&sampling_keys[i], value, meta, reporter, error))
            return false;
    }
    /* This asks for greedy decoding, whatever temperature stands beside it. */
    json_object *samples = json_member(root, "do_sample", json_type_boolean);
    return !samples || json_object_get_boolean(samples) ||
           meta_set(meta, SAMPLING "temp", META_F32, &(float){0}, error);
}

static void warn_of_lacking(json_object *root, const quern_reporter *reporter) {
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        json_object *value = json_object_object_get(root, lacking[i].name);
        bool is_empty =
            json_object_is_type(value, json_type_array) && !json_object_array_length(value);
        if (value && !is_empty && json_number(value) != lacking[i].neutral)
            report_warning(reporter, "generation_config.json sets %s, which Quern does not apply",
                           lacking[i].name);
    }
}

bool hf_read_generation(const char *folder, struct metadata *meta, const quern_reporter *reporter,
                        quern_error *error) {
    char *path = mem_format(error, "%s/generation_config.json", folder);
    bool ok = path != NULL;
    if (ok && path_exists(path)) {
        json_object *root = json_read_file(path, error);
        ok = root && copy_settings(root, meta, reporter, error);
        if (ok)
            warn_of_lacking(root, reporter);
        json_object_put(root);
    }
    free(path);
    return ok;
}
