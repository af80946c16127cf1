// What was answered under each idempotency key, so that a repeated mutation is applied once.
//
// The executor claims the key before it takes any lock. If the claim is no repeat, it drafts the
// receipt while the request can still fail, and commits it with the change, under the same locks.
#pragma once

#include "proto/codec.h"
#include "proto/request.h"
#include "proto/result.h"

// A receipt is kept for this long after its request arrived, by the times in later requests.
enum { TD_RECEIPT_SECONDS = 3600 };

struct td_receipts;

// A zeroed claim holds nothing.
struct td_claim {
    bool is_repeat;
    struct td_receipt_slot *slot;
    struct td_receipt *receipt; // the earlier one of a repeat, or else the draft
};

struct td_receipts *td_receipts_create(void); // NULL when out of memory
void td_receipts_destroy(struct td_receipts *receipts);

// Waits while another request holds the key or, unless `may_block`, gives TD_WOULD_BLOCK. Gives
// TD_CONFLICT if the key was used for another request, or with a higher sequence, and
// TD_RESOURCE_EXHAUSTED for a new key while the receipts take all the memory that they may.
TD_MUST_CHECK td_status td_receipts_claim(struct td_receipts *receipts,
                                          const struct td_idempotency *idempotency, bool may_block,
                                          struct td_claim *claim, td_error *error);

// For a repeat: fills the outputs of the request's mutating calls, without variables' data, and
// `created` and `position`. `results->calls` is there already, zeroed but for each `op`.
TD_MUST_CHECK td_status td_receipts_recall(const struct td_claim *claim,
                                           const struct td_request *request,
                                           struct td_results *results, td_error *error);

// Takes down those same things. Every output's name, version and summary is final by now, and so
// is the data of any output of a mutating call that is not a variable.
TD_MUST_CHECK td_status td_receipts_draft(struct td_claim *claim, const struct td_request *request,
                                          const struct td_results *results, td_error *error);

void td_receipts_commit(struct td_receipts *receipts, struct td_claim *claim, uint64_t position);

// Ends any claim. A draft that was not committed is forgotten.
void td_receipts_release(struct td_receipts *receipts, struct td_claim *claim);

// While the log is replayed no claim is a repeat or is refused: each record was applied once.
void td_receipts_set_replaying(struct td_receipts *receipts, bool replaying);

// Holds the receipts of this moment for td_receipts_save, in constant time. One pin at a time.
void td_receipts_pin(struct td_receipts *receipts);
void td_receipts_unpin(struct td_receipts *receipts); // does nothing if there is no pin

// Writes the pinned receipts that have not expired by `now`.
TD_MUST_CHECK td_status td_receipts_save(struct td_receipts *receipts, int64_t now,
                                         struct td_sink *sink, td_error *error);

// Adds the receipts that td_receipts_save wrote. Call it while replaying.
TD_MUST_CHECK td_status td_receipts_load(struct td_receipts *receipts,
                                         struct td_unpacker *unpacker);

struct td_receipts_stats {
    uint64_t keys;
    uint64_t bytes;
    uint64_t commits;
    uint64_t repeats;
};

struct td_receipts_stats td_receipts_stats(struct td_receipts *receipts);
