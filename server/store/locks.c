// A thread waits without a deadline only while it holds nothing, so there can be no deadlock, and
// one that wants a busy variable does not keep others from the idle ones that it also wants. Its
// patience doubles each time it backs off, so it is not starved either.
#include "server/store/locks.h"

#include <time.h>
#include <uv.h>

enum { NANOSECONDS = 1000000000, FIRST_PATIENCE = 500000 };

void td_lock_init(pthread_rwlock_t *lock) {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

static int wait_for(struct td_lock_request request, uint64_t patience) {
    if (patience == 0)
        return (request.writes ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(request.lock);
    struct timespec deadline;
    timespec_get(&deadline, TIME_UTC);
    patience += (uint64_t)deadline.tv_nsec;
    deadline.tv_sec += (time_t)(patience / NANOSECONDS);
    deadline.tv_nsec = (long)(patience % NANOSECONDS);
    return (request.writes ? pthread_rwlock_timedwrlock : pthread_rwlock_timedrdlock)(request.lock,
                                                                                      &deadline);
}

// A patience of 0 is endless.
static bool take(struct td_lock_request request, uint64_t patience, struct td_lock_waits *waits) {
    if ((request.writes ? pthread_rwlock_trywrlock : pthread_rwlock_tryrdlock)(request.lock) == 0)
        return true;
    const uint64_t start = uv_hrtime();
    const bool taken = wait_for(request, patience) == 0;
    waits->count++;
    waits->nanoseconds += uv_hrtime() - start;
    return taken;
}

td_status td_lock_all(const struct td_lock_request *requests, size_t count, bool may_block,
                      struct td_lock_waits *waits) {
    size_t held = count; // the one that was busy last time, and is now taken first
    for (uint64_t patience = FIRST_PATIENCE;; patience *= 2) {
        size_t next = 0;
        while (next < count && (next == held || take(requests[next], patience, waits)))
            next++;
        if (next == count)
            return TD_OK;
        td_unlock_all(requests, next);
        if (held > next && held < count)
            td_unlock_all(requests + held, 1);
        if (!may_block)
            return TD_WOULD_BLOCK;
        held = next;
        take(requests[held], 0, waits);
    }
}

void td_unlock_all(const struct td_lock_request *requests, size_t count) {
    for (size_t i = 0; i < count; i++)
        pthread_rwlock_unlock(requests[i].lock);
}
