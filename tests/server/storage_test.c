#include <errno.h>
#include <stdio.h>
#include <time.h>

#include "core/memory.h"
#include "node.h"
#include "server/store/receipts.h"

enum { MIB = 1 << 20 };

static const struct change counter = {.name = "n", .body = "{'dtype': 'int64', 'data': 0}"};
static const struct change increment = {.ops = "{'op': 'AssignAdd', 'ref': 'n', 'value': 1}"};

static struct fake_fs *fs;
static struct node node;

static void set_up(void) {
    silence_log();
    fs = fake_fs_create(1);
    assert_ok(node_start(&node, fs, TD_DURABILITY_SYNC, &error));
}

static void tear_down(void) {
    node_kill(&node, fs);
    fake_fs_destroy(fs);
}

static td_status change(struct change what) {
    return make_change(node.store, what, 0, &error);
}

static td_status put_noise(size_t bytes) {
    return change((struct change){.name = "noise", .bytes = bytes});
}

// Kills the node, and gives the digest of what it held.
static uint64_t kill_node(void) {
    const uint64_t digest = digest_of(node.store);
    node_kill(&node, fs);
    return digest;
}

static void assert_recovers(uint64_t digest) {
    assert_ok(node_start(&node, fs, TD_DURABILITY_SYNC, &error));
    ck_assert_uint_eq(digest_of(node.store), digest);
}

static void assert_refused(const char *words) {
    const uint64_t before = fake_fs_digest(fs);
    ck_assert(node_start(&node, fs, TD_DURABILITY_SYNC, &error) != TD_OK);
    ck_assert_msg(strstr(error.message, words), "the message is: %s", error.message);
    ck_assert_uint_eq(fake_fs_digest(fs), before);
}

static void flip(const char *name, size_t offset) {
    struct fake_bytes *bytes = fake_fs_find(fs, name);
    ck_assert_msg(bytes && offset < bytes->size, "%s has no byte %zu", name, offset);
    bytes->data[offset] ^= 4;
}

static void assert_flip_is_refused(const char *name, size_t offset, size_t reported) {
    char words[128];
    snprintf(words, sizeof words, "%s is damaged at offset %zu:", name, reported);
    flip(name, offset);
    assert_refused(words);
    flip(name, offset);
}

// Each change takes one block of the log.
static uint64_t log_three_changes(void) {
    assert_ok(change(counter));
    assert_ok(change(increment));
    assert_ok(change(increment));
    return kill_node();
}

START_TEST(damage_to_any_acknowledged_record_stops_start_up) {
    const uint64_t digest = log_three_changes();
    for (size_t block = 0; block < 3; block++) {
        for (size_t at = 0; at < 48; at++)
            assert_flip_is_refused("log-00000000", block * TD_BLOCK + at, block * TD_BLOCK);
    }
    assert_recovers(digest);
}
END_TEST

START_TEST(later_packets_reveal_damage_after_a_power_cut) {
    const uint64_t digest = log_three_changes();
    flip("SYNCED", 0);
    assert_flip_is_refused("log-00000000", TD_BLOCK + 40, TD_BLOCK);
    assert_recovers(digest);
    // Recovery has closed the segment, which vouches for the last record too.
    kill_node();
    assert_flip_is_refused("log-00000000", 2 * TD_BLOCK + 40, 2 * TD_BLOCK);
}
END_TEST

START_TEST(a_later_segment_reveals_damage) {
    assert_ok(put_noise(8));
    assert_ok(put_noise(10 * MIB));
    const uint64_t digest = kill_node();
    flip("SYNCED", 0);
    assert_flip_is_refused("log-00000000", MIB - 1, TD_BLOCK);
    assert_recovers(digest);
}
END_TEST

START_TEST(a_torn_tail_is_dropped_and_stays_dropped) {
    assert_ok(change(counter));
    const uint64_t digest = digest_of(node.store);
    assert_ok(put_noise(100 << 10));
    kill_node();
    flip("SYNCED", 0);
    flip("log-00000000", 50 << 10);
    assert_recovers(digest);
    kill_node();
    flip("log-00000000", 50 << 10);
    assert_recovers(digest);
}
END_TEST

START_TEST(a_log_that_is_cut_short_or_missing_stops_start_up) {
    log_three_changes();
    flip("SYNCED", 0);
    fake_fs_find(fs, "log-00000000")->size = 2 * TD_BLOCK;
    assert_refused("log-00000000 is damaged at offset 8192: it is cut short");
    fs->calls.remove(&fs->calls, 0, "log-00000000");
    assert_refused("log-00000000 is missing");
}
END_TEST

