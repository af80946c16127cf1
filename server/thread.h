// Threads with names, and what they lock.
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "core/error.h"

// A zeroed thread is not running.
struct td_thread {
    pthread_t handle;
    bool is_running;
};

// `name`, of at most 15 bytes, shows in top and in debuggers.
TD_MUST_CHECK td_status td_thread_start(struct td_thread *thread, const char *name,
                                        void *(*run)(void *context), void *context,
                                        td_error *error);
void td_thread_join(struct td_thread *thread);

// A lock at which new readers queue behind a waiting writer.
void td_rwlock_init(pthread_rwlock_t *lock);
