#include "cli/options/serving.h"

#include "cli/args/words.h"
#include "model/load/source.h"

#include <string.h>

#define DRAFT(field) FIELD(struct draft_settings, field)

enum { KIND_NONE = 1, KIND_NGRAMS = 2, KIND_MODEL = 4, KIND_MTP = 8 };

static bool add_kind(const char *name, unsigned *kinds, quern_error *error) {
    if (words_contain("draft-eagle3 draft-dflash draft-dspark draft-dflash2 draft-lilicorr",
                      name)) {
        print_warning("there is no --spec-type %s: drafts come from n-grams instead", name);
        name = "ngram";
    }
    if (words_contain("ngram ngram-simple ngram-map-k ngram-map-k4v ngram-mod ngram-cache", name))
        *kinds |= KIND_NGRAMS;
    else if (words_contain("draft draft-simple", name))
        *kinds |= KIND_MODEL;
    else if (words_contain("mtp draft-mtp", name))
        *kinds |= KIND_MTP;
    else if (strcmp(name, "none") == 0)
        *kinds |= KIND_NONE;
    else
        return FAIL(error, "'%s' is not none, ngram, mtp or draft", name);
    return true;
}

static bool set_kinds(const struct option *option, const char *text, void *field,
                      quern_error *error) {
    (void)option;
    char *list = mem_copy_string(text, strlen(text), error);
    bool ok = list != NULL;
    for (char *rest = list; ok && rest;)
        ok = add_kind(cut_field(&rest, ','), field, error);
    free(list);
    return ok;
}

const struct option draft_options[] = {
    {OPTION("--spec-type", "KINDS", "where draft tokens come from: none, or ngram,mtp,draft"),
     FIELD_SET_BY(set_kinds, struct draft_settings, kinds), .variables = "SPEC_TYPE"},
    {OPTION("-md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf",
            "MODEL", "an MTP head, or a small model with the same vocabulary, to draft tokens"),
     DRAFT(source), .variables = "MODEL_DRAFT SPEC_DRAFT_MODEL HFD_REPO SPEC_DRAFT_HF_REPO"},
    {OPTION("--quant-draft", "TYPE", "quantize that model while loading"),
     FIELD_SET_BY(set_mix, struct draft_settings, quant)},
    {OPTION("--draft-max --draft --draft-n --spec-draft-n-max", "N",
            "the most draft tokens in a step, up to 32; 0 for none"),
     DRAFT(options.most), .initial = "16", .variables = "DRAFT_MAX SPEC_DRAFT_N_MAX"},
    {OPTION("--draft-min --draft-n-min --spec-draft-n-min", "N",
            "propose at least that many draft tokens, or none"),
     DRAFT(options.least), .initial = "0", .variables = "DRAFT_MIN SPEC_DRAFT_N_MIN"},
    {OPTION("--draft-p-min --spec-draft-p-min", "X",
            "a head or a draft model stops at a draft token less likely than X"),
     DRAFT(options.least_probability), .initial = "0", .max = 1,
     .variables = "DRAFT_P_MIN SPEC_DRAFT_P_MIN"},
    {OPTION("--draft-assume-costs", NULL,
            "do not measure what drafts cost, so that each run drafts the same tokens"),
     DRAFT(options.assume_costs), .variables = "DRAFT_ASSUME_COSTS"},
    {OPTION("-ctkd --cache-type-k-draft --spec-draft-type-k", "TYPE", "-ctk for the draft model"),
     FIELD_SET_BY(set_cache_type, struct draft_settings, key_type), .initial = "i16",
     .variables = "SPEC_DRAFT_CACHE_TYPE_K"},
    {OPTION("-ctvd --cache-type-v-draft --spec-draft-type-v", "TYPE", "-ctv for the draft model"),
     FIELD_SET_BY(set_cache_type, struct draft_settings, value_type), .initial = "i16",
     .variables = "SPEC_DRAFT_CACHE_TYPE_V"},
    /* llama.cpp's options for what Quern does in one way. */
    {IGNORED(
         "-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -devd --device-draft "
         "--spec-draft-device -td --threads-draft --spec-draft-threads -tbd --threads-batch-draft "
         "--spec-draft-threads-batch -cd --ctx-size-draft --draft-p-split --spec-draft-p-split "
         "--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits --spec-ngram-mod-n-min "
         "--spec-ngram-mod-n-max --spec-ngram-mod-n-match --spec-ngram-simple-size-n "
         "--spec-ngram-simple-size-m --spec-ngram-simple-min-hits --spec-ngram-map-k-size-n "
         "--spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits --spec-ngram-map-k4v-size-n "
         "--spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits",
         "N"),
     .variables = "N_GPU_LAYERS_DRAFT CTX_SIZE_DRAFT SPEC_DRAFT_P_SPLIT"},
    {IGNORED("-otd --override-tensor-draft --spec-draft-override-tensor -ncmoed --n-cpu-moe-draft "
             "--spec-draft-n-cpu-moe --spec-draft-ncmoe -Cd --cpu-mask-draft --spec-draft-cpu-mask "
             "-Cbd --cpu-mask-batch-draft --spec-draft-cpu-mask-batch -Crd --cpu-range-draft "
             "--spec-draft-cpu-range -Crbd --cpu-range-batch-draft --spec-draft-cpu-range-batch "
             "--cpu-strict-draft --spec-draft-cpu-strict --cpu-strict-batch-draft "
             "--spec-draft-cpu-strict-batch --poll-draft --spec-draft-poll --poll-batch-draft "
             "--spec-draft-poll-batch --prio-draft --spec-draft-prio --prio-batch-draft "
             "--spec-draft-prio-batch --spec-draft-n-ubatch --spec-draft-sampling",
             "VALUE"),
     .variables = "SPEC_DRAFT_N_CPU_MOE SPEC_DRAFT_N_UBATCH SPEC_DRAFT_SAMPLING"},
    {IGNORED("--spec-default -cmoed --cpu-moe-draft --spec-draft-cpu-moe "
             "--spec-draft-backend-sampling --no-spec-draft-backend-sampling",
             NULL),
     .variables = "SPEC_DRAFT_CPU_MOE SPEC_DRAFT_BACKEND_SAMPLING"},
    {REFUSED("--spec-synth-len --spec-synth-rates", "VALUE"),
     .variables = "SPEC_SYNTH_LEN SPEC_SYNTH_RATES"},
    {INSTEAD("-lcs --lookup-cache-static -lcd --lookup-cache-dynamic", "FILE",
             "n-grams come from the reply and its prompt")},
    {0}};

