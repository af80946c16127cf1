#include <pthread.h>
#include <stdio.h>

#include "core/memory.h"
#include "core/ops/table.h"
#include "server/store/receipts.h"
#include "support/gather.h"

enum { HOUR = TD_RECEIPT_SECONDS };

static struct td_receipts *receipts;

static void set_up(void) {
    receipts = td_receipts_create();
}

static void tear_down(void) {
    td_receipts_destroy(receipts);
}

enum verdict { APPLIED, REPEAT, REFUSED };

// Takes a request without calls through the steps that the executor would.
static enum verdict use(struct td_idempotency idempotency) {
    const struct td_request request = {.idempotency = idempotency};
    struct td_claim claim = {0};
    td_error problem;
    if (td_receipts_claim(receipts, &idempotency, true, &claim, &problem) != TD_OK) {
        error = problem;
        return REFUSED;
    }
    const bool is_repeat = claim.is_repeat;
    if (!is_repeat &&
        td_receipts_draft(&claim, &request, &(struct td_results){0}, &problem) == TD_OK)
        td_receipts_commit(receipts, &claim, 1);
    td_receipts_release(receipts, &claim);
    return is_repeat ? REPEAT : APPLIED;
}

#define USE(...) use((struct td_idempotency){__VA_ARGS__})

#define assert_use_fails(expected_status, words, ...)                                              \
    do {                                                                                           \
        ck_assert_int_eq(USE(__VA_ARGS__), REFUSED);                                               \
        assert_fails(error.status, expected_status, words);                                        \
    } while (0)

START_TEST(a_key_is_remembered_for_an_hour) {
    ck_assert_int_eq(USE("k", .time = 100), APPLIED);
    ck_assert_int_eq(USE("k", .time = 100 + HOUR), REPEAT);
    assert_use_fails(TD_CONFLICT, "another request", "k", .fingerprint = {1}, .time = 100 + HOUR);
    assert_use_fails(TD_CONFLICT, "without an Idempotency-Sequence", "k", true, .time = 100);
    ck_assert_int_eq(USE("k", .fingerprint = {1}, .time = 101 + HOUR), APPLIED);
}
END_TEST

START_TEST(a_rising_sequence_costs_one_entry) {
    ck_assert_int_eq(USE("k", true, 0), APPLIED);
    const uint64_t bytes = td_receipts_stats(receipts).bytes;
    for (uint64_t sequence = 2; sequence <= 100; sequence += 2)
        ck_assert_int_eq(USE("k", true, sequence), APPLIED);
    ck_assert_int_eq(USE("k", true, 100), REPEAT);
    assert_use_fails(TD_CONFLICT, "99 is lower than 100", "k", true, 99);
    assert_use_fails(TD_CONFLICT, "another request", "k", true, 100, {1});
    ck_assert_uint_eq(td_receipts_stats(receipts).bytes, bytes);
}
END_TEST

START_TEST(a_refusal_is_not_remembered) {
    const struct td_request request = {.idempotency = {"k"}};
    struct td_claim claim = {0}, second = {0};
    assert_ok(td_receipts_claim(receipts, &request.idempotency, false, &claim, &error));
    ck_assert_int_eq(td_receipts_claim(receipts, &request.idempotency, false, &second, &error),
                     TD_WOULD_BLOCK);
    assert_ok(td_receipts_draft(&claim, &request, &(struct td_results){0}, &error));
    td_receipts_release(receipts, &claim);
    ck_assert_uint_eq(td_receipts_stats(receipts).bytes, 0);
    ck_assert_int_eq(USE("k"), APPLIED);
}
END_TEST

static const char *key_of(int number) {
    static _Thread_local char key[16];
    snprintf(key, sizeof key, "key %06d", number);
    return key;
}

START_TEST(when_full_it_refuses_new_keys_and_forgets_none) {
    td_memory_set_limit(8 << 20);
    ck_assert_int_eq(USE("stream", true, 1), APPLIED);
    int count = 0;
    while (USE(key_of(count)) == APPLIED)
        count++;
    assert_fails(error.status, TD_RESOURCE_EXHAUSTED, "Idempotency-Sequence");
    ck_assert_int_gt(count, 2000);
    ck_assert_uint_lt(td_memory_used(), (1 << 20) + (64 << 10));
    for (int i = 0; i < count; i++)
        ck_assert_int_eq(USE(key_of(i), .time = HOUR), REPEAT);
    ck_assert_int_eq(USE("stream", true, 2), APPLIED);
    for (int i = 0; i < count; i++)
        ck_assert_int_eq(USE(key_of(count + i), .time = HOUR + 1), APPLIED);
}
END_TEST

