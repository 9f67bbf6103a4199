#include "backend/cpu/x86/processor.h"

#include "os/thread.h"

#include <cpuid.h>

static struct x86_processor host;

static void read_host(void) {
    unsigned unused, last_subleaf = 0;
    __get_cpuid(1, &unused, &unused, &host.leaf_1_ecx, &unused);
    __get_cpuid_count(7, 0, &last_subleaf, &host.leaf_7_ebx, &host.leaf_7_ecx, &host.leaf_7_edx);
    if (last_subleaf >= 1)
        __get_cpuid_count(7, 1, &host.leaf_7_1_eax, &unused, &unused, &unused);
    if (host.leaf_1_ecx & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(host.saved_registers), "=d"(unused) : "c"(0));
}

/* In a virtual machine, each CPUID is a trip through the hypervisor. */
struct x86_processor x86_identify(void) {
    static os_once once;
    os_run_once(&once, read_host);
    return host;
}
