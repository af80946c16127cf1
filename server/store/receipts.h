// What was answered under each idempotency key, so that a repeated mutation is applied once.
//
// The executor opens the key, takes its lock with those of the variables, and then claims it. If
// the claim is no repeat, it drafts the receipt while the request can still fail, and commits it
// with the change.
//
// A receipt always says that its change was made. Large results have a quota of their own, past
// which the oldest are given up, so that they never take the room of keys.
#pragma once

#include "proto/codec.h"
#include "proto/request.h"
#include "proto/result.h"
#include "server/store/locks.h"

// A receipt is kept for this long after its request arrived, by the times in later requests.
enum { TD_RECEIPT_SECONDS = 3600 };

struct td_receipts;

// One use of a key. A zeroed claim is closed.
struct td_claim {
    struct td_receipt_slot *slot;
    bool is_repeat;
    struct td_receipt *draft;
};

struct td_receipts *td_receipts_create(void); // NULL when out of memory
void td_receipts_destroy(struct td_receipts *receipts);

TD_MUST_CHECK td_status td_receipts_open(struct td_receipts *receipts, const char *key,
                                         struct td_claim *claim, td_error *error);

// Accepts a closed claim. A draft that was not committed is forgotten.
void td_receipts_close(struct td_receipts *receipts, struct td_claim *claim);

struct td_lock *td_claim_lock(const struct td_claim *claim);

// These four need the key's lock.

// Sets `is_repeat`. Gives TD_CONFLICT if the key was used for another request, or with a higher
// sequence, and TD_RESOURCE_EXHAUSTED for a new key while keys take all the memory that they may.
TD_MUST_CHECK td_status td_receipts_claim(struct td_receipts *receipts,
                                          const struct td_idempotency *idempotency,
                                          struct td_claim *claim, td_error *error);

// For a repeat: fills the outputs of the calls that the log holds, without variables' data, and
// `replayed`, `created` and `position`. `results->calls` is there already, zeroed but for each
// `op`. Gives TD_RESULTS_LOST if they were given up.
TD_MUST_CHECK td_status td_receipts_recall(struct td_receipts *receipts,
                                           const struct td_claim *claim,
                                           const struct td_request *request,
                                           struct td_results *results, td_error *error);

// Takes down those same things. Every output's name, version and summary is final by now. Their
// data must be final when the key's lock is released.
TD_MUST_CHECK td_status td_receipts_draft(struct td_claim *claim, const struct td_request *request,
                                          const struct td_results *results, td_error *error);

void td_receipts_commit(struct td_receipts *receipts, struct td_claim *claim, uint64_t position);

// These two are for a request that is about to be refused. They need no lock.

enum td_key_use {
    TD_KEY_UNUSED,    // no try of this request has made its change, or can make it
    TD_KEY_IN_FLIGHT, // another request has the key open
    TD_KEY_APPLIED,   // the change was made
};

// Without `has_fingerprint`, any request under the same key and sequence counts as this one.
enum td_key_use td_receipts_look_up(struct td_receipts *receipts, const struct td_claim *claim,
                                    const struct td_idempotency *idempotency, bool has_fingerprint);

// As td_receipts_recall, for a request that was not decoded. Fills empty results with calls of
// `op`, which is NULL if they were of several.
TD_MUST_CHECK td_status td_receipts_recall_as(struct td_receipts *receipts,
                                              const struct td_claim *claim,
                                              const struct td_idempotency *idempotency,
                                              const struct td_op *op, struct td_results *results,
                                              td_error *error);

// Gives up all but a little of the results, to make room for a request.
void td_receipts_reclaim(struct td_receipts *receipts);

// While the log is replayed no claim is a repeat or is refused: each record was applied once.
void td_receipts_set_replaying(struct td_receipts *receipts, bool replaying);

// Holds the receipts of this moment for td_receipts_save, in constant time. One pin at a time.
void td_receipts_pin(struct td_receipts *receipts);
void td_receipts_unpin(struct td_receipts *receipts); // does nothing if there is no pin

// Writes the pinned receipts that have not expired by `now`.
TD_MUST_CHECK td_status td_receipts_save(struct td_receipts *receipts, int64_t now,
                                         struct td_sink *sink, td_error *error);

// Adds the receipts that td_receipts_save wrote. Nothing else may be using `receipts`.
TD_MUST_CHECK td_status td_receipts_load(struct td_receipts *receipts,
                                         struct td_unpacker *unpacker);

struct td_receipts_stats {
    uint64_t keys;
    uint64_t bytes;
    uint64_t commits;
    uint64_t repeats;
};

struct td_receipts_stats td_receipts_stats(struct td_receipts *receipts);
