#include "os/linux/machine.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

bool find_in_file(const char *path, const char *marker, char rest[PATH_MAX]) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[PATH_MAX];
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, file))
        found = strstr(line, marker);
    fclose(file);
    if (found) {
        found += strlen(marker);
        snprintf(rest, PATH_MAX, "%.*s", (int)strcspn(found, "\n"), found);
    }
    return found != NULL;
}

/* The index-th number in a one-line file; 0 if that is missing, negative or "max". */
static uint64_t read_number(const char *folder, const char *name, int index) {
    char path[3 * PATH_MAX], line[PATH_MAX], *next = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (!find_in_file(path, "", line))
        return 0;
    long long number = 0;
    for (int i = 0; i <= index; i++)
        number = strtoll(next, &next, 10);
    return number > 0 ? (uint64_t)number : 0;
}

static uint64_t tighter(uint64_t a, uint64_t b) {
    return a && (!b || a < b) ? a : b;
}

/* Versions 2 and 1 of control groups name their files differently. */
static uint64_t read_limit(const char *folder, enum cgroup_resource resource) {
    if (resource == CGROUP_MEMORY)
        return read_number(folder, "memory.max", 0) |
               read_number(folder, "memory.limit_in_bytes", 0);
    uint64_t quota = read_number(folder, "cpu.max", 0) | read_number(folder, "cpu.cfs_quota_us", 0);
    uint64_t period =
        read_number(folder, "cpu.max", 1) | read_number(folder, "cpu.cfs_period_us", 0);
    return period ? (quota + period - 1) / period : 0;
}

uint64_t cgroup_limit(const char *root, const char *group, enum cgroup_resource resource) {
    char folder[2 * PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", root, group);
    for (uint64_t limit = 0;;) {
        limit = tighter(limit, read_limit(folder, resource));
        char *slash = strrchr(folder, '/');
        if (!slash || (size_t)(slash - folder) < strlen(root))
            return limit;
        *slash = '\0';
    }
}

/* Reads a list such as "0-31,64-95". */
static cpu_set_t read_set(const char *path) {
    cpu_set_t set;
    CPU_ZERO(&set);
    char line[PATH_MAX] = "";
    find_in_file(path, "", line);
    for (char *next = line; isdigit((unsigned char)*next); next += *next == ',') {
        unsigned long first = strtoul(next, &next, 10);
        unsigned long last = *next == '-' ? strtoul(next + 1, &next, 10) : first;
        for (unsigned long i = first; i <= last && i < CPU_SETSIZE; i++)
            CPU_SET(i, &set);
    }
    return set;
}

/* ARM's measure of a processor's speed, where the machine's fastest has 1024. 0 if unknown. */
static uint64_t capacity_of(const char *devices, size_t cpu) {
    char name[64];
    snprintf(name, sizeof name, "system/cpu/cpu%zu/cpu_capacity", cpu);
    return read_number(devices, name, 0);
}

/* Hyperthreads share their core's arithmetic units, so each core counts once. A core with under
 * half the speed of the fastest does not count, since the others would wait for its tasks. */
int cores_among(const char *devices, const cpu_set_t *allowed) {
    uint64_t fastest = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        uint64_t capacity = CPU_ISSET(cpu, allowed) ? capacity_of(devices, cpu) : 0;
        fastest = capacity > fastest ? capacity : fastest;
    }
    char path[PATH_MAX], siblings[PATH_MAX];
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed) || 2 * capacity_of(devices, cpu) < fastest)
            continue;
        snprintf(path, sizeof path, "%s/system/cpu/cpu%zu/topology/thread_siblings_list", devices,
                 cpu);
        size_t core = find_in_file(path, "", siblings) ? strtoul(siblings, NULL, 10) : cpu;
        CPU_SET(core, &cores);
    }
    /* Intel's efficiency cores are listed only by their performance counters. Two count as one. */
    snprintf(path, sizeof path, "%s/cpu_atom/cpus", devices);
    cpu_set_t atoms = read_set(path);
    CPU_AND(&atoms, &atoms, &cores);
    int full = CPU_COUNT(&cores) - CPU_COUNT(&atoms);
    return full ? full + CPU_COUNT(&atoms) / 2 : CPU_COUNT(&atoms);
}

