// The files that the log is written into, and the manifest that lists them. Safe on any thread.
//
// A segment's space is allocated before any record is promised a place in it, so a full disk
// refuses a change instead of failing a write. Segments that a snapshot has made obsolete are
// reused under a new salt, because overwriting is the cheapest way to sync.
//
// An address counts the log's bytes across segments, from the first one at start-up.
#pragma once

#include "server/storage/manifest.h"
#include "server/storage/space.h"

enum { TD_SMALLEST_SEGMENT = 1 << 20 };

struct td_segments;

// Takes over the manifest, whose segments are all closed. If `writable`, starts a thread that makes
// segments ahead of need.
TD_MUST_CHECK td_status td_segments_create(const struct td_file *directory, struct td_space *space,
                                           struct td_manifest *manifest, bool writable,
                                           struct td_segments **segments, td_error *error);
void td_segments_destroy(struct td_segments *segments);

// Ends that thread.
void td_segments_stop(struct td_segments *segments);

// Promises `bytes` of the log. Unless `may_block`, gives TD_WOULD_BLOCK rather than make a segment.
// On a full disk, a delete gets its room from the reserve (space.h).
TD_MUST_CHECK td_status td_segments_reserve(struct td_segments *segments, uint64_t bytes,
                                            bool is_delete, bool may_block, td_error *error);
void td_segments_refund(struct td_segments *segments, uint64_t bytes);

// The segment that starts at `address`, which must have been promised.
struct td_segment td_segments_at(struct td_segments *segments, uint64_t address);

struct td_log_extent {
    uint64_t promised; // the address up to which the log is written or promised
    uint64_t limit;    // the address at which the last segment ends
    uint64_t live;     // bytes of disk that hold records newer than the snapshot
    uint64_t files;    // bytes of disk in all
    uint64_t finished; // bytes in the segments that are full, which a snapshot would free
};

struct td_log_extent td_segments_extent(struct td_segments *segments);

// Commits a snapshot that includes every record before `address`: 0 for no more than the
// last one did, and UINT64_MAX for all, once nothing logs any more. Of the segments that are then
// unused, as many stay as give `spare` bytes. One call at a time. `in_doubt` is as for
// td_manifest_commit.
TD_MUST_CHECK td_status td_segments_rebase(struct td_segments *segments,
                                           struct td_snapshot_id snapshot, uint64_t address,
                                           uint64_t spare, bool *in_doubt, td_error *error);
