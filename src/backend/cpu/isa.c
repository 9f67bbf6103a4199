#include "backend/cpu/isa.h"

#include "backend/cpu/kernels.h"
#include "base/memory.h"

#include <stdio.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* __builtin_cpu_supports also checks that the system saves the wide registers. */
static bool has_avx2(void) {
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}
#endif

static const struct {
    const char *name;
    bool (*available)(void);
    void (*install)(struct kernels *kernels);
} isas[] = {
    {"scalar", NULL, install_scalar},
#if defined(__x86_64__)
    {"avx2", has_avx2, install_avx2},
    {"avx512", has_avx512, install_avx512},
    {"avx512vnni", has_avx512vnni, install_avx512vnni},
#endif
};

size_t isa_count(void) {
    return COUNT_OF(isas);
}

const char *isa_name(size_t isa) {
    return isas[isa].name;
}

bool isa_available(size_t isa) {
    return !isas[isa].available || isas[isa].available();
}

bool isa_choose(const char *name, size_t *isa, quern_error *error) {
    char available[128] = "";
    size_t used = 0;
    for (size_t i = 0; i < COUNT_OF(isas); i++) {
        if (!isa_available(i))
            continue;
        *isa = i;
        if (name && strcasecmp(name, isas[i].name) == 0)
            return true;
        used += (size_t)snprintf(available + used, sizeof available - used, " %s", isas[i].name);
    }
    return !name || FAIL(error, "the instruction set '%.40s' is not available here; choose from:%s",
                         name, available);
}

void isa_kernels(size_t isa, struct kernels *kernels) {
    *kernels = (struct kernels){0};
    for (size_t i = 0; i <= isa; i++)
        if (isa_available(i))
            isas[i].install(kernels);
}
