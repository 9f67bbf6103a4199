#include "backend/cpu/check/check.h"
#include "backend/check/compare.h"
#include "backend/cpu/isa.h"
#include "backend/plugin.h"
#include "cli/options/groups.h"
#include "tools/state_check.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

struct check_settings {
    struct source_settings model;
    struct context_settings context;
    bool bench, limits, device;
};

static const struct option options[] = {
    {OPTION("--bench", NULL, "time each kernel too"), FIELD(struct check_settings, bench)},
    {OPTION("--limits", NULL,
            "only measure the read bandwidth and the integer peak, with -t threads"),
     FIELD(struct check_settings, limits)},
    {OPTION("--device", NULL, "only compare each GPU's operations with the CPU's; -dev names one"),
     FIELD(struct check_settings, device)},
    {INSTEAD("-p --prompt -f --file", "TEXT", "the state is tested on tokens of its own")},
    {GROUP(model_options, struct check_settings, model), .optional = true},
    {GROUP(context_options, struct check_settings, context)},
    {.group = idle_options},
    {0}};

struct isa_tally {
    const char *isa;
    size_t kernels, cases, wrong;
};

static void show_verdict(void *user, const struct kernel_verdict *verdict) {
    struct isa_tally *tally = user;
    const char *type = verdict->type ? verdict->type->name : "";
    tally->kernels++;
    tally->cases += verdict->cases;
    tally->wrong += verdict->difference[0] != '\0';
    if (verdict->difference[0])
        printf("%-11s %-20s %-8s DIFFERS for %s\n", tally->isa, verdict->kernel, type,
               verdict->difference);
    else if (verdict->speed > 0)
        printf("%-11s %-20s %-8s %7.1f %-9s %6.1fx scalar\n", tally->isa, verdict->kernel, type,
               verdict->speed / 1e9, verdict->type ? "GMAC/s" : "Gvalues/s",
               verdict->speed / verdict->reference_speed);
}

static bool check_isas(size_t highest, bool timed, quern_error *error) {
    size_t wrong = 0;
    if (highest == 0)
        printf("scalar: the reference itself, with no other kernels to compare\n");
    for (size_t isa = 1; isa <= highest; isa++) {
        if (!isa_available(isa))
            continue;
        struct kernels kernels;
        struct isa_tally tally = {.isa = isa_name(isa)};
        isa_kernels(isa, &kernels);
        if (!check_kernels(&kernels, timed, show_verdict, &tally, error))
            return false;
        printf("%s: %zu of %zu kernels equal the reference, over %zu cases\n", tally.isa,
               tally.kernels - tally.wrong, tally.kernels, tally.cases);
        wrong += tally.wrong;
    }
    return !wrong ||
           FAIL(error, "%zu kernels differ from the reference; a lower --isa avoids them", wrong);
}

static bool show_limits(size_t isa, int threads, quern_error *error) {
    struct kernels kernels;
    struct machine_limits limits;
    isa_kernels(isa, &kernels);
    struct pool *pool = pool_new(threads, error);
    bool ok = pool && measure_limits(&kernels, pool, &limits, error);
    if (ok)
        printf("read bandwidth: %.1f GB/s\ninteger peak: %.1f GMAC/s\n",
               limits.read_bandwidth / 1e9, limits.integer_peak / 1e9);
    pool_free(pool);
    return ok;
}

static void show_operation(void *user, const struct verdict *verdict) {
    size_t *wrong = user;
    *wrong += verdict->difference[0] != '\0';
    if (verdict->difference[0])
        printf("  %-13s DIFFERS for %s\n", verdict->operation, verdict->difference);
    else
        printf("  %-13s %2zu cases agree, within %.1f%% of their tolerance\n", verdict->operation,
               verdict->cases, 100 * verdict->worst);
    fflush(stdout);
}

static bool check_devices(const quern_model_options *asked, quern_error *error) {
    struct device devices[MAX_DEVICES];
    size_t count = devices_list(devices, error), checked = 0, wrong = 0;
    struct pool *pool = count ? pool_new(asked->threads, error) : NULL;
    bool ok = pool != NULL;
    for (const struct device *device = devices; ok && device < devices + count; device++) {
        if (asked->device && strcmp(asked->device, device->name) != 0)
            continue;
        checked++;
        printf("%s: %s\n", device->name, device->description);
        ok = compare_device(device, pool, COMPARE_FULLY, show_operation, &wrong, error);
    }
    pool_free(pool);
    if (ok && !checked)
        return FAIL(error, "there is no device '%.40s'; --list-devices lists them", asked->device);
    return ok && (!wrong || FAIL(error, "%zu operations differ from the CPU's", wrong));
}

static bool check_state(quern_model *model, const struct context_settings *settings,
                        quern_error *error) {
    char path[OS_PATH_SIZE];
    if (!os_create_temporary("quern-state-", path))
        return FAIL_FOR_ERRNO(error, "cannot create %s", path);
    quern_context_options context = context_options_of(settings);
    struct state_check result;
    bool ok = check_saved_state(model, &context, path, &result, error);
    if (ok)
        printf("saved state: %zu tokens restored, and %zu more give the same bits\n",
               result.saved_tokens, result.continued_tokens);
    remove(path);
    return ok;
}

static enum status run(void *data, quern_error *error) {
    const struct check_settings *settings = data;
    if (settings->limits + settings->bench + settings->device > 1)
        return WRONG_USAGE(error, "--limits, --bench and --device are separate runs");
    if (settings->device && settings->model.source)
        return WRONG_USAGE(error, "--device takes no model and no value; -dev NAME names a GPU");
    if (settings->device)
        return status_of(check_devices(&settings->model.options, error));
    size_t isa;
    if (!isa_choose(settings->model.options.isa, &isa, error))
        return STATUS_FAILED;
    if (settings->limits)
        return status_of(show_limits(isa, settings->model.options.threads, error));
    quern_model *model = settings->model.source
                             ? open_model(&settings->model, opening_for(&settings->context), error)
                             : NULL;
    bool ok = (model || !settings->model.source) && check_isas(isa, settings->bench, error) &&
              (!model || check_state(model, &settings->context, error));
    quern_model_free(model);
    return status_of(ok);
}

COMMAND(check, "save-load-state",
        "compare this machine's kernels with the reference, and test a model's saved state");