int usable_cores(void) {
    char group[PATH_MAX];
    cpu_set_t allowed;
    uint64_t cores = sched_getaffinity(0, sizeof allowed, &allowed)
                         ? 1
                         : (uint64_t)cores_among("/sys/devices", &allowed);
    if (find_in_file("/proc/self/cgroup", "0::", group))
        cores = tighter(cores, cgroup_limit(CGROUP_ROOT, group, CGROUP_CPUS));
    if (find_in_file("/proc/self/cgroup", ":cpu,cpuacct:", group) ||
        find_in_file("/proc/self/cgroup", ":cpu:", group))
        cores = tighter(cores, cgroup_limit(CGROUP_ROOT "/cpu", group, CGROUP_CPUS));
    return (int)cores;
}

struct numa_nodes nodes_for_threads(const char *root, const cpu_set_t *allowed, int threads) {
    const struct numa_nodes one = {.count = 1};
    struct numa_nodes nodes = {0};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/online", root);
    cpu_set_t online = read_set(path);
    int fewest = INT_MAX;
    for (size_t node = 0; node < CPU_SETSIZE; node++) {
        if (!CPU_ISSET(node, &online))
            continue;
        snprintf(path, sizeof path, "%s/node%zu/cpulist", root, node);
        cpu_set_t own = read_set(path);
        CPU_AND(&own, &own, allowed);
        if (!CPU_COUNT(&own))
            continue;
        if (nodes.count == MAX_NODES)
            return one;
        nodes.processors[nodes.count++] = own;
        fewest = CPU_COUNT(&own) < fewest ? CPU_COUNT(&own) : fewest;
    }
    bool fit = nodes.count > 1 && threads >= 2 * nodes.count && threads <= fewest * nodes.count;
    return fit ? nodes : one;
}

struct numa_nodes os_numa_nodes(int threads) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        CPU_ZERO(&allowed);
    return nodes_for_threads("/sys/devices/system/node", &allowed, threads);
}

static uint64_t memory_with(uint64_t held) {
    char text[PATH_MAX];
    uint64_t bytes = UINT64_MAX;
    if (find_in_file("/proc/meminfo", "MemAvailable:", text))
        bytes = held + strtoull(text, NULL, 10) * 1024;
    if (find_in_file("/proc/self/cgroup", "0::", text))
        bytes = tighter(bytes, cgroup_limit(CGROUP_ROOT, text, CGROUP_MEMORY));
    if (find_in_file("/proc/self/cgroup", ":memory:", text))
        bytes = tighter(bytes, cgroup_limit(CGROUP_ROOT "/memory", text, CGROUP_MEMORY));
    return bytes;
}

uint64_t usable_memory(void) {
    return memory_with(0);
}

uint64_t memory_ceiling(void) {
    return memory_with(resident_memory());
}

static uint64_t status_bytes(const char *field) {
    char text[PATH_MAX];
    return find_in_file("/proc/self/status", field, text) ? strtoull(text, NULL, 10) * 1024 : 0;
}

uint64_t resident_memory(void) {
    return status_bytes("VmRSS:");
}

uint64_t resident_file_memory(void) {
    return status_bytes("RssFile:");
}

bool os_processor_name(char *name, size_t size) {
    char text[PATH_MAX] = "";
    errno = 0;
    bool ok = find_in_file("/proc/cpuinfo", "model name\t: ", text) || errno != ENOMEM;
    snprintf(name, size, "%s", text);
    return ok;
}

bool os_allows_feature(enum os_feature feature) {
    switch (feature) {
#if defined(__x86_64__)
    case OS_X86_TILES: {
        /* Headers from before Linux 5.16 lack these. */
        const long request_permission = 0x1023, tile_data = 18;
        return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
    }
#elif defined(__aarch64__)
    case OS_ARM_DOTPROD:
        return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    case OS_ARM_I8MM:
        return getauxval(AT_HWCAP2) & HWCAP2_I8MM;
#elif defined(__s390x__)
    case OS_S390_VXE:
        return getauxval(AT_HWCAP) & HWCAP_S390_VXE;
#endif
    default:
        return false;
    }
}
