#include "tools/imatrix.h"
#include "base/file.h"
#include "cli/args/words.h"
#include "cli/options/scoring.h"

#include <string.h>

#define DEFAULT_OUTPUT "imatrix.gguf"

struct imatrix_settings {
    struct scoring_settings scoring;
    const char *output, *format;
    struct text_list earlier;
    bool with_output, with_perplexity;
};

#define SETTING(field) FIELD(struct imatrix_settings, field)

static const struct option options[] = {
    {OPTION("-o --output --output-file", "FILE", "where to write it, in place of " DEFAULT_OUTPUT),
     SETTING(output)},
    {OPTION("--in-file", "FILES", "add in earlier matrices, GGUF or .dat, separated by commas"),
     SETTING(earlier)},
    {OPTION("--process-output", NULL, "measure output.weight too"), SETTING(with_output)},
    {OPTION("--ppl", NULL, "print the perplexity"), SETTING(with_perplexity),
     .negations = "--no-ppl", .initial = "on"},
    {OPTION("--parse-special", NULL, "read the names of control tokens as those tokens"),
     SETTING(scoring.parse_special)},
    {OPTION("--chunk --from-chunk", "N", "chunks to skip"), SETTING(scoring.first_chunk)},
    {GROUP(scoring_options, struct imatrix_settings, scoring), .optional = true},
    {OPTION("--output-format", "gguf|dat", NULL), SETTING(format)},
    {INSTEAD("-ofreq --output-frequency --save-frequency", "N",
             "the file is written once, at the end"),
     .initial = "0"},
    {REFUSED("--show-statistics --nextn", NULL)},
    {REFUSED("-md --model-draft --spec-draft-model", "MODEL")},
    {0}};

/* Finds out before the long work whether its result can be kept. */
static bool check_output(const struct imatrix_settings *settings, const char *path,
                         quern_error *error) {
    if (!settings->output && path_exists(path))
        return FAIL(error, "%s exists; to replace it, give -o %s", path, path);
    return scoring_check_output(&settings->scoring, path, error) && check_can_write(path, error);
}

static bool merge_earlier(const char *paths, const char *output, struct imatrix *imatrix,
                          quern_error *error) {
    for (char path[OS_PATH_SIZE]; paths_next(&paths, path);) {
        if (paths_are_same_file(path, output))
            return refuse_to_write_over(output, error);
        if (!imatrix_merge_file(imatrix, path, error))
            return false;
    }
    return true;
}

static bool measure(const struct imatrix_settings *settings, struct imatrix *imatrix,
                    quern_error *error) {
    const char *file = prompt_file(&settings->scoring.text);
    free(imatrix->dataset);
    imatrix->dataset = mem_format(error, "%s", file ? path_name(file) : "");
    struct scoring scoring = {.sums_inputs = true};
    struct moments losses = {0};
    bool ok = imatrix->dataset && scoring_load(&scoring, &settings->scoring, error) &&
              scoring_prepare(&scoring, &settings->scoring, error);
    scoring.run.all_logits = settings->with_output;
    if (!settings->with_perplexity)
        scoring.run.on_chunk = NULL;
    ok = ok && imatrix_measure(&scoring.run, imatrix, &losses, error);
    if (ok && settings->with_perplexity)
        print_final_perplexity(losses);
    scoring_close(&scoring);
    return ok && flush_results(error);
}

static enum status run(void *argument, quern_error *error) {
    const struct imatrix_settings *settings = argument;
    bool has_text = has_prompt(&settings->scoring.text);
    if (!has_text && settings->earlier.count == 0)
        return WRONG_USAGE(error, "a text is needed: give -f FILE");
    if (has_text && !settings->scoring.model.source)
        return WRONG_USAGE(error, "MODEL is missing");
    if (settings->format && strcmp(settings->format, "gguf") != 0)
        print_warning("--output-format %s is ignored: the file is GGUF", settings->format);

    const char *path = settings->output ? settings->output : DEFAULT_OUTPUT;
    struct imatrix imatrix = {0};
    bool ok = check_output(settings, path, error);
    for (size_t i = 0; ok && i < settings->earlier.count; i++)
        ok = merge_earlier(settings->earlier.items[i], path, &imatrix, error);
    ok = ok && (!has_text || measure(settings, &imatrix, error)) &&
         imatrix_write(&imatrix, path, error);
    if (ok)
        print_note("wrote %s, for %zu weights", path, imatrix.count);
    imatrix_free(&imatrix);
    return status_of(ok);
}

COMMAND(imatrix, NULL, "measure an importance matrix, which guides quantize");
