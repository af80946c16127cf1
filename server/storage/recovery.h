// From a data directory to a store: the snapshot, then the log.
#pragma once

#include "server/storage/replay.h"

// A zeroed recovery is empty.
struct td_recovery {
    struct td_manifest manifest;
    struct td_log_end end;
};

// Loads the directory into an empty store and logs what it held. Changes no file.
TD_MUST_CHECK td_status td_recovery_load(struct td_recovery *recovery,
                                         const struct td_directory *directory,
                                         struct td_store *store, td_error *error);

// Makes sure that no power cut can take back what was loaded, and clears away what a crash left.
// It needs no free space, unless the directory is new.
TD_MUST_CHECK td_status td_recovery_settle(struct td_recovery *recovery,
                                           const struct td_directory *directory, td_error *error);
