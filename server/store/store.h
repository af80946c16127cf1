// Named variables under their locks, and the one executor. Safe on any thread.
#pragma once

#include "proto/request.h"
#include "proto/result.h"
#include "server/memory/reservation.h"

struct td_store;
struct td_receipts;
struct td_transaction;

// Where the store writes down each change before making it. Positions rise from 1.
struct td_journal {
    // Takes the request's mutating calls as one record, and gives its position. Called under the
    // variables' locks, with every operand resolved, so it only queues; it may keep references to
    // the operands' values. Unless `may_block`, it gives TD_WOULD_BLOCK rather than wait for room.
    td_status (*append)(struct td_journal *journal, const struct td_request *request,
                        bool may_block, uint64_t *position, td_error *error);
    // The position of the last record. Called while no change is under way, for a snapshot.
    uint64_t (*mark)(struct td_journal *journal);
    // TD_OK once everything up to `position` is on disk, or TD_UNAVAILABLE if it never will be.
    // Unless `may_block`, it gives TD_WOULD_BLOCK rather than wait.
    td_status (*await)(struct td_journal *journal, uint64_t position, bool may_block,
                       td_error *error);
};

struct td_store *td_store_create(void); // NULL when out of memory
void td_store_destroy(struct td_store *store);

// Call it while nothing else uses the store. NULL means that changes are not written down.
void td_store_set_journal(struct td_store *store, struct td_journal *journal);

// The journal's `await`, or TD_OK if there is no journal.
TD_MUST_CHECK td_status td_store_await(struct td_store *store, uint64_t position, bool may_block,
                                       td_error *error);

struct td_terms {
    // With a limited budget the executor gives TD_WOULD_BLOCK rather than wait for anything.
    struct td_budget budget;
    size_t max_result_bytes; // of the data copied into the results; 0 for no limit
    // For the request's outputs. With one, variables also may not grow past their quota.
    struct td_reservation *reservation;
    bool as_text;   // the results will be JSON, which is larger and slower to make
    bool streams;   // a large variable's data may come as a source
    bool is_replay; // the request was accepted once, so nothing is kept to undo it
};

// Runs the request's calls in isolation, all or none, and blocks while it waits for their locks.
// Fills empty results, which the caller finishes even after a failure.
TD_MUST_CHECK td_status td_store_execute(struct td_store *store, struct td_request *request,
                                         struct td_terms terms, struct td_results *results,
                                         td_error *error);

// The same in four phases, each of which may run on another thread. A transaction that was planned
// must be locked, and once it has its locks it must be finished.

// Finds the request's variables. The transaction lives in `results`, and keeps `error`.
TD_MUST_CHECK td_status td_store_plan(struct td_store *store, struct td_request *request,
                                      struct td_terms terms, struct td_results *results,
                                      struct td_transaction **transaction, td_error *error);

// Returns true if it has its locks. Otherwise the waiter is woken once it has them.
bool td_transaction_lock(struct td_transaction *transaction, struct td_waiter *waiter);

// Checks and logs the request, after which it cannot fail. Any other status than TD_OK means that
// nothing has changed. `may_block` lifts the limit on the budget.
TD_MUST_CHECK td_status td_transaction_commit(struct td_transaction *transaction, bool may_block);

// Whether the results are complete already, and much arithmetic is left. The reply can then leave
// before the transaction is finished.
bool td_transaction_can_reply_early(const struct td_transaction *transaction);

// Does the arithmetic and releases the locks. Accepts NULL.
void td_transaction_finish(struct td_transaction *transaction);

// Variables sorted by name. A zeroed listing is empty.
struct td_listing {
    struct td_arena arena;
    struct td_output *variables;
    size_t count;
    uint64_t position; // in the journal, of the last change that it may show
    // Of its copies of lists, which count as past states. They also keep elements that were
    // removed since, so a request that lacks memory waits for them to go.
    size_t list_bytes;
};

// The variables whose names start with `prefix`, without data. Waits for no op.
TD_MUST_CHECK td_status td_store_list(struct td_store *store, const char *prefix,
                                      struct td_listing *listing, td_error *error);

// The same with their data, all from one moment. Writers go on while it is read; if there is no
// memory to keep what they overwrite, reading fails. May block.
TD_MUST_CHECK td_status td_store_export(struct td_store *store, const char *prefix,
                                        struct td_listing *listing, td_error *error);

// The same for a snapshot: every variable, with `position` the journal's mark, and the receipts
// pinned at that moment. If memory runs out, writers wait until more of it has been read.
TD_MUST_CHECK td_status td_store_capture(struct td_store *store, struct td_listing *listing,
                                         td_error *error);

void td_listing_fini(struct td_listing *listing);

// Adds a variable from a snapshot, taking a reference to the value itself. Nothing else may be
// using the store.
TD_MUST_CHECK td_status td_store_restore(struct td_store *store, const char *name,
                                         struct td_value value, uint64_t version, td_error *error);

// Gives up the memory that downloads and receipts keep, for requests. `store` is a td_store.
void td_store_reclaim(void *store);

struct td_receipts *td_store_receipts(struct td_store *store);

struct td_store_stats {
    uint64_t changes; // requests that changed something
    uint64_t variables;
    uint64_t bytes;
    uint64_t lock_waits;
    uint64_t lock_wait_nanoseconds;
};

struct td_store_stats td_store_stats(struct td_store *store);
