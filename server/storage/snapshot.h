// A snapshot: the store at one moment, as plain safetensors files (proto/checkpoint.h) and a state
// file that holds all that those cannot.
//
// Variables go into the parts in the order of their names. A part ends before its header gets
// large. A list may be cut at that point, and then goes on under the same name in the next part.
//
// The state file is packets (packet.h), whose payloads are, in the terms of proto/codec.h:
//
//   the receipts (server/store/receipt.h), then the number 0
//   for each part, numbered from 0:
//     a number  its size in bytes
//     words     the XXH3 of each MiB of it
//     for each of its variables, in the order of their names: its name as text, and a number for
//     its version
//   the number 0
#pragma once

#include "server/storage/manifest.h"
#include "server/store/store.h"

enum { TD_SNAPSHOT_CHUNK = 1 << 20 };

// Writes and syncs the files, from a capture and the pinned receipts. It lets go of the receipts
// and of each variable's data as soon as they are written. `buffer` is of TD_SNAPSHOT_CHUNK bytes.
// The size of each file is added to `allocated` before the file takes its space.
TD_MUST_CHECK td_status td_snapshot_write(const struct td_file *directory, struct td_snapshot_id id,
                                          struct td_listing *listing, struct td_receipts *receipts,
                                          struct td_blocks buffer, atomic_uint_fast64_t *allocated,
                                          td_error *error);

// Verifies the files and loads them into an empty store, whose receipts are set to replaying.
TD_MUST_CHECK td_status td_snapshot_read(const struct td_file *directory, struct td_snapshot_id id,
                                         struct td_store *store, td_error *error);
