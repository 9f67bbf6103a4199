#include "cli/options/groups.h"

#include "base/pool.h"
#include "catalog/catalog.h"
#include "model/quantize/recipe.h"
#include "os/process.h"

#define SOURCE(field) FIELD(struct source_settings, field)
#define LOADING(field) FIELD(quern_model_options, field)

static bool set_token(const struct option *option, const char *text, void *field,
                      quern_error *error) {
    (void)option, (void)field;
    return os_set_variable("HF_TOKEN", text) || FAIL_FOR_MEMORY(error);
}

static bool set_offline(const struct option *option, const char *text, void *field,
                        quern_error *error) {
    (void)field;
    bool offline;
    return set_bool(option, text, &offline, error) &&
           (!offline || os_set_variable("HF_HUB_OFFLINE", "1") || FAIL_FOR_MEMORY(error));
}

static bool refuse_preset(const struct option *option, const char *text, void *field,
                          quern_error *error) {
    (void)option, (void)text, (void)field;
    return FAIL(error, "Quern has no built-in models: name one with -hf");
}

/* In llama.cpp's form, which scripts read. */
static void list_cache(void) {
    struct catalog catalog = {0};
    quern_error error;
    size_t count = 0;
    if (!catalog_scan(&catalog, &(struct catalog_options){0}, &error)) {
        print_error(error.message);
        exit(EXIT_FAILURE);
    }
    for (size_t i = 0; i < catalog.count; i++)
        count += catalog.entries[i].origin == ORIGIN_CACHE;
    printf("number of models in cache: %zu\n", count);
    for (size_t i = 0, number = 0; i < catalog.count; i++)
        if (catalog.entries[i].origin == ORIGIN_CACHE)
            printf("%4zu. %s\n", ++number, catalog.entries[i].name);
    catalog_free(&catalog);
}

static bool refuse_adapter(const struct option *option, const char *text, void *field,
                           quern_error *error) {
    (void)option, (void)text, (void)field;
    return FAIL(error, "only run, serve, embed, perplexity and imatrix take an adapter");
}

const struct option hub_options[] = {
    {OPTION("-hff --hf-file", "FILE", "which file of the hub repository to use"), LOADING(hub_file),
     .variables = "HF_FILE"},
    {OPTION("-hft --hf-token", "TOKEN", "an access token for the hub, in place of HF_TOKEN"),
     .set = set_token},
    {OPTION("--offline", NULL, "use only what is in the hub's cache"), .set = set_offline,
     .variables = "OFFLINE"},
    {REFUSED("-mu --model-url -dr --docker-repo", "URL"), .variables = "MODEL_URL DOCKER_REPO"},
    {REFUSED("--shard --ple", "FILES"), .variables = "SHARD"},
    {OPTION("--embd-gemma-default --fim-qwen-1.5b-default --fim-qwen-3b-default "
            "--fim-qwen-7b-default --fim-qwen-7b-spec --fim-qwen-14b-spec --fim-qwen-30b-default "
            "--gpt-oss-20b-default --gpt-oss-120b-default --vision-gemma-4b-default "
            "--vision-gemma-12b-default",
            NULL, NULL),
     .set = refuse_preset},
    {OPTION("-cl --cache-list", NULL, "list the models in the cache, and do nothing else"),
     .answer = list_cache},
    {0}};

const struct option source_options[] = {
    {OPTION("MODEL -m --model -hf -hfr --hf-repo", "MODEL",
            "a GGUF file or one of its shards, a Hugging Face folder, or a hub name "
            "owner/repo[:QUANT]"),
     SOURCE(source), .variables = "MODEL HF_REPO", .required = true},
    {GROUP(hub_options, struct source_settings, options)},
    {0},
};

const struct option override_options[] = {
    {OPTION("--override-kv", "KEY=TYPE:VALUE",
            "replace one of the model's keys with an int, float, bool or str; may be repeated"),
     .set = add_text},
    {0}};

