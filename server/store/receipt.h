// One answer, packed small. Only server/store/receipts.c uses this.
//
// In the terms of proto/codec.h and proto/record.h:
//
//   receipt  its idempotency; a number of values; a number of bytes; the body, of that many bytes;
//            then the values
//   body     a number, 1 if the first call created a variable; then each output of each mutating
//            call. An output that is no variable takes the next of the values as its data.
//   output   its name as text, empty if it is no variable; numbers for its version, its dtype and
//            whether it is a list; a shape; a shard; numbers for its length and its bytes
#pragma once

#include "proto/record.h"
#include "proto/result.h"

// Nothing in a committed receipt changes but its links.
struct td_receipt {
    struct td_receipt *prev, *next; // in the order of their commits
    struct td_receipt *next_retired;
    struct td_receipt_slot *slot;
    uint64_t serial; // counts commits
    uint64_t position;
    struct td_idempotency idempotency; // borrows its key
    size_t footprint;                  // with the values' data
    size_t body_bytes;
    size_t value_count;
    struct td_value values[]; // followed by the body
};

TD_MUST_CHECK td_status td_receipt_create(const struct td_request *request,
                                          const struct td_results *results,
                                          struct td_receipt **receipt, td_error *error);
void td_receipt_destroy(struct td_receipt *receipt);

TD_MUST_CHECK td_status td_receipt_unpack(const struct td_receipt *receipt,
                                          const struct td_request *request,
                                          struct td_results *results, td_error *error);

TD_MUST_CHECK td_status td_receipt_write(const struct td_receipt *receipt, struct td_sink *sink,
                                         td_error *error);

// Reads what follows a receipt's idempotency.
TD_MUST_CHECK td_status td_receipt_read(struct td_unpacker *unpacker, struct td_receipt **receipt);
