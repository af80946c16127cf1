// Each test builds the files that the kernel would show, in a folder of its own.
#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/cgroup.h"
#include "support/suite.h"

#define UNLIMITED_V1 "9223372036854771712\n"

static char root[] = "/tmp/tensord-cgroup-XXXXXX";

static void set_up(void) {
    memset(strrchr(root, '-') + 1, 'X', 6);
    ck_assert_ptr_nonnull(mkdtemp(root));
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void tear_down(void) {
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

static void describe(const char *groups, const char *mounts) {
    put("/proc/self/cgroup", groups);
    put("/proc/self/mountinfo", mounts);
}

static void assert_limits(double memory, double cores) {
    const struct td_cgroup_limits limits = td_cgroup_limits(root);
    ck_assert_msg(limits.memory == memory && limits.cores == cores, "found %g bytes and %g cores",
                  limits.memory, limits.cores);
}

START_TEST(nothing_limits_a_process_without_cgroups) {
    assert_limits(INFINITY, INFINITY);
    describe("\nnonsense\n0:\n", "\n - \n1 2 - cgroup2 a b\n1 2 0:1 / /a rw - cgroup2\n"
                                 "1 2 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    assert_limits(INFINITY, INFINITY);
}
END_TEST

START_TEST(version_2_gives_the_lowest_of_the_group_and_its_ancestors) {
    describe("0::/pods/pod:1/app\n", "24 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
                                     "30 24 0:26 / /sys/fs/cgroup rw shared:4 master:2 - cgroup2 "
                                     "cgroup2 rw,nsdelegate\n");
    put("/sys/fs/cgroup/pods/pod:1/app/memory.max", "max\n");
    put("/sys/fs/cgroup/pods/pod:1/app/cpu.max", "max 100000\n");
    put("/sys/fs/cgroup/pods/other/memory.max", "5\n");
    put("/sys/fs/memory.max", "5\n");
    assert_limits(INFINITY, INFINITY);
    put("/sys/fs/cgroup/pods/memory.max", "9000\n");
    put("/sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
    assert_limits(9000, 8);
    put("/sys/fs/cgroup/pods/pod:1/memory.high", "7000\n");
    put("/sys/fs/cgroup/pods/pod:1/app/cpu.max", "75000 50000\n");
    assert_limits(7000, 1.5);
}
END_TEST

START_TEST(version_1_has_a_hierarchy_for_each_controller) {
    describe("5:cpuset:/wrong\n4:memory:/job/task\n3:cpu,cpuacct:/batch/job\n0::/\n",
             "31 30 0:27 / /cg/memory rw - cgroup cgroup rw,memory\n"
             "32 30 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
             "33 30 0:29 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
             "34 30 0:30 / /cg/unified rw - cgroup2 cgroup2 rw\n");
    put("/cg/memory/job/task/memory.limit_in_bytes", UNLIMITED_V1);
    put("/cg/memory/job/memory.limit_in_bytes", "4096\n");
    put("/cg/memory/batch/job/memory.limit_in_bytes", "5\n");
    put("/cg/cpu,cpuacct/batch/job/cpu.cfs_quota_us", "-1\n");
    put("/cg/cpu,cpuacct/batch/job/cpu.cfs_period_us", "100000\n");
    put("/cg/cpu,cpuacct/wrong/cpu.cfs_quota_us", "1000\n");
    put("/cg/cpu,cpuacct/wrong/cpu.cfs_period_us", "100000\n");
    assert_limits(4096, INFINITY);
    put("/cg/cpu,cpuacct/batch/cpu.cfs_quota_us", "125000\n");
    put("/cg/cpu,cpuacct/batch/cpu.cfs_period_us", "50000\n");
    assert_limits(4096, 2.5);
}
END_TEST

START_TEST(a_container_without_a_namespace_has_its_own_group_mounted) {
    describe("4:memory:/docker/a b/inner\n",
             "31 30 0:27 /docker/a\\040b /my\\040groups ro - cgroup cgroup rw,memory\n"
             "32 30 0:27 /docker/a /neighbour ro - cgroup cgroup rw,memory\n");
    put("/neighbour/memory.limit_in_bytes", "5\n");
    put("/my groups/memory.limit_in_bytes", "8192\n");
    assert_limits(8192, INFINITY);
    put("/my groups/inner/memory.limit_in_bytes", "4096\n");
    assert_limits(4096, INFINITY);
    put("/my groups/inner/memory.stat",
        "cache 1\nhierarchical_memory_limit 2048\nhierarchical_memsw_limit 9000\n");
    assert_limits(2048, INFINITY);
}
END_TEST

START_TEST(a_namespace_makes_the_own_group_the_root) {
    describe("0::/\n", "30 24 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n");
    put("/sys/fs/cgroup/memory.max", "4096\n");
    put("/sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_limits(4096, 0.5);
    put("/proc/self/cgroup", "0::/../elsewhere\n");
    assert_limits(INFINITY, INFINITY);
}
END_TEST

// As after `unshare --cgroup`. The names between the mount and the namespace are not told.
START_TEST(a_mount_from_outside_the_namespace_is_searched_for_the_process) {
    char pid[32];
    snprintf(pid, sizeof pid, "1\n%d\n", (int)getpid());
    describe("0::/inner\n", "30 24 0:26 /../.. /sys/fs/cgroup rw - cgroup2 cgroup rw\n");
    put("/sys/fs/cgroup/a/job/inner/cgroup.procs", "1\n");
    put("/sys/fs/cgroup/a/job/memory.max", "5\n");
    put("/sys/fs/cgroup/b/job/inner/cgroup.procs", pid);
    put("/sys/fs/cgroup/b/job/memory.max", "4096\n");
    put("/sys/fs/cgroup/b/cpu.max", "200000 100000\n");
    assert_limits(4096, 2);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, nothing_limits_a_process_without_cgroups);
    tcase_add_test(tests, version_2_gives_the_lowest_of_the_group_and_its_ancestors);
    tcase_add_test(tests, version_1_has_a_hierarchy_for_each_controller);
    tcase_add_test(tests, a_container_without_a_namespace_has_its_own_group_mounted);
    tcase_add_test(tests, a_namespace_makes_the_own_group_the_root);
    tcase_add_test(tests, a_mount_from_outside_the_namespace_is_searched_for_the_process);
}
