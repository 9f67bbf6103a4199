/* What an x86 processor has, and what its system allows. */
#ifndef QUERN_BACKEND_CPU_X86_PROCESSOR_H
#define QUERN_BACKEND_CPU_X86_PROCESSOR_H

#include <stdbool.h>
#include <stdint.h>

/* Words of CPUID, by leaf and register; 0 for a leaf that it lacks. */
struct x86_processor {
    uint32_t leaf_1_ecx, leaf_7_ebx, leaf_7_ecx, leaf_7_edx, leaf_7_1_eax;
    uint32_t saved_registers; /* XCR0: those that the system keeps for each thread */
};

struct x86_processor x86_identify(void);

#endif
