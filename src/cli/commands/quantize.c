#include "cli/options/groups.h"

#include "base/c_locale.h"
#include "base/file.h"
#include "cli/args/words.h"
#include "cli/commands/quantize/calibration.h"
#include "model/load/source.h"
#include "model/quantize/prune.h"
#include "model/quantize/recipe.h"
#include "model/quantize/type_list.h"
#include "tools/convert.h"

#include <ctype.h>
#include <stdio.h>

struct quantize_settings {
    const char *source, *output, *imatrix;
    quern_model_options hub;
    struct recipe_options recipe;
    struct text_list overrides; /* in their order; a NULL stands before a file's name */
    struct text_list included, excluded, keys;
    struct pruning pruning;
    struct calibration_settings calibration;
    int32_t threads;
    bool keep_split, dry_run;
};

#define SETTING(field) FIELD(struct quantize_settings, field)

static bool add_type_file(const struct option *option, const char *path, void *overrides,
                          quern_error *error) {
    return add_text(option, NULL, overrides, error) && add_text(option, path, overrides, error);
}

static bool add_layers(const struct option *option, const char *list, void *pruning,
                       quern_error *error) {
    (void)option;
    return pruning_parse(pruning, list, error);
}

static const struct option options[] = {
    {OPTION("IN -m --model -hf -hfr --hf-repo", "MODEL",
            "a GGUF file, a Hugging Face folder or a hub name"),
     SETTING(source), .required = true},
    {OPTION("OUT", "OUT", "the GGUF file to write; by default ggml-model-TYPE.gguf, beside IN"),
     SETTING(output)},
    {OPTION("TYPE", "TYPE", "a type or recipe, such as Q8_0 or Q4_K_M; COPY changes no tensor"),
     SETTING(recipe.name)},
    {OPTION("THREADS -t --threads", "N", "by default, every core"),
     FIELD_SET_BY(set_threads, struct quantize_settings, threads)},
    {GROUP(calibration_flags, struct quantize_settings, calibration)},
    {OPTION("--imatrix", "FILE", "favour the weights that this importance matrix marks"),
     SETTING(imatrix)},
    {OPTION("--include-weights", "TEXT",
            "use --imatrix only for weights whose names contain this; may be repeated"),
     SETTING(included)},
    {OPTION("--exclude-weights", "TEXT", "use --imatrix for all other weights; may be repeated"),
     SETTING(excluded)},
    {OPTION("--pure", NULL, "give every matrix the recipe's main type"), SETTING(recipe.pure)},
    {OPTION("--tensor-type", "PATTERN=TYPE",
            "the type of matrices whose names match; may be repeated"),
     SETTING(overrides)},
    {OPTION("--tensor-type-file", "FILE", "a file of such PATTERN=TYPE words"),
     FIELD_SET_BY(add_type_file, struct quantize_settings, overrides)},
    {OPTION("--output-tensor-type", "TYPE", "the type of the output matrix"),
     SETTING(recipe.output_type)},
    {OPTION("--token-embedding-type", "TYPE", "the type of the embedding"),
     SETTING(recipe.embedding_type)},
    {OPTION("--leave-output-tensor", NULL, "keep output.weight as it is"),
     SETTING(recipe.leave_output)},
    {OPTION("--allow-requantize", NULL, "accept weights that are already quantized"),
     SETTING(recipe.allow_requantize)},
    {OPTION("--prune-layers", "N,N...", "remove these layers, which are numbered from 0"),
     FIELD_SET_BY(add_layers, struct quantize_settings, pruning)},
    {OPTION("--keep-split", NULL, "write the same shards as the input has"), SETTING(keep_split)},
    {OPTION("--dry-run", NULL, "list each tensor's type and size, and write nothing"),
     SETTING(dry_run)},
    {GROUP(override_options, struct quantize_settings, keys)},
    {GROUP(hub_options, struct quantize_settings, hub)},
    {IGNORED("--max-buffer-size", "SIZE")},
    {0}};

/* The model may be published, so it is told the files' names and not their folders. */
static bool record_imatrix(struct metadata *meta, const char *path, const struct imatrix *imatrix,
                           quern_error *error) {
    return meta_set_string(meta, "quantize.imatrix.file", path_name(path), error) &&
           (!imatrix->dataset || meta_set_string(meta, "quantize.imatrix.dataset",
                                                 path_name(imatrix->dataset), error)) &&
           meta_set_u32(meta, "quantize.imatrix.entries_count", (uint32_t)imatrix->count, error) &&
           meta_set_u32(meta, "quantize.imatrix.chunks_count", imatrix->chunk_count, error);
}

static bool admits_entry(const void *filter, char *name) {
    return weight_filter_admits(filter, name);
}

