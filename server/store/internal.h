// The inside of the store, for the files of this folder.
#pragma once

#include "server/store/locks.h"
#include "server/store/store.h"
#include "server/store/table.h"

struct td_store {
    struct td_table table;
    // Taken before any variable: for reading by whoever may create one, and for writing by whoever
    // needs the set of them to hold still.
    pthread_rwlock_t names;
    // Taken for reading to publish a request's changes, and for writing to see them all or none.
    pthread_rwlock_t publishing;
    struct td_lock_waits waits;
    struct td_receipts *receipts;
    struct td_journal *journal;
    uint64_t epoch; // random, so that ETags differ from those of any earlier process
    atomic_uint_fast64_t changes;
    atomic_uint_fast64_t last_removal; // a position: the absence of any variable may rest on it
};