bool choose_drafting(const struct draft_settings *settings, struct served_model_options *options,
                     char **path, quern_error *error) {
    unsigned kinds = settings->kinds ? settings->kinds : KIND_NGRAMS | KIND_MTP | KIND_MODEL;
    if (!settings->options.most)
        kinds = KIND_NONE;
    options->draft = settings->options;
    options->draft.ngrams = kinds & KIND_NGRAMS;
    options->draft.mtp = options->model.use_mtp = kinds & KIND_MTP;
    options->draft.reporter = terminal_reporter;
    if (!settings->source)
        return !(settings->kinds & KIND_MODEL) ||
               FAIL(error, "--spec-type draft needs a draft model: give -md");
    bool is_head = false;
    if (kinds & (KIND_MODEL | KIND_MTP) &&
        !(*path =
              source_locate_drafter(settings->source, &options->model.reporter, &is_head, error)))
        return FAIL_IN(error, "the draft model");
    if (is_head) {
        if (settings->quant)
            print_warning("--quant-draft is ignored: -md gives an MTP head");
        options->model.mtp = *path;
        options->model.mtp_is_optional = false;
        options->draft.mtp = options->model.use_mtp = true;
        return true;
    }
    if (!(kinds & KIND_MODEL)) {
        print_warning("-md is ignored: --spec-type or --draft-max leaves the draft model out");
        return true;
    }
    /* It runs on the CPU, and otherwise as the main model does. */
    options->draft_source = *path;
    options->draft_model = (quern_model_options){.quant = settings->quant,
                                                 .pretokenizer = options->model.pretokenizer,
                                                 .isa = options->model.isa,
                                                 .threads = options->model.threads,
                                                 .lock_memory = options->model.lock_memory,
                                                 .no_mmproj = true,
                                                 .reporter = options->model.reporter};
    options->draft_context = options->context;
    options->draft_context.key_type = settings->key_type;
    options->draft_context.value_type = settings->value_type;
    return true;
}

void settle_drafting(const struct draft_settings *settings, struct served_model *served) {
    if (!(settings->kinds & KIND_MTP) || !served->draft.mtp || served->info->has_mtp)
        return;
    print_warning("the model has no MTP head in use: drafts come from n-grams instead");
    served->draft.ngrams = true;
}
