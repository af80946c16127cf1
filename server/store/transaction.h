// One request on its way through the executor.
//
// Each call is a step. Preparing a step does all that can fail, and at once makes the changes that
// are cheap to take back: a variable's version, its value if that is replaced, a list's edit. The
// arithmetic waits, so that usually every step is prepared, and the request logged, before any
// tensor is written in place. Only when a step's check must read what an earlier one computes do
// the waiting steps run early, under views that can undo them.
#pragma once

#include "server/store/internal.h"
#include "server/store/receipts.h"

// A variable that the request names.
struct td_hold {
    struct td_variable *variable;
    bool writes;
    bool unsettled; // a step that has not run yet will write its data, or read its list
    bool changed;
    bool is_written_later; // while the steps are looked at from last to first
    bool lent;             // its value is the request's own, which the journal may keep
    struct td_value original;
    uint64_t original_version;
    struct td_view *undo;
};

struct td_step {
    struct td_call *call;
    struct td_result *result;
    bool recalled;                        // it ran before, under the same idempotency key
    struct td_hold *holds[TD_MAX_PARAMS]; // of the operands that are names
    struct td_hold *target;               // of `store_as`
    struct td_frame frame;                // owns a reference to each argument and output
    struct td_list *edited;               // a stored list that the frame's edit was applied to
    bool skipped;                         // its output would be dropped, so it does not run
    // To be made after the op has run: for `store_as`, and for the reply.
    struct td_copy {
        struct td_tensor *from; // owned
        struct td_tensor *to;   // owned
    } copies[2];
    int copy_count;
};

struct td_transaction {
    struct td_store *store;
    struct td_request *request;
    struct td_results *results;
    struct td_terms terms;
    bool may_block;
    td_error *error;
    struct td_arena arena;
    struct td_claim claim;
    struct td_step *steps; // one for each call
    size_t first_waiting;  // the steps before it have run
    struct td_hold *holds; // sorted by address, one for each variable
    size_t hold_count;
    struct td_lock_request locks; // of the variables, and of the idempotency key
    bool is_accepted;
    bool has_written;
    size_t result_bytes;
};

// holds.c

// Finds every variable that the steps name, and lists the locks to take.
TD_MUST_CHECK td_status td_holds_acquire(struct td_transaction *transaction);
void td_holds_release(struct td_transaction *transaction);

// Sets each call's `is_overwritten`.
void td_holds_find_overwritten_reads(struct td_transaction *transaction);

// Makes the reply wait until all that the request can have seen, even to be refused, is on disk.
// Needs no lock.
void td_holds_note_positions(const struct td_transaction *transaction);

// Counts one write, remembering how the variable was before the first.
void td_hold_change(struct td_hold *hold);

// etag.c

// Both need the locks.
TD_MUST_CHECK td_status td_etag_check(const struct td_transaction *transaction);
void td_etag_report(const struct td_transaction *transaction);

// bind.c

// Reads the step's untyped numbers in the dtype that they are likely to need, so that no lock is
// held for it.
TD_MUST_CHECK td_status td_step_read_ahead(struct td_transaction *transaction,
                                           struct td_step *step);

// Whether binding and checking the step needs the result of one that has not run.
bool td_step_must_wait(const struct td_step *step);

// Fills the frame's arguments.
TD_MUST_CHECK td_status td_step_bind(struct td_transaction *transaction, struct td_step *step);

// step.c

TD_MUST_CHECK td_status td_step_prepare(struct td_transaction *transaction, struct td_step *step);

// Lets open views save what the step will overwrite; with `undoable`, one of its own too.
TD_MUST_CHECK td_status td_step_preserve(struct td_transaction *transaction, struct td_step *step,
                                         bool undoable);

void td_step_run(struct td_step *step);
void td_step_fini(struct td_step *step);

// report.c

// Puts the prepared step's outputs in its result.
TD_MUST_CHECK td_status td_step_report(struct td_transaction *transaction, struct td_step *step);

// Counts an output that the reply will hold against the limit, before it is allocated.
TD_MUST_CHECK td_status td_transaction_admit(struct td_transaction *transaction, td_dtype dtype,
                                             const struct td_shape *shape);

// Reserves working memory for what the request is about to allocate.
TD_MUST_CHECK td_status td_transaction_reserve(struct td_transaction *transaction, size_t bytes);

// A new tensor that will get the contents of `from` once the step has run. The step owns it.
TD_MUST_CHECK td_status td_step_copy_later(struct td_transaction *transaction, struct td_step *step,
                                           struct td_tensor *from, struct td_tensor **copy);
