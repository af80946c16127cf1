// Ops that write the rows of a variable that indices pick.
#include "core/kernels/rule.h"
#include "core/ops/update.h"

#define IS_SIGNED_INTEGER(x)                                                                       \
    _Generic(x, int8_t : true, int16_t : true, int32_t : true, int64_t : true, default : false)

TD_WRAPPING_RULE(add, (ref), (none), { x.ref += input; });
TD_WRAPPING_RULE(subtract, (ref), (none), { x.ref -= input; });
// Without the 1U, small unsigned types would multiply as int, and overflow.
TD_WRAPPING_RULE(multiply, (ref), (none), { x.ref = (real)(1U * x.ref * input); });
// The lowest integer over -1 would trap; it wraps to itself.
TD_NUMBER_RULE(divide, (ref), (none), {
    if (IS_SIGNED_INTEGER(input) && input == (real)-1)
        x.ref = (real)(0 - (uint64_t)x.ref);
    else
        x.ref /= input;
});
// As in TensorFlow, the variable keeps its element on a tie, or if either is NaN.
TD_NUMBER_RULE(minimum, (ref), (none), { x.ref = (real)(input < x.ref ? input : x.ref); });
TD_NUMBER_RULE(maximum, (ref), (none), { x.ref = (real)(input > x.ref ? input : x.ref); });

enum { REF, INDICES, UPDATES, USE_LOCKING, BAD_INDICES_POLICY };

static td_status check_scatter(struct td_frame *frame, td_error *error) {
    struct td_update_plan plan = {.rule = frame->op->detail, .input = UPDATES};
    TD_TRY(td_select_rows(frame, REF, INDICES, &plan.selection, error));
    if (td_arg_shape(frame, UPDATES)->rank > 0)
        TD_TRY(td_expect_shape(frame, UPDATES, &plan.selection.shape,
                               "which is indices.shape + ref.shape[1:], or a scalar", error));
    return td_update_prepare(frame, &plan, error);
}

// The position of the first zero among integers, or their count.
static int64_t find_zero(const struct td_tensor *integers) {
    int64_t at = 0;
#define SKIP_NONZERO(known, type, ...)                                                             \
    while (td_dtype_size(integers->dtype) == sizeof(type) && at < integers->count &&               \
           ((const type *)integers->data)[at] != 0)                                                \
        at++;
    TD_EACH_UNSIGNED(SKIP_NONZERO, )
    return at;
}

static td_status check_scatter_div(struct td_frame *frame, td_error *error) {
    TD_TRY(check_scatter(frame, error));
    const struct td_tensor *updates = frame->args[UPDATES].tensor;
    const int64_t at = td_dtype_is(frame->dtype, TD_INTEGERS) ? find_zero(updates) : updates->count;
    if (at < updates->count)
        return td_invalid(error, "%s = 0, and integers cannot be divided by zero",
                          TD_POSITION_TEXT(frame, UPDATES, at));
    return TD_OK;
}

static bool is_empty_vector(const struct td_shape *shape) {
    return shape->rank == 1 && shape->dims[0] == 0;
}

static td_status check_scatter_nd(struct td_frame *frame, td_error *error) {
    struct td_update_plan plan = {.rule = frame->op->detail, .input = UPDATES};
    // JSON's [] cannot show the dimensions after the first, so it stands for no updates at all.
    if (is_empty_vector(td_arg_shape(frame, INDICES)) &&
        is_empty_vector(td_arg_shape(frame, UPDATES))) {
        plan.selection.shape = *td_arg_shape(frame, UPDATES);
        return td_update_prepare(frame, &plan, error);
    }
    TD_TRY(td_expect_least_rank(frame, INDICES, 2, error));
    const bool skip_bad = frame->args[BAD_INDICES_POLICY].number == TD_IGNORE_BAD_INDICES;
    TD_TRY(td_select_tuples(frame, REF, INDICES, skip_bad, &plan.selection, error));
    TD_TRY(td_expect_shape(frame, UPDATES, &plan.selection.shape,
                           "which is indices.shape[:-1] + ref.shape[indices.shape[-1]:]", error));
    return td_update_prepare(frame, &plan, error);
}

