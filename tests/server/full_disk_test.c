// However the disk got full, deleting variables and taking a snapshot leads out of it.
#include <stdio.h>
#include <time.h>

#include "node.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

static struct fake_fs *fs;
static struct node node;
static enum td_durability durability;
static uint64_t sequence;

static void set_up(void) {
    silence_log();
    fs = fake_fs_create(1);
}

static void tear_down(void) {
    node_kill(&node, fs);
    fake_fs_destroy(fs);
}

static void start(void) {
    assert_ok(node_start(&node, fs, durability, &error));
}

static td_status put(const char *name, size_t bytes) {
    return make_change(node.store, (struct change){.name = name, .bytes = bytes}, ++sequence,
                       &error);
}

static td_status delete (const char *name) {
    return put(name, 0);
}

static td_status snapshot(void) {
    return td_storage_snapshot(node.storage, &error);
}

static size_t used(void) {
    pthread_mutex_lock(&fs->lock);
    const size_t bytes = fake_fs_used(fs);
    pthread_mutex_unlock(&fs->lock);
    return bytes;
}

// As another program would.
static void take_free_space(void) {
    pthread_mutex_lock(&fs->lock);
    fs->capacity = fake_fs_used(fs);
    pthread_mutex_unlock(&fs->lock);
}

static void write_until_refused(void) {
    for (size_t bytes = 256 * KIB; bytes >= 8; bytes /= 32) {
        for (int i = 0; put("scratch", bytes) == TD_OK; i++)
            ck_assert_int_lt(i, 10000);
        ck_assert_int_eq(error.status, TD_RESOURCE_EXHAUSTED);
        ck_assert_msg(strstr(error.message, "the disk is full") &&
                          strstr(error.message, "delete variables"),
                      "%s", error.message);
    }
}

static void restart_after_power_cut(void) {
    const uint64_t digest = digest_of(node.store);
    node_kill(&node, fs);
    struct fake_fs *after = fake_fs_cut_power(fs);
    after->capacity = fs->capacity;
    fake_fs_destroy(fs);
    fs = after;
    start();
    ck_assert_uint_eq(digest_of(node.store), digest);
}

static void assert_works_again(void) {
    assert_ok(snapshot());
    assert_ok(put("new", MIB));
    assert_ok(snapshot());
    restart_after_power_cut();
}

// The snapshot takes over half of the disk, so no other fits beside it.
static void store_too_much(void) {
    start();
    assert_ok(put("large", 14 * MIB));
    assert_ok(put("medium", 8 * MIB));
    assert_ok(snapshot());
    fs->capacity = used() + 17 * MIB;
}

START_TEST(the_log_leaves_the_free_space_to_the_snapshot) {
    store_too_much();
    write_until_refused();
    assert_fails(snapshot(), TD_RESOURCE_EXHAUSTED, "delete variables");
    assert_ok(delete ("medium"));
    assert_ok(snapshot());
    assert_works_again();
}
END_TEST

START_TEST(a_snapshot_follows_a_delete_by_itself) {
    store_too_much();
    write_until_refused();
    const uint64_t snapshots = td_storage_stats(node.storage).snapshots;
    assert_ok(delete ("medium"));
    while (td_storage_stats(node.storage).snapshots == snapshots)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    assert_ok(put("new", MIB));
}
END_TEST

enum history { RUNNING, STOPPED, CRASHED, HISTORIES };

START_TEST(there_is_a_way_out_when_another_program_fills_the_disk) {
    durability = _i < HISTORIES ? TD_DURABILITY_SYNC : TD_DURABILITY_SNAPSHOT;
    start();
    assert_ok(put("large", 12 * MIB));
    assert_ok(put("small", 100 * KIB));
    assert_ok(snapshot());
    if (_i % HISTORIES == STOPPED)
        assert_ok(node_stop(&node, &error));
    take_free_space();
    if (_i % HISTORIES == STOPPED)
        start();
    if (durability == TD_DURABILITY_SYNC)
        write_until_refused();
    if (_i % HISTORIES == CRASHED)
        restart_after_power_cut();
    take_free_space();
    assert_fails(snapshot(), TD_RESOURCE_EXHAUSTED, "the disk is full");
    take_free_space();
    assert_ok(delete ("large"));
    if (td_store_stats(node.store).variables > 1)
        assert_ok(delete ("scratch"));
    assert_works_again();
}
END_TEST

