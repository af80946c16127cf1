// The one executor: claim, lock, check, log, commit, run, unlock.
#include <sys/param.h>

#include "server/store/transaction.h"

// Setting up a step costs about as much as moving this many bytes.
enum { BYTES_PER_STEP = 8 << 10 };

// With less work than this, sending a reply first would hold the locks for longer than it saves.
enum { LEAST_OVERTAKEN = 1 << 20 };

static td_status set_up(struct td_transaction *transaction) {
    const struct td_request *request = transaction->request;
    struct td_results *results = transaction->results;
    TD_TRY(td_budget_spend(&transaction->terms.budget, request->count * BYTES_PER_STEP));
    results->calls = td_arena_alloc(&results->arena, request->count, sizeof *results->calls);
    transaction->steps =
        td_arena_alloc(&transaction->arena, request->count, sizeof(struct td_step));
    if (!results->calls || !transaction->steps)
        return td_out_of_memory(transaction->error, request->count * sizeof(struct td_step));
    results->count = request->count;
    for (size_t i = 0; i < request->count; i++) {
        transaction->steps[i].call = &request->calls[i];
        transaction->steps[i].result = &results->calls[i];
        results->calls[i].op = request->calls[i].op;
    }
    return TD_OK;
}

// A repeat takes its mutations' outputs from the receipt, and runs only its reads.
static td_status claim_key(struct td_transaction *transaction) {
    const struct td_request *request = transaction->request;
    if (!request->idempotency.key || !td_request_mutates(request))
        return TD_OK;
    TD_TRY(td_receipts_claim(transaction->store->receipts, &request->idempotency,
                             transaction->may_block, &transaction->claim, transaction->error));
    if (!transaction->claim.is_repeat)
        return TD_OK;
    transaction->results->replayed = true;
    for (size_t i = 0; i < request->count; i++)
        transaction->steps[i].recalled = td_call_mutates(&request->calls[i]);
    return td_receipts_recall(&transaction->claim, request, transaction->results,
                              transaction->error);
}

static td_status preserve_waiting(struct td_transaction *transaction, size_t end, bool undoable) {
    for (size_t i = transaction->first_waiting; i < end; i++)
        TD_TRY(td_step_preserve(transaction, &transaction->steps[i], undoable));
    return TD_OK;
}

static void run_waiting(struct td_transaction *transaction, size_t end) {
    while (transaction->first_waiting < end) {
        struct td_step *step = &transaction->steps[transaction->first_waiting++];
        td_step_run(step);
        for (int j = 0; step->call->op->params[j].name; j++) {
            if (step->holds[j])
                step->holds[j]->unsettled = false;
        }
        if (step->target)
            step->target->unsettled = false;
    }
}

static td_status prepare(struct td_transaction *transaction) {
    const struct td_request *request = transaction->request;
    TD_TRY(td_etag_check(transaction));
    for (size_t i = 0; i < request->count; i++) {
        struct td_step *step = &transaction->steps[i];
        if (step->recalled)
            continue;
        if (td_step_must_wait(step)) {
            TD_TRY(preserve_waiting(transaction, i, true));
            run_waiting(transaction, i);
        }
        const td_status status = td_step_prepare(transaction, step);
        if (status != TD_OK)
            return status == TD_WOULD_BLOCK ? status
                                            : td_request_blame(request, i, transaction->error);
    }
    return preserve_waiting(transaction, request->count, false);
}

static bool needs_receipt(const struct td_transaction *transaction) {
    return transaction->claim.slot && !transaction->claim.is_repeat;
}

static bool has_changes(const struct td_transaction *transaction) {
    for (size_t i = 0; i < transaction->hold_count; i++) {
        if (transaction->holds[i].changed)
            return true;
    }
    return needs_receipt(transaction);
}

// What is stored must leave room for requests now, and fit when it is loaded after a restart.
static td_status check_headroom(const struct td_transaction *transaction) {
    ptrdiff_t growth = 0;
    for (size_t i = 0; transaction->terms.leaves_headroom && i < transaction->hold_count; i++) {
        const struct td_variable *variable = transaction->holds[i].variable;
        if (transaction->holds[i].changed)
            growth += (ptrdiff_t)(td_variable_footprint(variable) - variable->published_footprint);
    }
    if (growth <= 0)
        return TD_OK;
    const size_t footprint = transaction->terms.set_aside + transaction->store->table.footprint +
                             (size_t)growth + td_receipts_stats(transaction->store->receipts).bytes;
    if (MAX(footprint, td_memory_used()) <= td_memory_storable())
        return TD_OK;
    return td_fail(transaction->error, TD_RESOURCE_EXHAUSTED,
                   "out of memory: storing %td more bytes would leave too little of --max-memory "
                   "for requests and snapshots",
                   growth);
}

// The last thing that can fail.
static td_status write_down(struct td_transaction *transaction, uint64_t *position) {
    struct td_store *store = transaction->store;
    TD_TRY(check_headroom(transaction));
    if (needs_receipt(transaction))
        TD_TRY(td_receipts_draft(&transaction->claim, transaction->request, transaction->results,
                                 transaction->error));
    if (!store->journal)
        return TD_OK;
    return store->journal->append(store->journal, transaction->request, transaction->may_block,
                                  position, transaction->error);
}

static void note_removal(struct td_store *store, uint64_t position) {
    uint_fast64_t last = store->last_removal;
    while (last < position &&
           !atomic_compare_exchange_weak(&store->last_removal, &last, position)) {
    }
}

