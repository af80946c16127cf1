// The write-ahead log: the store's journal, written by a thread of its own.
//
// The payloads of the segments' packets (packet.h), taken in order, are records (proto/record.h)
// one after another. A record that is not within one packet shares none with another. The thread
// takes every record that is waiting, writes them, syncs once, and only then lets their replies go.
// It also syncs a segment before it writes to the next. After a write or sync fails, it never
// writes again.
//
// On a disk whose blocks are larger than a packet's, records without calls fill the last block
// before each sync. So a torn write cannot damage what an earlier sync made durable.
#pragma once

#include "server/storage/segments.h"
#include "server/storage/storage.h"

struct td_wal;

// Called on any thread.
struct td_wal_listener {
    void (*on_progress)(void *context); // more is on disk, or the log has failed
    void (*on_growth)(void *context);   // the log has entered a segment
    void (*on_full)(void *context);     // a change was refused for lack of room
    void *context;
};

TD_MUST_CHECK td_status td_wal_create(const struct td_file *directory, struct td_segments *segments,
                                      struct td_space *space, struct td_wal_listener listener,
                                      struct td_wal **wal, td_error *error);
void td_wal_destroy(struct td_wal *wal); // writes what is waiting first

// Its `mark` also starts a new packet after the last record, from which replay can begin.
struct td_journal *td_wal_journal(struct td_wal *wal);

// Waits until all before the last mark is on disk, and gives the mark's address. Call it after
// each.
TD_MUST_CHECK td_status td_wal_await_mark(struct td_wal *wal, uint64_t *address, td_error *error);

// Fails if the log has.
TD_MUST_CHECK td_status td_wal_check(struct td_wal *wal, td_error *error);

// Fills in what `stats` says of the log.
void td_wal_stats(struct td_wal *wal, struct td_storage_stats *stats);