const struct option tokenizer_options[] = {
    {.group = source_options},
    {GROUP(override_options, struct source_settings, overrides)},
    {OPTION("--pretokenizer", "NAME",
            "split text by these rules, in place of the file's tokenizer.ggml.pre"),
     SOURCE(options.pretokenizer)},
    {0}};

bool set_threads(const struct option *option, const char *text, void *field, quern_error *error) {
    (void)option;
    return set_int32(&(struct option){.min = -1, .max = POOL_MAX_THREADS}, text, field, error);
}

bool set_mix(const struct option *option, const char *text, void *field, quern_error *error) {
    return recipe_check(&(struct recipe_options){.name = text}, error) &&
           set_text(option, text, field, error);
}

bool set_megabytes(const struct option *option, const char *text, void *field, quern_error *error) {
    (void)option;
    int64_t megabytes;
    if (!parse_integer(text, 1, INT32_MAX, &megabytes, error))
        return false;
    *(uint64_t *)field = (uint64_t)megabytes * 1000000;
    return true;
}

static bool set_reciprocal(const struct option *option, const char *text, void *field,
                           quern_error *error) {
    float *value = field;
    if (!set_float(option, text, value, error))
        return false;
    *value = *value != 0 ? 1 / *value : 0;
    return true;
}

/* Weights are always read and packed, so only the lock is left to choose. */
static bool set_load_mode(const struct option *option, const char *text, void *field,
                          quern_error *error) {
    return set_bool(option, strstr(text, "mlock") ? "on" : "off", field, error);
}

