// Ops that read and write strided slices.
#include <sys/param.h>

#include "core/ops/family.h"
#include "core/ops/strided.h"

enum {
    INPUT,
    BEGIN,
    END,
    STRIDES,
    BEGIN_MASK,
    END_MASK,
    ELLIPSIS_MASK,
    NEW_AXIS_MASK,
    SHRINK_MASK
};
enum { VALUE = SHRINK_MASK + 1, BROADCAST };
enum { MOST_TERMS = 64 }; // the bits in a mask

// A slice as a view of its tensor, while it is being worked out term by term.
struct view {
    struct td_shape shape;
    ptrdiff_t steps[TD_MAX_RANK]; // in bytes
    ptrdiff_t offset;
    int taken; // how many of the tensor's dimensions the terms so far stand for
};

static bool is_masked(const struct td_frame *frame, int mask, int term) {
    return (uint64_t)frame->args[mask].number >> term & 1;
}

static ptrdiff_t step_of(const struct td_tensor *tensor, int dim) {
    return td_shape_product(&tensor->shape, dim + 1, tensor->shape.rank) *
           (ptrdiff_t)td_dtype_size(tensor->dtype);
}

static td_status add_dim(struct view *view, int64_t length, ptrdiff_t step, td_error *error) {
    if (view->shape.rank == TD_MAX_RANK)
        return td_invalid(error, "new_axis_mask takes the slice's rank above the limit of %d",
                          TD_MAX_RANK);
    view->steps[view->shape.rank] = step;
    view->shape.dims[view->shape.rank++] = length;
    return TD_OK;
}

static td_status take_whole(const struct td_tensor *input, int count, struct view *view,
                            td_error *error) {
    for (; count > 0; count--, view->taken++)
        TD_TRY(add_dim(view, input->shape.dims[view->taken], step_of(input, view->taken), error));
    return TD_OK;
}

// Counts a negative bound from the end, and clamps it to where a walk in that direction can be.
static int64_t clamp_bound(int64_t bound, int64_t length, bool forwards) {
    const int64_t position = bound < 0 ? bound + length : bound;
    return forwards ? MAX(0, MIN(position, length)) : MAX(-1, MIN(position, length - 1));
}

static td_status take_index(const struct td_frame *frame, int term, int64_t stride,
                            struct view *view, td_error *error) {
    const struct td_tensor *input = frame->args[INPUT].tensor;
    const int64_t length = input->shape.dims[view->taken];
    const int64_t index = td_arg_indices(frame, BEGIN)[term];
    if (stride < 0)
        return td_invalid(error, "%s; expected a positive stride where shrink_axis_mask is set",
                          TD_ENTRY_TEXT(frame, STRIDES, term));
    if (index < -length || index >= length)
        return td_invalid(error, "%s is not in [%" PRId64 ", %" PRId64 "), the range of axis %d",
                          TD_ENTRY_TEXT(frame, BEGIN, term), -length, length, view->taken);
    view->offset += (index < 0 ? index + length : index) * step_of(input, view->taken++);
    return TD_OK;
}

static td_status take_range(const struct td_frame *frame, int term, int64_t stride,
                            struct view *view, td_error *error) {
    const struct td_tensor *input = frame->args[INPUT].tensor;
    const int64_t length = input->shape.dims[view->taken];
    const ptrdiff_t step = step_of(input, view->taken++);
    const bool forwards = stride > 0;
    int64_t begin = td_arg_indices(frame, BEGIN)[term], end = td_arg_indices(frame, END)[term];
    if (is_masked(frame, BEGIN_MASK, term))
        begin = forwards ? INT64_MIN : INT64_MAX;
    if (is_masked(frame, END_MASK, term))
        end = forwards ? INT64_MAX : INT64_MIN;
    begin = clamp_bound(begin, length, forwards);
    end = clamp_bound(end, length, forwards);
    if (forwards ? begin >= end : begin <= end)
        return add_dim(view, 0, 0, error);
    const int64_t count = (end - begin - (forwards ? 1 : -1)) / stride + 1;
    view->offset += begin * step;
    return add_dim(view, count, count > 1 ? stride * step : 0, error);
}

