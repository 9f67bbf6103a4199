#include "backend/check/compare.h"

#include "backend/check/test_harness.h"
#include "backend/cpu/cpu.h"

#include <math.h>
#include <stdio.h>

static const struct operation {
    const char *name;
    test_case *run;
    size_t brief_cases; /* the first so many */
} operations[] = {
    {"weight types", weight_type_case, SIZE_MAX},
    {"projection", linear_case, 2},
    {"transfer", norm_add_case, 1},
    {"attention", attention_case, 1},
    {"delta net", delta_net_case, 1},
    {"experts", experts_case, 1},
    {"generation", step_case, 1},
};

static void judge(const struct test_harness *reference, const struct test_harness *tested,
                  struct verdict *verdict) {
    verdict->cases++;
    if (tested->kept_count != reference->kept_count && !verdict->difference[0])
        snprintf(verdict->difference, sizeof verdict->difference,
                 "%s, with %zu results and not %zu", reference->name, tested->kept_count,
                 reference->kept_count);
    for (size_t i = 0; i < min_size(reference->kept_count, tested->kept_count); i++) {
        struct kept wanted = reference->kept[i];
        float found = tested->kept[i].value, error = fabsf(found - wanted.value);
        if (error > 0)
            verdict->worst = fmax(verdict->worst, (double)error / wanted.allowance);
        if (!(error <= wanted.allowance) && !verdict->difference[0])
            snprintf(verdict->difference, sizeof verdict->difference,
                     "%s, where result %zu is %g and not %g", reference->name, i, found,
                     wanted.value);
    }
}

/* A back end loads matrices only once, so each case gets new ones. */
static bool run_case(const struct device *device, struct pool *pool, bool brief, test_case *run,
                     size_t index, bool *exists, struct verdict *verdict, quern_error *error) {
    struct test_harness harnesses[2] = {0};
    bool ok = true;
    for (int side = 0; ok && *exists && side < 2; side++) {
        struct test_harness *test = &harnesses[side];
        *test = (struct test_harness){.brief = brief, .error = error, .seed = index};
        test->backend =
            side ? gpu_backend_new(device, pool, error) : cpu_backend_new(pool, NULL, error);
        if (test->backend) {
            *exists = run(test, index);
            test_close(test);
        }
        ok = test->backend && !test->failed;
    }
    if (ok && *exists)
        judge(&harnesses[0], &harnesses[1], verdict);
    free(harnesses[0].kept);
    free(harnesses[1].kept);
    return ok;
}

bool compare_device(const struct device *device, struct pool *pool, enum compare_depth depth,
                    verdict_listener *listener, void *user, quern_error *error) {
    bool brief = depth == COMPARE_BRIEFLY;
    for (const struct operation *own = operations; own < operations + COUNT_OF(operations); own++) {
        struct verdict verdict = {.operation = own->name};
        bool exists = true;
        for (size_t i = 0; exists && (!brief || i < own->brief_cases); i++)
            if (!run_case(device, pool, brief, own->run, i, &exists, &verdict, error))
                return FAIL_IN(error, "%s", own->name);
        listener(user, &verdict);
    }
    return true;
}
