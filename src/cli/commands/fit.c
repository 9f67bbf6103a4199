#include "cli/options/groups.h"
#include "os/machine.h"
#include "tools/fit_survey.h"

#include <stdio.h>

struct fit_settings {
    struct source_settings model;
    struct context_settings context;
    int32_t megabytes;
};

static const struct option options[] = {
    {OPTION("--memory", "MB", "fit into this much, in place of 95% of what is available now"),
     FIELD(struct fit_settings, megabytes), .min = 1},
    {INSTEAD("-np --parallel", "N", "the figures are for one sequence"), .initial = "1"},
    {INSTEAD("-fitp --fit-print", "[on|off]", "the estimates are always printed, in Quern's form"),
     .variables = "FIT_ESTIMATE"},
    {OPTION("-ngl --gpu-layers --n-gpu-layers", "N", "fit with this many layers on the GPU"),
     FIELD_SET_BY(set_gpu_layers, struct fit_settings, model.options.gpu_layers),
     .initial = "auto"},
    {GROUP(projector_options, struct fit_settings, model.options)},
    {GROUP(model_options, struct fit_settings, model)},
    {GROUP(context_options, struct fit_settings, context)},
    {.group = idle_options},
    {0}};

static double megabytes(uint64_t bytes) {
    return (double)bytes / 1e6;
}

static void show_parts(const char *subject, const struct memory_needs *needs) {
    print_note("%s needs %.1f MB: weights %.1f, cache %.1f, working memory %.1f, program %.1f",
               subject, megabytes(memory_total(needs)), megabytes(needs->weights),
               megabytes(needs->cache), megabytes(needs->working), megabytes(needs->program));
}

static void show_needs(const struct fitting *fitting) {
    char subject[32];
    snprintf(subject, sizeof subject, "-c %zu", fitting->context);
    show_parts(subject, &fitting->host);
    if (fitting->device.weights)
        show_parts("  and the GPU", &fitting->device);
}

static void show_variants(const struct fit_survey *survey) {
    char total[32];
    snprintf(total, sizeof total, "MB at -c %zu", survey->fit.asked.context);
    int width = (int)strlen("type");
    for (size_t i = 0; i < survey->variant_count; i++)
        width = (int)max_size((size_t)width, strlen(survey->variants[i].name));
    print_note("%-*s  weights MB  %s  fits with", width, "type", total);
    for (size_t i = 0; i < survey->variant_count; i++) {
        const struct fit *fit = &survey->variants[i].fit;
        char flags[64] = "nothing";
        if (fit->fitted.context)
            snprintf(flags, sizeof flags, "-c %zu -ngl %zu", fit->fitted.context, fit->gpu_layers);
        print_note("%-*s  %10.1f  %*.1f  %s", width, survey->variants[i].name,
                   megabytes(fit_weights(fit)), (int)strlen(total),
                   megabytes(memory_total(&fit->asked.host) + memory_total(&fit->asked.device)),
                   flags);
    }
}

static void show_survey(const struct fit_survey *survey) {
    const struct fit *fit = &survey->fit;
    if (survey->tower_bytes)
        print_note("the first image also loads a vision tower of %.1f MB, which these figures "
                   "leave out",
                   megabytes(survey->tower_bytes));
    if (!survey->lacks_weights)
        return;
    print_note("Quern runs this model: %s, with %.0f million parameters", fit->architecture,
               (double)fit->parameters / 1e6);
    if (survey->variant_count > 1)
        show_variants(survey);
    print_note("as %s:", fit->type);
}

/* Standard output gets only flags, so that a script can pass them on. */
static bool show_fit(const struct fit *fit, uint64_t memory, bool context_is_given,
                     quern_error *error) {
    char room[96];
    int size = snprintf(room, sizeof room, "%.0f MB", megabytes(memory));
    if (fit->gpu_layers)
        snprintf(room + size, sizeof room - (size_t)size, " and the GPU's %.0f MB",
                 megabytes(fit->device_memory));
    show_needs(&fit->asked);
    if (!fit->fitted.context)
        return FAIL(error, "no context fits in %s; use a smaller model or type", room);
    if (fit->fitted.context < fit->asked.context) {
        if (context_is_given)
            return FAIL(error, "-c %zu does not fit in %s; -c %zu does", fit->asked.context, room,
                        fit->fitted.context);
        show_needs(&fit->fitted);
    }
    print_note("that fits in %s", room);
    printf("-c %zu -ngl %zu\n", fit->fitted.context, fit->gpu_layers);
    return true;
}

static enum status run(void *data, quern_error *error) {
    const struct fit_settings *settings = data;
    quern_model_options model = model_options_of(&settings->model);
    quern_context_options context = context_options_of(&settings->context);
    uint64_t memory =
        settings->megabytes ? (uint64_t)settings->megabytes * 1000000 : usable_memory() / 20 * 19;
    struct fit_request request = {.model = &model, .context = &context, .memory = memory};
    struct fit_survey survey;
    bool ok = fit_survey(settings->model.source, request, &survey, error);
    if (ok)
        show_survey(&survey);
    free(survey.variants);
    return status_of(ok && show_fit(&survey.fit, memory, context.context != 0, error));
}

COMMAND(fit, "fit-params",
        "find the memory that a model needs, even from its config.json, and the flags that fit");
