// Requests take turns at the working memory (quota.h), first come, first served.
//
// A request reserves room before it allocates a large body or reply. If there is none, it waits in
// a queue. When nothing more can be freed for it, it goes ahead, and the allocator decides whether
// it fits.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "server/waiter.h"

// A zeroed reservation is empty.
struct td_reservation {
    size_t needed; // by the request so far
    size_t held;   // under TD_QUOTA_REQUESTS
    size_t wanted; // while it waits
    bool has_waited;
    bool is_last_try;  // it has all the room that there is
    bool must_give_up; // it was woken without room, because other requests do not free theirs
    struct td_waiter *waiter;
    struct td_reservation *prev, *next;
};

// Sets what is called, under no lock, to give up past states and results that a request needs the
// room of. Call it before any request.
void td_reservations_set_reclaimer(void (*function)(void *context), void *context);

// Adds `bytes` to what the request needs. Returns false if it has to wait for them.
bool td_reservation_add(struct td_reservation *reservation, size_t bytes);

// Call it after td_reservation_add returned false, or an allocation of `missing` bytes failed.
// Returns false if waiting cannot help. Otherwise the waiter is woken when the request should try
// again, which may happen before this function returns.
bool td_reservation_wait(struct td_reservation *reservation, size_t missing,
                         struct td_waiter *waiter);

// Whether an allocation of `missing` bytes may have failed only for memory that others will free.
bool td_reservation_may_fit_later(const struct td_reservation *reservation, size_t missing);

// Makes it hold just `bytes`, which are allocated already. With 0 it ends the reservation.
void td_reservation_set(struct td_reservation *reservation, size_t bytes);

// Whether requests have waited so long that clients who keep memory without moving should go.
bool td_reservations_are_stuck(void);

// Wakes the waiters whose turn has come. Call it under no lock, after freeing past states and
// a few times a second.
void td_reservations_poll(void);
