#include "cli/commands/perplexity/tasks.h"
#include "tools/divergence.h"

#include <stdio.h>

struct perplexity_settings {
    struct scoring_settings scoring;
    struct task_settings tasks;
    const char *base;
    bool compare;
};

static const struct option options[] = {
    {OPTION("--kl-divergence-base --save-all-logits", "FILE",
            "write this model's predictions to FILE, or with --kl-divergence read them from it"),
     FIELD(struct perplexity_settings, base)},
    {OPTION("--kl-divergence", NULL,
            "compare with the base file, which also supplies the text and -c"),
     FIELD(struct perplexity_settings, compare)},
    {GROUP(task_options, struct perplexity_settings, tasks)},
    {GROUP(scoring_options, struct perplexity_settings, scoring)},
    {REFUSED("--ppl-stride --ppl-output-type", "N")},
    {0}};

static size_t vocabulary_of(const struct scoring *scoring) {
    return (size_t)quern_model_describe(scoring->model)->vocabulary;
}

static bool write_prediction(void *writer, const struct prediction *prediction,
                             quern_error *error) {
    return base_writer_add(writer, prediction, error);
}

static bool measure(struct scoring *scoring, const struct perplexity_settings *settings,
                    quern_error *error) {
    const char *base = settings->base;
    struct base_writer writer = {0};
    struct moments losses = {0};
    bool ok = scoring_load(scoring, &settings->scoring, error) &&
              scoring_prepare(scoring, &settings->scoring, error);
    struct perplexity_run run = scoring->run;
    if (ok && base) {
        ok = scoring_check_output(&settings->scoring, base, error) &&
             base_writer_open(&writer, base, &scoring->corpus, vocabulary_of(scoring), error);
        run.on_prediction = write_prediction;
        run.user = &writer;
    }
    ok = ok && perplexity_measure(&run, &losses, error);
    if (ok)
        print_final_perplexity(losses);
    ok = ok && (!base || base_writer_commit(&writer, error));
    base_writer_close(&writer);
    return ok;
}

/* Scripts read the figures of a comparison by llama.cpp's labels, so those are kept exactly. */

static void print_plain(const char *label, struct estimate estimate) {
    printf("%s%10.6f ± %10.6f", label, estimate.value, estimate.error);
}

static void print_percent(const char *label, struct estimate estimate) {
    printf("%s%6.3f ± %5.3f %%", label, 100 * estimate.value, 100 * estimate.error);
}

static bool compare_prediction(void *comparison, const struct prediction *prediction,
                               quern_error *error) {
    return comparison_add(comparison, prediction, error);
}

static bool print_comparison_so_far(void *user, size_t chunk, struct moments losses,
                                    quern_error *error) {
    const struct comparison *comparison = user;
    erase_progress();
    if (chunk == 1)
        printf("chunk %23s %26s %26s %19s %18s\n", "PPL", "ln(PPL(Q)/PPL(base))", "KL Divergence",
               "Δp RMS", "Same top p");
    printf("%5zu", chunk);
    print_plain(" ", moments_exp_of_mean(losses));
    print_plain("    ", moments_mean(comparison->extra_loss));
    print_plain("    ", moments_mean(comparison->divergence));
    print_percent("   ", moments_root_of_mean(comparison->squared_change));
    print_percent("   ", moments_mean(comparison->same_top));
    putchar('\n');
    return flush_results(error);
}

static void print_percentiles(const char *name, const float *sorted, size_t count, bool percent) {
    static const struct {
        const char *label;
        double fraction;
    } rows[] = {{"Maximum", 1},  {"99.9%", 0.999}, {"99.0%", 0.99}, {"95.0%", 0.95},
                {"90.0%", 0.9},  {"Median", 0.5},  {"10.0%", 0.1},  {" 5.0%", 0.05},
                {" 1.0%", 0.01}, {" 0.1%", 0.001}, {"Minimum", 0}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        double value = percentile(sorted, count, rows[i].fraction);
        printf("\n%-7s %s: ", rows[i].label, name);
        if (percent)
            printf("%6.3f%%", 100 * value);
        else
            printf("%10.6f", value);
    }
}

