// What a step's reply will say, and how much data that takes.
#include "server/store/transaction.h"

enum {
    SMALL_ELEMENTS = 4096,     // a changed variable's data is returned up to this size
    STREAMED_FROM = 256 << 10, // a download of this many bytes is read from a view, not a copy
    BYTES_PER_ELEMENT = 128,   // what a list's element adds to a reply, beyond its data
    WORK_PER_ELEMENT = 512,
};

td_status td_transaction_reserve(struct td_transaction *transaction, size_t bytes) {
    struct td_reservation *reservation = transaction->terms.reservation;
    if (reservation && !td_reservation_add(reservation, bytes))
        return td_out_of_memory(transaction->error, bytes);
    return TD_OK;
}

static td_status admit_bytes(struct td_transaction *transaction, size_t bytes) {
    const size_t limit = transaction->terms.max_result_bytes;
    if (limit && bytes > limit - transaction->result_bytes)
        return td_fail(transaction->error, TD_TOO_LARGE,
                       "the reply could take more than the %zu bytes of --max-result; ask for less "
                       "at a time%s, or keep the output with store_as",
                       limit, transaction->terms.as_text ? " or in safetensors" : "");
    transaction->result_bytes += bytes;
    TD_TRY(td_transaction_reserve(transaction, bytes));
    return transaction->terms.as_text ? td_budget_spend(&transaction->terms.budget, bytes) : TD_OK;
}

td_status td_transaction_admit(struct td_transaction *transaction, td_dtype dtype,
                               const struct td_shape *shape) {
    if (transaction->terms.as_text)
        return admit_bytes(transaction, td_literal_bound(dtype, shape));
    return admit_bytes(transaction,
                       (size_t)td_shape_product(shape, 0, shape->rank) * td_dtype_size(dtype));
}

static td_status admit_value(struct td_transaction *transaction, struct td_value value) {
    const struct td_list *list = value.list;
    if (value.tensor)
        return td_transaction_admit(transaction, value.tensor->dtype, &value.tensor->shape);
    for (int64_t i = 0; list && i < list->length; i++) {
        TD_TRY(td_budget_spend(&transaction->terms.budget, WORK_PER_ELEMENT));
        const struct td_tensor *element = list->elements[i];
        TD_TRY(admit_bytes(transaction, element ? BYTES_PER_ELEMENT : sizeof "null"));
        if (element)
            TD_TRY(td_transaction_admit(transaction, element->dtype, &element->shape));
    }
    return TD_OK;
}

td_status td_step_copy_later(struct td_transaction *transaction, struct td_step *step,
                             struct td_tensor *from, struct td_tensor **copy) {
    TD_TRY(td_budget_spend(&transaction->terms.budget, from->bytes));
    TD_TRY(td_tensor_create(from->dtype, &from->shape, copy, transaction->error));
    step->copies[step->copy_count++] = (struct td_copy){td_tensor_ref(from), *copy};
    return TD_OK;
}

// An empty tensor's JSON still has brackets for every row, so those count too.
static bool is_small(const struct td_summary *summary) {
    int64_t rows = 1;
    for (int i = 0; !summary->is_list && i < summary->shape.rank && summary->shape.dims[i]; i++)
        rows *= summary->shape.dims[i];
    return summary->bytes <= SMALL_ELEMENTS * td_dtype_size(summary->dtype) &&
           summary->length <= SMALL_ELEMENTS && rows <= SMALL_ELEMENTS;
}

static td_status report_variable(struct td_transaction *transaction, struct td_step *step,
                                 struct td_variable *variable, struct td_output *output) {
    const enum td_return returns = transaction->request->returns;
    const struct td_value value = variable->value;
    output->name = step->target ? step->call->store_as : step->call->operands[0].name;
    output->version = variable->state.version;
    td_value_summarize(value, &output->summary);
    if (returns == TD_RETURN_NONE || (returns == TD_RETURN_SMALL && !is_small(&output->summary)))
        return TD_OK;

    const bool streams = transaction->terms.streams && step->call->op == &td_op_get &&
                         value.tensor && value.tensor->bytes >= STREAMED_FROM;
    if (!streams)
        TD_TRY(admit_value(transaction, value));
    if (streams || !value.tensor)
        return td_variable_freeze(variable, TD_VIEW_DOWNLOAD, output, transaction->error);
    struct td_tensor *copy;
    TD_TRY(td_step_copy_later(transaction, step, value.tensor, &copy));
    output->value.tensor = td_tensor_ref(copy);
    return TD_OK;
}

td_status td_step_report(struct td_transaction *transaction, struct td_step *step) {
    const struct td_op *op = step->call->op;
    struct td_hold *stored = step->target;
    if (!stored && (op == &td_op_get || td_call_writes(step->call, 0)))
        stored = step->holds[0];
    if (stored)
        TD_TRY(report_variable(transaction, step, stored->variable, step->result->outputs));

    for (int i = stored ? 1 : 0; op->outputs[i].name; i++) {
        const struct td_frame_output *computed = &step->frame.outputs[i];
        struct td_output *output = &step->result->outputs[i];
        if (!computed->declared)
            TD_TRY(admit_value(transaction, computed->value));
        output->value = td_value_ref(computed->value);
        td_value_summarize(output->value, &output->summary);
    }
    return TD_OK;
}
