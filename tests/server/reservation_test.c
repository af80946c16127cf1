#include "server/memory/reservation.h"

#include "core/memory.h"
#include "server/memory/quota.h"
#include "support/suite.h"

static const size_t mib = 1 << 20;

struct request {
    struct td_waiter waiter;
    struct td_reservation reservation;
    bool is_woken;
};

static void note_wake(struct td_waiter *waiter) {
    ((struct request *)waiter)->is_woken = true;
}

// Returns whether it can go on at once.
static bool ask(struct request *request, size_t bytes) {
    *request = (struct request){{note_wake}};
    return td_reservation_add(&request->reservation, bytes) ||
           !td_reservation_wait(&request->reservation, bytes, &request->waiter) ||
           request->is_woken;
}

static void finish(struct request *request) {
    td_reservation_set(&request->reservation, 0);
}

static void set_up(void) {
    td_memory_set_limit(1024 * mib);
    td_quota_add(TD_QUOTA_DATA, 1024 * mib - TD_DISK_BUFFER_BYTES - 100 * mib);
    ck_assert_uint_eq(td_working_memory(), 100 * mib);
}

START_TEST(requests_take_turns_in_the_order_they_came) {
    struct request first, second, third, small;
    ck_assert(ask(&first, 50 * mib));
    ck_assert(!ask(&second, 50 * mib));
    ck_assert(!ask(&third, mib));
    ck_assert(ask(&small, 1000));
    finish(&first);
    ck_assert(second.is_woken && third.is_woken);
    finish(&second);
    finish(&third);
    ck_assert_uint_eq(td_quota_used(TD_QUOTA_REQUESTS), 0);
}
END_TEST

START_TEST(a_request_that_can_never_fit_does_not_wait) {
    struct request first, huge;
    ck_assert(ask(&first, 50 * mib));
    ck_assert(ask(&huge, 101 * mib));
    ck_assert(!td_reservation_wait(&huge.reservation, 101 * mib, &huge.waiter));
    ck_assert_uint_eq(td_quota_used(TD_QUOTA_REQUESTS), 50 * mib);
}
END_TEST

START_TEST(requests_that_all_need_more_do_not_wait_for_each_other) {
    struct request first, second;
    ck_assert(ask(&first, 28 * mib) && ask(&second, 28 * mib));
    for (struct request *request = &first; request; request = request == &first ? &second : NULL) {
        ck_assert(!td_reservation_add(&request->reservation, 50 * mib));
        ck_assert(td_reservation_wait(&request->reservation, 50 * mib, &request->waiter));
    }
    ck_assert(first.is_woken && first.reservation.must_give_up && !second.is_woken);
    finish(&first);
    ck_assert(second.is_woken && !second.reservation.must_give_up);
}
END_TEST

static void drop_results(void *context) {
    (void)context;
    td_quota_subtract(TD_QUOTA_RESULTS, td_quota_used(TD_QUOTA_RESULTS));
}

START_TEST(a_request_gets_the_room_of_results_and_waits_for_a_snapshot) {
    struct request request;
    td_reservations_set_reclaimer(drop_results, NULL);
    td_quota_add(TD_QUOTA_RESULTS, 25 * mib);
    td_quota_add(TD_QUOTA_PAST_STATES, 40 * mib);
    ck_assert(!ask(&request, 95 * mib));
    ck_assert_uint_eq(td_quota_used(TD_QUOTA_RESULTS), 0);
    td_quota_subtract(TD_QUOTA_PAST_STATES, 40 * mib);
    td_reservations_poll();
    ck_assert(request.is_woken && !request.reservation.must_give_up);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, requests_take_turns_in_the_order_they_came);
    tcase_add_test(tests, a_request_that_can_never_fit_does_not_wait);
    tcase_add_test(tests, requests_that_all_need_more_do_not_wait_for_each_other);
    tcase_add_test(tests, a_request_gets_the_room_of_results_and_waits_for_a_snapshot);
}