const struct option loading_options[] = {
    {OPTION("--quant", "TYPE", "quantize while loading, to a type such as Q8_0 or Q4_K_M"),
     FIELD_SET_BY(set_mix, quern_model_options, quant)},
    {OPTION("--isa", "NAME", "use no kernels beyond this instruction set, such as scalar or avx2"),
     LOADING(isa)},
    {OPTION("--memory", "MB",
            "the most that the process may take, in place of 95% of what is free"),
     FIELD_SET_BY(set_megabytes, quern_model_options, memory_bytes)},
    {OPTION("--mlock", NULL, "keep the weights from being swapped out"), LOADING(lock_memory),
     .variables = "MLOCK"},
    {OPTION("-lm --load-mode", "auto|none|mmap|mlock|mmap+mlock|dio", NULL),
     FIELD_SET_BY(set_load_mode, quern_model_options, lock_memory), .variables = "LOAD_MODE"},
    {.group = placement_options},
    {OPTION("--rope-scaling", "none|linear|yarn",
            "how to stretch the context, in place of the model's way"),
     LOADING(rope_scaling), .variables = "ROPE_SCALING_TYPE"},
    {OPTION("--rope-scale", "X", "stretch the context by this factor"), LOADING(rope_scale),
     .variables = "ROPE_SCALE"},
    {OPTION("--rope-freq-scale", "X", "the same as --rope-scale 1/X"),
     FIELD_SET_BY(set_reciprocal, quern_model_options, rope_scale), .variables = "ROPE_FREQ_SCALE"},
    {OPTION("--rope-freq-base", "X", "RoPE's base frequency, in place of the model's"),
     LOADING(rope_base), .variables = "ROPE_FREQ_BASE"},
    {OPTION("--yarn-orig-ctx", "N", "the context that YaRN stretches"),
     LOADING(yarn_original_context), .variables = "YARN_ORIG_CTX"},
    /* llama.cpp's options for what Quern does in one way, or does not do. */
    {IGNORED("-fa --flash-attn -fit --fit", "[on|off|auto]"), .variables = "FLASH_ATTN FIT"},
    {IGNORED("--mmap --no-mmap -dio --direct-io -ndio --no-direct-io --warmup --no-warmup "
             "--op-offload --no-op-offload -kvo --kv-offload -nkvo --no-kv-offload -kvu "
             "--kv-unified -no-kvu --no-kv-unified --repack -nr --no-repack --no-host --swa-full "
             "--no-mmproj --no-mmproj-auto --no-mmproj-offload --mmproj-auto --mmproj-offload "
             "--metrics --jinja -cb --cont-batching -nocb --no-cont-batching",
             NULL),
     .variables = "MMAP DIO KV_OFFLOAD KV_UNIFIED REPACK NO_HOST SWA_FULL MMPROJ_AUTO "
                  "MMPROJ_OFFLOAD CONT_BATCHING"},
    {IGNORED("-tb --threads-batch --prio --prio-batch --poll --poll-batch --cpu-strict "
             "--cpu-strict-batch --numa -sm --split-mode -ot --override-tensor -fitt --fit-target "
             "-fitc --fit-ctx -dt --defrag-thold --cache-reuse -cram --cache-ram -ctxcp "
             "--ctx-checkpoints --swa-checkpoints -lzm --lazy-mode --moe-cache-mib "
             "--moe-cache-cpu-share",
             "VALUE"),
     .variables = "NUMA SPLIT_MODE OVERRIDE_TENSOR FIT_TARGET FIT_CTX DEFRAG_THOLD CACHE_REUSE "
                  "CACHE_RAM CTX_CHECKPOINTS LAZY_MODE MOE_CACHE_MIB MOE_CACHE_CPU_SHARE"},
    {INSTEAD("--jinja", NULL, "chat templates are always Jinja"), .negations = "--no-jinja",
     .initial = "on", .variables = "JINJA"},
    {INSTEAD("--check-tensors", NULL, "each step checks that its results are finite")},
    {INSTEAD("-rpc --rpc", "SERVERS", "--mpi splits a model over machines"), .variables = "RPC"},
    {INSTEAD("-ncffn --n-cpu-ffn", "N", "only experts stay on the CPU apart from their layer"),
     .initial = "0", .variables = "N_CPU_FFN"},
    {INSTEAD("--log-jsonl", NULL, "messages are plain text"), .negations = "--no-log-jsonl",
     .variables = "LOG_JSONL"},
    {INSTEAD("-C --cpu-mask -Cr --cpu-range -Cb --cpu-mask-batch -Crb --cpu-range-batch", "CPUS",
             "threads use the process's CPUs, which taskset can choose")},
    {INSTEAD("-mm --mmproj -mmu --mmproj-url", "FILE", "only the text model is loaded"),
     .variables = "MMPROJ MMPROJ_URL"},
    {INSTEAD("--yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast", "X",
             "the model's own YaRN settings are used"),
     .initial = "-1",
     .variables = "YARN_EXT_FACTOR YARN_ATTN_FACTOR YARN_BETA_SLOW YARN_BETA_FAST"},
    {OPTION("--lora --lora-scaled", "ADAPTER", NULL), .set = refuse_adapter},
    {REFUSED("--control-vector --control-vector-scaled --control-vector-layer-range", "VALUE")},
    {0}};

const struct option model_options[] = {
    {.group = tokenizer_options},
    {OPTION("-t --threads", "N", "threads to use; -1 for every core"),
     FIELD_SET_BY(set_threads, struct source_settings, options.threads), .initial = "-1",
     .variables = "THREADS"},
    {GROUP(loading_options, struct source_settings, options)},
    {0}};

quern_model_options model_options_of(const struct source_settings *settings) {
    quern_model_options options = settings->options;
    options.overrides = settings->overrides.items;
    options.override_count = settings->overrides.count;
    options.reporter = terminal_reporter;
    return options;
}

quern_model *open_language_model(const struct source_settings *settings,
                                 struct model_opening opening, quern_error *error) {
    quern_model_options options = model_options_of(settings);
    options.no_mmproj = true;
    return language_model_open(settings->source, &options, &opening, error);
}
