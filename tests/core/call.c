#include "call.h"

#include <string.h>

#include "core/kernels/half.h"
#include "core/kernels/isa.h"

extern td_error error; // defined beside main

#define PLAIN_DTYPES(X)                                                                            \
    X(TD_FLOAT32, float)                                                                           \
    X(TD_FLOAT64, double)                                                                          \
    X(TD_INT8, int8_t)                                                                             \
    X(TD_INT16, int16_t)                                                                           \
    X(TD_INT32, int32_t)                                                                           \
    X(TD_INT64, int64_t)                                                                           \
    X(TD_UINT8, uint8_t)                                                                           \
    X(TD_UINT16, uint16_t)                                                                         \
    X(TD_UINT32, uint32_t)                                                                         \
    X(TD_UINT64, uint64_t)                                                                         \
    X(TD_BOOL, bool)

double element_at(const struct td_tensor *tensor, int64_t at) {
#define GET(known, type)                                                                           \
    if (tensor->dtype == (known))                                                                  \
        return (double)((const type *)tensor->data)[at];
    PLAIN_DTYPES(GET)
    const uint16_t half = ((const uint16_t *)tensor->data)[at];
    return tensor->dtype == TD_FLOAT16 ? td_float16_widen(half) : td_bfloat16_widen(half);
}

void set_element(struct td_tensor *tensor, int64_t at, double value) {
#define SET(known, type)                                                                           \
    if (tensor->dtype == (known))                                                                  \
        ((type *)tensor->data)[at] = (type)value;
    PLAIN_DTYPES(SET)
    if (tensor->dtype == TD_FLOAT16)
        ((uint16_t *)tensor->data)[at] = td_float16_narrow((float)value);
    if (tensor->dtype == TD_BFLOAT16)
        ((uint16_t *)tensor->data)[at] = td_bfloat16_narrow((float)value);
}

struct td_tensor *tensor_of_zeros(td_dtype dtype, const struct td_shape *shape) {
    struct td_tensor *tensor;
    if (td_tensor_create(dtype, shape, &tensor, &error) != TD_OK)
        abort_test("%s", error.message);
    memset(tensor->data, 0, tensor->bytes);
    return tensor;
}

struct td_tensor *tensor_from(td_dtype dtype, const struct td_shape *shape, const double *values) {
    struct td_tensor *tensor = tensor_of_zeros(dtype, shape);
    for (int64_t i = 0; i < tensor->count; i++)
        set_element(tensor, i, values[i]);
    return tensor;
}

struct td_tensor *indices_from(const struct td_shape *shape, const int64_t *values) {
    struct td_tensor *tensor = tensor_of_zeros(TD_INT64, shape);
    memcpy(tensor->data, values, tensor->bytes);
    return tensor;
}

void call_init(struct call *call, const char *op, td_dtype dtype) {
    *call = (struct call){
        {.op = td_op_find(op), .dtype = dtype, .arena = &call->arena, .budget = &call->budget},
        .budget = TD_UNLIMITED,
    };
    if (!call->frame.op)
        call->frame.op = td_family_find(&td_initializers, op);
    if (!call->frame.op)
        abort_test("there is no op %s", op);
    for (int i = 0; i < td_op_param_count(call->frame.op); i++)
        call->frame.args[i].number = call->frame.op->params[i].fallback;
}

void call_fini(struct call *call) {
    for (int i = 0; i < TD_MAX_PARAMS; i++)
        td_value_unref((struct td_value){call->frame.args[i].tensor, call->frame.args[i].list});
    for (int i = 0; i < TD_MAX_OUTPUTS; i++)
        td_value_unref(call->frame.outputs[i].value);
    td_list_edit_destroy(call->frame.edit);
    td_arena_fini(&call->arena);
}

struct td_arg *call_arg(struct call *call, const char *name) {
    for (int i = 0; i < td_op_param_count(call->frame.op); i++) {
        if (strcmp(call->frame.op->params[i].name, name) == 0)
            return &call->frame.args[i];
    }
    return NULL;
}

static struct td_arg *known_arg(struct call *call, const char *name) {
    struct td_arg *arg = call_arg(call, name);
    if (!arg)
        abort_test("%s has no argument %s", call->frame.op->name, name);
    return arg;
}

void give(struct call *call, const char *name, struct td_tensor *tensor) {
    struct td_arg *arg = known_arg(call, name);
    td_tensor_unref(arg->tensor);
    arg->given = arg->tensor = tensor;
}

void give_number(struct call *call, const char *name, int64_t number) {
    known_arg(call, name)->number = number;
}

td_status call_prepare(struct call *call) {
    struct td_frame *frame = &call->frame;
    TD_TRY(frame->op->check(frame, &error));
    struct td_frame_output *output = &frame->outputs[0];
    if (output->declared) {
        TD_TRY(td_tensor_create(output->dtype, &output->shape, &output->value.tensor, &error));
        memset(output->value.tensor->data, 0xA5, output->value.tensor->bytes);
    } else if (frame->op->outputs[0].kind == TD_OUTPUT_VARIABLE) {
        output->value.tensor = td_tensor_ref(frame->args[0].tensor);
    } else if (frame->op->outputs[0].kind == TD_OUTPUT_EDITED_LIST) {
        TD_TRY(td_list_apply(frame->args[0].list, frame->edit, &error));
        output->value.list = td_list_ref(frame->args[0].list);
    }
    return TD_OK;
}

td_status call_run(struct call *call) {
    TD_TRY(call_prepare(call));
    if (call->frame.op->run)
        call->frame.op->run(&call->frame);
    return TD_OK;
}

bool select_isa(int isa) {
    static const char *const names[TD_ISA_COUNT] = {"baseline", "avx2", "avx512"};
    return td_isa_select(names[isa], &error) == TD_OK;
}

int64_t random_below(uint64_t *state, int64_t limit) {
    return (int64_t)(next_random(state) % (uint64_t)limit);
}
