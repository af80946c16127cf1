// One story of changes, snapshots, restarts and crashes, told again and again: with the power cut
// at each call to the file system, with each call failing, and with each allocation failing.
// Whatever happens, the store must come back as it was after some change that is no earlier than
// the last acknowledged one, and must know that change's idempotency key.
#include <errno.h>

#include "core/memory.h"
#include "node.h"

// Sanitized builds are too slow to try every call, so they try one in so many.
#ifndef STRIDE
#define STRIDE 1
#endif

enum sequel { HURRY, WAIT, SNAPSHOT, KILL, RESTART, RESTART_WITHOUT_LOG, KILL_TO_NO_LOG };

#define TRANSFER                                                                                   \
    {                                                                                              \
        .ops = "{'op': 'ScatterSub', 'ref': 'a', 'indices': [1], 'updates': 1},"                   \
               "{'op': 'Gather', 'params': 'a', 'indices': [1]},"                                  \
               "{'op': 'ScatterAdd', 'ref': 'b', 'indices': [2], 'updates': 1}"                    \
    }

// Each change, and what follows it. The large ones fill segments, so that some are reused.
static const struct step {
    struct change change;
    enum sequel sequel;
} story[] = {
    {{.name = "a", .body = "{'dtype': 'int32', 'data': [5, 6, 7]}"}, WAIT},
    {{.name = "b", .body = "{'dtype': 'int32', 'shape': [9], 'initializer': {'type': 'zeros'}}"}},
    {TRANSFER, HURRY},
    {TRANSFER, WAIT},
    {{.name = "noise", .bytes = 1100 << 10}, HURRY},
    {{.name = "noise", .bytes = 9 << 10}, WAIT},
    {{.name = "list", .body = "{'element_dtype': 'int8', 'elements': [[1], null, [2, 3]]}"}},
    {TRANSFER, SNAPSHOT},
    {{.ops = "{'op': 'TensorListPopBack', 'input_handle': 'list'}"}, WAIT},
    {{.name = "noise", .bytes = 980 << 10}, WAIT},
    {{.name = "noise"}, KILL},
    {TRANSFER, WAIT},
    {TRANSFER, KILL_TO_NO_LOG},
    {TRANSFER, SNAPSHOT},
    {TRANSFER, RESTART},
    {TRANSFER, RESTART_WITHOUT_LOG},
    {TRANSFER, RESTART},
    {TRANSFER, WAIT},
};

enum { STEPS = sizeof story / sizeof *story };

static uint64_t digests[STEPS + 1]; // after so many changes

// Allocations that the test itself makes never fail.
static _Thread_local bool is_exempt;

struct fault {
    atomic_long countdown; // calls that succeed first; negative once it has struck
    atomic_bool is_armed;
    bool lasts;    // until it has been noticed
    bool is_death; // of the process, so that what it wrote stays in the page cache
    int number;    // an errno
};

static struct fault fault;

static bool strikes(void) {
    if (!fault.is_armed)
        return false;
    const long left = fault.countdown--;
    return left == 0 || (left < 0 && fault.lasts);
}

struct telling {
    struct fake_fs *fs;
    struct node node;
    enum td_durability durability;
    size_t applied;
    size_t calls;
    bool has_been_checked; // by a power cut just after the restart that followed the fault
    atomic_size_t acknowledged;
    atomic_size_t violations;
    td_error violation; // the first
};

static void set_up(void) {
    silence_log();
    td_memory_set_limit(SIZE_MAX);
    td_memory_tune(1); // or most of the time goes to faulting in memory that malloc gave back
    struct td_store *store = td_store_create();
    digests[0] = digest_of(store);
    for (size_t i = 0; i < STEPS; i++) {
        assert_ok(make_change(store, story[i].change, i + 1, &error));
        digests[i + 1] = digest_of(store);
    }
    td_store_destroy(store);
}

// How many changes the store shows, or -1 if it is in no state of the story.
static int progress_of(struct td_store *store) {
    is_exempt = true;
    const uint64_t digest = digest_of(store);
    is_exempt = false;
    int count = STEPS;
    while (count >= 0 && digests[count] != digest)
        count--;
    return count;
}

static struct outcome send(struct td_store *store, size_t index, td_error *problem) {
    struct td_request request = {0};
    is_exempt = true;
    build_request(&request, story[index].change, index + 1);
    is_exempt = false;
    return submit(store, &request, problem);
}

