// How --max-memory is shared out. The allocator (core/memory.h) enforces the total, and this module
// decides who may have what. Safe on any thread.
//
// Data, keys and connections stay for long, and are refused past their quotas. What they leave is
// the working memory, which the other three share. Those never cause a refusal: when the working
// memory is full, requests wait (reservation.h), and past states and results are given up.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

enum td_quota {
    TD_QUOTA_DATA,        // variables
    TD_QUOTA_KEYS,        // idempotency keys
    TD_QUOTA_CONNECTIONS, // their buffers
    TD_QUOTA_REQUESTS,    // the large bodies and replies of requests under way
    TD_QUOTA_PAST_STATES, // overwritten data that a snapshot or a download has yet to read
    TD_QUOTA_RESULTS,     // what receipts keep for a retry
    TD_QUOTA_COUNT
};

extern const char *const td_quota_names[TD_QUOTA_COUNT];

// Set aside for the buffers of the log and of snapshots.
enum { TD_DISK_BUFFER_BYTES = 6 << 20 };

size_t td_quota_used(enum td_quota quota);

// How many more bytes it may take now. Negative if it has more than its share.
ptrdiff_t td_quota_room(enum td_quota quota);

void td_quota_add(enum td_quota quota, size_t bytes); // whether or not there is room
void td_quota_subtract(enum td_quota quota, size_t bytes);

// Adds the bytes only if there is room for them.
bool td_quota_try_add(enum td_quota quota, size_t bytes);

// The same for data, which is allocated already and must leave `kept_free` of its quota. `reserved`
// is what the request that brings it has under TD_QUOTA_REQUESTS.
TD_MUST_CHECK td_status td_quota_add_data(size_t bytes, size_t kept_free, size_t reserved,
                                          td_error *error);

// The most that one request could get, if all else that is temporary were freed.
size_t td_working_memory(void);

// What the calling thread is doing. Work that must not fail may pass --max-memory for a while.
enum td_duty { TD_ORDINARY_WORK, TD_SAVING, TD_LOADING, TD_REPLAYING };

void td_quota_set_duty(enum td_duty duty);