static void commit(struct td_transaction *transaction, uint64_t position) {
    struct td_store *store = transaction->store;
    const uint64_t stamp = ++store->changes;
    pthread_rwlock_rdlock(&store->publishing);
    for (size_t i = 0; i < transaction->hold_count; i++) {
        const struct td_hold *hold = &transaction->holds[i];
        struct td_variable *variable = hold->variable;
        if (!hold->changed)
            continue;
        variable->state.stamp = stamp;
        variable->state.position = position;
        if (hold->lent)
            variable->lent_until = position;
        if (!td_value_exists(variable->value))
            note_removal(store, position);
        td_table_publish(&store->table, variable);
    }
    pthread_rwlock_unlock(&store->publishing);
    if (needs_receipt(transaction))
        td_receipts_commit(store->receipts, &transaction->claim, position);
    transaction->results->position = MAX(transaction->results->position, position);
}

static void roll_back(struct td_transaction *transaction) {
    for (size_t i = transaction->request->count; i-- > 0;) {
        struct td_step *step = &transaction->steps[i];
        if (step->edited)
            td_list_revert(step->edited, step->frame.edit);
    }
    for (size_t i = 0; i < transaction->hold_count; i++) {
        struct td_hold *hold = &transaction->holds[i];
        if (hold->undo)
            td_view_restore(hold->undo);
        if (!hold->changed)
            continue;
        const struct td_value dropped = hold->variable->value;
        hold->variable->value = hold->original;
        hold->variable->state.version = hold->original_version;
        hold->original = dropped;
    }
}

// Settles the request's outcome and its results, apart from the arithmetic that is still waiting.
static td_status decide(struct td_transaction *transaction) {
    uint64_t position = 0;
    td_status status = prepare(transaction);
    const bool changes = has_changes(transaction);
    if (status == TD_OK && changes)
        status = write_down(transaction, &position);
    if (status != TD_OK) {
        roll_back(transaction);
        return status;
    }
    if (changes)
        commit(transaction, position);
    td_etag_report(transaction);
    return TD_OK;
}

static td_status lock_and_decide(struct td_transaction *transaction) {
    TD_TRY(set_up(transaction));
    TD_TRY(claim_key(transaction));
    TD_TRY(td_holds_acquire(transaction));
    for (size_t i = 0; i < transaction->request->count; i++) {
        if (td_step_read_ahead(transaction, &transaction->steps[i]) != TD_OK) {
            td_holds_note_positions(transaction);
            return td_request_blame(transaction->request, i, transaction->error);
        }
    }
    TD_TRY(td_holds_lock(transaction));
    const td_status status = decide(transaction);
    td_holds_note_positions(transaction);
    return status;
}

// The next request may come before this one's memory, which its work bounds, is freed.
static bool leaves_room_for_another(const struct td_transaction *transaction) {
    const size_t storable = td_memory_storable();
    return transaction->terms.budget.spent <= storable - MIN(td_memory_used(), storable);
}

// Whether there is arithmetic left that the results do not show, and enough to be worth it.
static bool can_be_overtaken(const struct td_transaction *transaction) {
    if (transaction->terms.budget.spent < LEAST_OVERTAKEN || !leaves_room_for_another(transaction))
        return false;
    bool has_arithmetic = false;
    for (size_t i = transaction->first_waiting; i < transaction->request->count; i++) {
        if (td_result_has_data(transaction->steps[i].result))
            return false;
        has_arithmetic |= transaction->steps[i].call->op->run != NULL;
    }
    return has_arithmetic;
}

td_status td_store_begin(struct td_store *store, struct td_request *request, struct td_terms terms,
                         struct td_results *results, struct td_transaction **unfinished,
                         td_error *error) {
    struct td_transaction *transaction = td_arena_alloc(&results->arena, 1, sizeof *transaction);
    *unfinished = NULL;
    if (!transaction)
        return td_out_of_memory(error, sizeof *transaction);
    *transaction = (struct td_transaction){
        .store = store,
        .request = request,
        .results = results,
        .terms = terms,
        .may_block = terms.budget.limit == TD_UNLIMITED.limit,
        .error = error,
    };
    const td_status status = lock_and_decide(transaction);
    if (td_status_is_failure(status) && results->replayed)
        td_error_prefix(error, "the changes were applied earlier, but ");
    transaction->is_accepted = status == TD_OK;
    if (transaction->is_accepted && can_be_overtaken(transaction))
        *unfinished = transaction;
    else
        td_store_finish(transaction);
    return status;
}

void td_store_finish(struct td_transaction *transaction) {
    if (!transaction)
        return;
    if (transaction->is_accepted)
        run_waiting(transaction, transaction->request->count);
    td_holds_unlock(transaction);
    td_receipts_release(transaction->store->receipts, &transaction->claim);

    // Whatever is slow to free is freed here, after the locks.
    for (size_t i = 0; transaction->steps && i < transaction->request->count; i++)
        td_step_fini(&transaction->steps[i]);
    td_holds_release(transaction);
    td_arena_fini(&transaction->arena);
}

td_status td_store_execute(struct td_store *store, struct td_request *request,
                           struct td_terms terms, struct td_results *results, td_error *error) {
    struct td_transaction *unfinished;
    const td_status status = td_store_begin(store, request, terms, results, &unfinished, error);
    td_store_finish(unfinished);
    return status;
}
