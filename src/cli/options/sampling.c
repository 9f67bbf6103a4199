#include "cli/options/groups.h"

#include "model/load/sampling.h"

#include <float.h>
#include <math.h>

#define SAMPLING(field) FIELD(struct sampling_settings, field)
#define OVERRIDE(setter, member)                                                                   \
    FIELD_SET_BY(setter, struct sampling_settings,                                                 \
                 numbers[offsetof(quern_sampler_options, member) / sizeof(float)])

/* Reads TOKEN+BIAS or TOKEN-BIAS. */
static bool parse_bias(const char *text, quern_logit_bias *bias, quern_error *error) {
    char *sign;
    long long token = strtoll(text, &sign, 10);
    double value;
    if (sign == text || token < 0 || token > INT32_MAX || (*sign != '+' && *sign != '-') ||
        !parse_real(sign, -INFINITY, INFINITY, &value, NULL))
        return FAIL(error, "--logit-bias: '%s' is not like 15043+1 or 15043-inf", text);
    *bias = (quern_logit_bias){(quern_token)token, (float)value};
    return true;
}

static bool override_real(const struct option *option, const char *text, void *field,
                          quern_error *error) {
    float value = 0;
    bool ok = set_float(option, text, &value, error);
    *(struct sampling_number *)field = (struct sampling_number){.is_given = true, .value = value};
    return ok;
}

static bool override_count(const struct option *option, const char *text, void *field,
                           quern_error *error) {
    int32_t count = 0;
    bool ok = set_int32(option, text, &count, error);
    *(struct sampling_number *)field = (struct sampling_number){.is_given = true, .value = count};
    return ok;
}

const struct option sampling_options[] = {
    {OPTION("-s --seed", "N", "the same seed gives the same text; -1 for a random one"),
     SAMPLING(seed), .initial = "-1", .min = -1},
    {OPTION("--temp --temperature", "X",
            "0 always takes the likeliest token (default the model's, or 0.8)"),
     OVERRIDE(override_real, temperature), .min = -FLT_MAX, .variables = "TEMPERATURE"},
    {OPTION("--top-k", "N", "keep the N likeliest tokens; 0 for all (default the model's, or 40)"),
     OVERRIDE(override_count, top_k), .min = -1, .variables = "TOP_K"},
    {OPTION(
         "--top-p", "X",
         "keep the likeliest tokens, up to this much probability (default the model's, or 0.95)"),
     OVERRIDE(override_real, top_p), .max = 1, .variables = "TOP_P"},
    {OPTION("--min-p", "X",
            "drop tokens less than X times as likely as the best (default the model's, or 0.05)"),
     OVERRIDE(override_real, min_p), .max = 1, .variables = "MIN_P"},
    {OPTION("--repeat-last-n", "N",
            "how many of the latest tokens are penalised; -1 for all (default the model's, or 64)"),
     OVERRIDE(override_count, penalty_window), .min = -1},
    {OPTION("--repeat-penalty", "X",
            "divide their positive logits by X, and multiply the negative ones (default the "
            "model's, or 1)"),
     OVERRIDE(override_real, repeat_penalty), .variables = "REPEAT_PENALTY"},
    {OPTION("--presence-penalty", "X", "subtract X from their logits (default the model's, or 0)"),
     OVERRIDE(override_real, presence_penalty), .min = -FLT_MAX, .variables = "PRESENCE_PENALTY"},
    {OPTION("--frequency-penalty", "X",
            "subtract X for each time that they came (default the model's, or 0)"),
     OVERRIDE(override_real, frequency_penalty), .min = -FLT_MAX, .variables = "FREQUENCY_PENALTY"},
    {OPTION("--top-n-sigma --top-nsigma", "X",
            "keep logits within X standard deviations of the best (default -1, off)"),
     OVERRIDE(override_real, top_n_sigma), .min = -FLT_MAX},
    {OPTION(
         "--typical --typical-p", "X",
         "keep the tokens of the most typical surprise, up to this much probability (default 1)"),
     OVERRIDE(override_real, typical_p)},
    {OPTION("--xtc-probability", "X",
            "how often XTC drops the likeliest tokens (default the model's, or 0)"),
     OVERRIDE(override_real, xtc_probability), .max = 1},
    {OPTION("--xtc-threshold", "X",
            "of the tokens this likely, XTC keeps only the last (default the model's, or 0.1)"),
     OVERRIDE(override_real, xtc_threshold), .max = 1},
    {OPTION("--min-keep", "N", "typical, top-p, min-p and XTC leave at least N tokens"),
     OVERRIDE(override_count, min_keep)},
    {OPTION("--dynatemp-range", "X",
            "vary the temperature by up to X each way, with the entropy (default 0)"),
     OVERRIDE(override_real, dynatemp_range), .min = -FLT_MAX},
    {OPTION("--dynatemp-exp", "X", "the power of the entropy that it follows (default 1)"),
     OVERRIDE(override_real, dynatemp_exponent), .min = -FLT_MAX},
    {OPTION("--dry-multiplier", "X",
            "DRY's penalty for a token that extends a repeated run (default 0, off)"),
     OVERRIDE(override_real, dry_multiplier), .min = -FLT_MAX},
    {OPTION("--dry-base", "X", "it grows by this factor with each token of the run (default 1.75)"),
     OVERRIDE(override_real, dry_base), .min = -FLT_MAX},
    {OPTION("--dry-allowed-length", "N", "a run of N tokens may repeat freely (default 2)"),
     OVERRIDE(override_count, dry_allowed_length)},
    {OPTION("--dry-penalty-last-n", "N",
            "how many of the latest tokens DRY searches; -1 for all (default 64)"),
     OVERRIDE(override_count, dry_window), .min = -1},
    {OPTION("--dry-sequence-breaker", "TEXT",
            "a text that ends a run, or none, in place of a newline, :, \" and *; may be repeated"),
     SAMPLING(breakers)},
    {OPTION("--mirostat", "N",
            "1 or 2 uses Mirostat, in place of every stage but the temperature (default the "
            "model's, or 0)"),
     OVERRIDE(override_count, mirostat), .max = 2},
    {OPTION("--mirostat-ent", "X",
            "the surprise that it aims for, in bits (default the model's, or 5)"),
     OVERRIDE(override_real, mirostat_tau), .min = -FLT_MAX},
    {OPTION("--mirostat-lr", "X", "its learning rate (default the model's, or 0.1)"),
     OVERRIDE(override_real, mirostat_eta), .min = -FLT_MAX},
    {OPTION("--samplers", "NAMES",
            "the stages to run, in order (default the model's, or " USUAL_SAMPLERS ")"),
     SAMPLING(sampler_names)},
    {OPTION("--sampler-seq --sampling-seq", "LETTERS", "the same as letters, as in edskypmxt"),
     SAMPLING(sampler_letters)},
    {OPTION("-l --logit-bias", "TOKEN+X",
            "add to a token's logit, or ban it by TOKEN-inf; may be repeated"),
     SAMPLING(biases)},
    {OPTION("--ignore-eos", NULL, "ban the tokens that end a reply"), SAMPLING(ignore_eos)},
    {INSTEAD("--adaptive-target", "X", "there is no adaptive-p sampler"), .initial = "-1"},
    {IGNORED("--adaptive-decay", "X")},
    {IGNORED("-bs --backend-sampling", NULL), .variables = "BACKEND_SAMPLING"},
    {0}};

