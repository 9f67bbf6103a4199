#include "model/load/sampling.h"

#include "base/c_locale.h"
#include "base/memory.h"

#include <float.h>
#include <math.h>

#define KEY_PREFIX "general.sampling."
#define USUAL_ORDER "edskypmxt"
#define LETTERS USUAL_ORDER "i"
/* Adaptive-p does nothing without a target, which is warned of itself. */
#define IDLE_LETTER 'a'

#define SETTING(its_name, member, its_title)                                                       \
    .name = (its_name), .title = (its_title), .offset = offsetof(quern_sampler_options, member),   \
    .is_count = _Generic((quern_sampler_options){0}.member, int32_t                                \
                         : true, float                                                             \
                         : false)

const struct sampling_setting sampling_table[] = {
    {SETTING("temperature", temperature, "the temperature"), .key = "temp", .initial = 0.8f,
     .min = -FLT_MAX},
    {SETTING("dynatemp_range", dynatemp_range, "the temperature's range"), .min = -FLT_MAX},
    {SETTING("dynatemp_exponent", dynatemp_exponent, "the temperature's exponent"), .initial = 1,
     .min = -FLT_MAX},
    {SETTING("top_k", top_k, "top-k"), .initial = 40, .min = -FLT_MAX},
    {SETTING("top_p", top_p, "top-p"), .initial = 0.95f},
    {SETTING("min_p", min_p, "min-p"), .initial = 0.05f},
    {SETTING("top_n_sigma", top_n_sigma, "top-n-sigma"), .initial = -1, .min = -FLT_MAX},
    {SETTING("typical_p", typical_p, "typical-p"), .initial = 1},
    {SETTING("xtc_probability", xtc_probability, "XTC's probability")},
    {SETTING("xtc_threshold", xtc_threshold, "XTC's threshold"), .initial = 0.1f},
    {SETTING("min_keep", min_keep, "min-keep")},
    {SETTING("repeat_last_n", penalty_window, "the penalties' window"), .key = "penalty_last_n",
     .initial = 64, .min = -FLT_MAX},
    {SETTING("repeat_penalty", repeat_penalty, "the repeat penalty"), .key = "penalty_repeat",
     .initial = 1},
    {SETTING("presence_penalty", presence_penalty, "the presence penalty"),
     .key = "penalty_present", .min = -FLT_MAX},
    {SETTING("frequency_penalty", frequency_penalty, "the frequency penalty"),
     .key = "penalty_freq", .min = -FLT_MAX},
    {SETTING("dry_multiplier", dry_multiplier, "DRY's multiplier"), .min = -FLT_MAX},
    {SETTING("dry_base", dry_base, "DRY's base"), .initial = USUAL_DRY_BASE, .min = -FLT_MAX},
    {SETTING("dry_allowed_length", dry_allowed_length, "DRY's allowed length"), .initial = 2},
    {SETTING("dry_penalty_last_n", dry_window, "DRY's window"), .initial = 64, .min = -FLT_MAX},
    {SETTING("mirostat", mirostat, "Mirostat's version"), .max = 2},
    {SETTING("mirostat_tau", mirostat_tau, "Mirostat's tau"), .initial = 5, .min = -FLT_MAX},
    {SETTING("mirostat_eta", mirostat_eta, "Mirostat's eta"), .initial = 0.1f, .min = -FLT_MAX},
    {0}};

double sampling_get(const quern_sampler_options *options, const struct sampling_setting *setting) {
    const void *field = (const char *)options + setting->offset;
    return setting->is_count ? (double)*(const int32_t *)field : *(const float *)field;
}

void sampling_set(quern_sampler_options *options, const struct sampling_setting *setting,
                  double value) {
    void *field = (char *)options + setting->offset;
    /* For these two 0 keeps one token, but to the sampler it is off. */
    if (value == 0 && (field == &options->top_p || field == &options->typical_p))
        value = FLT_MIN;
    if (field == &options->dry_base && value < 1)
        return;
    if (setting->is_count)
        *(int32_t *)field = (int32_t)fmin(fmax(value, -1), INT32_MAX);
    else
        *(float *)field = (float)value;
}

static bool is_valid(const struct sampling_setting *setting, double value) {
    return value >= setting->min && value <= (setting->max != 0 ? setting->max : FLT_MAX);
}