// Checks the terms as a whole, and counts the dimensions that none of them names.
static td_status count_unnamed(const struct td_frame *frame, int *unnamed, td_error *error) {
    const struct td_shape *terms = td_arg_shape(frame, BEGIN), *input = td_arg_shape(frame, INPUT);
    TD_TRY(td_expect_vector(frame, BEGIN, error));
    TD_TRY(td_expect_shape(frame, END, terms, "the shape of begin", error));
    if (frame->args[STRIDES].tensor)
        TD_TRY(td_expect_shape(frame, STRIDES, terms, "the shape of begin", error));
    if (terms->dims[0] > MOST_TERMS)
        return td_invalid(error, "begin has %" PRId64 " entries; expected at most %d",
                          terms->dims[0], MOST_TERMS);
    if (__builtin_popcountll((uint64_t)frame->args[ELLIPSIS_MASK].number) > 1)
        return td_invalid(error, "ellipsis_mask = %" PRId64 "; expected at most one bit set",
                          frame->args[ELLIPSIS_MASK].number);
    int named = 0;
    for (int term = 0; term < terms->dims[0]; term++)
        named += !is_masked(frame, ELLIPSIS_MASK, term) && !is_masked(frame, NEW_AXIS_MASK, term);
    if (named > input->rank)
        return td_invalid(error, "begin indexes %d dimensions, but %s has shape %s", named,
                          td_arg_name(frame, INPUT), TD_SHAPE_TEXT(input));
    *unnamed = input->rank - named;
    return TD_OK;
}

static td_status find_view(const struct td_frame *frame, struct view *view, td_error *error) {
    const struct td_tensor *input = frame->args[INPUT].tensor;
    int unnamed;
    TD_TRY(count_unnamed(frame, &unnamed, error));
    *view = (struct view){0};
    for (int term = 0; term < frame->args[BEGIN].tensor->count; term++) {
        const int64_t stride =
            frame->args[STRIDES].tensor ? td_arg_indices(frame, STRIDES)[term] : 1;
        if (is_masked(frame, ELLIPSIS_MASK, term))
            TD_TRY(take_whole(input, unnamed, view, error));
        else if (is_masked(frame, NEW_AXIS_MASK, term))
            TD_TRY(add_dim(view, 1, 0, error));
        else if (stride == 0)
            return td_invalid(error, "strides[%d] = 0; expected any other step", term);
        else if (is_masked(frame, SHRINK_MASK, term))
            TD_TRY(take_index(frame, term, stride, view, error));
        else
            TD_TRY(take_range(frame, term, stride, view, error));
    }
    return take_whole(input, input->shape.rank - view->taken, view, error);
}

static td_status check_slice(struct td_frame *frame, td_error *error) {
    struct view view;
    TD_TRY(find_view(frame, &view, error));
    td_frame_declare(frame, 0, frame->dtype, &view.shape);
    struct td_strided copy = {td_dtype_size(frame->dtype), 0, view.offset, view.shape.rank};
    ptrdiff_t step = (ptrdiff_t)copy.bytes;
    for (int i = view.shape.rank - 1; i >= 0; i--) {
        copy.axes[i] = (struct td_axis){view.shape.dims[i], step, view.steps[i]};
        step *= view.shape.dims[i];
    }
    return td_keep_plan(frame, &copy, sizeof copy, error);
}

static void run_slice(const struct td_frame *frame) {
    td_copy_strided(frame->outputs[0].value.tensor->data, frame->args[INPUT].tensor->data,
                    frame->plan);
}

