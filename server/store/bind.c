// From a call's operands to its frame's arguments: names are looked up, numbers get their dtype,
// and every argument is checked against its parameter.
#include "server/store/transaction.h"

static bool shares_dtype(const struct td_param *param) {
    return param->kind == TD_PARAM_TENSOR || param->kind == TD_PARAM_SCALAR ||
           param->kind == TD_PARAM_VARIABLE || param->kind == TD_PARAM_LIST ||
           param->kind == TD_PARAM_DTYPE;
}

static td_dtype own_dtype(const struct td_step *step, int index, bool locked) {
    const struct td_operand *operand = &step->call->operands[index];
    if (operand->has_number)
        return (td_dtype)operand->number;
    if (!step->holds[index])
        return operand->literal.text ? TD_NO_DTYPE : td_value_dtype(operand->value);
    struct td_variable *variable = step->holds[index]->variable;
    return locked ? td_value_dtype(variable->value) : td_variable_peek_dtype(variable);
}

// The call's dtype: that of the first argument that has one, or else what the first literal looks
// like. `source` is that argument.
static td_dtype find_dtype(const struct td_step *step, bool locked, const char **source) {
    const struct td_call *call = step->call;
    const struct td_literal *untyped = NULL;
    for (int i = 0; call->op->params[i].name; i++) {
        const struct td_operand *operand = &call->operands[i];
        if (!shares_dtype(&call->op->params[i]))
            continue;
        const td_dtype dtype = own_dtype(step, i, locked);
        if (dtype || operand->name || (operand->literal.text && !untyped))
            *source = call->op->params[i].name;
        if (dtype || operand->name)
            return dtype;
        if (operand->literal.text && !untyped)
            untyped = &operand->literal;
    }
    return untyped ? td_literal_infer(untyped) : TD_NO_DTYPE;
}

static td_status read_literals(struct td_call *call, td_dtype dtype, td_error *error) {
    for (int i = 0; call->op->params[i].name; i++) {
        struct td_operand *operand = &call->operands[i];
        if (!operand->literal.text || td_value_dtype(operand->value) == dtype)
            continue;
        td_value_unref(operand->value);
        operand->value = (struct td_value){0};
        TD_TRY(td_literal_read(&operand->literal, call->op->params[i].name, dtype,
                               operand->literal_shape, &operand->value.tensor, error));
    }
    return TD_OK;
}

static bool has_literals(const struct td_call *call) {
    for (int i = 0; call->op->params[i].name; i++) {
        if (call->operands[i].literal.text)
            return true;
    }
    return false;
}

td_status td_step_read_ahead(struct td_transaction *transaction, struct td_step *step) {
    const char *source;
    if (step->recalled || !has_literals(step->call))
        return TD_OK;
    const td_dtype dtype = find_dtype(step, false, &source);
    if (!td_dtype_is(dtype, step->call->op->dtypes))
        return TD_OK;
    const td_status status = read_literals(step->call, dtype, transaction->error);
    // In a batch an earlier op may yet change the dtype, or be the one to fail.
    return transaction->request->count == 1 ? status : TD_OK;
}

static bool is_inspected(const struct td_op *op, const struct td_param *param) {
    return !op->run || param->inspected || td_param_is_index(param) || param->kind == TD_PARAM_LIST;
}

// Another parameter through which the step writes the variable of its operand `index`, or NULL.
static const char *find_alias(const struct td_step *step, int index) {
    const struct td_param *params = step->call->op->params;
    for (int i = 0; step->holds[index] && params[i].name; i++) {
        if (i != index && params[i].kind == TD_PARAM_VARIABLE &&
            step->holds[i] == step->holds[index])
            return params[i].name;
    }
    return NULL;
}

bool td_step_must_wait(const struct td_step *step) {
    const struct td_op *op = step->call->op;
    for (int i = 0; op->params[i].name; i++) {
        if (step->holds[i] && step->holds[i]->unsettled &&
            (is_inspected(op, &op->params[i]) || find_alias(step, i)))
            return true;
    }
    return false;
}

static td_status check_given(const struct td_step *step, int index, td_error *error) {
    const struct td_param *param = &step->call->op->params[index];
    const struct td_operand *operand = &step->call->operands[index];
    const bool given = operand->name || operand->has_number || operand->literal.text ||
                       td_value_exists(operand->value);
    if (!given)
        return param->optional ? TD_OK : td_invalid(error, "%s is missing", param->name);
    if (operand->name && !td_value_exists(step->holds[index]->variable->value))
        return td_fail(error, TD_NOT_FOUND, "%s: there is no variable \"%s\"", param->name,
                       operand->name);
    if (operand->name &&
        td_operand_check_layout(operand, step->holds[index]->variable->value, error) != TD_OK) {
        td_error_prefix(error, "%s: ", param->name);
        return TD_LAYOUT_MISMATCH;
    }
    if (param->kind != TD_PARAM_VARIABLE)
        return TD_OK;
    if (!operand->name)
        return td_invalid(error, "%s is changed in place, so it must be a stored variable's name",
                          param->name);
    const char *twin = step->holds[index] == step->target ? "store_as" : find_alias(step, index);
    if (twin)
        return td_invalid(error, "%s and %s are both written, so they cannot both name \"%s\"",
                          param->name, twin, operand->name);
    return TD_OK;
}

#define WIDEN(dtype, type)                                                                         \
    case dtype:                                                                                    \
        for (int64_t i = 0; i < count; i++)                                                        \
            wide[i] = (int64_t)((const type *)indices->data)[i];                                   \
        break

