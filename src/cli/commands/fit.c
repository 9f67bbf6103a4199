#include "tools/fit.h"
#include "base/machine.h"
#include "cli/groups.h"

#include <stdio.h>

struct settings {
    struct model_settings model;
    struct context_settings context;
    int32_t megabytes;
};

static const struct option options[] = {
    {"--memory", "MB", "fit into this much, in place of 95% of what is available now",
     FIELD(struct settings, megabytes), .min = 1},
    {"-np --parallel", "N", .instead = "the figures are for one sequence", .initial = "1"},
    {GROUP(model_options, struct settings, model)},
    {GROUP(context_options, struct settings, context)},
    {.group = idle_options},
    {0}};

static double megabytes(uint64_t bytes) {
    return (double)bytes / 1e6;
}

static void show_needs(const struct memory_needs *needs) {
    print_note("-c %zu needs %.1f MB: weights %.1f, cache %.1f, working memory %.1f, program %.1f",
               needs->context, megabytes(memory_total(needs)), megabytes(needs->weights),
               megabytes(needs->cache), megabytes(needs->working), megabytes(needs->program));
}

/* Standard output gets only flags, so that a script can pass them on. */
static bool show_fit(const struct fit *fit, uint64_t memory, bool context_is_given,
                     quern_error *error) {
    show_needs(&fit->asked);
    if (!fit->fitted.context)
        return FAIL(error, "no context fits in %.0f MB; use a smaller model or type",
                    megabytes(memory));
    if (fit->fitted.context < fit->asked.context) {
        if (context_is_given)
            return FAIL(error, "-c %zu does not fit in %.0f MB; -c %zu does", fit->asked.context,
                        megabytes(memory), fit->fitted.context);
        show_needs(&fit->fitted);
    }
    print_note("that fits in %.0f MB", megabytes(memory));
    printf("-c %zu -ngl 0\n", fit->fitted.context);
    return true;
}

static enum status run(void *data, quern_error *error) {
    const struct settings *settings = data;
    quern_model_options model = model_options_of(&settings->model);
    quern_context_options context = context_options_of(&settings->context);
    uint64_t memory =
        settings->megabytes ? (uint64_t)settings->megabytes * 1000000 : usable_memory() / 20 * 19;
    struct fit fit;
    return status_of(fit_model(settings->model.source, &model, &context, memory, &fit, error) &&
                     show_fit(&fit, memory, context.context != 0, error));
}

const struct command fit_command = {
    .name = "fit",
    .aliases = "fit-params",
    .summary = "find the memory that a model needs, and the -c and -ngl that fit this machine",
    .options = options,
    .settings_size = sizeof(struct settings),
    .run = run};
