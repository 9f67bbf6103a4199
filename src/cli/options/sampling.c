#include "cli/options/groups.h"

#include "model/load/sampling.h"

#include <float.h>
#include <math.h>

#define SAMPLING(field) FIELD(struct sampling_settings, field)
#define OVERRIDE(setter, field) FIELD_SET_BY(setter, struct sampling_settings, field)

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
    struct sampling_number *number = field;
    number->is_given = true;
    return set_float(option, text, &number->value, error);
}

static bool override_count(const struct option *option, const char *text, void *field,
                           quern_error *error) {
    int32_t count = 0;
    bool ok = set_int32(option, text, &count, error);
    *(struct sampling_number *)field =
        (struct sampling_number){.is_given = true, .value = fminf((float)count, 0x1p30f)};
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
    {OPTION("--samplers", "NAMES", "use only these of penalties;top_k;top_p;min_p;temperature"),
     SAMPLING(sampler_names)},
    {OPTION("--sampler-seq --sampling-seq", "LETTERS", NULL), SAMPLING(sampler_letters)},
    {OPTION("-l --logit-bias", "TOKEN+X",
            "add to a token's logit, or ban it by TOKEN-inf; may be repeated"),
     SAMPLING(biases)},
    {OPTION("--ignore-eos", NULL, "ban the tokens that end a reply"), SAMPLING(ignore_eos)},
    /* The stages of llama.cpp's sampler that Quern lacks, each with the value that turns it off. */
    {INSTEAD("--typical --typical-p", "X", OUR_SAMPLERS), .initial = "1"},
    {INSTEAD("--top-nsigma --top-n-sigma --adaptive-target", "X", OUR_SAMPLERS), .initial = "-1"},
    {INSTEAD("--xtc-probability --dry-multiplier --dynatemp-range --mirostat", "X", OUR_SAMPLERS),
     .initial = "0"},
    {IGNORED("--xtc-threshold --dry-base --dry-allowed-length --dry-penalty-last-n "
             "--dry-sequence-breaker --adaptive-decay --dynatemp-exp --mirostat-lr --mirostat-ent",
             "X")},
    {IGNORED("-bs --backend-sampling", NULL), .variables = "BACKEND_SAMPLING"},
    {0}};

bool check_sampling(const struct sampling_settings *settings, quern_error *error) {
    quern_logit_bias bias;
    for (size_t i = 0; i < settings->biases.count; i++)
        if (!parse_bias(settings->biases.items[i], &bias, error))
            return false;
    return true;
}

static float chosen(struct sampling_number number, float fallback) {
    return number.is_given ? number.value : fallback;
}

static void apply_flags(const struct sampling_settings *settings, quern_sampler_options *options) {
    options->seed = (uint64_t)settings->seed;
    options->temperature = chosen(settings->temperature, options->temperature);
    options->top_k = (int32_t)chosen(settings->top_k, (float)options->top_k);
    /* 0 keeps one token; to the library it is off. */
    options->top_p = fmaxf(chosen(settings->top_p, options->top_p), FLT_MIN);
    options->min_p = chosen(settings->min_p, options->min_p);
    options->penalty_window =
        (int32_t)chosen(settings->penalty_window, (float)options->penalty_window);
    options->repeat_penalty = chosen(settings->repeat_penalty, options->repeat_penalty);
    options->presence_penalty = chosen(settings->presence_penalty, options->presence_penalty);
    options->frequency_penalty = chosen(settings->frequency_penalty, options->frequency_penalty);
    options->ignore_eos = settings->ignore_eos;

    const char *names = settings->sampler_names, *letters = settings->sampler_letters;
    struct sampler_chain chain = {0};
    sampler_chain_add_names(&chain, names ? names : "");
    sampler_chain_add_letters(&chain, letters ? letters : "");
    if ((names || letters) && !sampler_chain_apply(&chain, options))
        print_warning("%s is not followed: " OUR_SAMPLERS ", in that order",
                      names ? "--samplers" : "--sampler-seq");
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
    return ok;
}
