#include "server/memory/reservation.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <utlist.h>
#include <uv.h>

#include "core/memory.h"
#include "server/memory/quota.h"

// A request that needs less reserves nothing. The quota keeps a margin for those.
enum { SMALL_BYTES = 64 << 10 };

// A queue that does not move is waiting for slow clients. First those that are silent get cut off,
// and then the waiters give up.
static const uint64_t stuck_nanoseconds = 2000000000, timeout_nanoseconds = 5000000000;

static struct {
    pthread_mutex_t mutex;
    struct td_reservation *first;
    size_t held;       // by those in the queue, who will free nothing before they are woken
    uint64_t moved_at; // when a waiter last found room, or the first one came
} queue = {PTHREAD_MUTEX_INITIALIZER};

static atomic_size_t waiters;
static void (*reclaimer)(void *context);
static void *reclaimer_context;

void td_reservations_set_reclaimer(void (*function)(void *context), void *context) {
    reclaimer = function;
    reclaimer_context = context;
}

static bool try_to_hold(struct td_reservation *reservation, size_t bytes) {
    if (bytes > reservation->held) {
        if (!td_quota_try_add(TD_QUOTA_REQUESTS, bytes - reservation->held))
            return false;
        reservation->held = bytes;
    }
    return true;
}

// A request that holds nothing yet leaves as much again, for the replies of those that do.
static bool try_to_admit(struct td_reservation *reservation, size_t bytes) {
    const bool must_leave_room = reservation->held == 0 && td_quota_used(TD_QUOTA_REQUESTS) > 0;
    if (must_leave_room && td_quota_room(TD_QUOTA_REQUESTS) / 2 < (ptrdiff_t)bytes)
        return false;
    return try_to_hold(reservation, bytes);
}

static void hold(struct td_reservation *reservation, size_t bytes) {
    td_quota_add(TD_QUOTA_REQUESTS, bytes - reservation->held);
    reservation->held = bytes;
}

bool td_reservation_add(struct td_reservation *reservation, size_t bytes) {
    reservation->needed += MIN(bytes, SIZE_MAX - reservation->needed);
    const size_t needed = reservation->needed;
    if (needed < SMALL_BYTES || needed <= reservation->held)
        return true;
    if (reservation->is_last_try || needed > td_working_memory())
        return true;
    return (waiters == 0 || reservation->held > 0) && try_to_admit(reservation, needed);
}

// Whether the first waiter's wait is over. `must_reclaim` is set if that depends on what the
// reclaimer frees.
static bool end_wait(struct td_reservation *first, bool has_reclaimed, bool *must_reclaim) {
    if (try_to_admit(first, first->wanted))
        return true;
    const size_t held_by_all = td_quota_used(TD_QUOTA_REQUESTS);
    const bool may_be_freed = held_by_all > queue.held;
    const uint64_t waited = uv_hrtime() - queue.moved_at;
    if (may_be_freed && waited < stuck_nanoseconds)
        return false;
    if (try_to_hold(first, first->wanted))
        return true;
    *must_reclaim = !has_reclaimed;
    // Past states that outlast the reclaimer are a snapshot's, which frees them as it goes on.
    if (*must_reclaim || td_quota_used(TD_QUOTA_PAST_STATES) > 0 ||
        (may_be_freed && waited < timeout_nanoseconds))
        return false;
    first->is_last_try = held_by_all == first->held;
    first->must_give_up = !first->is_last_try;
    if (first->is_last_try)
        hold(first, first->wanted);
    return true;
}

static struct td_reservation *take_first(bool has_reclaimed, bool *must_reclaim) {
    struct td_reservation *first = queue.first;
    const size_t held = first ? first->held : 0;
    if (!first || !end_wait(first, has_reclaimed, must_reclaim))
        return NULL;
    DL_DELETE(queue.first, first);
    queue.held -= held;
    if (!first->must_give_up)
        queue.moved_at = uv_hrtime();
    waiters--;
    return first;
}

static void reclaim(void) {
    if (reclaimer)
        reclaimer(reclaimer_context);
    td_memory_reduce_fragmentation();
}

bool td_reservations_are_stuck(void) {
    pthread_mutex_lock(&queue.mutex);
    const bool is_stuck = queue.first && uv_hrtime() - queue.moved_at > stuck_nanoseconds;
    pthread_mutex_unlock(&queue.mutex);
    return is_stuck;
}

void td_reservations_poll(void) {
    for (bool has_reclaimed = false; waiters > 0;) {
        bool must_reclaim = false;
        pthread_mutex_lock(&queue.mutex);
        struct td_reservation *first = take_first(has_reclaimed, &must_reclaim);
        pthread_mutex_unlock(&queue.mutex);
        if (first)
            first->waiter->wake(first->waiter);
        else if (must_reclaim)
            reclaim();
        else
            return;
        has_reclaimed = must_reclaim;
    }
}

static bool can_ever_fit(const struct td_reservation *reservation, size_t missing) {
    return MAX(reservation->needed, missing) <= td_working_memory();
}

// Those who hold memory go before those who hold none, since they free it by finishing.
static void enqueue(struct td_reservation *reservation) {
    struct td_reservation *next = reservation->held > 0 ? queue.first : NULL;
    while (next && next->held > 0)
        next = next->next;
    DL_PREPEND_ELEM(queue.first, next, reservation);
}

bool td_reservation_wait(struct td_reservation *reservation, size_t missing,
                         struct td_waiter *waiter) {
    const size_t most = td_working_memory(), needed = reservation->needed;
    if (reservation->is_last_try || !can_ever_fit(reservation, missing))
        return false;
    // A batch learns of its needs one op at a time, so asking for double keeps its tries few. If
    // it was the allocator that failed, the need is unknown, and the request waits for everything.
    const bool is_known = needed >= SMALL_BYTES && needed > reservation->held;
    const size_t wanted = is_known ? MIN(MAX(needed, 2 * reservation->held), most) : most;
    reservation->wanted = MAX(wanted, reservation->held + 1);
    reservation->waiter = waiter;
    reservation->has_waited = true;

    pthread_mutex_lock(&queue.mutex);
    if (!queue.first)
        queue.moved_at = uv_hrtime();
    enqueue(reservation);
    queue.held += reservation->held;
    waiters++;
    pthread_mutex_unlock(&queue.mutex);
    td_reservations_poll();
    return true;
}

bool td_reservation_may_fit_later(const struct td_reservation *reservation, size_t missing) {
    return missing > 0 && can_ever_fit(reservation, missing) &&
           td_quota_used(TD_QUOTA_REQUESTS) + td_quota_used(TD_QUOTA_PAST_STATES) >
               reservation->held;
}

void td_reservation_set(struct td_reservation *reservation, size_t bytes) {
    const size_t held = reservation->held;
    if (held == 0 && bytes < SMALL_BYTES)
        return;
    hold(reservation, bytes);
    if (bytes < held)
        td_reservations_poll();
}