START_TEST(damage_to_a_snapshot_stops_start_up) {
    static const char part[] = "snapshot-00000001-0000.safetensors";
    assert_ok(put_noise(20 * MIB));
    const uint64_t digest = digest_of(node.store);
    assert_ok(node_stop(&node, &error));
    for (size_t offset = 0; offset <= 20 * MIB; offset += MIB)
        assert_flip_is_refused(part, offset + 9, offset);
    assert_flip_is_refused("snapshot-00000001.state", 32, 0);
    assert_flip_is_refused("snapshot-00000001.state", TD_BLOCK + 40, TD_BLOCK);
    for (size_t offset = 0; offset < fake_fs_find(fs, "MANIFEST")->size; offset++)
        assert_flip_is_refused("MANIFEST", offset, 0);
    assert_flip_is_refused("FORMAT", 3, 0);
    fake_fs_find(fs, part)->size--;
    assert_refused("it is cut short");
    fake_fs_find(fs, part)->size++;
    assert_recovers(digest);
}
END_TEST

START_TEST(a_missing_file_stops_start_up) {
    static const char *const names[] = {"FORMAT", "MANIFEST", "snapshot-00000001.state",
                                        "snapshot-00000001-0000.safetensors"};
    assert_ok(change(counter));
    assert_ok(node_stop(&node, &error));
    fs->calls.remove(&fs->calls, 0, names[_i]);
    assert_refused(names[_i]);
}
END_TEST

START_TEST(a_directory_in_use_or_of_a_newer_format_is_refused) {
    struct node second;
    assert_fails(node_start(&second, fs, TD_DURABILITY_SYNC, &error), TD_CONFLICT, "in use");
    assert_ok(node_stop(&node, &error));
    fake_fs_find(fs, "FORMAT")->data[strlen("tensord format ")] = '2';
    assert_refused("format 2, from a newer tensord");
}
END_TEST

START_TEST(a_full_disk_refuses_changes_until_there_is_space) {
    fs->capacity = 3 * MIB;
    assert_ok(change(counter));
    const uint64_t digest = digest_of(node.store);
    assert_fails(put_noise(4 * MIB), TD_RESOURCE_EXHAUSTED, "the disk is full");
    ck_assert_uint_eq(digest_of(node.store), digest);
    ck_assert(!td_storage_stats(node.storage).failed);
    assert_ok(change(increment));
    fs->capacity = 30 * MIB;
    assert_ok(put_noise(4 * MIB));
    assert_recovers(kill_node());
}
END_TEST

START_TEST(a_full_disk_does_not_stop_recovery) {
    const uint64_t digest = log_three_changes();
    fs->capacity = 0;
    assert_recovers(digest);
    assert_fails(change(increment), TD_RESOURCE_EXHAUSTED, "the disk is full");
    fs->capacity = 30 * MIB;
    assert_ok(change(increment));
    assert_recovers(kill_node());
}
END_TEST

