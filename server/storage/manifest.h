// MANIFEST names the snapshot and the log segments that follow it. Files count only once it names
// them, and it changes only by a rename, so every change to the directory takes effect at once.
//
// In the terms of proto/codec.h, it holds:
//
//   a word    the XXH3 of all that follows
//   a number  the snapshot's generation, or 0 if there is no snapshot
//   a word    the salt of its state file
//   a signed  its time, in seconds since 1970
//   a number  the offset in the first segment of the first record that it does not include
//   a number  for the name of the next segment to be made
//   a number  of segments, then for each in the log's order: a number for its name, a word for its
//             salt, and numbers for its size and its end
#pragma once

#include "server/storage/directory.h"

struct td_snapshot_id {
    uint64_t generation;
    uint64_t salt;
    int64_t time;
};

struct td_segment {
    uint64_t number;
    uint64_t salt; // new each time that the file is reused
    uint64_t size;
    uint64_t end; // where recovery found its last record to end and closed it, or else 0
};

// A zeroed manifest is that of an empty directory.
struct td_manifest {
    struct td_snapshot_id snapshot;
    uint64_t start;
    uint64_t next_number;
    struct td_segment *segments;
    size_t count;
};

// How many of the log's bytes the segment holds, or will hold.
static inline uint64_t td_segment_span(const struct td_segment *segment) {
    return segment->end ? segment->end : segment->size;
}

// These two fill a zeroed manifest, which the caller finishes even after a failure.
TD_MUST_CHECK td_status td_manifest_load(struct td_manifest *manifest,
                                         const struct td_file *directory, td_error *error);
TD_MUST_CHECK td_status td_manifest_copy(struct td_manifest *copy, const struct td_manifest *source,
                                         size_t spare_segments, td_error *error);

// The files that it names must have been synced. If this fails with `*in_doubt` set, either the
// old manifest or the new may be on disk, and the files of both must stay.
TD_MUST_CHECK td_status td_manifest_commit(const struct td_manifest *manifest,
                                           const struct td_file *directory, bool *in_doubt,
                                           td_error *error);

bool td_manifest_names_segment(const struct td_manifest *manifest, uint64_t number);

// Removes the files of one kind that the manifest, which must be the one on disk, does not name.
void td_manifest_sweep(const struct td_manifest *manifest, const struct td_file *directory,
                       enum td_file_kind kind);

void td_manifest_fini(struct td_manifest *manifest);
