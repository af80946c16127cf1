#include "proto/request.h"

#include <string.h>

#include "core/text.h"

#define VALUE_OP(op_name, output_kind)                                                             \
    {                                                                                              \
        .name = (op_name), .dtypes = TD_ALL_DTYPES, .params = {{"value", TD_PARAM_TENSOR}},        \
        .outputs = {{"value", output_kind}},                                                       \
    }

const struct td_op td_op_put = VALUE_OP("put", TD_OUTPUT_TENSOR);
const struct td_op td_op_get = VALUE_OP("get", TD_OUTPUT_VARIABLE);
const struct td_op td_op_delete = VALUE_OP("delete", TD_OUTPUT_VARIABLE);

td_status td_request_add_calls(struct td_request *request, size_t count, td_error *error) {
    request->calls = td_arena_alloc(&request->arena, count, sizeof *request->calls);
    if (!request->calls)
        return td_out_of_memory(error, count * sizeof *request->calls);
    request->count = count;
    return TD_OK;
}

td_status td_call_init(struct td_call *call, const struct td_op *op, struct td_arena *arena,
                       td_error *error) {
    const size_t count = (size_t)td_op_param_count(op);
    call->operands = td_arena_alloc(arena, count, sizeof *call->operands);
    if (!call->operands)
        return td_out_of_memory(error, count * sizeof *call->operands);
    call->op = op;
    return TD_OK;
}

td_status td_operand_set_integers(struct td_operand *operand, const int64_t *numbers, int count,
                                  bool scalar, td_error *error) {
    const struct td_shape shape = {scalar ? 0 : 1, {count}};
    TD_TRY(td_tensor_create(TD_INT64, &shape, &operand->value.tensor, error));
    memcpy(operand->value.tensor->data, numbers, operand->value.tensor->bytes);
    return TD_OK;
}

td_status td_operand_check_layout(const struct td_operand *operand, struct td_value value,
                                  td_error *error) {
    return operand->layout ? td_layout_check(operand->layout, operand->name, value, error) : TD_OK;
}

struct td_operand *td_call_operand(const struct td_call *call, const char *name) {
    for (int i = 0; call->op->params[i].name; i++) {
        if (strcmp(call->op->params[i].name, name) == 0)
            return &call->operands[i];
    }
    return NULL;
}

bool td_call_writes(const struct td_call *call, int index) {
    const char *name = call->operands[index].name;
    if (!name)
        return false;
    if (index == 0 && call->op->outputs[0].kind == TD_OUTPUT_EDITED_LIST)
        return !call->store_as || strcmp(call->store_as, name) == 0;
    return call->op == &td_op_delete || call->op->params[index].kind == TD_PARAM_VARIABLE;
}

// An op that writes any operand writes its first.
bool td_call_mutates(const struct td_call *call) {
    return call->store_as || td_call_writes(call, 0);
}

bool td_request_mutates(const struct td_request *request) {
    for (size_t i = 0; i < request->count; i++) {
        if (td_call_mutates(&request->calls[i]))
            return true;
    }
    return false;
}

td_status td_request_blame(const struct td_request *request, size_t index, td_error *error) {
    const struct td_op *op = request->calls[index].op;
    if (request->is_batch && op)
        td_error_prefix(error, "ops[%zu] (%s): ", index, op->name);
    else if (request->is_batch)
        td_error_prefix(error, "ops[%zu]: ", index);
    return error->status;
}

static bool has_dot_segment(const char *name, size_t length) {
    for (const char *end = name + length; name < end; name++) {
        const char *slash = memchr(name, '/', (size_t)(end - name));
        const size_t segment = (size_t)((slash ? slash : end) - name);
        if ((segment == 1 || segment == 2) && memcmp(name, "..", segment) == 0)
            return true;
        if (!slash)
            break;
        name = slash;
    }
    return false;
}

td_status td_name_check(const char *name, size_t length, td_error *error) {
    static const char reserved[] = "__metadata__";
    if (length < 1 || length > TD_MAX_NAME_BYTES)
        return td_invalid(error, "a name has 1 to %d bytes, but \"%.*s\" has %zu",
                          TD_MAX_NAME_BYTES, length ? 64 : 0, name, length);
    if (!td_text_is_printable(name, length))
        return td_invalid(error, "the name \"%.*s\" is not UTF-8 without control characters",
                          (int)length, name);
    if (length == strlen(reserved) && memcmp(name, reserved, length) == 0)
        return td_invalid(error, "the name \"%s\" is reserved by safetensors", reserved);
    if (has_dot_segment(name, length))
        return td_invalid(error, "the name \"%.*s\" has a . or .. segment, which URLs drop",
                          (int)length, name);
    return TD_OK;
}

void td_request_fini(struct td_request *request) {
    for (size_t i = 0; i < request->count; i++) {
        const struct td_call *call = &request->calls[i];
        for (int j = 0; call->op && call->op->params[j].name; j++)
            td_value_unref(call->operands[j].value);
    }
    td_arena_fini(&request->arena);
    *request = (struct td_request){0};
}