// clang-format off
#define WRITES_ROWS                                                                                \
    .outputs = {{"output_ref", TD_OUTPUT_VARIABLE}}, .touch = td_update_touch, .run = td_update_run

#define BY_ROW_CHECKED(check_, inspects_updates)                                                   \
    .params = {{"ref", TD_PARAM_VARIABLE, "The variable to change."},                              \
               {"indices", TD_PARAM_INDICES,                                                       \
                "Row numbers, in any shape. Repeats apply in order."},                             \
               {"updates", TD_PARAM_TENSOR,                                                        \
                "A row for each index, or one scalar for all of their elements.",                  \
                .inspected = (inspects_updates)},                                                  \
               TD_USE_LOCKING},                                                                    \
    .check = (check_), WRITES_ROWS
#define BY_ROW BY_ROW_CHECKED(check_scatter, false)

#define BY_TUPLE                                                                                   \
    .params = {{"ref", TD_PARAM_VARIABLE, "The variable to change."},                              \
               {"indices", TD_PARAM_INDICES,                                                       \
                "Positions in ref, each along the last dimension. Repeats apply in order."},       \
               {"updates", TD_PARAM_TENSOR, "An element or a slice for each position."},           \
               TD_USE_LOCKING,                                                                     \
               TD_BAD_INDICES_POLICY("IGNORE skips positions that are out of range.")},            \
    .check = check_scatter_nd, WRITES_ROWS

static const struct td_op ops[] = {
    {
        .name = "ScatterUpdate",
        .summary = "Overwrites rows of a variable.",
        .example = TD_JSON({"ref": "w", "indices": [2], "updates": [[9, 9]]}),
        .dtypes = TD_ALL_DTYPES,
        BY_ROW,
    },
    {
        .name = "ScatterAdd",
        .summary = "Adds to rows of a variable.",
        .example = TD_JSON({"ref": "w", "indices": [0, 2], "updates": [[1, 1], [2, 2]]}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_add,
        BY_ROW,
    },
    {
        .name = "ScatterSub",
        .summary = "Subtracts from rows of a variable.",
        .example = TD_JSON({"ref": "w", "indices": [0, 2], "updates": [[1, 1], [2, 2]]}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_subtract,
        BY_ROW,
    },
    {
        .name = "ScatterMul",
        .summary = "Multiplies rows of a variable.",
        .example = TD_JSON({"ref": "w", "indices": [1], "updates": 10}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_multiply,
        BY_ROW,
    },
    {
        .name = "ScatterDiv",
        .summary = "Divides rows of a variable. Integer quotients are truncated.",
        .example = TD_JSON({"ref": "w", "indices": [1], "updates": 2}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_divide,
        BY_ROW_CHECKED(check_scatter_div, true),
    },
    {
        .name = "ScatterMin",
        .summary = "Lowers elements in rows of a variable to at most the updates.",
        .example = TD_JSON({"ref": "w", "indices": [1, 2], "updates": 3.5}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_minimum,
        BY_ROW,
    },
    {
        .name = "ScatterMax",
        .summary = "Raises elements in rows of a variable to at least the updates.",
        .example = TD_JSON({"ref": "w", "indices": [0, 1], "updates": 3.5}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_maximum,
        BY_ROW,
    },
    {
        .name = "ScatterNdUpdate",
        .summary = "Overwrites elements or slices of a variable.",
        .example = TD_JSON({"ref": "w", "indices": [[0, 1], [2, 0]], "updates": [8, 9]}),
        .dtypes = TD_ALL_DTYPES,
        BY_TUPLE,
    },
    {
        .name = "ScatterNdAdd",
        .summary = "Adds to elements or slices of a variable.",
        .example = TD_JSON({"ref": "w", "indices": [[0, 1], [2, 0]], "updates": [8, 9]}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_add,
        BY_TUPLE,
    },
    {
        .name = "ScatterNdSub",
        .summary = "Subtracts from elements or slices of a variable.",
        .example = TD_JSON({"ref": "w", "indices": [[1]], "updates": [[1, 2]]}),
        .dtypes = TD_NUMBERS,
        .detail = &td_rule_subtract,
        BY_TUPLE,
    },
};
// clang-format on

TD_FAMILY(td_scatter_ops, "Scatter", ops);
