/* Reading Linux's description of the machine, from folders that a test can choose. */
#ifndef QUERN_OS_LINUX_MACHINE_H
#define QUERN_OS_LINUX_MACHINE_H

#include "os/machine.h"

#include <limits.h>

/* As usable_cores, but for the quota. `devices` stands for /sys/devices. */
int cores_among(const char *devices, const cpu_set_t *allowed);

/* As os_numa_nodes. */
struct numa_nodes nodes_for_threads(const char *root, const cpu_set_t *allowed, int threads);

enum cgroup_resource { CGROUP_CPUS, CGROUP_MEMORY };

/* The tightest limit on the control group `group` and its parents, in the hierarchy mounted at
 * `root`. 0 means none. A quota of 1.5 CPUs counts as 2. */
uint64_t cgroup_limit(const char *root, const char *group, enum cgroup_resource resource);

/* Copies what follows `marker` on the first line of the file that has it. */
bool find_in_file(const char *path, const char *marker, char rest[PATH_MAX]);

#endif
