// A request's mutating calls as the log keeps them, in the terms of proto/codec.h. Under an
// idempotency key, reads of what a later call writes are kept too, so that replay can put their
// results in the receipt.
//
//   record       its idempotency, a number of calls, then each call
//   idempotency  the number 0 if there is no key. Or else 1, or 2 followed by a number for the
//                sequence; then the key as text, 16 bytes of fingerprint and a signed time
//   call         the op's name as text; `store_as` as text, empty if there is none; a number for
//                `if_exists` (0 fail, 1 keep, 2 replace); a shard; its operands; an empty text
//   operand      the parameter's name as text, then a number and, by that number:
//                  0  a variable's name, as text
//                  1  a value
//                  2  a signed, for a flag or dtype
//                  3  a choice, as text
//
// Ops, parameters and choices go by name, and operands that were left out are not written, so a
// later release may reorder them or add optional ones.
#pragma once

#include "proto/codec.h"
#include "proto/request.h"

// A zeroed record is empty.
struct td_record {
    struct td_buffer text;   // all but the values
    struct td_buffer values; // references to them, and where in the text each belongs
    size_t bytes;            // in all
};

// Fills an empty record, which the caller finishes even after a failure. Copies no tensor's data.
TD_MUST_CHECK td_status td_record_init(struct td_record *record, const struct td_request *request,
                                       td_error *error);

void td_record_write(const struct td_record *record, struct td_sink *sink);
void td_record_fini(struct td_record *record);

// Fills an empty request, which the caller finishes even after a failure.
TD_MUST_CHECK td_status td_record_read(struct td_unpacker *unpacker, struct td_request *request);

void td_encode_idempotency(struct td_buffer *buffer, const struct td_idempotency *idempotency);

// The result borrows `key`.
struct td_idempotency td_decode_idempotency(struct td_unpacker *unpacker, char key[TD_TEXT_SIZE]);
