#include "model/load/sampling.h"

#include "base/c_locale.h"
#include "base/memory.h"

#include <float.h>
#include <math.h>

#define KEY_PREFIX "general.sampling."

/* Penalties, top-k, top-p, min-p and temperature. */
#define OUR_LETTERS "ekpmt"
/* DRY, top-n-sigma, typical and XTC do nothing until a setting of their own turns them on. */
#define IDLE_LETTERS "dsyx"

void sampler_chain_add_letters(struct sampler_chain *chain, const char *letters) {
    for (; *letters; letters++) {
        size_t count = strlen(chain->letters);
        if (strchr(OUR_LETTERS, *letters) && count + 1 < sizeof chain->letters)
            chain->letters[count] = *letters;
        else if (!strchr(IDLE_LETTERS, *letters))
            chain->has_unknown = true;
    }
}

static const char *letter_of(const char *name, size_t size) {
    static const char *const letters[][2] = {
        {"penalties", "e"}, {"topk", "k"},        {"topp", "p"}, {"nucleus", "p"},
        {"minp", "m"},      {"temperature", "t"}, {"temp", "t"}, {"dry", "d"},
        {"topnsigma", "s"}, {"typp", "y"},        {"typ", "y"},  {"xtc", "x"}};
    char bare[16] = "";
    for (size_t i = 0, length = 0; i < size && length + 1 < sizeof bare; i++)
        if (!strchr("_- ", name[i]))
            bare[length++] = ascii_lower(name[i]);
    for (size_t i = 0; i < COUNT_OF(letters); i++)
        if (strcmp(bare, letters[i][0]) == 0)
            return letters[i][1];
    return "?";
}

void sampler_chain_add_names(struct sampler_chain *chain, const char *names) {
    while (*(names += strspn(names, ";"))) {
        size_t size = strcspn(names, ";");
        sampler_chain_add_letters(chain, letter_of(names, size));
        names += size;
    }
}

bool sampler_chain_apply(const struct sampler_chain *chain, quern_sampler_options *options) {
    if (chain->has_unknown)
        return false;
    if (!strchr(chain->letters, 'e'))
        options->penalty_window = 0;
    if (!strchr(chain->letters, 'k'))
        options->top_k = 0;
    if (!strchr(chain->letters, 'p'))
        options->top_p = 1;
    if (!strchr(chain->letters, 'm'))
        options->min_p = 0;
    if (!strchr(chain->letters, 't'))
        options->temperature = 1;
    const char *rest = chain->letters;
    for (const char *own = OUR_LETTERS; *own; own++)
        rest += *rest == *own;
    return !*rest;
}

/* Returns whether the key is honoured, or changes nothing. */
static bool read_number(const char *name, float value, quern_sampler_options *options) {
    int32_t count = (int32_t)fminf(fmaxf(value, -1), 0x1p30f);
    if (strcmp(name, "temp") == 0)
        options->temperature = value;
    else if (strcmp(name, "top_k") == 0)
        options->top_k = count;
    else if (strcmp(name, "top_p") == 0 && value >= 0)
        options->top_p = fmaxf(value, FLT_MIN); /* 0 keeps one token; to the sampler it is off */
    else if (strcmp(name, "min_p") == 0 && value >= 0)
        options->min_p = value;
    else if (strcmp(name, "penalty_last_n") == 0)
        options->penalty_window = count;
    else if (strcmp(name, "penalty_repeat") == 0 && value > 0)
        options->repeat_penalty = value;
    else if (strcmp(name, "penalty_present") == 0)
        options->presence_penalty = value;
    else if (strcmp(name, "penalty_freq") == 0)
        options->frequency_penalty = value;
    else if (strcmp(name, "mirostat") == 0 || strcmp(name, "xtc_probability") == 0)
        return value == 0;
    else
        return starts_with(name, "mirostat_") || strcmp(name, "xtc_threshold") == 0;
    return true;
}

quern_sampler_options sampling_read(const struct metadata *meta, const quern_reporter *reporter) {
    quern_sampler_options options = {.temperature = 0.8f,
                                     .top_k = 40,
                                     .top_p = 0.95f,
                                     .min_p = 0.05f,
                                     .repeat_penalty = 1,
                                     .penalty_window = 64};
    const char *sequence = "";
    for (size_t i = 0; i < meta->count; i++) {
        const char *key = meta->entries[i].key;
        if (!starts_with(key, KEY_PREFIX))
            continue;
        const char *name = key + strlen(KEY_PREFIX);
        float value = 0;
        quern_error cause;
        bool is_sequence = strcmp(name, "sequence") == 0;
        if (is_sequence ? !meta_get_string(meta, key, &sequence, &cause)
                        : !meta_get_float(meta, key, &value, &cause))
            report_warning(reporter, "a sampling setting is ignored: %s", cause.message);
        else if (!is_sequence && !(isfinite(value) && read_number(name, value, &options)))
            report_warning(reporter, "the model's %.100s of %g is ignored: " OUR_SAMPLERS, key,
                           (double)value);
    }
    struct sampler_chain chain = {0};
    sampler_chain_add_names(&chain, sequence);
    if (*sequence && !sampler_chain_apply(&chain, &options))
        report_warning(reporter,
                       "the model's " KEY_PREFIX "sequence '%.100s' is not followed: " OUR_SAMPLERS
                       ", in that order",
                       sequence);
    return options;
}
