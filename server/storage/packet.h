// A stream of bytes kept as checksummed packets: the log's segments, and a snapshot's state file.
//
// A packet starts on a 4096-byte block and is padded with zeros to the end of one, so no write
// shares a block with an earlier one. (wal.h covers disks with larger blocks.) Its fields are
// little-endian:
//
//   offset  bytes
//    0      8      the XXH3 of the next 24 bytes, seeded with the file's salt plus the packet's
//                  offset, so that nothing left from a file's earlier use passes for a packet
//    8      8      the XXH3 of the payload
//   16      8      the length of the payload: at least 1, and the packet is at most 4 MiB
//   24      8      how much of the file had been synced when the packet was written
//   32             the payload
#pragma once

#include "proto/codec.h"
#include "server/storage/file.h"

enum { TD_MAX_PACKET = 4 << 20 };

// After a failure it ignores all writes, so a writer checks once, when it flushes.
struct td_packet_writer {
    struct td_sink sink;
    // Called when the file is full and there is more to write. It sets the next five anew.
    td_status (*advance)(struct td_packet_writer *writer, td_error *error);
    struct td_file file;
    uint64_t salt;
    uint64_t size;
    uint64_t offset; // of the packet being filled
    uint64_t synced;
    struct td_blocks buffer; // borrowed
    size_t length;           // of the payload in it
    td_status status;
    td_error error;
};

void td_packet_writer_init(struct td_packet_writer *writer, struct td_blocks buffer);

// How many more bytes the packet being filled can take.
size_t td_packet_room(const struct td_packet_writer *writer);

// Ends the packet being filled, if any, and writes it. Gives `status`.
td_status td_packet_flush(struct td_packet_writer *writer);

// The most that `bytes` of payload take in files of 1 MiB or more, between two flushes.
uint64_t td_packet_bound(uint64_t bytes);

// A zeroed reader is closed.
struct td_packet_reader {
    struct td_file file;
    uint64_t salt;
    uint64_t size;   // of the file as it was found
    uint64_t offset; // of the next packet
    struct td_blocks buffer;
    uint64_t window;    // where in the file the buffer starts
    size_t window_size; // how much of it is filled
};

// Moves the reader to the start of another file.
TD_MUST_CHECK td_status td_packet_reader_open(struct td_packet_reader *reader,
                                              const struct td_file *directory, const char *name,
                                              uint64_t salt, td_error *error);
void td_packet_reader_fini(struct td_packet_reader *reader);

// Points the unpacker to the payload at `offset`, and moves past it. Gives TD_NOT_FOUND, without a
// message, if there is no whole packet there.
TD_MUST_CHECK td_status td_packet_read(struct td_packet_reader *reader,
                                       struct td_unpacker *unpacker, td_error *error);

// Looks at each block from `offset` to `end` for a packet's header. Gives the highest `synced`
// among them, or -1 if there is none.
TD_MUST_CHECK td_status td_packet_scan(struct td_packet_reader *reader, uint64_t end,
                                       int64_t *synced, td_error *error);
