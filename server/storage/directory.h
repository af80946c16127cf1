// The data directory: its lock, its format version and the names of its files.
//
//   FORMAT                    the line "tensord format 1"; a server holds an flock on it
//   MANIFEST                  which of the files below count (manifest.h)
//   snapshot-G.state          a snapshot's versions, receipts and checksums (snapshot.h)
//   snapshot-G-N.safetensors  its variables
//   log-N                     a segment of the log (segments.h)
//   SYNCED                    how far the log is known to be on disk (watermark.h)
//   RESERVE                   space that is kept for getting out of a full disk (space.h)
//
// Files with other names are left alone.
#pragma once

#include "server/storage/file.h"

#define TD_MANIFEST_NAME "MANIFEST"

// A zeroed directory is closed.
struct td_directory {
    struct td_file self;
    struct td_file format;
    bool is_new; // it has no manifest, snapshot or log
};

// Locks the directory and checks its format. If `writable`, a missing or new one is set up.
// The caller closes it even after a failure.
TD_MUST_CHECK td_status td_directory_open(struct td_directory *directory, struct td_fs *fs,
                                          const char *path, bool writable, td_error *error);
void td_directory_close(struct td_directory *directory);

// Puts the directory's entries on disk.
TD_MUST_CHECK td_status td_directory_sync(const struct td_file *directory, td_error *error);

// A file that cannot be removed is only wasted space, so these two report nothing.
void td_directory_remove(const struct td_file *directory, const char *name);

enum td_file_kind { TD_OTHER_FILE, TD_SEGMENT_FILE, TD_SNAPSHOT_FILE };

// Removes each file of one kind unless `keep` wants its number: a segment's, or a generation.
void td_directory_sweep(const struct td_file *directory, enum td_file_kind kind,
                        bool (*keep)(const void *context, uint64_t number), const void *context);

// The bytes in the files of one kind. One that cannot be measured counts as empty.
uint64_t td_directory_bytes(const struct td_file *directory, enum td_file_kind kind);

struct td_file_name td_segment_name(uint64_t number);
struct td_file_name td_state_name(uint64_t generation);
struct td_file_name td_part_name(uint64_t generation, uint64_t part);
