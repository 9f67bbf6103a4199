#include "backend/cpu/isa.h"

#include "backend/cpu/kernels.h"
#include "base/c_locale.h"
#include "base/memory.h"
#include "os/machine.h"
#include "os/thread.h"

#include <float.h>
#include <stdio.h>

_Static_assert(FLT_EVAL_METHOD == 0, "floats must be computed as floats, to give the same bits");

#if defined(__x86_64__)
#include "backend/cpu/x86/processor.h"

#include <cpuid.h>

/* gcc and clang name AMX's bits differently. */
enum { AMX_TILE = 1 << 24, AMX_INT8 = 1 << 25 };
enum { AVX_REGISTERS = 0x6, AVX512_REGISTERS = 0xe0, TILE_REGISTERS = 0x60000 };

static bool all_of(uint32_t word, uint32_t bits) {
    return (word & bits) == bits;
}

static bool has_avx2(void) {
    struct x86_processor cpu = x86_identify();
    return all_of(cpu.leaf_1_ecx, bit_AVX | bit_FMA | bit_F16C) &&
           all_of(cpu.leaf_7_ebx, bit_AVX2) && all_of(cpu.saved_registers, AVX_REGISTERS);
}

static bool has_avxvnni(void) {
    return has_avx2() && all_of(x86_identify().leaf_7_1_eax, bit_AVXVNNI);
}

static bool has_avx512(void) {
    struct x86_processor cpu = x86_identify();
    return has_avx2() && all_of(cpu.saved_registers, AVX512_REGISTERS) &&
           all_of(cpu.leaf_7_ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

static bool has_avx512vnni(void) {
    return has_avx512() && all_of(x86_identify().leaf_7_ecx, bit_AVX512VNNI);
}

static bool has_amx(void) {
    struct x86_processor cpu = x86_identify();
    return has_avx512vnni() && all_of(cpu.leaf_7_edx, AMX_TILE | AMX_INT8) &&
           all_of(cpu.saved_registers, TILE_REGISTERS) && os_allows_feature(OS_X86_TILES);
}

#elif defined(__aarch64__)
static bool has_dotprod(void) {
    return os_allows_feature(OS_ARM_DOTPROD);
}

static bool has_i8mm(void) {
    return has_dotprod() && os_allows_feature(OS_ARM_I8MM);
}

#elif defined(__s390x__)
static bool has_vxe(void) {
    return os_allows_feature(OS_S390_VXE);
}
#endif

/* QUERN_KERNELS=native defines this as the sum of the sets that it leaves out of the build. */
#ifndef OMITTED_ISAS
#define OMITTED_ISAS 0
#endif
enum { AVX2 = 1, AVXVNNI = 2, AVX512 = 4, AVX512VNNI = 8, AMX = 16 };
enum { DOTPROD = 1, I8MM = 2, VXE = 1 };
#define IF_BUILT(bit, install) ((OMITTED_ISAS) & (bit) ? NULL : (install))

/* Each builds on those before it that the machine has, and is faster than they are. */
static const struct {
    const char *name;
    bool (*available)(void);
    void (*install)(struct kernels *kernels);
} isas[] = {
    {"scalar", NULL, install_scalar},
#if defined(__x86_64__)
    {"avx2", has_avx2, IF_BUILT(AVX2, install_avx2)},
    {"avxvnni", has_avxvnni, IF_BUILT(AVXVNNI, install_avxvnni)},
    {"avx512", has_avx512, IF_BUILT(AVX512, install_avx512)},
    {"avx512vnni", has_avx512vnni, IF_BUILT(AVX512VNNI, install_avx512vnni)},
    {"amx", has_amx, IF_BUILT(AMX, install_amx)},
#elif defined(__aarch64__)
    {"neon", NULL, install_neon},
    {"dotprod", has_dotprod, IF_BUILT(DOTPROD, install_dotprod)},
    {"i8mm", has_i8mm, IF_BUILT(I8MM, install_i8mm)},
#elif defined(__s390x__)
    {"vxe", has_vxe, IF_BUILT(VXE, install_vxe)},
#endif
};

size_t isa_count(void) {
    return COUNT_OF(isas);
}

const char *isa_name(size_t isa) {
    return isas[isa].name;
}

bool isa_available(size_t isa) {
    return isas[isa].install && (!isas[isa].available || isas[isa].available());
}

bool isa_choose(const char *name, size_t *isa, quern_error *error) {
    char available[128] = "";
    size_t used = 0;
    for (size_t i = 0; i < COUNT_OF(isas); i++) {
        if (!isa_available(i))
            continue;
        *isa = i;
        if (name && equal_in_any_case(name, isas[i].name))
            return true;
        used += (size_t)snprintf(available + used, sizeof available - used, " %s", isas[i].name);
    }
    return !name ||
           FAIL(error, "the instruction set '%.40s' is not available here; choose from:%s%s", name,
                available, OMITTED_ISAS ? " (this build has QUERN_KERNELS=native)" : "");
}

void isa_kernels(size_t isa, struct kernels *kernels) {
    *kernels = (struct kernels){0};
    for (size_t i = 0; i <= isa; i++)
        if (isa_available(i))
            isas[i].install(kernels);
}

static struct kernels best;

static void choose_kernels(void) {
    isa_kernels(COUNT_OF(isas) - 1, &best);
}

const struct kernels *best_kernels(void) {
    static os_once once;
    os_run_once(&once, choose_kernels);
    return &best;
}
