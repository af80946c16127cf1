// The data directory: recovery, the log and snapshots, behind the store.
#pragma once

#include "server/store/store.h"

enum td_durability { TD_DURABILITY_SYNC, TD_DURABILITY_SNAPSHOT, TD_DURABILITY_NONE };

struct td_fs;
struct td_storage;

struct td_storage_options {
    const char *directory;
    enum td_durability durability; // not TD_DURABILITY_NONE, for which there is no storage
    double snapshot_interval;      // in seconds
    struct td_fs *fs;              // NULL for the real file system
    // Called, on any thread, when more of the log is on disk or the log has failed.
    void (*on_progress)(void *context);
    void *context;
};

// Locks the directory, recovers it into the empty store, and from then on keeps the store's
// changes. A directory that is in use, damaged or newer is left untouched. Blocks.
TD_MUST_CHECK td_status td_storage_open(const struct td_storage_options *options,
                                        struct td_store *store, struct td_storage **storage,
                                        td_error *error);

// Returns once a snapshot with every change so far is on disk. Safe on any thread.
TD_MUST_CHECK td_status td_storage_snapshot(struct td_storage *storage, td_error *error);

// Saves a last snapshot and frees the storage, even if that fails. The store must be idle.
TD_MUST_CHECK td_status td_storage_close(struct td_storage *storage, td_error *error);

// Verifies a directory without changing it, and logs what it holds.
TD_MUST_CHECK td_status td_storage_check(const char *directory, td_error *error);

struct td_storage_stats {
    bool failed; // a write or sync failed, and changes are refused until a restart
    uint64_t syncs;
    uint64_t sync_nanoseconds;
    uint64_t log_bytes; // written since start-up
    uint64_t snapshots;
    uint64_t snapshot_failures;
    int64_t snapshot_time; // of the newest, or of start-up if there is none; seconds since 1970
};

struct td_storage_stats td_storage_stats(struct td_storage *storage);
