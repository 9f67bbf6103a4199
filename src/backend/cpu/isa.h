/* The instruction sets that there are kernels for, from the portable one up. */
#ifndef QUERN_BACKEND_CPU_ISA_H
#define QUERN_BACKEND_CPU_ISA_H

#include "base/error.h"

struct kernels;

size_t isa_count(void);
const char *isa_name(size_t isa);
/* Whether the build has it, and both the processor and the system support it. */
bool isa_available(size_t isa);

/* Finds an available one by name, or the best if `name` is NULL. */
bool isa_choose(const char *name, size_t *isa, quern_error *error);
void isa_kernels(size_t isa, struct kernels *kernels);
const struct kernels *best_kernels(void);

#endif
