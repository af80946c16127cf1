// Ops that write a whole variable.
#include "core/ops/update.h"

enum { REF, VALUE, VALIDATE_SHAPE };

static td_status prepare(struct td_frame *frame, td_error *error) {
    struct td_update_plan plan = {.rule = frame->op->detail, .input = VALUE};
    td_select_all(frame, VALUE, &plan.selection);
    return td_update_prepare(frame, &plan, error);
}

static td_status check_same_shape(struct td_frame *frame, td_error *error) {
    TD_TRY(td_expect_shape(frame, VALUE, td_arg_shape(frame, REF), "the shape of ref", error));
    return prepare(frame, error);
}

static td_status check_assign(struct td_frame *frame, td_error *error) {
    const struct td_shape *shape = td_arg_shape(frame, VALUE);
    if (frame->args[VALIDATE_SHAPE].number || td_shape_equal(shape, td_arg_shape(frame, REF)))
        return check_same_shape(frame, error);
    td_frame_declare(frame, 0, frame->dtype, shape);
    return prepare(frame, error);
}

// clang-format off
#define ARITHMETIC(rule)                                                                           \
    .dtypes = TD_NUMBERS,                                                                          \
    .params = {{"ref", TD_PARAM_VARIABLE, "The variable to change."},                              \
               {"value", TD_PARAM_TENSOR, "A tensor of the same shape."},                          \
               TD_USE_LOCKING},                                                                    \
    .outputs = {{"output_ref", TD_OUTPUT_VARIABLE}}, .detail = &(rule), .check = check_same_shape, \
    .run = td_update_run

static const struct td_op ops[] = {
    {
        .name = "Assign",
        .summary = "Overwrites a variable.",
        .example = TD_JSON({"ref": "w", "value": [[6, 5], [4, 3], [2, 1]]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {{"ref", TD_PARAM_VARIABLE, "The variable to overwrite."},
                   {"value", TD_PARAM_TENSOR, "Its new value."},
                   {"validate_shape", TD_PARAM_FLAG,
                    "If false, the variable takes the shape of value.", .optional = true,
                    .fallback = true},
                   TD_USE_LOCKING},
        .outputs = {{"output_ref", TD_OUTPUT_VARIABLE}},
        .check = check_assign,
        .run = td_update_run,
    },
    {
        .name = "AssignAdd",
        .summary = "Adds a tensor to a variable.",
        .example = TD_JSON({"ref": "w", "value": [[1, 1], [2, 2], [3, 3]]}),
        ARITHMETIC(td_rule_add),
    },
    {
        .name = "AssignSub",
        .summary = "Subtracts a tensor from a variable.",
        .example = TD_JSON({"ref": "w", "value": [[1, 1], [2, 2], [3, 3]]}),
        ARITHMETIC(td_rule_subtract),
    },
};
// clang-format on

TD_FAMILY(td_assign_ops, "Assign", ops);