bool check_sampling(const struct sampling_settings *settings, quern_error *error) {
    quern_logit_bias bias;
    for (size_t i = 0; i < settings->biases.count; i++)
        if (!parse_bias(settings->biases.items[i], &bias, error))
            return false;
    return true;
}

static void apply_flags(const struct sampling_settings *settings, quern_sampler_options *options) {
    options->seed = (uint64_t)settings->seed;
    options->ignore_eos = settings->ignore_eos;
    for (const struct sampling_setting *setting = sampling_table; setting->name; setting++) {
        struct sampling_number number = settings->numbers[setting->offset / sizeof(float)];
        if (number.is_given)
            sampling_set(options, setting, number.value);
    }
    const char *names = settings->sampler_names, *letters = settings->sampler_letters;
    if (names && letters)
        print_warning("--sampler-seq is ignored: --samplers gives the order");
    if (!names && !letters)
        return;
    sampler_order_clear(options);
    if (!(names ? sampler_order_add_names(options, names)
                : sampler_order_add_letters(options, letters)))
        print_warning("a part of %s is ignored: Quern runs up to 15 of " SAMPLER_NAMES,
                      names ? "--samplers" : "--sampler-seq");
}

/* The texts follow the list in its allocation. "none" drops those before it. */
static bool read_breakers(const struct text_list *texts, quern_sampler_options *options,
                          quern_error *error) {
    size_t size = 0, count = 0;
    for (size_t i = 0; i < texts->count; i++)
        size += strlen(texts->items[i]) + 1;
    const char **list = mem_alloc((texts->count + 1) * sizeof *list + size, 1, error);
    if (!(options->dry_breakers = list))
        return false;
    char *room = (char *)(list + texts->count + 1);
    for (size_t i = 0; i < texts->count; i++) {
        struct buffer text = {.data = room, .size = strlen(texts->items[i])};
        memcpy(room, texts->items[i], text.size);
        room += text.size + 1;
        expand_escapes(&text);
        list[count] = text.data;
        count = strcmp(text.data, "none") == 0 ? 0 : count + 1;
    }
    list[count] = NULL;
    return true;
}

bool sampler_options_of(const quern_model *model, const struct sampling_settings *settings,
                        quern_sampler_options *options, quern_error *error) {
    *options = quern_model_sampling(model);
    apply_flags(settings, options);
    quern_logit_bias *biases = mem_alloc(settings->biases.count, sizeof *biases, error);
    bool ok = biases != NULL;
    for (; ok && options->bias_count < settings->biases.count; options->bias_count++)
        ok = parse_bias(settings->biases.items[options->bias_count], &biases[options->bias_count],
                        error);
    options->biases = biases;
    return ok && (!settings->breakers.count || read_breakers(&settings->breakers, options, error));
}
