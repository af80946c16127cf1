// One call, from its check to its arithmetic.
#include "server/store/transaction.h"

// Freeing memory, or sharing a list's element, costs about as much as moving this many bytes.
enum { FREED_PER_BYTE = 32, BYTES_PER_ELEMENT = 128 };

static td_status spend(struct td_transaction *transaction, uint64_t bytes) {
    return td_budget_spend(&transaction->terms.budget, bytes);
}

// Takes over the reference to `value`, which is absent for a deletion.
static td_status replace(struct td_transaction *transaction, struct td_hold *hold,
                         struct td_value value) {
    struct td_variable *variable = hold->variable;
    struct td_summary old;
    td_value_summarize(variable->value, &old);
    td_hold_change(hold);
    td_value_unref(variable->value);
    variable->value = value;
    return spend(transaction, old.bytes / FREED_PER_BYTE + old.length * BYTES_PER_ELEMENT);
}

// A value that came with a request is stored as it is, so the log may still be reading it.
static td_status await_return(struct td_transaction *transaction, const struct td_hold *hold) {
    TD_TRY(td_store_await(transaction->store, hold->variable->lent_until, transaction->may_block,
                          transaction->error));
    hold->variable->lent_until = 0;
    return TD_OK;
}

static td_status edit_list(struct td_transaction *transaction, struct td_step *step) {
    struct td_frame *frame = &step->frame;
    struct td_list *list = frame->args[0].list;
    struct td_list **output = &frame->outputs[0].value.list;
    if (!td_call_writes(step->call, 0)) {
        TD_TRY(spend(transaction, list->length * BYTES_PER_ELEMENT));
        TD_TRY(td_list_copy(list, output, transaction->error));
        return td_list_apply(*output, frame->edit, transaction->error);
    }
    TD_TRY(await_return(transaction, step->holds[0]));
    td_hold_change(step->holds[0]);
    TD_TRY(td_list_apply(list, frame->edit, transaction->error));
    step->edited = list;
    *output = td_list_ref(list);
    return TD_OK;
}

static td_status write_in_place(struct td_transaction *transaction, struct td_step *step) {
    const struct td_op *op = step->call->op;
    for (int i = 0; op->params[i].name; i++) {
        if (op->params[i].kind != TD_PARAM_VARIABLE)
            continue;
        TD_TRY(spend(transaction, op->touch ? 0 : step->frame.args[i].tensor->bytes));
        TD_TRY(await_return(transaction, step->holds[i]));
        td_hold_change(step->holds[i]);
        step->holds[i]->unsettled = true;
    }
    step->frame.outputs[0].value.tensor = td_tensor_ref(step->frame.args[0].tensor);
    return TD_OK;
}

static td_status allocate(struct td_transaction *transaction, struct td_step *step, int index) {
    struct td_frame_output *output = &step->frame.outputs[index];
    const bool replaces = step->call->op->outputs[index].kind == TD_OUTPUT_VARIABLE;
    size_t bytes;
    TD_TRY(td_tensor_measure(output->dtype, &output->shape, &bytes, transaction->error));
    if (!replaces && (index > 0 || !step->target))
        TD_TRY(td_transaction_admit(transaction, output->dtype, &output->shape));
    else
        TD_TRY(td_transaction_reserve(transaction, bytes));
    TD_TRY(spend(transaction, bytes));
    TD_TRY(
        td_tensor_create(output->dtype, &output->shape, &output->value.tensor, transaction->error));
    if (!replaces)
        return TD_OK;
    step->holds[0]->unsettled = true;
    return replace(transaction, step->holds[0], td_value_ref(output->value));
}

static td_status make_outputs(struct td_transaction *transaction, struct td_step *step) {
    for (int i = 0; step->call->op->outputs[i].name; i++) {
        const enum td_output_kind kind = step->call->op->outputs[i].kind;
        if (step->frame.outputs[i].declared)
            TD_TRY(allocate(transaction, step, i));
        else if (kind == TD_OUTPUT_VARIABLE)
            TD_TRY(write_in_place(transaction, step));
        else if (kind == TD_OUTPUT_EDITED_LIST)
            TD_TRY(edit_list(transaction, step));
    }
    return TD_OK;
}

// The first output, whether or not it has been made yet.
static void summarize_output(const struct td_step *step, struct td_summary *summary) {
    const struct td_frame_output *output = &step->frame.outputs[0];
    const struct td_arg *first = &step->frame.args[0];
    if (output->declared)
        *summary = (struct td_summary){.dtype = output->dtype, .shape = output->shape};
    else if (td_value_exists(output->value))
        td_value_summarize(output->value, summary);
    else
        td_value_summarize((struct td_value){first->tensor, first->list}, summary);
    summary->shard = step->call->shard;
}

// A snapshot with a mark that does not fit its tensor would not load.
static td_status check_shard(const struct td_step *step, td_error *error) {
    struct td_summary fresh;
    if (step->call->shard.count == 0)
        return TD_OK;
    summarize_output(step, &fresh);
    return fresh.is_list ? TD_OK : td_shard_check(fresh.shard, &fresh.shape, error);
}

