// The one executor. It plans a request, locks its variables, checks and logs it, and then computes.
#include <sys/param.h>
#include <uv.h>

#include "server/memory/quota.h"
#include "server/store/transaction.h"

// Setting up a step costs about as much as moving this many bytes.
enum { BYTES_PER_STEP = 8 << 10 };

// With less work than this, sending a reply first would hold the locks for longer than it saves.
enum { LEAST_WORK_FOR_EARLY_REPLY = 1 << 20 };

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

static td_status plan(struct td_transaction *transaction) {
    const struct td_request *request = transaction->request;
    const bool has_key = request->idempotency.key && td_request_mutates(request);
    TD_TRY(set_up(transaction));
    if (has_key)
        TD_TRY(td_receipts_open(transaction->store->receipts, request->idempotency.key,
                                &transaction->claim, transaction->error));
    TD_TRY(td_holds_acquire(transaction));
    if (has_key)
        td_holds_find_overwritten_reads(transaction);
    for (size_t i = 0; i < request->count; i++) {
        // A repeat needs none of its numbers, so under a key the refusal is left to the check.
        if (td_step_read_ahead(transaction, &transaction->steps[i]) != TD_OK && !has_key) {
            td_holds_note_positions(transaction);
            return td_request_blame(request, i, transaction->error);
        }
    }
    return TD_OK;
}

