/* Limits read from mock control groups, of both versions. */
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

static void this_machine_gives_no_more_than_it_has(UNUSED_STATE) {
    assert_in_range(usable_cores(), 1, sysconf(_SC_NPROCESSORS_ONLN));
    assert_in_range(usable_memory(), 1 << 20, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_quota_rounds_up), SCRATCH_TEST(the_tightest_parent_counts),
        SCRATCH_TEST(version_1_is_read), cmocka_unit_test(this_machine_gives_no_more_than_it_has)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