static void *race(void *applied) {
    for (int i = 0; i < 2000; i++)
        *(atomic_int *)applied += USE(key_of(i)) == APPLIED;
    return NULL;
}

START_TEST(concurrent_repeats_are_applied_once) {
    pthread_t threads[4];
    atomic_int applied = 0;
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, race, &applied);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(applied, 2000);
}
END_TEST

// Replaces the receipts with what a snapshot of the pinned ones gives back.
static void reload(int64_t now) {
    struct gathered saved = {{gather}};
    assert_ok(td_receipts_save(receipts, now, &saved.sink, &error));
    td_receipts_unpin(receipts);
    tear_down();
    set_up();
    struct trickle trickle = trickle_of(saved.bytes.data, saved.bytes.length);
    td_receipts_set_replaying(receipts, true);
    assert_ok(td_receipts_load(receipts, &trickle.unpacker));
    td_receipts_set_replaying(receipts, false);
    td_buffer_fini(&saved.bytes);
}

START_TEST(a_snapshot_has_the_receipts_of_its_moment) {
    ck_assert_int_eq(USE("old", .time = 0), APPLIED);
    ck_assert_int_eq(USE("stream", true, 1, .time = HOUR), APPLIED);
    td_receipts_pin(receipts);
    ck_assert_int_eq(USE("stream", true, 2, .time = HOUR + 1), APPLIED);
    ck_assert_int_eq(USE("stream", true, 3, .time = HOUR + 1), APPLIED);
    ck_assert_int_eq(USE("new", .time = HOUR + 1), APPLIED);
    reload(HOUR + 1);
    ck_assert_uint_eq(td_receipts_stats(receipts).keys, 1);
    ck_assert_int_eq(USE("stream", true, 1, .time = HOUR + 1), REPEAT);
}
END_TEST

// The last call pops the stored list "l". Any before it only read.
static void make_pop(struct td_request *request, struct td_results *results, size_t count) {
    *request = (struct td_request){.idempotency = {"k"}};
    *results = (struct td_results){.count = count};
    assert_ok(td_request_add_calls(request, count, &error));
    results->calls = td_arena_alloc(&results->arena, count, sizeof *results->calls);
    for (size_t i = 0; i < count; i++) {
        const char *op = i + 1 < count ? "TensorListLength" : "TensorListPopBack";
        assert_ok(td_call_init(&request->calls[i], td_op_find(op), &request->arena, &error));
        request->calls[i].operands[0].name = "l";
    }
}

START_TEST(a_receipt_from_the_log_lines_up_with_the_whole_batch) {
    struct td_request request;
    struct td_results results;
    struct td_claim claim = {0};
    make_pop(&request, &results, 1);
    struct td_output *outputs = results.calls[0].outputs;
    outputs[0] = (struct td_output){"l", 9, {TD_INT8, true, {TD_UNKNOWN}, .length = 4}};
    assert_ok(td_tensor_create(TD_INT8, &(struct td_shape){0}, &outputs[1].value.tensor, &error));
    *(int8_t *)outputs[1].value.tensor->data = 42;
    assert_ok(td_receipts_claim(receipts, &request.idempotency, true, &claim, &error));
    assert_ok(td_receipts_draft(&claim, &request, &results, &error));
    td_receipts_commit(receipts, &claim, 7);
    td_receipts_release(receipts, &claim);
    td_results_fini(&results);
    td_request_fini(&request);
    if (_i == 1) {
        td_receipts_pin(receipts);
        reload(0);
    }

    make_pop(&request, &results, 3);
    assert_ok(td_receipts_claim(receipts, &request.idempotency, true, &claim, &error));
    assert_ok(td_receipts_recall(&claim, &request, &results, &error));
    td_receipts_release(receipts, &claim);
    outputs = results.calls[2].outputs;
    ck_assert_uint_eq(results.position, _i == 1 ? 0 : 7);
    ck_assert_ptr_null(results.calls[0].outputs[0].name);
    ck_assert_str_eq(outputs[0].name, "l");
    ck_assert(outputs[0].version == 9 && outputs[0].summary.length == 4);
    ck_assert_int_eq(*(int8_t *)outputs[1].value.tensor->data, 42);
    td_results_fini(&results);
    td_request_fini(&request);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_key_is_remembered_for_an_hour);
    tcase_add_test(tests, a_rising_sequence_costs_one_entry);
    tcase_add_test(tests, a_refusal_is_not_remembered);
    tcase_add_test(tests, when_full_it_refuses_new_keys_and_forgets_none);
    tcase_add_test(tests, concurrent_repeats_are_applied_once);
    tcase_add_test(tests, a_snapshot_has_the_receipts_of_its_moment);
    tcase_add_loop_test(tests, a_receipt_from_the_log_lines_up_with_the_whole_batch, 0, 2);
}