// A change may find the disk full while the snapshot that will free it is being written.
static void put_noise_patiently(size_t bytes) {
    while (put_noise(bytes) != TD_OK) {
        ck_assert_msg(error.status == TD_RESOURCE_EXHAUSTED, "%s", error.message);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

START_TEST(the_log_is_reused_even_on_a_small_disk) {
    fs->capacity = 12 * MIB;
    for (int i = 0; i < 500; i++)
        put_noise_patiently(100 << 10);
    ck_assert_uint_gt(td_storage_stats(node.storage).snapshots, 3);
    assert_recovers(kill_node());
}
END_TEST

START_TEST(a_clean_stop_leaves_only_a_snapshot_and_the_reserve) {
    assert_ok(change(counter));
    assert_ok(td_storage_snapshot(node.storage, &error));
    assert_ok(node_stop(&node, &error));
    const size_t reserve = fake_fs_find(fs, "RESERVE")->size;
    ck_assert_uint_lt(reserve, 3 * MIB / 2);
    ck_assert_uint_lt(fake_fs_used(fs) - reserve, 3 * TD_BLOCK);
    // Nothing has changed since, so nothing more is saved.
    const uint64_t before = fake_fs_digest(fs);
    assert_ok(node_start(&node, fs, TD_DURABILITY_SYNC, &error));
    assert_ok(node_stop(&node, &error));
    ck_assert_uint_eq(fake_fs_digest(fs), before);
    ck_assert_ptr_nonnull(fake_fs_find(fs, "snapshot-00000001.state"));
}
END_TEST

START_TEST(a_directory_opens_on_a_disk_of_another_block_size) {
    static const size_t blocks[] = {16 << 10, TD_BLOCK, TD_LARGEST_BLOCK, 8 << 10, TD_BLOCK};
    assert_ok(change(counter));
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) {
        const uint64_t digest = kill_node();
        fs->block = blocks[i];
        assert_recovers(digest);
        assert_ok(put_noise(MIB + 8 * i));
        assert_ok(td_storage_snapshot(node.storage, &error));
        for (int j = 0; j < 40; j++)
            assert_ok(change(increment));
        ck_assert_uint_eq(td_storage_stats(node.storage).log_bytes % blocks[i], 0);
    }
    assert_recovers(kill_node());
}
END_TEST

static void intercept_with(int (*intercept)(struct fake_fs *, const char *, void *)) {
    pthread_mutex_lock(&fs->lock);
    fs->intercept = intercept;
    pthread_mutex_unlock(&fs->lock);
}

static atomic_int syncs_seen;

static int fail_first_sync(struct fake_fs *failing, const char *call, void *context) {
    (void)failing, (void)context;
    return strcmp(call, "sync") == 0 && syncs_seen++ == 0 ? EIO : 0;
}

START_TEST(a_failed_sync_is_never_tried_again) {
    assert_ok(change(counter));
    intercept_with(fail_first_sync);
    assert_fails(change(increment), TD_UNAVAILABLE, "cannot sync log-00000000");
    assert_fails(change(increment), TD_UNAVAILABLE, "the log has failed");
    assert_fails(td_storage_snapshot(node.storage, &error), TD_UNAVAILABLE, "the log has failed");
    ck_assert_int_eq(syncs_seen, 1);
}
END_TEST

START_TEST(a_refusal_waits_for_the_change_that_it_rests_on) {
    static const struct change refused[] = {
        {.ops = "{'op': 'AssignAdd', 'ref': 'n', 'value': 0.5}"}, // before the locks
        {.ops = "{'op': 'AssignAdd', 'ref': 'n', 'value': [1, 2]}"},
    };
    const uint64_t created = submit_change(node.store, counter, 0, &error).position;
    const struct outcome outcome = submit_change(node.store, refused[_i], 0, &error);
    ck_assert_int_eq(outcome.status, TD_INVALID_ARGUMENT);
    ck_assert_uint_gt(created, 0);
    ck_assert_uint_eq(outcome.position, created);
}
END_TEST

START_TEST(a_shard_mark_that_does_not_fit_is_never_stored) {
    struct td_request request = {0};
    build_request(&request, (struct change){.name = "noise", .bytes = 16}, 0);
    request.calls->shard = (struct td_shard){.index = 1, .count = 2, .rows = 7};
    assert_fails(submit(node.store, &request, &error).status, TD_INVALID_ARGUMENT,
                 "shard 1 of 2 of [7] is [3]");
    ck_assert_uint_eq(td_store_stats(node.store).variables, 0);
}
END_TEST

static atomic_bool is_stalled;

static int stall(struct fake_fs *stalling, const char *call, void *context) {
    (void)stalling, (void)call, (void)context;
    while (is_stalled)
        sched_yield();
    return 0;
}

START_TEST(waiting_records_share_a_sync) {
    assert_ok(change(counter));
    const uint64_t syncs = td_storage_stats(node.storage).syncs;
    struct outcome outcome;
    intercept_with(stall);
    is_stalled = true; // and no one waits for the disk
    for (int i = 0; i < 50; i++) {
        outcome = submit_change(node.store, increment, 0, &error);
        assert_ok(outcome.status);
    }
    ck_assert_int_eq(td_store_await(node.store, outcome.position, false, &error), TD_WOULD_BLOCK);
    is_stalled = false;
    assert_ok(td_store_await(node.store, outcome.position, true, &error));
    ck_assert_uint_le(td_storage_stats(node.storage).syncs, syncs + 2);
    assert_recovers(kill_node());
}
END_TEST

static void assert_survives_in_parts(void) {
    const uint64_t digest = digest_of(node.store);
    assert_ok(td_storage_snapshot(node.storage, &error));
    kill_node();
    ck_assert_ptr_nonnull(fake_fs_find(fs, "snapshot-00000001-0002.safetensors"));
    assert_recovers(digest);
}

static struct td_tensor *filled(int64_t length, int byte) {
    struct td_tensor *tensor;
    assert_ok(td_tensor_create(TD_UINT8, &(struct td_shape){1, {length}}, &tensor, &error));
    memset(tensor->data, byte, tensor->bytes);
    return tensor;
}

static void restore(const char *name, struct td_value value, uint64_t version) {
    assert_ok(td_store_restore(node.store, name, value, version, &error));
    td_value_unref(value);
}

START_TEST(many_variables_are_split_among_parts) {
    for (int i = 0; i < 4000; i++) {
        char name[TD_MAX_NAME_BYTES];
        snprintf(name, sizeof name, "%d\"é%200s", i, "\\");
        restore(name, (struct td_value){filled(i % 3, i)}, (uint64_t)i + 1);
    }
    assert_survives_in_parts();
}
END_TEST

START_TEST(ragged_lists_are_split_among_parts) {
    static const char *const names[] = {"a", "b", "c"};
    for (int i = 0; i < 3; i++) {
        struct td_list *list;
        assert_ok(td_list_create(TD_UINT8, &(struct td_shape){TD_UNKNOWN}, 60000, &list, &error));
        for (int j = 0; j < list->length; j++)
            td_list_exchange(list, j, j % 7 ? filled(j % 3, j) : NULL);
        restore(names[i], (struct td_value){.list = list}, 7);
    }
    assert_survives_in_parts();
}
END_TEST

static void *add_up(void *context) {
    td_error problem;
    for (int i = 0; i < 300; i++) {
        if (make_change(node.store, increment, 0, &problem) != TD_OK)
            return context;
    }
    return NULL;
}

START_TEST(snapshots_among_writers_lose_and_double_nothing) {
    pthread_t writers[4];
    assert_ok(change(counter));
    for (int i = 0; i < 4; i++)
        pthread_create(&writers[i], NULL, add_up, &node);
    for (int i = 0; i < 5; i++)
        assert_ok(td_storage_snapshot(node.storage, &error));
    for (int i = 0; i < 4; i++) {
        void *failed;
        pthread_join(writers[i], &failed);
        ck_assert_ptr_null(failed);
    }
    assert_recovers(kill_node());
}
END_TEST

// The clock may have been set back, or a sweep been set off by a request that was not logged.
START_TEST(replay_applies_a_record_whose_key_looks_used) {
    assert_ok(change(counter));
    for (int i = 0; i < 2; i++) {
        struct td_request request = {0};
        struct td_claim claim = {0};
        build_request(&request, increment, 1);
        const struct td_idempotency later = {"other", .time = request.idempotency.time + 9999};
        const struct outcome outcome = submit(node.store, &request, &error);
        ck_assert(outcome.status == TD_OK && !outcome.replayed);
        assert_ok(td_store_await(node.store, outcome.position, true, &error));
        assert_ok(td_receipts_open(td_store_receipts(node.store), later.key, &claim, &error));
        assert_ok(td_receipts_claim(td_store_receipts(node.store), &later, &claim, &error));
        td_receipts_close(td_store_receipts(node.store), &claim);
    }
    assert_recovers(kill_node());
}
END_TEST

static atomic_size_t peak;

static int note_peak(struct fake_fs *watched, const char *call, void *context) {
    (void)watched, (void)call, (void)context;
    peak = td_memory_used() > peak ? td_memory_used() : peak;
    return 0;
}

START_TEST(a_large_record_is_never_copied_whole) {
    intercept_with(note_peak);
    assert_ok(put_noise(48 * MIB));
    assert_recovers(kill_node());
    ck_assert_uint_lt(peak, 60 * MIB);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, damage_to_any_acknowledged_record_stops_start_up);
    tcase_add_test(tests, later_packets_reveal_damage_after_a_power_cut);
    tcase_add_test(tests, a_later_segment_reveals_damage);
    tcase_add_test(tests, a_torn_tail_is_dropped_and_stays_dropped);
    tcase_add_test(tests, a_log_that_is_cut_short_or_missing_stops_start_up);
    tcase_add_test(tests, damage_to_a_snapshot_stops_start_up);
    tcase_add_loop_test(tests, a_missing_file_stops_start_up, 0, 4);
    tcase_add_test(tests, a_directory_in_use_or_of_a_newer_format_is_refused);
    tcase_add_test(tests, a_full_disk_refuses_changes_until_there_is_space);
    tcase_add_test(tests, a_full_disk_does_not_stop_recovery);
    tcase_add_test(tests, the_log_is_reused_even_on_a_small_disk);
    tcase_add_test(tests, a_clean_stop_leaves_only_a_snapshot_and_the_reserve);
    tcase_add_test(tests, a_directory_opens_on_a_disk_of_another_block_size);
    tcase_add_test(tests, a_failed_sync_is_never_tried_again);
    tcase_add_loop_test(tests, a_refusal_waits_for_the_change_that_it_rests_on, 0, 2);
    tcase_add_test(tests, a_shard_mark_that_does_not_fit_is_never_stored);
    tcase_add_test(tests, waiting_records_share_a_sync);
    tcase_add_test(tests, many_variables_are_split_among_parts);
    tcase_add_test(tests, ragged_lists_are_split_among_parts);
    tcase_add_test(tests, snapshots_among_writers_lose_and_double_nothing);
    tcase_add_test(tests, replay_applies_a_record_whose_key_looks_used);
    tcase_add_test(tests, a_large_record_is_never_copied_whole);
}