static void print_comparison(struct comparison *comparison, struct moments losses) {
    size_t count = (size_t)losses.count;
    comparison_sort(comparison);
    fputs("\n====== Perplexity statistics ======", stdout);
    print_plain("\nMean PPL(Q)                   : ", moments_exp_of_mean(losses));
    print_plain("\nMean PPL(base)                : ", moments_exp_of_mean(comparison->base_loss));
    print_plain("\nMean ln(PPL(Q)/PPL(base))     : ", moments_mean(comparison->extra_loss));
    print_plain("\nMean PPL(Q)/PPL(base)         : ", moments_exp_of_mean(comparison->extra_loss));
    fputs("\n\n====== KL divergence statistics ======", stdout);
    print_plain("\nMean    KLD: ", moments_mean(comparison->divergence));
    print_percentiles("KLD", comparison->divergences, count, false);
    fputs("\n\n====== Token probability statistics ======", stdout);
    print_percent("\nMean    Δp: ", moments_mean(comparison->change));
    print_percentiles("Δp", comparison->changes, count, true);
    print_percent("\nRMS Δp    : ", moments_root_of_mean(comparison->squared_change));
    print_percent("\nSame top p: ", moments_mean(comparison->same_top));
    putchar('\n');
}

static bool compare(struct scoring *scoring, const struct perplexity_settings *settings,
                    quern_error *error) {
    struct comparison comparison = {0};
    struct moments losses = {0};
    /* The memory is divided for the base's chunks, whatever -c says. */
    struct scoring_settings loading = settings->scoring;
    int32_t chunk_size = comparison_chunk_size(settings->base);
    if (chunk_size)
        loading.context.options.context = chunk_size;
    bool ok = scoring_open(scoring, &loading, error) &&
              comparison_open(&comparison, settings->base, vocabulary_of(scoring), &scoring->corpus,
                              error) &&
              scoring_prepare(scoring, &settings->scoring, error);
    struct perplexity_run run = scoring->run;
    run.on_prediction = compare_prediction;
    run.on_chunk = print_comparison_so_far;
    run.user = &comparison;
    ok = ok && perplexity_measure(&run, &losses, error);
    if (ok)
        print_comparison(&comparison, losses);
    if (ok && comparison.clipped)
        report_warning(run.reporter,
                       "PPL(base) and the ratio are estimates, since %s cuts off the base's loss "
                       "at %zu of %.0f tokens; write the file again with this version of quern",
                       settings->base, comparison.clipped, losses.count);
    comparison_close(&comparison);
    return ok;
}

static enum status run(void *argument, quern_error *error) {
    const struct perplexity_settings *settings = argument;
    size_t modes = settings->base != NULL;
    for (enum task_format format = 0; format < TASK_FORMATS; format++)
        modes += settings->tasks.is_wanted[format];
    if (modes > 1)
        return WRONG_USAGE(error, "give only one of --hellaswag, --winogrande, --multiple-choice "
                                  "and --kl-divergence-base");
    if (settings->compare && !settings->base)
        return WRONG_USAGE(error, "--kl-divergence needs --kl-divergence-base FILE");
    if (!settings->compare && !has_prompt(&settings->scoring.text))
        return WRONG_USAGE(error, "a text is needed: give -f FILE");
    for (enum task_format format = 0; format < TASK_FORMATS; format++)
        if (settings->tasks.is_wanted[format])
            return status_of(run_tasks(&settings->scoring, format,
                                       (size_t)settings->tasks.counts[format], error));
    struct scoring scoring = {0};
    bool ok = (settings->compare ? compare : measure)(&scoring, settings, error);
    scoring_close(&scoring);
    return status_of(ok);
}

COMMAND(perplexity, NULL, "measure perplexity, KL divergence or accuracy on a benchmark");
