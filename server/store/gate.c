#include "server/store/gate.h"

#include <sys/param.h>
#include <time.h>
#include <uv.h>

#include "server/thread.h"

enum { FIRST_TRY_MILLISECONDS = 2, LONGEST_PAUSE_MILLISECONDS = 4000 };

void td_gate_init(struct td_gate *gate) {
    td_rwlock_init(&gate->lock);
    pthread_mutex_init(&gate->closing, NULL);
}

void td_gate_fini(struct td_gate *gate) {
    pthread_mutex_destroy(&gate->closing);
    pthread_rwlock_destroy(&gate->lock);
}

bool td_gate_enter(struct td_gate *gate, bool may_block) {
    return (may_block ? pthread_rwlock_rdlock : pthread_rwlock_tryrdlock)(&gate->lock) == 0;
}

void td_gate_leave(struct td_gate *gate) {
    pthread_rwlock_unlock(&gate->lock);
}

static bool try_to_close(struct td_gate *gate, unsigned milliseconds) {
    struct timespec deadline;
    timespec_get(&deadline, TIME_UTC);
    const int64_t nanoseconds = deadline.tv_nsec + (int64_t)milliseconds * 1000000;
    deadline.tv_sec += (time_t)(nanoseconds / 1000000000);
    deadline.tv_nsec = (long)(nanoseconds % 1000000000);
    return pthread_rwlock_timedwrlock(&gate->lock, &deadline) == 0;
}

// Nobody enters during a try. Each try is twice as long as the last, so one of them succeeds even
// if long stays always overlap.
void td_gate_close(struct td_gate *gate) {
    pthread_mutex_lock(&gate->closing);
    for (unsigned limit = FIRST_TRY_MILLISECONDS; !try_to_close(gate, limit); limit *= 2)
        uv_sleep(MIN(4 * limit, LONGEST_PAUSE_MILLISECONDS));
}

void td_gate_open(struct td_gate *gate) {
    pthread_rwlock_unlock(&gate->lock);
    pthread_mutex_unlock(&gate->closing);
}
