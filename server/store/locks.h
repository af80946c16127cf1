// Reader-writer locks that are granted first come, first served.
//
// A request joins the queues of all its locks in one step, so any two requests stand in the same
// order in every queue that they share. The oldest request therefore waits for nobody: there is no
// deadlock, and neither readers nor writers starve.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "server/waiter.h"

// A zeroed lock is free.
struct td_lock {
    struct td_lock_entry *queue; // those who hold it, then those who wait
    size_t writers;              // in the queue
};

// One request's place in one queue. The caller fills the first two fields.
struct td_lock_entry {
    struct td_lock *lock;
    bool writes;
    bool is_granted;
    struct td_lock_request *request;
    struct td_lock_entry *prev, *next;
};

// The caller fills the first three fields. No two entries may name the same lock.
struct td_lock_request {
    struct td_lock_entry *entries;
    size_t count;
    struct td_waiter *waiter;
    size_t missing;     // entries that are not granted yet
    uint64_t queued_at; // in nanoseconds
    struct td_lock_request *prev, *next;
};

struct td_lock_manager {
    pthread_mutex_t mutex; // guards every lock's queue
    atomic_uint_fast64_t waits;
    atomic_uint_fast64_t wait_nanoseconds;
};

// Returns true if the request has its locks. Otherwise its waiter is woken once it has them, which
// may happen before this function returns.
bool td_locks_acquire(struct td_lock_manager *manager, struct td_lock_request *request);

// May be called on another thread than the one that acquired them.
void td_locks_release(struct td_lock_manager *manager, struct td_lock_request *request);
