#include "server/store/locks.h"

#include "support/suite.h"

enum { LOCKS = 5, REQUESTS = 40 };

struct user {
    struct td_waiter waiter;
    struct td_lock_request request;
    struct td_lock_entry entries[LOCKS];
    uint64_t arrival; // 0 while it asks for nothing
    bool has_locks;
};

static struct td_lock_manager manager = {PTHREAD_MUTEX_INITIALIZER};
static struct td_lock locks[LOCKS];
static struct user users[REQUESTS];

static void note_wake(struct td_waiter *waiter) {
    struct user *user = (struct user *)waiter;
    ck_assert(!user->has_locks);
    user->has_locks = true;
}

static void ask(struct user *user, uint64_t arrival, uint64_t *seed) {
    *user = (struct user){{note_wake}, {user->entries, 0, &user->waiter}, .arrival = arrival};
    for (size_t i = 0, first = next_random(seed); i < LOCKS; i++) {
        if (next_random(seed) % 3 == 0)
            user->entries[user->request.count++] = (struct td_lock_entry){
                &locks[(first % LOCKS + i) % LOCKS], next_random(seed) % 3 == 0};
    }
    user->has_locks = td_locks_acquire(&manager, &user->request);
}

static bool conflict(const struct user *a, const struct user *b) {
    for (const struct td_lock_entry *x = a->entries; x < a->entries + a->request.count; x++) {
        for (const struct td_lock_entry *y = b->entries; y < b->entries + b->request.count; y++) {
            if (x->lock == y->lock && (x->writes || y->writes))
                return true;
        }
    }
    return false;
}

static bool has_turn(const struct user *user) {
    for (const struct user *other = users; other < users + REQUESTS; other++) {
        if (other->arrival && other->arrival < user->arrival && conflict(user, other))
            return false;
    }
    return true;
}

// This one rule gives exclusion, fairness and freedom from deadlock.
START_TEST(a_request_waits_for_just_the_earlier_ones_that_it_conflicts_with) {
    uint64_t seed = (uint64_t)_i;
    for (uint64_t step = 1; step < 20000; step++) {
        struct user *user = &users[next_random(&seed) % REQUESTS];
        if (!user->arrival) {
            ask(user, step, &seed);
        } else if (user->has_locks) {
            user->arrival = 0;
            td_locks_release(&manager, &user->request);
        }
        for (user = users; user < users + REQUESTS; user++) {
            if (user->arrival && user->has_locks != has_turn(user))
                ck_abort_msg("wrong at step %d", (int)step);
        }
    }
    ck_assert_uint_gt(manager.waits, 100);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_request_waits_for_just_the_earlier_ones_that_it_conflicts_with, 0,
                        5);
}