/* Its names, and so the filter's, are those of the input. */
static bool read_imatrix(const struct quantize_settings *settings, struct imatrix *imatrix,
                         quern_error *error) {
    const struct weight_filter *filter = &settings->recipe.measured;
    if (!imatrix_read(settings->imatrix, imatrix, error))
        return false;
    for (size_t i = 0; i < filter->count; i++) {
        size_t entry = 0;
        while (entry < imatrix->count && !strstr(imatrix->entries[entry].name, filter->parts[i]))
            entry++;
        if (entry == imatrix->count)
            report_warning(&terminal_reporter, "no name in the importance matrix contains '%s'",
                           filter->parts[i]);
    }
    imatrix_keep(imatrix, admits_entry, filter);
    return true;
}

static bool apply_recipe(const struct quantize_settings *settings, struct checkpoint *checkpoint,
                         quern_error *error) {
    struct recipe_options recipe = settings->recipe;
    struct imatrix imatrix = {0};
    bool ok = !settings->imatrix || read_imatrix(settings, &imatrix, error);
    if (calibrates(&settings->calibration)) { /* a dry run, which gets calibration's types */
        recipe.imatrix = &imatrix;
        recipe.types_only = true;
    }
    /* As in llama-quantize, a filter that leaves nothing gives the types of no --imatrix. */
    if (ok && settings->imatrix && (imatrix.count || !recipe.measured.count)) {
        recipe.imatrix = &imatrix;
        ok = record_imatrix(&checkpoint->meta, settings->imatrix, &imatrix, error);
        prune_imatrix(&imatrix, &settings->pruning);
    }
    ok = ok && recipe_apply(checkpoint, &recipe, error);
    imatrix_free(&imatrix);
    return ok;
}

static bool check_output(const struct quantize_settings *settings, const char *output,
                         quern_error *error) {
    if (settings->imatrix && paths_are_same_file(settings->imatrix, output))
        return refuse_to_write_over(output, error);
    const struct text_list *given = &settings->overrides;
    for (size_t i = 0; i < given->count; i++)
        if (!given->items[i] && paths_are_same_file(given->items[i + 1], output))
            return refuse_to_write_over(output, error);
    return true;
}

static bool write_model(const struct quantize_settings *settings,
                        const struct checkpoint *checkpoint, quern_error *error) {
    struct gguf_write_options writing = {.keep_shards = settings->keep_split,
                                         .pool = pool_new(settings->threads, error),
                                         .task = "quantizing",
                                         .reporter = &terminal_reporter};
    bool ok = writing.pool && checkpoint_write(checkpoint, settings->output, &writing, error);
    pool_free(writing.pool);
    return ok;
}

static bool is_copy(const char *type) {
    return equal_in_any_case(type, "COPY");
}

static bool convert(const struct quantize_settings *settings, struct checkpoint *checkpoint,
                    quern_error *error) {
    if (settings->dry_run || !calibrates(&settings->calibration))
        return (is_copy(settings->recipe.name) || apply_recipe(settings, checkpoint, error)) &&
               (settings->dry_run || write_model(settings, checkpoint, error));
    const struct calibration_options calibration = {
        .source = settings->source,
        .model = {.hub_file = settings->hub.hub_file,
                  .overrides = settings->keys.items,
                  .override_count = settings->keys.count,
                  .threads = settings->threads,
                  .reporter = terminal_reporter},
        .recipe = settings->recipe,
        .keep_shards = settings->keep_split};
    return run_calibration(&settings->calibration, calibration, checkpoint, settings->output,
                           error);
}

static void print_sizes(const struct checkpoint *checkpoint, bool each_tensor) {
    size_t bytes = 0, weights = checkpoint_values(checkpoint);
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        bytes += tensor_bytes(tensor);
        if (each_tensor)
            printf("%-40s %-7s %12zu\n", tensor->name, tensor->type->name, tensor_bytes(tensor));
    }
    printf("%s: %.1f MB, %.2f bits a weight\n", recipe_describe(checkpoint), (double)bytes / 1e6,
           8.0 * (double)bytes / (double)max_size(weights, 1));
}

/* In IN TYPE [THREADS], the last two were read as OUT and TYPE. */
static bool shift_operands(struct quantize_settings *settings, quern_error *error) {
    const char *type = settings->output, *threads = settings->recipe.name;
    settings->recipe.name = type;
    settings->output = NULL;
    return !threads || set_threads(NULL, threads, &settings->threads, error) ||
           FAIL_IN(error, "THREADS");
}

static bool read_size_operands(struct quantize_settings *settings, bool second_is_type,
                               quern_error *error) {
    if (second_is_type || settings->recipe.name || settings->recipe.pure)
        return FAIL(error, "--size and --bpw choose the types, so give no TYPE and no --pure");
    if (settings->dry_run)
        return FAIL(error, "--size and --bpw must run the model, so they have no --dry-run");
    if (!settings->output)
        return FAIL(error, "OUT is missing: with --size or --bpw, quantize takes IN OUT");
    struct recipe_options flags = settings->recipe;
    flags.name = "Q8_0"; /* any will do, to check the rest */
    return recipe_check(&flags, error);
}

