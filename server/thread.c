#include "server/thread.h"

#include <string.h>

td_status td_thread_start(struct td_thread *thread, const char *name, void *(*run)(void *context),
                          void *context, td_error *error) {
    const int failure = pthread_create(&thread->handle, NULL, run, context);
    if (failure)
        return td_fail(error, TD_UNAVAILABLE, "cannot start the thread %s: %s", name,
                       strerror(failure));
    thread->is_running = true;
    pthread_setname_np(thread->handle, name);
    return TD_OK;
}

void td_thread_join(struct td_thread *thread) {
    if (thread->is_running)
        pthread_join(thread->handle, NULL);
    thread->is_running = false;
}

void td_rwlock_init(pthread_rwlock_t *lock) {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}
