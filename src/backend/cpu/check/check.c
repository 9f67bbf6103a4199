#include "backend/cpu/check/check.h"

#include "backend/cpu/check/cases.h"
#include "base/memory.h"
#include "os/clock.h"

#include <math.h>
#include <stdio.h>

struct kernel_comparison {
    struct sample sample;
    _Alignas(64) float expected[RESULT_FLOATS], actual[RESULT_FLOATS];
    struct kernels reference;
    const struct kernels *kernels;
};

/* Processors differ in the sign and payload that they give a NaN. */
static void unify_nans(float *values) {
    for (size_t i = 0; i < RESULT_FLOATS; i++)
        values[i] = isnan(values[i]) ? NAN : values[i];
}

static bool same_bits(const void *a, const void *b) {
    return memcmp(a, b, RESULT_FLOATS * sizeof(float)) == 0;
}

static bool agrees(struct kernel_comparison *work, const struct kernel_case *kernel, size_t size) {
    memcpy(work->expected, work->sample.others, sizeof work->expected);
    memcpy(work->actual, work->sample.others, sizeof work->actual);
    kernel->run(&work->reference, &work->sample, size, work->expected);
    kernel->run(work->kernels, &work->sample, size, work->actual);
    if (!(kernel->flags & WRITES_BYTES) && !same_bits(work->expected, work->actual)) {
        unify_nans(work->expected);
        unify_nans(work->actual);
    }
    return same_bits(work->expected, work->actual);
}

/* The best of several short bursts, since an interruption only ever slows one. */
static double speed_of(struct kernel_comparison *work, const struct kernels *kernels,
                       const struct kernel_case *kernel, size_t size) {
    enum { BURSTS = 5, CALLS = 8 };
    double best = 0;
    for (int burst = 0; burst < BURSTS; burst++) {
        double start = clock_seconds(), done = 0, seconds;
        do {
            for (int call = 0; call < CALLS; call++)
                done += (double)kernel->run(kernels, &work->sample, size, work->actual);
            seconds = clock_seconds() - start;
        } while (seconds < 1e-3);
        best = fmax(best, done / seconds);
    }
    return best;
}

static void compare(struct kernel_comparison *work, const struct kernel_case *kernel,
                    enum pattern pattern, bool timed, struct kernel_verdict *verdict) {
    const uint16_t *size = kernel->sizes;
    for (; *size; size++, verdict->cases++)
        if (!agrees(work, kernel, *size) && !verdict->difference[0])
            snprintf(verdict->difference, sizeof verdict->difference, "%s values at size %u",
                     pattern_names[pattern], *size);
    if (timed && pattern == PATTERN_ORDINARY) {
        verdict->speed = speed_of(work, work->kernels, kernel, size[-1]);
        verdict->reference_speed = speed_of(work, &work->reference, kernel, size[-1]);
    }
}

static size_t unpacked_bytes(const struct kernel_comparison *work, const struct weight_type *type) {
    size_t bytes = max_size(work->kernels->for_type(type)->unpacked_block_bytes,
                            kernels_for(work->kernels, type, SIZE_MAX)->unpacked_block_bytes);
    return SAMPLE_COLUMNS / type->block_values *
           max_size(bytes, work->reference.for_type(type)->unpacked_block_bytes);
}

/* All the kernels that take one type, or none, share its samples. */
static bool check_type(struct kernel_comparison *work, const struct weight_type *type, bool timed,
                       verdict_observer *observer, void *user, quern_error *error) {
    enum weights_taken weights = !type          ? TAKES_NO_WEIGHTS
                                 : type->unpack ? TAKES_BLOCKS
                                                : TAKES_FLOATS;
    size_t count = 0, room = weights == TAKES_BLOCKS ? unpacked_bytes(work, type) : 0;
    while (kernel_cases[count].name)
        count++;
    struct kernel_verdict *verdicts = mem_alloc(count, sizeof *verdicts, error);
    work->sample.type = type;
    work->sample.unpacked = pages_alloc(room, error);
    int lacks = (work->kernels->for_prompts ? 0 : NEEDS_MATRIX_UNIT) |
                (type && type->id == TYPE_F32 ? NEEDS_16_BITS : 0);
    bool ok = verdicts && work->sample.unpacked;
    for (enum pattern pattern = PATTERN_ORDINARY; ok && pattern < PATTERN_COUNT; pattern++) {
        sample_fill(&work->sample, pattern, &work->reference);
        for (size_t i = 0; i < count; i++)
            if (kernel_cases[i].weights == weights && !(kernel_cases[i].flags & lacks))
                compare(work, &kernel_cases[i], pattern, timed, &verdicts[i]);
    }
    for (size_t i = 0; ok && i < count; i++) {
        verdicts[i].kernel = kernel_cases[i].name;
        verdicts[i].type = type;
        if (verdicts[i].cases)
            observer(user, &verdicts[i]);
    }
    pages_free(work->sample.unpacked, room);
    free(verdicts);
    return ok;
}

bool check_kernels(const struct kernels *kernels, bool timed, verdict_observer *observer,
                   void *user, quern_error *error) {
    struct kernel_comparison *work = pages_alloc(sizeof *work, error);
    if (!work)
        return false;
    install_scalar(&work->reference);
    work->kernels = kernels;
    bool ok = check_type(work, NULL, timed, observer, user, error);
    for (size_t i = 0; ok && type_at(i); i++)
        ok = check_type(work, type_at(i), timed, observer, user, error);
    pages_free(work, sizeof *work);
    return ok;
}
