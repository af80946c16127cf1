// The variables of a transaction, and their locks.
#include <stdlib.h>
#include <sys/param.h>

#include "server/store/transaction.h"

// One naming of a variable by a step.
struct mention {
    struct td_variable *variable;
    struct td_hold **hold;
    bool writes;
};

static int by_address(const void *left, const void *right) {
    const uintptr_t a = (uintptr_t)((const struct mention *)left)->variable;
    const uintptr_t b = (uintptr_t)((const struct mention *)right)->variable;
    return (a > b) - (a < b);
}

// Counts the step's mentions and, if there is room for them, finds their variables.
static size_t find_mentions(struct td_table *table, struct td_step *step, struct mention *room) {
    const struct td_call *call = step->call;
    const int params = td_op_param_count(call->op);
    size_t count = 0;
    for (int i = 0; i <= params; i++) {
        const char *name = i < params ? call->operands[i].name : call->store_as;
        if (name && room)
            room[count] = (struct mention){
                .variable = td_table_acquire(table, name),
                .hold = i < params ? &step->holds[i] : &step->target,
                .writes = i == params || td_call_writes(call, i),
            };
        count += name != NULL;
    }
    return count;
}

// Tries under one idempotency key take turns like writes to one variable.
static void list_locks(struct td_transaction *transaction) {
    struct td_lock_request *locks = &transaction->locks;
    for (size_t i = 0; i < transaction->hold_count; i++) {
        const struct td_hold *hold = &transaction->holds[i];
        locks->entries[locks->count++] =
            (struct td_lock_entry){&hold->variable->lock, hold->writes};
    }
    if (transaction->claim.slot)
        locks->entries[locks->count++] =
            (struct td_lock_entry){td_claim_lock(&transaction->claim), true};
}

td_status td_holds_acquire(struct td_transaction *transaction) {
    struct td_table *table = &transaction->store->table;
    struct td_arena *arena = &transaction->arena;
    size_t count = 0;
    for (size_t i = 0; i < transaction->request->count; i++)
        count += find_mentions(table, &transaction->steps[i], NULL);
    struct mention *mentions = td_arena_alloc(arena, count, sizeof *mentions);
    struct td_hold *holds = td_arena_alloc(arena, count, sizeof *holds);
    transaction->locks.entries = td_arena_alloc(arena, count + 1, sizeof(struct td_lock_entry));
    if (!mentions || !holds || !transaction->locks.entries)
        return td_out_of_memory(transaction->error, count * sizeof *holds);
    for (size_t i = 0, found = 0; i < transaction->request->count; i++)
        found += find_mentions(table, &transaction->steps[i], mentions + found);
    qsort(mentions, count, sizeof *mentions, by_address);

    size_t held = 0;
    for (const struct mention *mention = mentions; mention < mentions + count; mention++) {
        if (!mention->variable)
            continue;
        if (held > 0 && holds[held - 1].variable == mention->variable)
            td_table_release(table, mention->variable);
        else
            holds[held++].variable = mention->variable;
        holds[held - 1].writes |= mention->writes;
        *mention->hold = &holds[held - 1];
    }
    transaction->holds = holds;
    transaction->hold_count = held;
    if (count > 0 && !mentions[0].variable)
        return td_out_of_memory(transaction->error, sizeof(struct td_variable));
    list_locks(transaction);
    return TD_OK;
}

void td_holds_find_overwritten_reads(struct td_transaction *transaction) {
    for (size_t i = transaction->request->count; i-- > 0;) {
        const struct td_step *step = &transaction->steps[i];
        struct td_call *call = step->call;
        const bool only_reads = !td_call_mutates(call);
        call->is_overwritten = false;
        for (int j = 0; call->op->params[j].name; j++) {
            if (!step->holds[j])
                continue;
            call->is_overwritten |= only_reads && step->holds[j]->is_written_later;
            step->holds[j]->is_written_later |= td_call_writes(call, j);
        }
        if (step->target)
            step->target->is_written_later = true;
    }
}

void td_holds_note_positions(const struct td_transaction *transaction) {
    uint64_t *position = &transaction->results->position;
    for (size_t i = 0; i < transaction->hold_count; i++) {
        struct td_summary summary;
        struct td_variable_state state;
        td_variable_peek(transaction->holds[i].variable, &summary, &state);
        const uint64_t seen =
            summary.dtype == TD_NO_DTYPE ? transaction->store->last_removal : state.position;
        *position = MAX(*position, seen);
    }
}

void td_holds_release(struct td_transaction *transaction) {
    for (size_t i = 0; i < transaction->hold_count; i++) {
        struct td_hold *hold = &transaction->holds[i];
        if (hold->undo)
            td_view_source(hold->undo)->close(td_view_source(hold->undo));
        td_value_unref(hold->original);
        td_table_release(&transaction->store->table, hold->variable);
    }
}

void td_hold_change(struct td_hold *hold) {
    struct td_variable *variable = hold->variable;
    if (!hold->changed) {
        hold->changed = true;
        hold->original = td_value_ref(variable->value);
        hold->original_version = variable->state.version;
    }
    variable->state.version = td_value_exists(variable->value) ? variable->state.version + 1 : 1;
}