static bool read_operands(struct quantize_settings *settings, quern_error *error) {
    const char *second = settings->output;
    bool lacks_output =
        second && (is_copy(second) || recipe_check(&(struct recipe_options){.name = second}, NULL));
    if (has_size(&settings->calibration))
        return read_size_operands(settings, lacks_output, error);
    /* A dry run needs no OUT, so its last operand is a type, even if it is mistyped. */
    lacks_output |= settings->dry_run && !settings->recipe.name;
    if (lacks_output && !shift_operands(settings, error))
        return false;
    if (!settings->recipe.name)
        return FAIL(error, "TYPE is missing or unknown: quantize takes IN [OUT] TYPE");
    if (lacks_output && settings->keep_split && !settings->dry_run)
        return FAIL(error, "OUT is missing: --keep-split needs it for the shards' names");
    if (is_copy(settings->recipe.name) && calibrates(&settings->calibration))
        return FAIL(error, "COPY changes no tensor, so there is nothing to calibrate");
    return is_copy(settings->recipe.name) || recipe_check(&settings->recipe, error);
}

/* As llama-quantize names it. The owner in a hub name is no folder. */
static bool name_output(struct quantize_settings *settings, char path[OS_PATH_SIZE],
                        quern_error *error) {
    const char *source = settings->source;
    int folder = path_exists(source) ? (int)(path_name(source) - source) : 0;
    char type[WORD_SIZE] = "";
    for (size_t i = 0; settings->recipe.name[i] && i < WORD_SIZE - 1; i++)
        type[i] = (char)toupper((unsigned char)settings->recipe.name[i]);
    settings->output = path;
    if (snprintf(path, OS_PATH_SIZE, "%.*sggml-model-%s.gguf", folder, source, type) >=
        OS_PATH_SIZE)
        return FAIL(error, "the path %.200s... is too long", path);
    return !path_exists(path) || FAIL(error, "%.800s exists; to replace it, give it as OUT", path);
}

static bool choose_filter(struct quantize_settings *settings, quern_error *error) {
    bool excludes = settings->excluded.count;
    const struct text_list *parts = excludes ? &settings->excluded : &settings->included;
    if (settings->imatrix && calibrates(&settings->calibration))
        return FAIL(error, "calibration measures importance itself, so give no --imatrix with it");
    if (excludes && settings->included.count)
        return FAIL(error, "give --include-weights or --exclude-weights, but not both");
    if (parts->count && !settings->imatrix)
        report_warning(&terminal_reporter, "--%s-weights does nothing without --imatrix",
                       excludes ? "exclude" : "include");
    settings->recipe.measured =
        (struct weight_filter){.parts = parts->items, .count = parts->count, .excludes = excludes};
    return true;
}

static enum status gather_overrides(const struct text_list *given, struct type_list *overrides,
                                    quern_error *error) {
    for (size_t i = 0; i < given->count; i++) {
        const char *text = given->items[i];
        if (text && !type_list_add(overrides, text, strlen(text), error))
            return STATUS_USAGE;
        if (!text && !type_list_read(overrides, given->items[++i], error))
            return STATUS_FAILED;
    }
    return STATUS_OK;
}

static enum status quantize(struct quantize_settings *settings, quern_error *error) {
    if (!calibration_check(&settings->calibration, error) || !read_operands(settings, error) ||
        !choose_filter(settings, error))
        return STATUS_USAGE;
    char default_output[OS_PATH_SIZE];
    if (!settings->output && !settings->dry_run && !name_output(settings, default_output, error))
        return STATUS_FAILED;
    const char *saved_text = settings->calibration.saved_text;
    if (!settings->dry_run && (!check_output(settings, settings->output, error) ||
                               (saved_text && !check_output(settings, saved_text, error))))
        return STATUS_FAILED;

    struct checkpoint_options opening = {.hub_file = settings->hub.hub_file,
                                         .overrides = settings->keys.items,
                                         .override_count = settings->keys.count,
                                         .reporter = &terminal_reporter};
    struct checkpoint *checkpoint = checkpoint_open(settings->source, &opening, error);
    bool ok = checkpoint && mention_tower(checkpoint, &terminal_reporter, error) &&
              part_with_mtp(checkpoint, &terminal_reporter, error) &&
              prune_checkpoint(checkpoint, &settings->pruning, &terminal_reporter, error) &&
              convert(settings, checkpoint, error);
    if (ok)
        print_sizes(checkpoint, settings->dry_run);
    checkpoint_free(checkpoint);
    return status_of(ok);
}

static enum status run(void *parsed, quern_error *error) {
    struct quantize_settings *settings = parsed;
    struct type_list overrides = {0};
    enum status status = gather_overrides(&settings->overrides, &overrides, error);
    settings->recipe.overrides = (const char *const *)overrides.items;
    settings->recipe.override_count = overrides.count;
    settings->recipe.reporter = &terminal_reporter;
    if (status == STATUS_OK)
        status = quantize(settings, error);
    type_list_free(&overrides);
    return status;
}

COMMAND(quantize, NULL, "write a model with smaller weights");
