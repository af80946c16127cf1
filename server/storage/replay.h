// Runs the log's records again, and finds where it ends.
//
// The log ends at the first place that holds no whole packet. That place is a torn tail, which is
// dropped with any record that it cuts short, unless something shows that it had been synced: its
// segment was closed beyond it, a later packet or the file SYNCED says so, or a later segment has
// been written to. Then it is damage.
#pragma once

#include "server/storage/manifest.h"
#include "server/store/store.h"

struct td_log_end {
    size_t segment; // with `offset`, where the last whole record ends
    uint64_t offset;
    uint64_t records;
    bool is_torn; // part of a write follows
};

// Changes no file.
TD_MUST_CHECK td_status td_replay(const struct td_file *directory,
                                  const struct td_manifest *manifest, struct td_store *store,
                                  struct td_log_end *end, td_error *error);

// Syncs what was replayed, since replies will show it, and closes the manifest's segments at that
// end, so that what follows it can never be taken for records. The caller commits the manifest.
TD_MUST_CHECK td_status td_replay_settle(const struct td_file *directory,
                                         struct td_manifest *manifest, const struct td_log_end *end,
                                         td_error *error);
