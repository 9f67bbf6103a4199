#include "base/pool.h"
#include "cli/args/words.h"
#include "cli/commands/bench/number_list.h"
#include "cli/commands/bench/table.h"
#include "cli/options/groups.h"
#include "engine/context.h"
#include "model/load/random_weights.h"

#include <string.h>

/* Every combination of these is timed, with the last changing fastest. A model owns its place and
 * its threads, so it is loaded for each combination of those before BATCH. */
enum axis {
    GPU_LAYERS,
    CPU_EXPERTS,
    THREADS,
    BATCH,
    MICRO_BATCH,
    KEY_TYPE,
    VALUE_TYPE,
    SEQUENCES,
    REPETITIONS,
    DEPTH,
    AXES
};

struct bench_settings {
    struct text_list models;
    struct source_settings model;
    struct number_list axes[AXES], prompts, generations, pairs;
    const char *format;
    bool warm_up;
};

static bool add_pair(const struct option *option, const char *text, void *field,
                     quern_error *error) {
    const struct number_list *list = field;
    size_t before = list->count;
    return add_numbers(option, text, field, error) &&
           (list->count == before + 2 || FAIL(error, "'%s' is not two numbers", text));
}

/* The values of the axes KEY_TYPE and VALUE_TYPE are places in this, and in CACHE_TYPES. */
static const char *const cache_types[] = {"i16", "q8_0", "f16", "f32"};

static bool add_cache_types(const struct option *option, const char *text, void *field,
                            quern_error *error) {
    number_list_begin(field, option, text);
    char *copy = mem_copy_string(text, strlen(text), error), *rest = copy;
    bool ok = copy != NULL;
    for (const char *type; ok && rest;)
        ok = set_cache_type(option, cut_field(&rest, ','), (void *)&type, error) &&
             number_list_add(field, word_number(CACHE_TYPES, type) - 1, error);
    free(copy);
    return ok;
}

/* A list of numbers, or one of -ngl's words. */
static bool add_gpu_layers(const struct option *option, const char *text, void *field,
                           quern_error *error) {
    int32_t layers;
    if (!words_contain("all auto", text))
        return add_numbers(option, text, field, error);
    number_list_begin(field, option, text);
    return set_gpu_layers(option, text, &layers, error) && number_list_add(field, layers, error);
}

#define NUMBERS(field) FIELD_SET_BY(add_numbers, struct bench_settings, field)