static void widen(const struct td_tensor *indices, int64_t *wide) {
    const int64_t count = indices->count;
    switch (indices->dtype) {
        WIDEN(TD_INT8, int8_t);
        WIDEN(TD_INT16, int16_t);
        WIDEN(TD_INT32, int32_t);
        WIDEN(TD_UINT8, uint8_t);
        WIDEN(TD_UINT16, uint16_t);
        WIDEN(TD_UINT32, uint32_t);
    default:
        for (int64_t i = 0; i < count; i++) {
            const uint64_t index = ((const uint64_t *)indices->data)[i];
            wide[i] = index > INT64_MAX ? INT64_MAX : (int64_t)index;
        }
    }
}

static td_status check_value(const struct td_param *param, struct td_value value, td_dtype dtype,
                             const char *source, td_error *error) {
    const char *found = td_dtype_name(td_value_dtype(value));
    if ((param->kind == TD_PARAM_LIST) != (value.list != NULL))
        return td_invalid(error, "%s is a %s; expected a %s", param->name,
                          value.list ? "list" : "tensor", value.list ? "tensor" : "list");
    if (td_param_is_index(param) && !td_dtype_is(td_value_dtype(value), TD_INTEGERS))
        return td_invalid(error, "%s is %s; expected an integer dtype", param->name, found);
    if (param->kind == TD_PARAM_REAL && td_value_dtype(value) != TD_FLOAT64)
        return td_invalid(error, "%s is %s; expected float64", param->name, found);
    if (shares_dtype(param) && td_value_dtype(value) != dtype)
        return td_invalid(error, "%s is %s; expected %s, the dtype of %s", param->name, found,
                          td_dtype_name(dtype), source);
    const bool scalar = param->kind == TD_PARAM_SCALAR || param->kind == TD_PARAM_INTEGER ||
                        param->kind == TD_PARAM_REAL;
    if (scalar && value.tensor && value.tensor->shape.rank != 0)
        return td_invalid(error, "%s has shape %s; expected a scalar", param->name,
                          TD_SHAPE_TEXT(&value.tensor->shape));
    return TD_OK;
}

static td_status bind_tensor(struct td_transaction *transaction, struct td_step *step, int index,
                             struct td_tensor *tensor) {
    const struct td_op *op = step->call->op;
    const struct td_param *param = &op->params[index];
    struct td_arg *arg = &step->frame.args[index];
    const bool widens = td_param_is_index(param) && tensor->dtype != TD_INT64;
    const bool aliased = find_alias(step, index) != NULL;
    if (!step->holds[index] || aliased || is_inspected(op, param))
        TD_TRY(td_budget_spend(&transaction->terms.budget, td_param_is_index(param)
                                                               ? 8 * (size_t)tensor->count
                                                               : tensor->bytes));
    if (widens) {
        TD_TRY(td_tensor_create(TD_INT64, &tensor->shape, &arg->tensor, transaction->error));
        widen(tensor, arg->tensor->data);
    } else if (aliased) {
        TD_TRY(td_tensor_copy(tensor, &arg->tensor, transaction->error));
    } else {
        arg->tensor = td_tensor_ref(tensor);
        arg->stored = step->holds[index] != NULL;
    }
    arg->given = tensor;
    if (param->kind == TD_PARAM_INTEGER)
        arg->number = *(const int64_t *)arg->tensor->data;
    return TD_OK;
}

static td_status bind_arg(struct td_transaction *transaction, struct td_step *step, int index,
                          const char *source) {
    const struct td_param *param = &step->call->op->params[index];
    const struct td_operand *operand = &step->call->operands[index];
    struct td_frame *frame = &step->frame;
    const struct td_value value =
        step->holds[index] ? step->holds[index]->variable->value : operand->value;
    frame->args[index].number = operand->has_number ? operand->number : param->fallback;
    if (param->kind == TD_PARAM_DTYPE && operand->has_number && operand->number != frame->dtype)
        return td_invalid(transaction->error, "%s is %s; expected %s, the dtype of %s", param->name,
                          td_dtype_name((td_dtype)operand->number), td_dtype_name(frame->dtype),
                          source);
    if (!td_value_exists(value))
        return TD_OK;
    TD_TRY(check_value(param, value, frame->dtype, source, transaction->error));
    frame->args[index].list = td_list_ref(value.list);
    return value.tensor ? bind_tensor(transaction, step, index, value.tensor) : TD_OK;
}

td_status td_step_bind(struct td_transaction *transaction, struct td_step *step) {
    const struct td_op *op = step->call->op;
    struct td_frame *frame = &step->frame;
    const char *source = op->params[0].name;
    for (int i = 0; op->params[i].name; i++)
        TD_TRY(check_given(step, i, transaction->error));
    frame->dtype = find_dtype(step, true, &source);
    if (!td_dtype_is(frame->dtype, op->dtypes))
        return td_invalid(transaction->error, "%s is %s, but %s takes only %s", source,
                          td_dtype_name(frame->dtype), op->name,
                          op->dtypes == TD_FLOATS ? "float16, bfloat16, float32 and float64"
                                                  : "numbers");
    TD_TRY(read_literals(step->call, frame->dtype, transaction->error));
    for (int i = 0; op->params[i].name; i++)
        TD_TRY(bind_arg(transaction, step, i, source));
    return TD_OK;
}