static const char *name_of(int number) {
    static char name[16];
    snprintf(name, sizeof name, "v%d", number);
    return name;
}

// Each restart closes the segment that was taken from the reserve, however little of it was used.
START_TEST(every_variable_can_be_deleted_among_restarts_and_refused_writes) {
    enum { COUNT = 1500 };
    fs->block = _i ? 16 * KIB : TD_BLOCK;
    start();
    assert_ok(put("large", 40 * MIB));
    for (int i = 0; i < COUNT; i++)
        assert_ok(put(name_of(i), 8));
    assert_ok(node_stop(&node, &error));
    take_free_space();
    start();
    for (int i = 0; i < COUNT; i++) {
        assert_ok(delete (name_of(i)));
        assert_fails(put("new", 8), TD_RESOURCE_EXHAUSTED, "the disk is full");
        if (i < 10 || i > COUNT - 10)
            restart_after_power_cut();
    }
    assert_ok(delete ("large"));
    assert_works_again();
}
END_TEST

START_TEST(a_snapshot_does_not_keep_the_reserve) {
    durability = TD_DURABILITY_SNAPSHOT;
    start();
    take_free_space();
    assert_ok(put("a", 900 * KIB));
    assert_fails(snapshot(), TD_RESOURCE_EXHAUSTED, "the disk is full");
    assert_ok(delete ("a"));
    assert_ok(snapshot());
}
END_TEST

START_TEST(the_reserve_shrinks_with_the_variables) {
    start();
    for (int i = 0; i < 2000; i++)
        assert_ok(put(name_of(i), 8));
    for (int i = 0; i < 2000; i++)
        assert_ok(delete (name_of(i)));
    assert_ok(node_stop(&node, &error));
    ck_assert_uint_lt(used(), 2 * MIB);
}
END_TEST

static atomic_int least_left, most_left, cuts;

static int check_power_cut(struct fake_fs *running, const char *call, void *context) {
    (void)context;
    struct fake_fs *after = fake_fs_cut_power(running);
    struct node other;
    td_error problem;
    after->capacity = running->capacity;
    ck_assert_msg(node_start(&other, after, TD_DURABILITY_SYNC, &problem) == TD_OK, "before %s: %s",
                  call, problem.message);
    const int left = (int)td_store_stats(other.store).variables;
    ck_assert_msg(left >= least_left && left <= most_left, "before %s: %d are left", call, left);
    for (int i = 0; i < left; i++)
        ck_assert_msg(
            make_change(other.store, (struct change){.name = i ? "b" : "a"}, 0, &problem) == TD_OK,
            "before %s: %s", call, problem.message);
    ck_assert_msg(td_storage_snapshot(other.storage, &problem) == TD_OK, "before %s: %s", call,
                  problem.message);
    node_kill(&other, after);
    fake_fs_destroy(after);
    cuts++;
    return 0;
}

START_TEST(a_power_cut_on_the_way_out_loses_nothing_and_leaves_the_way_open) {
    start();
    assert_ok(put("a", 1500 * KIB));
    assert_ok(put("b", 8));
    node_kill(&node, fs);
    take_free_space();
    least_left = most_left = 2;
    fs->intercept = check_power_cut;
    start();
    for (int i = 2; i-- > 0; most_left--) {
        least_left--;
        assert_ok(delete (i ? "b" : "a"));
    }
    assert_ok(node_stop(&node, &error));
    ck_assert_int_gt(cuts, 50);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_log_leaves_the_free_space_to_the_snapshot);
    tcase_add_test(tests, a_snapshot_follows_a_delete_by_itself);
    tcase_add_loop_test(tests, there_is_a_way_out_when_another_program_fills_the_disk, 0,
                        2 * HISTORIES);
    tcase_add_loop_test(tests, every_variable_can_be_deleted_among_restarts_and_refused_writes, 0,
                        2);
    tcase_add_test(tests, a_snapshot_does_not_keep_the_reserve);
    tcase_add_test(tests, the_reserve_shrinks_with_the_variables);
    tcase_add_test(tests, a_power_cut_on_the_way_out_loses_nothing_and_leaves_the_way_open);
}
