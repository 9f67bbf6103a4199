/* What this process may use of the machine. */
#ifndef QUERN_OS_MACHINE_H
#define QUERN_OS_MACHINE_H

#include "os/types.h"

#include <stdbool.h>
#include <stdint.h>

/* The physical cores in the affinity mask, capped by the control group's CPU quota. Beside
 * faster cores, an efficiency core counts as half of one or as none. */
int usable_cores(void);

#define MAX_NODES 16

/* NUMA nodes: groups of processors with memory of their own, such as sockets. */
struct numa_nodes {
    int count;
    os_processor_set processors[MAX_NODES];
};

/* Those that this process may run on. The count is 1 unless each of them can take an equal share
 * of the threads, and at least two. */
struct numa_nodes os_numa_nodes(int threads);

/* Bytes that can be allocated without swapping, capped by the control group's limit. */
uint64_t usable_memory(void);
/* The same, with what the process already has: the most that it can grow to. */
uint64_t memory_ceiling(void);
/* Bytes that this process has in memory now. */
uint64_t resident_memory(void);
/* The part of that which is mapped from files, such as its code. */
uint64_t resident_file_memory(void);

/* The name is empty if it is not known. Fails only for lack of memory. */
bool os_processor_name(char *name, size_t size);

enum os_feature { OS_ARM_DOTPROD, OS_ARM_I8MM, OS_S390_VXE, OS_X86_TILES };

/* Whether the system lets this process use those instructions. For AMX's tiles, whose first use
 * would otherwise end the process, this asks it to. */
bool os_allows_feature(enum os_feature feature);

#endif