static td_status check_progress(struct td_store *store, size_t least, size_t *count,
                                td_error *problem) {
    const int found = progress_of(store);
    if (found < (int)least)
        return td_invalid(problem, "%zu changes were acknowledged, but it shows %d", least, found);
    *count = (size_t)found;
    return TD_OK;
}

// Recovers, repeats the last change as a client that missed its reply would, and makes the next.
static td_status resume(struct node *node, struct fake_fs *fs, size_t *count, td_error *problem) {
    TD_TRY(node_start(node, fs, TD_DURABILITY_SYNC, problem));
    TD_TRY(check_progress(node->store, *count, count, problem));
    if (*count > 0 && !send(node->store, *count - 1, problem).replayed)
        return td_invalid(problem, "change %zu was not known as a repeat", *count);
    if (*count == STEPS)
        return TD_OK;
    const size_t next = (*count)++;
    return make_change(node->store, story[next].change, next + 1, problem);
}

// What follows a torn tail must survive a second power cut.
static td_status survive_power_cut(struct fake_fs *fs, size_t acknowledged, td_error *problem) {
    struct node node;
    struct fake_fs *first = fake_fs_cut_power(fs);
    td_status status = resume(&node, first, &acknowledged, problem);
    node_kill(&node, first);
    struct fake_fs *second = fake_fs_cut_power(first);
    if (status == TD_OK)
        status = node_start(&node, second, TD_DURABILITY_SNAPSHOT, problem);
    if (status == TD_OK)
        status = check_progress(node.store, acknowledged, &acknowledged, problem);
    node_kill(&node, second);
    fake_fs_destroy(second);
    fake_fs_destroy(first);
    return status;
}

static int cut_power(struct fake_fs *fs, const char *call, void *context) {
    struct telling *telling = context;
    td_error problem;
    for (int i = 0; i < 3 && telling->violations == 0; i++) {
        if (survive_power_cut(fs, telling->acknowledged, &problem) != TD_OK) {
            td_error_prefix(&problem, "after a power cut before %s: ", call);
            telling->violation = problem;
            telling->violations++;
        }
    }
    return 0;
}

// Whatever failed did so for the fault's sake, with a clear status. The fault is now over.
static void notice(td_status status) {
    ck_assert_msg(fault.countdown < 0, "failed for no reason: %s", error.message);
    ck_assert_msg(status == TD_RESOURCE_EXHAUSTED || status == TD_UNAVAILABLE, "%s", error.message);
    fault.is_armed = false;
}

static void start(struct telling *telling) {
    const td_status status = node_start(&telling->node, telling->fs, telling->durability, &error);
    if (status != TD_OK) {
        notice(status);
        assert_ok(node_start(&telling->node, telling->fs, telling->durability, &error));
    }
    assert_ok(
        check_progress(telling->node.store, telling->acknowledged, &telling->applied, &error));
    telling->acknowledged = telling->applied; // since any read may now show it
    if (fault.countdown < 0 && !fault.is_armed && !telling->has_been_checked) {
        telling->has_been_checked = true;
        pthread_mutex_lock(&telling->fs->lock);
        cut_power(telling->fs, "the first change since the failure", telling);
        pthread_mutex_unlock(&telling->fs->lock);
    }
}

static void restart_after_failure(struct telling *telling) {
    ck_assert(td_storage_stats(telling->node.storage).failed);
    assert_fails(
        make_change(telling->node.store, (struct change){.name = "x", .bytes = 8}, 0, &error),
        TD_UNAVAILABLE, "the log has failed");
    assert_fails(node_stop(&telling->node, &error), TD_UNAVAILABLE, "the log has failed");
    start(telling);
}

static td_status follow(struct telling *telling, enum sequel sequel, uint64_t position) {
    const bool logs = telling->durability == TD_DURABILITY_SYNC;
    if (sequel == HURRY)
        return TD_OK;
    if (sequel == SNAPSHOT) {
        TD_TRY(td_storage_snapshot(telling->node.storage, &error));
    } else if (sequel == WAIT) {
        TD_TRY(td_store_await(telling->node.store, position, true, &error));
    } else if (sequel == KILL || sequel == KILL_TO_NO_LOG) {
        TD_TRY(td_store_await(telling->node.store, position, true, &error));
        node_kill(&telling->node, telling->fs);
    } else {
        TD_TRY(node_stop(&telling->node, &error));
    }
    if (logs || (sequel != WAIT && sequel != KILL && sequel != KILL_TO_NO_LOG))
        telling->acknowledged = telling->applied;
    if (!telling->node.store)
        telling->durability =
            sequel >= RESTART_WITHOUT_LOG ? TD_DURABILITY_SNAPSHOT : TD_DURABILITY_SYNC;
    return TD_OK;
}