static const struct option options[] = {
    {OPTION("MODEL -m --model -hf -hfr --hf-repo", "LIST",
            "the models to time; a config.json stands for one with random weights"),
     FIELD(struct bench_settings, models), .required = true},
    {OPTION("-p --n-prompt", "LIST",
            "tokens of a prompt, such as 64,512 or 16-512*2; 0 for no such test"),
     NUMBERS(prompts), .initial = "512"},
    {OPTION("-n --n-gen", "LIST", "tokens to generate; 0 for no such test"), NUMBERS(generations),
     .initial = "128"},
    {OPTION("-pg", "P,N", "a prompt and its reply, timed together"),
     FIELD_SET_BY(add_pair, struct bench_settings, pairs)},
    {OPTION("-d --n-depth", "LIST", "tokens already in the context"), NUMBERS(axes[DEPTH]),
     .initial = "0"},
    {OPTION("-np --parallel", "LIST", "sequences that run together, whose speeds add up"),
     NUMBERS(axes[SEQUENCES]), .initial = "1", .min = 1, .max = 4096},
    {OPTION("-t --threads", "LIST", "threads to use; -1 for every core"), NUMBERS(axes[THREADS]),
     .initial = "-1", .min = -1, .max = POOL_MAX_THREADS},
    {OPTION("-ngl --gpu-layers --n-gpu-layers", "LIST", "layers for a GPU"),
     FIELD_SET_BY(add_gpu_layers, struct bench_settings, axes[GPU_LAYERS]), .initial = "0",
     .min = QUERN_GPU_LAYERS_ALL, .variables = "N_GPU_LAYERS"},
    {OPTION("-ncmoe --n-cpu-moe", "LIST", "layers whose experts stay on the CPU"),
     NUMBERS(axes[CPU_EXPERTS]), .initial = "0", .variables = "N_CPU_MOE"},
    {OPTION("-r --repetitions", "LIST", "how often to time each test"), NUMBERS(axes[REPETITIONS]),
     .initial = "5", .min = 1, .max = 1e6},
    {OPTION("-b --batch-size", "LIST", "a prompt's tokens in one step"), NUMBERS(axes[BATCH]),
     .initial = "2048", .min = 1},
    {OPTION(
         "-ub --ubatch-size", "LIST",
         "tokens that pass through the layers together; 0 for 512, or what suits a tight memory"),
     NUMBERS(axes[MICRO_BATCH]), .initial = "0"},
    {OPTION("-ctk --cache-type-k", "LIST", "i16, q8_0, f16 or f32, for the cache's keys"),
     FIELD_SET_BY(add_cache_types, struct bench_settings, axes[KEY_TYPE]), .initial = "i16"},
    {OPTION("-ctv --cache-type-v", "LIST", "i16, q8_0, f16 or f32, for the cache's values"),
     FIELD_SET_BY(add_cache_types, struct bench_settings, axes[VALUE_TYPE]), .initial = "i16"},
    {OPTION("-o --output", "md|json|jsonl|csv", "the format"), FIELD(struct bench_settings, format),
     .initial = "md"},
    {OPTION("--warmup", NULL, "run each test once before timing it"),
     FIELD(struct bench_settings, warm_up), .negations = "--no-warmup", .initial = "on"},
    /* These take a list in llama-bench, and no value elsewhere. */
    {IGNORED("-fa --flash-attn -mmp --mmap -dio --direct-io -nkvo --no-kv-offload -nopo "
             "--no-op-offload --no-host --repack -lm --load-mode",
             "LIST")},
    {IGNORED("--progress", NULL)},
    {INSTEAD("--delay", "N", "the tests follow each other at once"), .initial = "0"},
    {INSTEAD("-oe --output-err", "FORMAT", "results go to standard output"), .initial = "none"},
    {INSTEAD("-embd --embeddings", "LIST", "logits are computed"), .initial = "0"},
    {GROUP(override_options, struct bench_settings, model.overrides)},
    {GROUP(hub_options, struct bench_settings, model.options)},
    {GROUP(loading_options, struct bench_settings, model.options)},
    {0}};

static bool time_test(struct bench_trial *trial, int32_t prompt, int32_t generated,
                      struct bench_table *table, quern_error *error) {
    if (prompt == 0 && generated == 0)
        return true;
    trial->prompt = prompt;
    trial->generated = generated;
    double *seconds = mem_alloc((size_t)trial->repetitions, sizeof *seconds, error);
    bool ok = seconds && trial_run(trial, seconds, error) &&
              bench_table_add(table, trial, seconds, error);
    free(seconds);
    return ok;
}

static bool time_tests(const struct bench_settings *settings, struct bench_trial *trial,
                       struct bench_table *table, quern_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < settings->prompts.count; i++)
        ok = time_test(trial, settings->prompts.items[i], 0, table, error);
    for (size_t i = 0; ok && i < settings->generations.count; i++)
        ok = time_test(trial, 0, settings->generations.items[i], table, error);
    for (size_t i = 0; ok && i < settings->pairs.count; i += 2)
        ok = time_test(trial, settings->pairs.items[i], settings->pairs.items[i + 1], table, error);
    return ok;
}

/* Counts like an odometer. Returns the slowest axis that changed, or -1 once all are at zero. */
static int next_combination(const struct number_list *axes, size_t *places) {
    int axis = AXES - 1;
    while (axis >= 0 && ++places[axis] == axes[axis].count)
        places[axis--] = 0;
    return axis;
}

static int64_t largest(const struct number_list *list) {
    int64_t max = 0;
    for (size_t i = 0; i < list->count; i++)
        max = list->items[i] > max ? list->items[i] : max;
    return max;
}

static const char *widest_type(const struct number_list *list) {
    const char *widest = "q8_0";
    for (size_t i = 0; i < list->count && strcmp(widest, "f32") != 0; i++)
        if (strcmp(cache_types[list->items[i]], "q8_0") != 0)
            widest = cache_types[list->items[i]];
    return widest;
}