// A repeat takes its outputs from the receipt. It runs only the reads that can be made again.
static td_status claim_key(struct td_transaction *transaction) {
    const struct td_request *request = transaction->request;
    struct td_receipts *receipts = transaction->store->receipts;
    if (!transaction->claim.slot)
        return TD_OK;
    TD_TRY(td_receipts_claim(receipts, &request->idempotency, &transaction->claim,
                             transaction->error));
    if (!transaction->claim.is_repeat)
        return TD_OK;
    for (size_t i = 0; i < request->count; i++)
        transaction->steps[i].recalled = td_call_is_recorded(&request->calls[i]);
    return td_receipts_recall(receipts, &transaction->claim, request, transaction->results,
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
            TD_TRY(preserve_waiting(transaction, i, !transaction->terms.is_replay));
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

// What an import takes beyond the variables' footprints: for each a step, a result and a call, and
// copies of its name in the receipt, the log's record and the reply. Data leaves that much free, so
// that every export can be loaded.
static ptrdiff_t import_bytes(size_t variables, size_t name_bytes) {
    enum { PER_VARIABLE = sizeof(struct td_step) + sizeof(struct td_result) + 512, COPIES = 6 };
    return (ptrdiff_t)(variables * PER_VARIABLE + name_bytes * COPIES);
}

// Takes what the variables grow by out of the data's quota, until they are published.
static td_status reserve_growth(const struct td_transaction *transaction, size_t *reserved) {
    const struct td_reservation *reservation = transaction->terms.reservation;
    ptrdiff_t growth = 0, kept_free = 0;
    for (size_t i = 0; reservation && i < transaction->hold_count; i++) {
        const struct td_variable *variable = transaction->holds[i].variable;
        if (!transaction->holds[i].changed)
            continue;
        growth += (ptrdiff_t)(td_variable_footprint(variable) - variable->published_footprint);
        if (variable->published_footprint == 0)
            kept_free += import_bytes(1, variable->hh.keylen);
    }
    if (growth <= 0)
        return TD_OK;
    const struct td_table *table = &transaction->store->table;
    kept_free += import_bytes(table->variables, table->name_bytes);
    TD_TRY(td_quota_add_data((size_t)growth, (size_t)kept_free, reservation->held,
                             transaction->error));
    *reserved = (size_t)growth;
    return TD_OK;
}

// The last thing that can fail.
static td_status append_to_log(struct td_transaction *transaction, uint64_t *position) {
    struct td_store *store = transaction->store;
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

// Marks the start of the arithmetic, or its end, on the variables that the request writes.
static void count_writes(const struct td_transaction *transaction) {
    for (size_t i = 0; i < transaction->hold_count; i++) {
        if (transaction->holds[i].writes)
            transaction->holds[i].variable->write_count++;
    }
}

static void publish(struct td_transaction *transaction, uint64_t position) {
    struct td_store *store = transaction->store;
    const uint64_t stamp = ++store->changes;
    td_gate_enter(&store->publishing, true);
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
        if (variable->value.tensor != hold->original.tensor)
            td_views_abandon(&variable->views);
        td_table_publish(&store->table, variable);
    }
    td_gate_leave(&store->publishing);
    if (needs_receipt(transaction))
        td_receipts_commit(store->receipts, &transaction->claim, position);
    transaction->results->position = MAX(transaction->results->position, position);
    transaction->has_written = true;
    count_writes(transaction);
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

static td_status commit_changes(struct td_transaction *transaction) {
    uint64_t position = 0;
    size_t growth = 0;
    TD_TRY(reserve_growth(transaction, &growth));
    const td_status status = append_to_log(transaction, &position);
    if (status == TD_OK)
        publish(transaction, position);
    if (growth > 0)
        td_quota_subtract(TD_QUOTA_DATA, growth);
    return status;
}

// Decides the request's outcome and its results, apart from the arithmetic that is still waiting.
static td_status decide(struct td_transaction *transaction) {
    struct td_gate *gate = &transaction->store->preparing;
    const bool mutates = !transaction->claim.is_repeat && td_request_mutates(transaction->request);
    if (mutates && !td_gate_enter(gate, transaction->may_block))
        return TD_WOULD_BLOCK;
    td_status status = prepare(transaction);
    if (status == TD_OK && has_changes(transaction))
        status = commit_changes(transaction);
    if (status == TD_OK)
        td_etag_report(transaction);
    else
        roll_back(transaction);
    if (mutates)
        td_gate_leave(gate);
    return status;
}

// Whatever is slow to free is freed here, without the locks.
static void clean_up(struct td_transaction *transaction) {
    td_receipts_close(transaction->store->receipts, &transaction->claim);
    for (size_t i = 0; transaction->steps && i < transaction->request->count; i++)
        td_step_fini(&transaction->steps[i]);
    td_holds_release(transaction);
    td_arena_fini(&transaction->arena);
}

td_status td_store_plan(struct td_store *store, struct td_request *request, struct td_terms terms,
                        struct td_results *results, struct td_transaction **transaction,
                        td_error *error) {
    struct td_transaction *planned = td_arena_alloc(&results->arena, 1, sizeof *planned);
    if (!planned)
        return td_out_of_memory(error, sizeof *planned);
    *planned = (struct td_transaction){store, request, results, terms, .error = error};
    const td_status status = plan(planned);
    if (status == TD_OK)
        *transaction = planned;
    else
        clean_up(planned);
    return status;
}

bool td_transaction_lock(struct td_transaction *transaction, struct td_waiter *waiter) {
    transaction->locks.waiter = waiter;
    return td_locks_acquire(&transaction->store->locks, &transaction->locks);
}

td_status td_transaction_commit(struct td_transaction *transaction, bool may_block) {
    transaction->may_block = may_block;
    if (may_block)
        transaction->terms.budget.limit = TD_UNLIMITED.limit;
    td_status status = claim_key(transaction);
    if (status == TD_OK)
        status = decide(transaction);
    td_holds_note_positions(transaction);
    transaction->is_accepted = status == TD_OK;
    return status;
}

bool td_transaction_can_reply_early(const struct td_transaction *transaction) {
    if (!transaction->is_accepted || transaction->terms.budget.spent < LEAST_WORK_FOR_EARLY_REPLY)
        return false;
    bool has_arithmetic = false;
    for (size_t i = transaction->first_waiting; i < transaction->request->count; i++) {
        if (td_result_has_data(transaction->steps[i].result))
            return false;
        has_arithmetic |= transaction->steps[i].call->op->run != NULL;
    }
    return has_arithmetic;
}

void td_transaction_finish(struct td_transaction *transaction) {
    if (!transaction)
        return;
    if (transaction->is_accepted)
        run_waiting(transaction, transaction->request->count);
    if (transaction->has_written)
        count_writes(transaction);
    td_locks_release(&transaction->store->locks, &transaction->locks);
    clean_up(transaction);
}

struct blocked_thread {
    struct td_waiter waiter;
    uv_sem_t woken;
};

static void wake_thread(struct td_waiter *waiter) {
    uv_sem_post(&((struct blocked_thread *)waiter)->woken);
}

td_status td_store_execute(struct td_store *store, struct td_request *request,
                           struct td_terms terms, struct td_results *results, td_error *error) {
    struct td_transaction *transaction;
    struct blocked_thread thread = {{wake_thread}};
    TD_TRY(td_store_plan(store, request, terms, results, &transaction, error));
    uv_sem_init(&thread.woken, 0);
    if (!td_transaction_lock(transaction, &thread.waiter))
        uv_sem_wait(&thread.woken);
    uv_sem_destroy(&thread.woken);
    const td_status status =
        td_transaction_commit(transaction, terms.budget.limit == TD_UNLIMITED.limit);
    td_transaction_finish(transaction);
    return status;
}