// Applies `if_exists`. `keeps` says that the variable stays as it is.
static td_status check_target(const struct td_step *step, bool *keeps, td_error *error) {
    const struct td_variable *variable = step->target->variable;
    if (!td_value_exists(variable->value) || step->call->if_exists == TD_IF_EXISTS_REPLACE)
        return TD_OK;
    if (step->call->if_exists == TD_IF_EXISTS_FAIL)
        return td_fail(error, TD_ALREADY_EXISTS,
                       "the variable \"%s\" exists; set if_exists to keep or replace",
                       variable->name);
    struct td_summary old;
    struct td_summary fresh;
    td_value_summarize(variable->value, &old);
    summarize_output(step, &fresh);
    if (old.dtype != fresh.dtype || old.is_list != fresh.is_list ||
        !td_shape_equal(&old.shape, &fresh.shape))
        return td_fail(error, TD_ALREADY_EXISTS, "the variable \"%s\" is %s%s %s, not %s%s %s",
                       variable->name, old.is_list ? "a list of " : "", td_dtype_name(old.dtype),
                       TD_SHAPE_TEXT(&old.shape), fresh.is_list ? "a list of " : "",
                       td_dtype_name(fresh.dtype), TD_SHAPE_TEXT(&fresh.shape));
    if (memcmp(&old.shard, &fresh.shard, sizeof old.shard) != 0)
        return td_fail(error, TD_ALREADY_EXISTS,
                       "the variable \"%s\" exists, but is not the same shard of the same table",
                       variable->name);
    *keeps = true;
    return TD_OK;
}

static td_status store_output(struct td_transaction *transaction, struct td_step *step) {
    const struct td_frame_output *output = &step->frame.outputs[0];
    struct td_hold *target = step->target;
    struct td_value value = output->value;
    target->lent = step->call->op == &td_op_put;
    // A variable or a list's element has another owner, and must not be changed through this name.
    const bool fresh = output->declared && step->call->op->outputs[0].kind == TD_OUTPUT_TENSOR;
    if (value.tensor && !fresh && !target->lent)
        TD_TRY(td_step_copy_later(transaction, step, value.tensor, &value.tensor));
    if (value.tensor)
        value.tensor->shard = step->call->shard;
    if (step == transaction->steps)
        transaction->results->created = !td_value_exists(target->variable->value);
    target->unsettled = true;
    return replace(transaction, target, td_value_ref(value));
}

static td_status check(struct td_transaction *transaction, struct td_step *step) {
    const struct td_call *call = step->call;
    step->frame.op = call->op;
    step->frame.shard = call->shard;
    step->frame.arena = &transaction->arena;
    step->frame.budget = &transaction->terms.budget;
    if (call->op == &td_op_put) {
        step->frame.outputs[0].value = td_value_ref(call->operands[0].value);
        return TD_OK;
    }
    TD_TRY(td_step_bind(transaction, step));
    if (call->op->run && call->op->params[0].kind == TD_PARAM_LIST && step->holds[0])
        step->holds[0]->unsettled = true;
    return call->op->check(&step->frame, transaction->error);
}

static td_status get_or_delete(struct td_transaction *transaction, struct td_step *step) {
    const struct td_variable *variable = step->holds[0]->variable;
    if (!td_value_exists(variable->value))
        return td_fail(transaction->error, TD_NOT_FOUND, "there is no variable \"%s\"",
                       variable->name);
    TD_TRY(td_operand_check_layout(step->call->operands, variable->value, transaction->error));
    if (step->call->op == &td_op_get)
        return td_step_report(transaction, step);
    return replace(transaction, step->holds[0], (struct td_value){0});
}

td_status td_step_prepare(struct td_transaction *transaction, struct td_step *step) {
    const struct td_op *op = step->call->op;
    if (op == &td_op_get || op == &td_op_delete)
        return get_or_delete(transaction, step);
    TD_TRY(check(transaction, step));
    TD_TRY(check_shard(step, transaction->error));

    const bool stores = step->target && !(td_call_writes(step->call, 0) && //
                                          step->target == step->holds[0]);
    bool keeps = false;
    if (stores)
        TD_TRY(check_target(step, &keeps, transaction->error));
    step->skipped = keeps && op->outputs[0].kind == TD_OUTPUT_TENSOR;
    if (!step->skipped)
        TD_TRY(make_outputs(transaction, step));
    if (stores && !keeps)
        TD_TRY(store_output(transaction, step));
    return td_step_report(transaction, step);
}

td_status td_step_preserve(struct td_transaction *transaction, struct td_step *step,
                           bool undoable) {
    const struct td_op *op = step->call->op;
    for (int i = 0; op->params[i].name && !step->recalled; i++) {
        if (op->params[i].kind != TD_PARAM_VARIABLE || step->frame.outputs[0].declared)
            continue;
        struct td_hold *hold = step->holds[i];
        struct td_tensor *tensor = step->frame.args[i].tensor;
        // A tensor made by this very request needs no undoing: it would be dropped.
        if (undoable && !hold->undo && tensor == hold->original.tensor &&
            !(hold->undo = td_view_open(&hold->variable->views, tensor, TD_VIEW_UNDO)))
            return td_out_of_memory(transaction->error, sizeof *hold);
        TD_TRY(td_views_preserve(&hold->variable->views, tensor, &step->frame,
                                 transaction->may_block, transaction->error));
    }
    return TD_OK;
}

void td_step_run(struct td_step *step) {
    if (step->call->op->run && !step->skipped && !step->recalled)
        step->call->op->run(&step->frame);
    for (const struct td_copy *copy = step->copies; copy < step->copies + step->copy_count; copy++)
        memcpy(copy->to->data, copy->from->data, copy->from->bytes);
}

void td_step_fini(struct td_step *step) {
    struct td_frame *frame = &step->frame;
    for (int i = 0; frame->op && frame->op->params[i].name; i++)
        td_value_unref((struct td_value){frame->args[i].tensor, frame->args[i].list});
    for (int i = 0; i < TD_MAX_OUTPUTS; i++)
        td_value_unref(frame->outputs[i].value);
    td_list_edit_destroy(frame->edit);
    for (int i = 0; i < step->copy_count; i++) {
        td_tensor_unref(step->copies[i].from);
        td_tensor_unref(step->copies[i].to);
    }
}
