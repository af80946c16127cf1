// Keeps a way out of a full disk, which is to delete variables and then take a snapshot. Safe on
// any thread.
//
// The log may not grow into the space that the next snapshot needs. Other programs can still take
// that, so the file RESERVE holds enough to log a delete of every variable and to save a snapshot
// of none. Its contents mean nothing. It is shortened when its space is needed, and grows back when
// there is space again.
#pragma once

#include <pthread.h>

#include "server/storage/file.h"
#include "server/store/store.h"

struct td_space {
    const struct td_file *directory;
    struct td_store *store;
    uint64_t delete_bytes;                // what a delete takes in the log, or 0 if there is no log
    atomic_uint_fast64_t snapshot_bytes;  // that the snapshot being written has asked for so far
    atomic_uint_fast64_t reserve_bytes;   // changes under `lock`
    atomic_uint_fast64_t before_snapshot; // what was available when that snapshot began
    pthread_mutex_t lock;
    int borrowers; // the reserve does not grow while there are any
};

// Makes the reserve as large as the store needs, or as the disk allows.
void td_space_init(struct td_space *space, const struct td_file *directory, struct td_store *store,
                   bool logs);
void td_space_fini(struct td_space *space); // accepts a zeroed space

// The free bytes of the disk, with those of the reserve.
uint64_t td_space_available(struct td_space *space);

// About how large a snapshot would be now.
uint64_t td_space_snapshot_size(const struct td_space *space);

// Between these two the log may count on the space that the snapshot has taken already.
void td_space_begin_snapshot(struct td_space *space);
void td_space_end_snapshot(struct td_space *space);

// The part of the reserve that a snapshot must not use up for good.
uint64_t td_space_least_reserve(const struct td_space *space);

// Fails unless the log can grow by `bytes` and leave enough for the reserve and the next snapshot.
TD_MUST_CHECK td_status td_space_admit_log(struct td_space *space, uint64_t bytes, td_error *error);

// Sees that the reserve covers `count` more variables. Unless `may_block`, gives TD_WOULD_BLOCK
// rather than enlarge it.
TD_MUST_CHECK td_status td_space_admit_variables(struct td_space *space, uint64_t count,
                                                 bool may_block, td_error *error);

// Frees up to `bytes` of the reserve until td_space_repay.
void td_space_borrow(struct td_space *space, uint64_t bytes);
void td_space_repay(struct td_space *space);

// Brings the reserve to the size that the store needs now, as far as the disk allows.
void td_space_refresh(struct td_space *space);
