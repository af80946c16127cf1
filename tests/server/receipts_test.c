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

// Takes a request through the steps that the executor would.
static enum verdict submit(const struct td_request *request, const struct td_results *results) {
    struct td_claim claim = {0};
    assert_ok(td_receipts_open(receipts, request->idempotency.key, &claim, &error));
    enum verdict verdict = REFUSED;
    if (td_receipts_claim(receipts, &request->idempotency, &claim, &error) == TD_OK)
        verdict = claim.is_repeat ? REPEAT : APPLIED;
    if (verdict == APPLIED) {
        assert_ok(td_receipts_draft(&claim, request, results, &error));
        td_receipts_commit(receipts, &claim, 7);
    }
    td_receipts_close(receipts, &claim);
    return verdict;
}

static enum verdict use(struct td_idempotency idempotency) {
    return submit(&(struct td_request){.idempotency = idempotency}, &(struct td_results){0});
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
    struct td_claim claim = {0};
    assert_ok(td_receipts_open(receipts, "k", &claim, &error));
    assert_ok(td_receipts_claim(receipts, &request.idempotency, &claim, &error));
    assert_ok(td_receipts_draft(&claim, &request, &(struct td_results){0}, &error));
    td_receipts_close(receipts, &claim);
    ck_assert_uint_eq(td_receipts_stats(receipts).bytes, 0);
    ck_assert_int_eq(USE("k"), APPLIED);
}
END_TEST

static const char *key_of(int number) {
    static char key[16];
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

START_TEST(a_refused_retry_learns_of_the_other_tries) {
    const struct td_idempotency first = {"k", true, 1}, other = {"k", true, 1, {1}};
    const struct td_idempotency next = {"k", true, 2};
    struct td_claim retry = {0}, earlier = {0};
    assert_ok(td_receipts_open(receipts, "k", &retry, &error));
    ck_assert_int_eq(td_receipts_look_up(receipts, &retry, &first, true), TD_KEY_UNUSED);
    assert_ok(td_receipts_open(receipts, "k", &earlier, &error));
    ck_assert_int_eq(td_receipts_look_up(receipts, &retry, &first, true), TD_KEY_IN_FLIGHT);
    td_receipts_close(receipts, &earlier);
    ck_assert_int_eq(use(first), APPLIED);
    ck_assert_int_eq(td_receipts_look_up(receipts, &retry, &first, true), TD_KEY_APPLIED);
    ck_assert_int_eq(td_receipts_look_up(receipts, &retry, &other, false), TD_KEY_APPLIED);
    ck_assert_int_eq(td_receipts_look_up(receipts, &retry, &other, true), TD_KEY_UNUSED);
    ck_assert_int_eq(td_receipts_look_up(receipts, &retry, &next, false), TD_KEY_UNUSED);
    td_receipts_close(receipts, &retry);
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

// Pops an element of `bytes`, the first of which is 42.
static enum verdict pop(const char *key, int64_t bytes) {
    struct td_request request;
    struct td_results results;
    make_pop(&request, &results, 1);
    request.idempotency.key = key;
    struct td_output *outputs = results.calls[0].outputs;
    outputs[0] = (struct td_output){"l", 9, {TD_INT8, true, {TD_UNKNOWN}, .length = 4}};
    struct td_tensor **element = &outputs[1].value.tensor;
    assert_ok(td_tensor_create(TD_INT8, &(struct td_shape){1, {bytes}}, element, &error));
    memset((*element)->data, 42, (size_t)bytes);
    const enum verdict verdict = submit(&request, &results);
    td_results_fini(&results);
    td_request_fini(&request);
    return verdict;
}

static td_status recall(const char *key, struct td_request *request, struct td_results *results) {
    struct td_claim claim = {0};
    request->idempotency.key = key;
    assert_ok(td_receipts_open(receipts, key, &claim, &error));
    assert_ok(td_receipts_claim(receipts, &request->idempotency, &claim, &error));
    ck_assert(claim.is_repeat);
    const td_status status = td_receipts_recall(receipts, &claim, request, results, &error);
    td_receipts_close(receipts, &claim);
    return status;
}

START_TEST(a_receipt_from_the_log_lines_up_with_the_whole_batch) {
    struct td_request request;
    struct td_results results;
    ck_assert_int_eq(pop("k", 1), APPLIED);
    if (_i == 1) {
        td_receipts_pin(receipts);
        reload(0);
    }

    make_pop(&request, &results, 3);
    assert_ok(recall("k", &request, &results));
    const struct td_output *outputs = results.calls[2].outputs;
    ck_assert_uint_eq(results.position, _i == 1 ? 0 : 7);
    ck_assert_ptr_null(results.calls[0].outputs[0].name);
    ck_assert_str_eq(outputs[0].name, "l");
    ck_assert(outputs[0].version == 9 && outputs[0].summary.length == 4);
    ck_assert_int_eq(*(int8_t *)outputs[1].value.tensor->data, 42);
    td_results_fini(&results);
    td_request_fini(&request);
}
END_TEST

START_TEST(large_results_are_given_up_oldest_first_and_their_keys_stay) {
    enum { POPS = 200 };
    td_memory_set_limit(32 << 20);
    for (int i = 0; i < POPS; i++)
        ck_assert_int_eq(pop(key_of(i), 1 << 20), APPLIED);
    ck_assert_uint_lt(td_memory_used(), 8 << 20);
    if (_i == 1) {
        td_receipts_pin(receipts);
        reload(0);
    }
    for (int i = 0; i < POPS; i += POPS - 1) {
        struct td_request request;
        struct td_results results;
        make_pop(&request, &results, 1);
        ck_assert_int_eq(recall(key_of(i), &request, &results), i ? TD_OK : TD_RESULTS_LOST);
        td_results_fini(&results);
        td_request_fini(&request);
    }
    ck_assert_int_eq(USE("new"), APPLIED);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_key_is_remembered_for_an_hour);
    tcase_add_test(tests, a_rising_sequence_costs_one_entry);
    tcase_add_test(tests, a_refusal_is_not_remembered);
    tcase_add_test(tests, when_full_it_refuses_new_keys_and_forgets_none);
    tcase_add_test(tests, a_refused_retry_learns_of_the_other_tries);
    tcase_add_loop_test(tests, large_results_are_given_up_oldest_first_and_their_keys_stay, 0, 2);
    tcase_add_test(tests, a_snapshot_has_the_receipts_of_its_moment);
    tcase_add_loop_test(tests, a_receipt_from_the_log_lines_up_with_the_whole_batch, 0, 2);
}
