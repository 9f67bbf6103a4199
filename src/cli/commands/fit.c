#include "cli/options/groups.h"
#include "engine/context.h"
#include "tools/fit_survey.h"

#include <stdio.h>

/* In bytes a second, for a disk that is not timed. An ordinary NVMe drive reads about this. */
#define USUAL_DISK_SPEED 2e9

struct fit_settings {
    struct source_settings model;
    struct context_settings context;
    int32_t disk_speed;
};

static const struct option options[] = {
    {OPTION("--memory", "MB", "fit into this much, in place of 95% of what is available now"),
     FIELD_SET_BY(set_megabytes, struct fit_settings, model.options.memory_bytes)},
    {OPTION("--disk-speed", "MB", "what the disk reads in a second, in place of timing it"),
     FIELD(struct fit_settings, disk_speed), .min = 1},
    {INSTEAD("-np --parallel", "N", "the figures are for one sequence"), .initial = "1"},
    {INSTEAD("-fitp --fit-print", "[on|off]", "the estimates are always printed, in Quern's form"),
     .variables = "FIT_ESTIMATE"},
    {OPTION("-ngl --gpu-layers --n-gpu-layers", "N", "fit with this many layers on the GPU"),
     FIELD_SET_BY(set_gpu_layers, struct fit_settings, model.options.gpu_layers), .initial = "auto",
     .variables = "N_GPU_LAYERS"},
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
            snprintf(flags, sizeof flags, "-c %zu -ngl %zu%s", fit->fitted.context, fit->gpu_layers,
                     fit->paging.is_paged ? ", paged" : "");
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

/* In bytes a second. The memory's may be 0, for unknown. */
struct read_speeds {
    double disk, memory;
    uint64_t token_bytes; /* of the weights that a token multiplies */
};

/* A token waits for its reads. Packing those and multiplying go at the speed of the memory. */
static void show_reads(const char *subject, uint64_t bytes, struct read_speeds speeds) {
    double seconds =
        (double)bytes / speeds.disk +
        (speeds.memory > 0 ? (double)(2 * bytes + speeds.token_bytes) / speeds.memory : 0);
    if (bytes)
        print_note("%s: a token reads %.1f MB, for %s %.3g tokens a second at %.0f MB/s", subject,
                   megabytes(bytes), speeds.memory > 0 ? "about" : "at most", 1 / seconds,
                   speeds.disk / 1e6);
    else
        print_note("%s", subject);
}

static void show_budget(const char *claim, struct budget_cost cost, struct read_speeds speeds) {
    char subject[96];
    snprintf(subject, sizeof subject, "%s --memory %.0f", claim, megabytes(cost.bytes));
    show_reads(subject, cost.token_read_bytes, speeds);
}

static void show_paging(const struct fit *fit, struct read_speeds speeds) {
    char subject[96];
    snprintf(subject, sizeof subject, "paged, with -ub %zu and -c %zu, it", fit->micro_batch,
             fit->fitted.context);
    show_parts(subject, &fit->fitted.host);
    if (fit->fitted.device.weights)
        show_parts("  and the GPU", &fit->fitted.device);
    if (fit->paging.token_read_bytes)
        show_reads(fit->paging.expert_bytes ? "with even routing" : "with layers streamed",
                   fit->paging.token_read_bytes, speeds);
}

/* Standard output gets only flags, so that a script can pass them on. */
static bool show_fit(const struct fit *fit, const struct fit_settings *settings, uint64_t memory,
                     struct read_speeds speeds, quern_error *error) {
    char room[96];
    int size = snprintf(room, sizeof room, "%.0f MB", megabytes(memory));
    if (fit->gpu_layers)
        snprintf(room + size, sizeof room - (size_t)size, " and the GPU's %.0f MB",
                 megabytes(fit->device_memory));
    show_needs(&fit->asked);
    bool is_cut = fit->fitted.context < fit->asked.context;
    bool is_met = fit->fitted.context && !(is_cut && settings->context.options.context);
    bool is_tight =
        !settings->context.options.micro_batch && fit->micro_batch < DEFAULT_MICRO_BATCH;
    if (is_met && fit->paging.is_paged)
        show_paging(fit, speeds);
    else if (is_met && (is_cut || is_tight))
        show_needs(&fit->fitted);
    if (is_met && fit->head_bytes)
        print_note("an MTP head takes %.1f MB of that", megabytes(fit->head_bytes));
    if (is_met)
        print_note("that fits in %s", room);
    if (fit->unstreamed.bytes > fit->least.bytes)
        show_budget("all but the experts stay in memory from", fit->unstreamed, speeds);
    show_budget("the least that works is", fit->least, speeds);
    if (!fit->fitted.context)
        return FAIL(error, "no context fits in %s; use a smaller model or type", room);
    if (!is_met)
        return FAIL(error, "-c %zu does not fit in %s; -c %zu does", fit->asked.context, room,
                    fit->fitted.context);
    printf("-c %zu -ngl %zu", fit->fitted.context, fit->gpu_layers);
    if (settings->model.options.memory_bytes && (fit->paging.is_paged || is_tight))
        printf(" --memory %.0f", megabytes(memory));
    putchar('\n');
    return true;
}

static enum status run(void *data, quern_error *error) {
    const struct fit_settings *settings = data;
    quern_model_options model = model_options_of(&settings->model);
    model.use_mtp = true;
    struct fit_request request = {.model = &model,
                                  .memory = opening_for(&settings->context).request};
    request.memory.bytes = model.memory_bytes ? model.memory_bytes : default_memory_budget();
    request.memory.locks = model.lock_memory;
    request.memory.may_cut_context = !model.memory_bytes;
    request.times_disk = !settings->disk_speed;
    struct fit_survey survey;
    bool ok = fit_survey(settings->model.source, request, &survey, error);
    if (ok)
        show_survey(&survey);
    free(survey.variants);
    struct read_speeds speeds = {.disk = settings->disk_speed    ? settings->disk_speed * 1e6
                                         : survey.disk_speed > 0 ? survey.disk_speed
                                                                 : USUAL_DISK_SPEED,
                                 .memory = survey.memory_speed,
                                 .token_bytes = survey.fit.paging.token_bytes};
    if (ok && survey.disk_speed > 0)
        print_note("the disk reads %.0f MB a second", survey.disk_speed / 1e6);
    return status_of(ok && show_fit(&survey.fit, settings, request.memory.bytes, speeds, error));
}

COMMAND(fit, "fit-params",
        "find the memory that a model needs, even from its config.json, and the flags that fit");
