// The results of one request, packed small for its receipt. Only server/store/receipts.c uses this.
//
// In the terms of proto/codec.h and proto/record.h:
//
//   receipt  its idempotency; a number of values; a number of bytes; the body, of that many bytes;
//            then the values. There are no bytes if the results were given up.
//   body     a number, 1 if the first call created a variable; then each output of each call that
//            the log holds. An output that is no variable takes the next of the values as its data.
//   output   its name as text, empty if it is no variable; numbers for its version, its dtype and
//            whether it is a list; a shape; a shard; numbers for its length and its bytes
#pragma once

#include "proto/record.h"
#include "proto/result.h"

// It never changes, so whoever holds a reference can read it without a lock.
struct td_packed_results {
    atomic_size_t references;
    size_t footprint; // with the values' data
    size_t body_bytes;
    size_t value_count;
    struct td_value values[]; // followed by the body
};

TD_MUST_CHECK td_status td_results_pack(const struct td_request *request,
                                        const struct td_results *results,
                                        struct td_packed_results **packed, td_error *error);

// Both accept NULL.
struct td_packed_results *td_packed_results_ref(struct td_packed_results *packed);
void td_packed_results_unref(struct td_packed_results *packed);

// Fills the outputs of the calls that the log holds. `results->calls` is there already.
TD_MUST_CHECK td_status td_results_unpack(const struct td_packed_results *packed,
                                          const struct td_request *request,
                                          struct td_results *results, td_error *error);

// The same without the request, if all of its calls were of `op`. Fills empty results.
TD_MUST_CHECK td_status td_results_unpack_as(const struct td_packed_results *packed,
                                             const struct td_op *op, struct td_results *results,
                                             td_error *error);

// `packed` is NULL if the results were given up.
TD_MUST_CHECK td_status td_receipt_write(const struct td_idempotency *idempotency,
                                         const struct td_packed_results *packed,
                                         struct td_sink *sink, td_error *error);

// Reads what follows a receipt's idempotency.
TD_MUST_CHECK td_status td_receipt_read(struct td_unpacker *unpacker,
                                        struct td_packed_results **packed);
