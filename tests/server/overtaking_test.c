// Results that are ready before the arithmetic is done.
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

static td_status begin(const char *ops, struct td_transaction **unfinished) {
    forget_request();
    build_request(&request, (struct change){ops}, 0);
    return td_store_begin(store, &request, (struct td_terms){TD_UNLIMITED}, &results, unfinished,
                          &error);
}

static int32_t read_last(void) {
    struct td_transaction *unfinished;
    assert_ok(begin(READ_LAST, &unfinished));
    return *(const int32_t *)results.calls->outputs->value.tensor->data;
}

static void *try_to_read(void *status) {
    struct td_request read = {0};
    struct td_results rows = {0};
    build_request(&read, (struct change){READ_LAST}, 0);
    *(td_status *)status =
        td_store_execute(store, &read, (struct td_terms){{1 << 20}}, &rows, &(td_error){0});
    td_results_fini(&rows);
    td_request_fini(&read);
    return NULL;
}

START_TEST(nobody_reads_between_the_results_and_the_arithmetic) {
    struct td_transaction *unfinished;
    assert_ok(begin(ADD_TO_ALL, &unfinished));
    ck_assert_ptr_nonnull(unfinished);
    ck_assert_uint_eq(results.calls->outputs->version, 2);

    pthread_t reader;
    td_status status;
    ck_assert_int_eq(pthread_create(&reader, NULL, try_to_read, &status), 0);
    pthread_join(reader, NULL);
    ck_assert_int_eq(status, TD_WOULD_BLOCK);
    td_store_finish(unfinished);
    ck_assert_int_eq(read_last(), 3);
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

START_TEST(a_nearly_full_server_frees_a_request_before_it_answers) {
    struct td_transaction *unfinished;
    td_memory_set_limit(4 << 20);
    assert_ok(begin(ADD_TO_ALL, &unfinished));
    ck_assert_ptr_null(unfinished);
    ck_assert_int_eq(read_last(), 3);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, nobody_reads_between_the_results_and_the_arithmetic);
    tcase_add_test(tests, results_that_need_the_arithmetic_wait_for_it);
    tcase_add_test(tests, a_refusal_leaves_nothing_to_finish);
    tcase_add_test(tests, a_nearly_full_server_frees_a_request_before_it_answers);
}
