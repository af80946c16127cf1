// Taking many reader-writer locks at once, without deadlock and without stalling bystanders.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/error.h"

struct td_lock_request {
    pthread_rwlock_t *lock;
    bool writes;
};

struct td_lock_waits {
    atomic_uint_fast64_t count;
    atomic_uint_fast64_t nanoseconds;
};

// A lock at which new readers queue behind a waiting writer.
void td_lock_init(pthread_rwlock_t *lock);

// Takes all of the locks, which must differ, or none. Unless `may_block`, it waits only a moment
// and then gives TD_WOULD_BLOCK.
TD_MUST_CHECK td_status td_lock_all(const struct td_lock_request *requests, size_t count,
                                    bool may_block, struct td_lock_waits *waits);

void td_unlock_all(const struct td_lock_request *requests, size_t count);