/* A model is loaded for many tests, so its memory is divided for the largest of everything. */
static struct model_opening opening_for_tests(const struct bench_settings *settings) {
    const struct number_list *axes = settings->axes, *pairs = &settings->pairs;
    size_t length =
        max_size((size_t)largest(&settings->prompts), (size_t)largest(&settings->generations));
    for (size_t i = 0; i < pairs->count; i += 2)
        length = max_size(length, (size_t)pairs->items[i] + (size_t)pairs->items[i + 1]);
    length = max_size(length + (size_t)largest(&axes[DEPTH]), 1);
    const struct context_settings context = {
        .options = {.context = (int32_t)min_size(length, INT32_MAX),
                    .micro_batch = (int32_t)largest(&axes[MICRO_BATCH]),
                    .key_type = widest_type(&axes[KEY_TYPE]),
                    .value_type = widest_type(&axes[VALUE_TYPE])},
        .batch = (int32_t)largest(&axes[BATCH])};
    struct model_opening opening = opening_for(&context);
    opening.sequences = (size_t)largest(&axes[SEQUENCES]);
    return opening;
}

static quern_model *open_timed_model(const struct source_settings *settings,
                                     struct model_opening opening, quern_error *error) {
    const char *suffix = strrchr(settings->source, '.');
    if (!suffix || strcmp(suffix, ".json") != 0)
        return open_language_model(settings, opening, error);
    quern_model_options loading = model_options_of(settings);
    if (!loading.memory_bytes)
        return random_model_open(settings->source, &loading, error);
    error_set(error, "--memory needs a model with a file to read from, and not a config.json");
    return NULL;
}

static bool time_model(const struct bench_settings *settings, const char *source,
                       struct bench_table *table, quern_error *error) {
    struct source_settings loading = settings->model;
    loading.source = source;
    quern_model *model = NULL;
    size_t places[AXES] = {0}, drawn = 0;
    bool ok = true;
    for (int changed = 0; ok && changed >= 0; changed = next_combination(settings->axes, places)) {
        int32_t values[AXES];
        for (int axis = 0; axis < AXES; axis++)
            values[axis] = settings->axes[axis].items[places[axis]];
        if (changed < BATCH) {
            loading.options.threads = values[THREADS];
            loading.options.gpu_layers = values[GPU_LAYERS];
            if (settings->axes[CPU_EXPERTS].is_given)
                loading.options.cpu_expert_layers = values[CPU_EXPERTS];
            quern_model_free(model);
            model = open_timed_model(&loading, opening_for_tests(settings), error);
        }
        if (model && !values[MICRO_BATCH])
            values[MICRO_BATCH] = (int32_t)default_micro_batch(model);
        struct context_settings context = {
            .options = {.micro_batch = values[MICRO_BATCH],
                        .key_type = cache_types[values[KEY_TYPE]],
                        .value_type = cache_types[values[VALUE_TYPE]]},
            .batch = values[BATCH]};
        struct bench_trial trial = {.source = source,
                                    .cpu_expert_layers = loading.options.cpu_expert_layers,
                                    .model = model,
                                    .options = context_options_of(&context),
                                    .batch = values[BATCH],
                                    .sequences = values[SEQUENCES],
                                    .repetitions = values[REPETITIONS],
                                    .depth = values[DEPTH],
                                    .warm_up = settings->warm_up,
                                    .drawn = &drawn};
        ok = model && time_tests(settings, &trial, table, error);
    }
    quern_model_free(model);
    return ok;
}

static enum status run(void *argument, quern_error *error) {
    static const char *const fields[AXES] = {
        [GPU_LAYERS] = "n_gpu_layers", [CPU_EXPERTS] = "n_cpu_moe", [BATCH] = "n_batch",
        [MICRO_BATCH] = "n_ubatch",    [KEY_TYPE] = "type_k",       [VALUE_TYPE] = "type_v",
        [SEQUENCES] = "n_parallel"};
    const struct bench_settings *settings = argument;
    struct bench_table table = {.format = settings->format,
                                .shows_reads = settings->model.options.memory_bytes != 0};
    for (int axis = 0, columns = 0; axis < AXES; axis++)
        if (fields[axis] && settings->axes[axis].is_given)
            table.columns[columns++] = fields[axis];
    bool ok = true;
    for (size_t i = 0; ok && i < settings->models.count; i++) {
        const char *sources = settings->models.items[i];
        for (char source[OS_PATH_SIZE]; ok && paths_next(&sources, source);)
            ok = time_model(settings, source, &table, error);
    }
    bench_table_end(&table);
    if (ok && table.rows == 0)
        return WRONG_USAGE(error, "-p and -n are both 0, which leaves nothing to time");
    return status_of(ok);
}

COMMAND(bench, NULL, "time prompts and generation");
