/* Limits read from mock control groups, of both versions, and cores from mock sysfs trees. */
#include "os/linux/machine.h"
#include "scratch.h"

#include <sys/stat.h>

static void make_groups(void) {
    assert_false(mkdir("root", 0700) || mkdir("root/a", 0700) || mkdir("root/a/b", 0700));
}

static void a_quota_rounds_up(UNUSED_STATE) {
    make_groups();
    const struct {
        const char *text;
        int cpus;
    } cases[] = {{"150000 100000\n", 2}, {"200000 100000\n", 2}, {"1000 100000\n", 1},
                 {"max 100000\n", 0},    {"100000 0\n", 0},      {"", 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_text("root/a/cpu.max", cases[i].text);
        assert_int_equal(cgroup_limit("root", "/a", CGROUP_CPUS), cases[i].cpus);
    }
}

static void the_tightest_parent_counts(UNUSED_STATE) {
    make_groups();
    write_text("cpu.max", "100000 100000\n"); /* outside the hierarchy */
    write_text("root/cpu.max", "800000 100000\n");
    write_text("root/a/cpu.max", "300000 100000\n");
    write_text("root/a/b/cpu.max", "max 100000\n");
    assert_int_equal(cgroup_limit("root", "/a/b", CGROUP_CPUS), 3);
    assert_int_equal(cgroup_limit("root", "/", CGROUP_CPUS), 8);
    /* A container may be told the host's name for the group that it sees as the root. */
    assert_int_equal(cgroup_limit("root", "/docker/1234", CGROUP_CPUS), 8);

    write_text("root/a/memory.max", "8589934592\n");
    write_text("root/a/b/memory.max", "max\n");
    assert_int_equal(cgroup_limit("root", "/a/b", CGROUP_MEMORY), 8589934592);
    assert_int_equal(cgroup_limit("root", "/", CGROUP_MEMORY), 0);
}

static void version_1_is_read(UNUSED_STATE) {
    make_groups();
    write_text("root/cpu.cfs_quota_us", "-1\n");
    write_text("root/cpu.cfs_period_us", "100000\n");
    write_text("root/a/cpu.cfs_quota_us", "75000\n");
    write_text("root/a/cpu.cfs_period_us", "50000\n");
    assert_int_equal(cgroup_limit("root", "/", CGROUP_CPUS), 0);
    assert_int_equal(cgroup_limit("root", "/a/b", CGROUP_CPUS), 2);

    write_text("root/memory.limit_in_bytes", "9223372036854771712\n");
    write_text("root/a/memory.limit_in_bytes", "1048576\n");
    assert_int_equal(cgroup_limit("root", "/a", CGROUP_MEMORY), 1048576);
}

/* Makes the file's folders too. */
static void describe_cpu(int cpu, const char *name, int value) {
    char path[128], text[16];
    snprintf(path, sizeof path, "system/cpu/cpu%d/%s", cpu, name);
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    snprintf(text, sizeof text, "%d\n", value);
    write_text(path, text);
}

static int cores_between(size_t first, size_t end) {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (size_t cpu = first; cpu < end; cpu++)
        CPU_SET(cpu, &allowed);
    return cores_among(".", &allowed);
}

static void two_of_intels_efficiency_cores_count_as_one(UNUSED_STATE) {
    assert_int_equal(cores_between(0, 24), 24);
    for (int cpu = 0; cpu < 24; cpu++)
        describe_cpu(cpu, "topology/thread_siblings_list", cpu < 16 ? cpu / 2 * 2 : cpu);
    assert_int_equal(cores_between(0, 24), 16);
    assert_false(mkdir("cpu_atom", 0700));
    write_text("cpu_atom/cpus", "16-23\n");
    assert_int_equal(cores_between(0, 24), 12);
    assert_int_equal(cores_between(0, 16), 8);
    assert_int_equal(cores_between(15, 17), 1);
    assert_int_equal(cores_between(16, 24), 8);
}

static void arms_little_cores_count_only_alone(UNUSED_STATE) {
    static const int capacities[] = {280, 280, 280, 280, 512, 855, 855, 1024};
    for (int cpu = 0; cpu < 8; cpu++)
        describe_cpu(cpu, "cpu_capacity", capacities[cpu]);
    assert_int_equal(cores_between(0, 8), 4);
    assert_int_equal(cores_between(0, 4), 4);
    assert_int_equal(cores_between(0, 5), 5);
}

static void this_machine_gives_no_more_than_it_has(UNUSED_STATE) {
    assert_in_range(usable_cores(), 1, sysconf(_SC_NPROCESSORS_ONLN));
    assert_in_range(usable_memory(), 1 << 20, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(a_quota_rounds_up),
                                       SCRATCH_TEST(the_tightest_parent_counts),
                                       SCRATCH_TEST(version_1_is_read),
                                       SCRATCH_TEST(two_of_intels_efficiency_cores_count_as_one),
                                       SCRATCH_TEST(arms_little_cores_count_only_alone),
                                       cmocka_unit_test(this_machine_gives_no_more_than_it_has)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
