/* Multiplies a paged matrix in waves: the slabs that have arrived, while the next are read. */
#ifndef QUERN_BACKEND_CPU_PAGING_WAVES_H
#define QUERN_BACKEND_CPU_PAGING_WAVES_H

#include "backend/cpu/matmul_task.h"

/* `whole` has all that a task has but its rows, and its run has all the inputs. A task takes up to
 * `run_tokens` of those. Experts must be those of the last cpu_fetch_experts. */
void multiply_in_waves(const struct cpu *cpu, const struct matmul_task *whole, size_t run_tokens);

#endif
