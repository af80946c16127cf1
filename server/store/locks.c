#include "server/store/locks.h"

#include <utlist.h>
#include <uv.h>

bool td_locks_acquire(struct td_lock_manager *manager, struct td_lock_request *request) {
    size_t missing = 0;
    pthread_mutex_lock(&manager->mutex);
    for (size_t i = 0; i < request->count; i++) {
        struct td_lock_entry *entry = &request->entries[i];
        struct td_lock *lock = entry->lock;
        entry->request = request;
        entry->is_granted = entry->writes ? !lock->queue : lock->writers == 0;
        missing += !entry->is_granted;
        lock->writers += entry->writes;
        DL_APPEND(lock->queue, entry);
    }
    request->missing = missing;
    if (missing > 0)
        request->queued_at = uv_hrtime();
    pthread_mutex_unlock(&manager->mutex);
    return missing == 0;
}

// Grants the lock to the writer at the front of its queue, or to all the readers there. Requests
// that then have all their locks are added to `ready`.
static void grant_next(struct td_lock *lock, struct td_lock_request **ready) {
    for (struct td_lock_entry *entry = lock->queue; entry && !entry->is_granted;
         entry = entry->next) {
        if (entry->writes && entry != lock->queue)
            return;
        entry->is_granted = true;
        if (--entry->request->missing == 0)
            DL_APPEND(*ready, entry->request);
        if (entry->writes)
            return;
    }
}

void td_locks_release(struct td_lock_manager *manager, struct td_lock_request *request) {
    struct td_lock_request *ready = NULL;
    pthread_mutex_lock(&manager->mutex);
    for (size_t i = 0; i < request->count; i++) {
        struct td_lock_entry *entry = &request->entries[i];
        struct td_lock *lock = entry->lock;
        DL_DELETE(lock->queue, entry);
        lock->writers -= entry->writes;
        grant_next(lock, &ready);
    }
    pthread_mutex_unlock(&manager->mutex);

    for (struct td_lock_request *next; ready; ready = next) {
        next = ready->next; // once woken, the request may be freed at any moment
        manager->waits++;
        manager->wait_nanoseconds += uv_hrtime() - ready->queued_at;
        ready->waiter->wake(ready->waiter);
    }
}