// Lines the dimensions of `value` up with the last ones of the copy, as NumPy does.
static bool broadcast(const struct td_tensor *value, struct td_strided *copy) {
    for (int dim = 0; dim < value->shape.rank; dim++) {
        const int axis = dim + copy->rank - value->shape.rank;
        if (value->shape.dims[dim] == 1)
            continue;
        if (axis < 0 || copy->axes[axis].length != value->shape.dims[dim])
            return false;
        copy->axes[axis].from_step = step_of(value, dim);
    }
    return true;
}

static td_status check_slice_assign(struct td_frame *frame, td_error *error) {
    struct view view;
    TD_TRY(find_view(frame, &view, error));
    struct td_strided copy = {td_dtype_size(frame->dtype), view.offset, 0, view.shape.rank};
    for (int i = 0; i < view.shape.rank; i++)
        copy.axes[i] = (struct td_axis){view.shape.dims[i], view.steps[i], 0};
    const bool fits = broadcast(frame->args[VALUE].tensor, &copy);
    if (!frame->args[BROADCAST].number)
        TD_TRY(td_expect_shape(frame, VALUE, &view.shape,
                               fits ? "the shape of the slice, unless \"broadcast\" is true"
                                    : "the shape of the slice",
                               error));
    if (!fits)
        return td_invalid(error, "value has shape %s, which does not broadcast to the slice's %s",
                          TD_SHAPE_TEXT(td_arg_shape(frame, VALUE)), TD_SHAPE_TEXT(&view.shape));
    TD_TRY(td_spend_each(frame, td_shape_product(&view.shape, 0, view.shape.rank), copy.bytes));
    return td_keep_plan(frame, &copy, sizeof copy, error);
}

static void touch_slice(const struct td_frame *frame, td_range_visitor *visit, void *context) {
    td_touch_strided(frame->plan, visit, context);
}

static void run_slice_assign(const struct td_frame *frame) {
    td_copy_strided(frame->outputs[0].value.tensor->data, frame->args[VALUE].tensor->data,
                    frame->plan);
}

// clang-format off
#define MASK(name, summary) {name, TD_PARAM_INTEGER, "Bit i " summary, .optional = true}
#define TERMS                                                                                      \
    {"begin", TD_PARAM_INDICES, "Where each term starts. Negative values count from the end."},    \
    {"end", TD_PARAM_INDICES, "Where each term stops, exclusive."},                                \
    {"strides", TD_PARAM_INDICES, "Each term's step; ones by default.", .optional = true},         \
    MASK("begin_mask", "makes term i start from the first element in its direction."),             \
    MASK("end_mask", "makes term i run to the last element in its direction."),                    \
    MASK("ellipsis_mask", "makes term i stand for all the dimensions that no other term names."),  \
    MASK("new_axis_mask", "makes term i insert a dimension of length 1."),                         \
    MASK("shrink_axis_mask", "makes term i the single index begin[i], and drops its dimension.")

static const struct td_op ops[] = {
    {
        .name = "StridedSlice",
        .summary = "Reads a slice of a tensor, as NumPy's basic indexing does.",
        .example = TD_JSON({"input": "w", "begin": [0, 1], "end": [3, 2], "strides": [2, 1]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {{"input", TD_PARAM_TENSOR, "The tensor to read."}, TERMS},
        .outputs = {{"output"}},
        .check = check_slice,
        .run = run_slice,
    },
    {
        .name = "StridedSliceAssign",
        .summary = "Overwrites a slice of a variable.",
        .example = TD_JSON({"ref": "w", "begin": [1], "end": [3], "value": [[7, 7], [8, 8]]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {{"ref", TD_PARAM_VARIABLE, "The variable to change."},
                   TERMS,
                   {"value", TD_PARAM_TENSOR, "A tensor in the shape of the slice."},
                   {"broadcast", TD_PARAM_FLAG,
                    "Whether value may be broadcast to that shape, as in NumPy.",
                    .optional = true}},
        .outputs = {{"output_ref", TD_OUTPUT_VARIABLE}},
        .check = check_slice_assign,
        .touch = touch_slice,
        .run = run_slice_assign,
    },
};
// clang-format on

TD_FAMILY(td_slice_ops, "Slice", ops);
