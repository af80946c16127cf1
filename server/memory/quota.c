#include "server/memory/quota.h"

#include <stdatomic.h>
#include <sys/param.h>

#include "core/memory.h"

enum { MIB = 1 << 20 };

const char *const td_quota_names[] = {"data",     "keys",        "connections",
                                      "requests", "past_states", "results"};

static atomic_ptrdiff_t used[TD_QUOTA_COUNT];

static ptrdiff_t limit(void) {
    return (ptrdiff_t)td_memory_limit();
}

// Data never takes this, so that a full server can still be read, trained and asked to delete.
static ptrdiff_t headroom(void) {
    return MIN(limit() / 16, 256 * MIB);
}

// Connections and gaps may take the rest of the headroom.
static ptrdiff_t least_working_memory(void) {
    return headroom() / 4;
}

// What the allocator could still hand out.
static ptrdiff_t unallocated(void) {
    return limit() - (ptrdiff_t)(td_memory_used() + td_memory_fragmented());
}

static ptrdiff_t left_by_data(void) {
    return limit() - TD_DISK_BUFFER_BYTES - used[TD_QUOTA_DATA];
}

static ptrdiff_t working_memory(void) {
    return left_by_data() - used[TD_QUOTA_KEYS] - used[TD_QUOTA_CONNECTIONS];
}

static ptrdiff_t temporary(void) {
    return used[TD_QUOTA_REQUESTS] + used[TD_QUOTA_PAST_STATES] + used[TD_QUOTA_RESULTS];
}

// The quotas count what requests are about to allocate, and the allocator counts what no quota
// does. So each can be the stricter one.
static ptrdiff_t free_working_memory(void) {
    return MIN(working_memory() - temporary(), unallocated());
}

// Kept free for small requests, which reserve nothing.
static ptrdiff_t margin(void) {
    return MIN(working_memory() / 8, least_working_memory());
}

// Past states leave requests a share, or a snapshot could keep all reads waiting.
static ptrdiff_t kept_from_past_states(void) {
    const ptrdiff_t share = MIN(working_memory() / 2, limit() / 16);
    return MAX(share - used[TD_QUOTA_REQUESTS], margin() / 2);
}

size_t td_quota_used(enum td_quota quota) {
    return (size_t)used[quota];
}

ptrdiff_t td_quota_room(enum td_quota quota) {
    switch (quota) {
    case TD_QUOTA_DATA:
        return left_by_data() - used[TD_QUOTA_KEYS] - headroom();
    case TD_QUOTA_KEYS:
        return MIN(MIN(limit() / 8, 256 * MIB), left_by_data() / 2) - used[TD_QUOTA_KEYS];
    case TD_QUOTA_CONNECTIONS:
        return working_memory() - least_working_memory();
    case TD_QUOTA_REQUESTS:
        return free_working_memory() - margin();
    case TD_QUOTA_PAST_STATES:
        return free_working_memory() - kept_from_past_states();
    default:
        return MIN(working_memory() / 4, 256 * MIB) - used[TD_QUOTA_RESULTS];
    }
}

void td_quota_add(enum td_quota quota, size_t bytes) {
    used[quota] += (ptrdiff_t)bytes;
}

void td_quota_subtract(enum td_quota quota, size_t bytes) {
    used[quota] -= (ptrdiff_t)bytes;
}

bool td_quota_try_add(enum td_quota quota, size_t bytes) {
    for (ptrdiff_t seen = used[quota]; td_quota_room(quota) >= (ptrdiff_t)bytes;) {
        if (atomic_compare_exchange_weak(&used[quota], &seen, seen + (ptrdiff_t)bytes))
            return true;
    }
    return false;
}

static bool leaves_room_for_requests(size_t reserved) {
    const ptrdiff_t to_be_freed = temporary() - (ptrdiff_t)reserved;
    return unallocated() + to_be_freed >= least_working_memory();
}

// The quota is what the data would take after a restart. Now it may take more, through gaps, or as
// when a few elements of a list keep a whole block alive. So what is allocated is checked as well.
td_status td_quota_add_data(size_t bytes, size_t kept_free, size_t reserved, td_error *error) {
    if (td_quota_room(TD_QUOTA_DATA) >= (ptrdiff_t)(bytes + kept_free)) {
        if (!leaves_room_for_requests(reserved) &&
            !(td_memory_reduce_fragmentation() && leaves_room_for_requests(reserved)))
            return td_out_of_memory(error, bytes);
        if (td_quota_try_add(TD_QUOTA_DATA, bytes))
            return TD_OK;
    }
    return td_fail(error, TD_RESOURCE_EXHAUSTED,
                   "out of memory: storing %zu more bytes would leave too little of --max-memory "
                   "for requests and snapshots",
                   bytes);
}

size_t td_working_memory(void) {
    return (size_t)MAX(working_memory(), 0);
}

// The data's quota includes what saving needs, but requests may be using that. Loading needs room
// to parse a file's header. A record needs no more than its request had, at most the limit.
void td_quota_set_duty(enum td_duty duty) {
    const size_t overdrafts[] = {
        [TD_SAVING] = 16 * MIB + td_memory_limit() / 8,
        [TD_LOADING] = 128 * MIB,
        [TD_REPLAYING] = 128 * MIB + td_memory_limit(),
    };
    td_memory_set_overdraft(overdrafts[duty]);
}