bool sampling_check(const quern_sampler_options *options, quern_error *error) {
    for (const struct sampling_setting *setting = sampling_table; setting->name; setting++)
        if (!is_valid(setting, sampling_get(options, setting)))
            return FAIL(error, "%s cannot be %g", setting->title, sampling_get(options, setting));
    const char *order = options->order;
    if (!memchr(order, '\0', sizeof options->order) || order[strspn(order, LETTERS NO_SAMPLERS)])
        return FAIL(error, "the samplers' order '%.16s' is not up to 15 of the letters " LETTERS,
                    order);
    return true;
}

const char *sampling_order(const quern_sampler_options *options) {
    return options->order[0] ? options->order : USUAL_ORDER;
}

const char *const *sampling_breakers(const quern_sampler_options *options) {
    static const char *const usual[] = {"\n", ":", "\"", "*", NULL};
    return options->dry_breakers ? options->dry_breakers : usual;
}

/* A letter's first name is its usual one. */
static const struct {
    const char *letter, *name;
} stages[] = {{"e", "penalties"},   {"d", "dry"},     {"s", "top_n_sigma"}, {"k", "top_k"},
              {"y", "typ_p"},       {"y", "typ"},     {"y", "typical_p"},   {"y", "typical"},
              {"p", "top_p"},       {"p", "nucleus"}, {"m", "min_p"},       {"x", "xtc"},
              {"t", "temperature"}, {"t", "temp"},    {"i", "infill"},      {"a", "adaptive_p"}};

const char *sampler_name(char letter) {
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        if (stages[i].letter[0] == letter)
            return stages[i].name;
    return NULL;
}

/* Case, spaces, dashes and underscores make no difference. */
static bool spells(const char *text, const char *name) {
    for (;; text++, name++) {
        text += strspn(text, "_- ");
        name += *name == '_';
        if (!*name || ascii_lower(*text) != *name)
            return !*name && (!*text || *text == ';');
    }
}

void sampler_order_clear(quern_sampler_options *options) {
    memcpy(options->order, (char[sizeof options->order]){NO_SAMPLERS}, sizeof options->order);
}

bool sampler_order_add_letters(quern_sampler_options *options, const char *letters) {
    bool ok = true;
    for (; *letters; letters++) {
        size_t count = strcspn(options->order, NO_SAMPLERS);
        if (strchr(LETTERS, *letters) && count + 1 < sizeof options->order)
            options->order[count] = *letters;
        else
            ok &= *letters == IDLE_LETTER;
    }
    return ok;
}

bool sampler_order_add_names(quern_sampler_options *options, const char *names) {
    bool ok = true;
    for (; *(names += strspn(names, "; ")); names += strcspn(names, ";")) {
        size_t i = 0;
        while (i < COUNT_OF(stages) && !spells(names, stages[i].name))
            i++;
        ok &= i < COUNT_OF(stages) && sampler_order_add_letters(options, stages[i].letter);
    }
    return ok;
}

static bool read_sequence(const struct metadata *meta, const char *key,
                          quern_sampler_options *options, quern_error *error) {
    const char *names = "";
    if (!meta_get_string(meta, key, &names, error))
        return false;
    if (*names)
        sampler_order_clear(options);
    return sampler_order_add_names(options, names) ||
           FAIL(error, "%s is '%.100s', but the samplers are " SAMPLER_NAMES, key, names);
}

static bool read_number(const struct metadata *meta, const char *key,
                        quern_sampler_options *options, quern_error *error) {
    const struct sampling_setting *setting = sampling_table;
    while (setting->name &&
           strcmp(key + strlen(KEY_PREFIX), setting->key ? setting->key : setting->name) != 0)
        setting++;
    float value = 0;
    if (!setting->name)
        return FAIL(error, "%.100s is unknown", key);
    if (!meta_get_float(meta, key, &value, error))
        return false;
    if (!is_valid(setting, value))
        return FAIL(error, "%s cannot be %g", key, (double)value);
    sampling_set(options, setting, value);
    return true;
}

quern_sampler_options sampling_read(const struct metadata *meta, const quern_reporter *reporter) {
    quern_sampler_options options = {0};
    for (const struct sampling_setting *setting = sampling_table; setting->name; setting++)
        sampling_set(&options, setting, setting->initial);
    for (size_t i = 0; i < meta->count; i++) {
        const char *key = meta->entries[i].key;
        bool is_sequence = strcmp(key, KEY_PREFIX "sequence") == 0;
        quern_error cause;
        if (starts_with(key, KEY_PREFIX) &&
            !(is_sequence ? read_sequence : read_number)(meta, key, &options, &cause))
            report_warning(reporter, "a sampling setting of the model is not followed: %s",
                           cause.message);
    }
    return options;
}
