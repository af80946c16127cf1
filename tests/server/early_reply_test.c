// Results that are ready before the arithmetic is done.
#include <uv.h>

#include "core/memory.h"
#include "node.h"

#define ADD_TO_ALL "{'op': 'ScatterAdd', 'ref': 'w', 'indices': [0, 1], 'updates': 3}"
#define READ_LAST "{'op': 'GatherNd', 'params': 'w', 'indices': [1, 299999]}"

static struct td_store *store;
static struct td_request request;
static struct td_results results;

static void set_up(void) {
    static const struct change table = {
        .name = "w",
        .body = "{'dtype': 'int32', 'shape': [2, 300000], 'initializer': {'type': 'zeros'}}",
    };
    store = td_store_create();
    assert_ok(make_change(store, table, 0, &error));
}

static void forget_request(void) {
    td_results_fini(&results);
    td_request_fini(&request);
}

static void tear_down(void) {
    forget_request();
    td_store_destroy(store);
    ck_assert_uint_eq(td_memory_used(), 0);
}

// `*unfinished` is set if the reply can leave before the arithmetic.
static td_status begin(const char *ops, struct td_transaction **unfinished) {
    struct td_transaction *transaction;
    forget_request();
    build_request(&request, (struct change){ops}, 0);
    assert_ok(td_store_plan(store, &request, (struct td_terms){TD_UNLIMITED}, &results,
                            &transaction, &error));
    ck_assert(td_transaction_lock(transaction, NULL));
    const td_status status = td_transaction_commit(transaction, true);
    *unfinished = td_transaction_can_reply_early(transaction) ? transaction : NULL;
    if (!*unfinished)
        td_transaction_finish(transaction);
    return status;
}

static int32_t read_last(void) {
    struct td_transaction *unfinished;
    assert_ok(begin(READ_LAST, &unfinished));
    return *(const int32_t *)results.calls->outputs->value.tensor->data;
}

static bool is_woken;

static void note_wake(struct td_waiter *waiter) {
    (void)waiter;
    is_woken = true;
}

START_TEST(nobody_reads_between_the_results_and_the_arithmetic) {
    struct td_transaction *unfinished, *reader;
    assert_ok(begin(ADD_TO_ALL, &unfinished));
    ck_assert_ptr_nonnull(unfinished);
    ck_assert_uint_eq(results.calls->outputs->version, 2);

    struct td_request read = {0};
    struct td_results rows = {0};
    struct td_waiter waiter = {note_wake};
    build_request(&read, (struct change){READ_LAST}, 0);
    assert_ok(td_store_plan(store, &read, (struct td_terms){TD_UNLIMITED}, &rows, &reader, &error));
    ck_assert(!td_transaction_lock(reader, &waiter) && !is_woken);
    td_transaction_finish(unfinished);
    ck_assert(is_woken);
    assert_ok(td_transaction_commit(reader, true));
    td_transaction_finish(reader);
    ck_assert_int_eq(*(const int32_t *)rows.calls->outputs->value.tensor->data, 3);
    td_results_fini(&rows);
    td_request_fini(&read);
}
END_TEST

static void *take_digest(void *digest) {
    *(uint64_t *)digest = digest_of(store);
    return NULL;
}

START_TEST(an_export_waits_for_arithmetic_that_it_must_show) {
    struct td_transaction *unfinished;
    pthread_t exporter;
    uint64_t digest;
    assert_ok(begin(ADD_TO_ALL, &unfinished));
    ck_assert_int_eq(pthread_create(&exporter, NULL, take_digest, &digest), 0);
    uv_sleep(20);
    // Meanwhile writes to other variables get their answer.
    const struct change other = {"{'op': 'AssignAdd', 'ref': 'none', 'value': 1}"};
    assert_fails(make_change(store, other, 0, &error), TD_NOT_FOUND, "none");
    td_transaction_finish(unfinished);
    pthread_join(exporter, NULL);
    ck_assert_uint_eq(digest, digest_of(store));
}
END_TEST

START_TEST(results_that_need_the_arithmetic_wait_for_it) {
    struct td_transaction *unfinished;
    assert_ok(begin(ADD_TO_ALL ", " READ_LAST, &unfinished));
    ck_assert_ptr_null(unfinished);
    ck_assert_int_eq(*(const int32_t *)results.calls[1].outputs->value.tensor->data, 3);
}
END_TEST

START_TEST(a_refusal_leaves_nothing_to_finish) {
    struct td_transaction *unfinished;
    assert_fails(begin(ADD_TO_ALL ", {'op': 'Gather', 'params': 'w', 'indices': 2}", &unfinished),
                 TD_INVALID_ARGUMENT, "ops[1]");
    ck_assert_ptr_null(unfinished);
    ck_assert_int_eq(read_last(), 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, nobody_reads_between_the_results_and_the_arithmetic);
    tcase_add_test(tests, results_that_need_the_arithmetic_wait_for_it);
    tcase_add_test(tests, a_refusal_leaves_nothing_to_finish);
    tcase_add_test(tests, an_export_waits_for_arithmetic_that_it_must_show);
}
