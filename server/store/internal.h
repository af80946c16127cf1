// The inside of the store, for the files of this folder.
#pragma once

#include "server/store/gate.h"
#include "server/store/locks.h"
#include "server/store/store.h"
#include "server/store/table.h"

struct td_store {
    struct td_table table;
    struct td_lock_manager locks;
    // A request is inside from its first change to a variable until it commits or rolls back. With
    // the gate closed, the variables and the journal agree.
    struct td_gate preparing;
    // A request is inside while it publishes its changes, so that a listing sees all or none.
    struct td_gate publishing;
    struct td_receipts *receipts;
    struct td_journal *journal;
    uint64_t epoch; // random, so that ETags differ from those of any earlier process
    atomic_uint_fast64_t changes;
    atomic_uint_fast64_t last_removal; // a position: the absence of any variable may rest on it
};