static void take_step(struct telling *telling) {
    const size_t index = telling->applied;
    const struct outcome outcome = send(telling->node.store, index, &error);
    td_status status = outcome.status;
    if (status == TD_OK) {
        telling->applied++;
        status = follow(telling, story[index].sequel, outcome.position);
    }
    if (status != TD_OK)
        notice(status);
    if (!telling->node.store)
        start(telling);
    else if (status != TD_OK && td_storage_stats(telling->node.storage).failed)
        restart_after_failure(telling);
    else if (status != TD_OK)
        ck_assert_int_eq(progress_of(telling->node.store), telling->applied);
}

// Tells the story to its end, and there cuts the power.
static void tell(struct telling *telling) {
    start(telling);
    while (telling->applied < STEPS && telling->violations == 0)
        take_step(telling);
    fault.is_armed = false;
    node_kill(&telling->node, telling->fs);
    cut_power(telling->fs, "the end", telling);
    fake_fs_destroy(telling->fs);
}

static int cut_power_in_stride(struct fake_fs *fs, const char *call, void *context) {
    return ((struct telling *)context)->calls++ % STRIDE == 0 ? cut_power(fs, call, context) : 0;
}

static void tell_with_power_cuts(struct telling *telling, uint64_t seed, size_t block,
                                 const char *ignored) {
    *telling = (struct telling){.fs = fake_fs_create(seed)};
    telling->fs->block = block;
    telling->fs->ignored_syncs = ignored;
    telling->fs->intercept = cut_power_in_stride;
    telling->fs->context = telling;
    tell(telling);
}

START_TEST(a_power_cut_at_any_call_loses_nothing) {
    struct telling telling;
    tell_with_power_cuts(&telling, (uint64_t)_i, _i < 2 ? TD_BLOCK : 16 << 10, NULL);
    ck_assert_msg(telling.violations == 0, "seed %d: %s", _i, telling.violation.message);
    ck_assert_int_eq(telling.acknowledged, STEPS);
}
END_TEST

static const char *const syncs[] = {"log-", "snapshot-", "MANIFEST", "FORMAT", ".", ".."};

START_TEST(the_check_notices_a_missing_sync) {
    struct telling telling;
    tell_with_power_cuts(&telling, 1, TD_BLOCK, syncs[_i]);
    ck_assert_msg(telling.violations > 0, "syncing %s made no difference", syncs[_i]);
}
END_TEST

static int fail_call(struct fake_fs *fs, const char *call, void *context) {
    (void)fs, (void)call, (void)context;
    return strikes() ? fault.number : 0;
}

static bool allow_allocation(void) {
    return is_exempt || !strikes();
}

// Tells the story with the first call failing, then the second, and so on until none is left.
static void tell_with_faults(int (*intercept)(struct fake_fs *, const char *, void *)) {
    long calls = 0;
    do {
        struct telling telling = {.fs = fake_fs_create((uint64_t)calls)};
        telling.fs->intercept = intercept;
        telling.fs->keeps_unsynced = fault.is_death;
        fault.countdown = calls;
        fault.is_armed = true;
        tell(&telling);
        ck_assert_msg(telling.violations == 0, "call %ld: %s", calls, telling.violation.message);
        calls += STRIDE;
    } while (fault.countdown < 0);
    ck_assert_int_gt(calls, 100);
}

START_TEST(a_failure_of_any_call_loses_nothing) {
    fault.number = _i % 2 ? EIO : ENOSPC;
    fault.lasts = _i / 2;
    tell_with_faults(fail_call);
}
END_TEST

START_TEST(the_death_of_the_process_at_any_call_loses_nothing) {
    fault.number = EIO;
    fault.lasts = fault.is_death = true;
    tell_with_faults(fail_call);
}
END_TEST

START_TEST(a_failure_of_any_allocation_loses_nothing) {
    fault.lasts = _i;
    td_memory_set_gate(allow_allocation);
    tell_with_faults(NULL);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, a_power_cut_at_any_call_loses_nothing, 0, 3);
    if (STRIDE == 1)
        tcase_add_loop_test(tests, the_check_notices_a_missing_sync, 0,
                            sizeof syncs / sizeof *syncs);
    tcase_add_loop_test(tests, a_failure_of_any_call_loses_nothing, 0, 4);
    tcase_add_test(tests, the_death_of_the_process_at_any_call_loses_nothing);
    tcase_add_loop_test(tests, a_failure_of_any_allocation_loses_nothing, 0, 2);
}
