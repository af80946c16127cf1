#include "core/ops/family.h"

#include <stdio.h>
#include <string.h>

#include "core/kernels/half.h"

const char *const td_bad_indices_policies[] = {"", "DEFAULT", "ERROR", "IGNORE", NULL};

double td_scalar_value(const struct td_tensor *scalar) {
    switch (scalar->dtype) {
    case TD_FLOAT16:
        return td_float16_widen(*(const uint16_t *)scalar->data);
    case TD_BFLOAT16:
        return td_bfloat16_widen(*(const uint16_t *)scalar->data);
    case TD_FLOAT32:
        return *(const float *)scalar->data;
    default:
        return *(const double *)scalar->data;
    }
}

td_status td_expect_least_rank(const struct td_frame *frame, int arg, int rank, td_error *error) {
    const struct td_shape *shape = td_arg_shape(frame, arg);
    if (shape->rank < rank)
        return td_invalid(error, "%s has shape %s; expected rank %d or more",
                          td_arg_name(frame, arg), TD_SHAPE_TEXT(shape), rank);
    return TD_OK;
}

td_status td_expect_vector(const struct td_frame *frame, int arg, td_error *error) {
    const struct td_shape *shape = td_arg_shape(frame, arg);
    if (shape->rank != 1)
        return td_invalid(error, "%s has shape %s; expected a vector", td_arg_name(frame, arg),
                          TD_SHAPE_TEXT(shape));
    return TD_OK;
}

td_status td_expect_shape(const struct td_frame *frame, int arg, const struct td_shape *expected,
                          const char *reason, td_error *error) {
    const struct td_shape *shape = td_arg_shape(frame, arg);
    if (!td_shape_equal(shape, expected))
        return td_invalid(error, "%s has shape %s; expected %s, %s", td_arg_name(frame, arg),
                          TD_SHAPE_TEXT(shape), TD_SHAPE_TEXT(expected), reason);
    return TD_OK;
}

td_status td_expect_indices_below(const struct td_frame *frame, int arg, int64_t limit,
                                  td_error *error) {
    const struct td_tensor *indices = frame->args[arg].tensor;
    const int64_t at = td_kernels()->find_outside(indices->data, indices->count, limit);
    if (at < indices->count)
        return td_invalid(error, "%s is not in [0, %" PRId64 ")", TD_ENTRY_TEXT(frame, arg, at),
                          limit);
    return TD_OK;
}

char *td_position_format(const struct td_frame *frame, int arg, int64_t at, char *text) {
    const struct td_shape *shape = td_arg_shape(frame, arg);
    struct td_shape position = {shape->rank};
    for (int i = shape->rank - 1; i >= 0; i--) {
        position.dims[i] = at % shape->dims[i];
        at /= shape->dims[i];
    }
    snprintf(text, TD_ENTRY_TEXT_SIZE, "%s%s", td_arg_name(frame, arg),
             position.rank ? TD_SHAPE_TEXT(&position) : "");
    return text;
}

char *td_entry_format(const struct td_frame *frame, int arg, int64_t at, char *text) {
    const struct td_tensor *given = frame->args[arg].given;
    const size_t length = strlen(td_position_format(frame, arg, at, text));
    if (given && given->dtype == TD_UINT64)
        snprintf(text + length, TD_ENTRY_TEXT_SIZE - length, " = %" PRIu64,
                 ((const uint64_t *)given->data)[at]);
    else
        snprintf(text + length, TD_ENTRY_TEXT_SIZE - length, " = %" PRId64,
                 td_arg_indices(frame, arg)[at]);
    return text;
}

td_status td_shape_extend(struct td_shape *shape, const struct td_shape *source, int first, int end,
                          td_error *error) {
    const td_status status = td_shape_append(shape, source->dims + first, end - first, error);
    if (status != TD_OK)
        td_error_prefix(error, "the shape that follows from the arguments is too long: ");
    return status;
}

td_status td_keep_plan(struct td_frame *frame, const void *plan, size_t bytes, td_error *error) {
    frame->plan = td_arena_alloc(frame->arena, 1, bytes);
    if (!frame->plan)
        return td_out_of_memory(error, bytes);
    memcpy(frame->plan, plan, bytes);
    return TD_OK;
}

td_status td_spend_each(struct td_frame *frame, int64_t count, size_t bytes) {
    uint64_t total;
    return td_budget_spend(frame->budget,
                           __builtin_mul_overflow(count, bytes, &total) ? UINT64_MAX : total);
}
