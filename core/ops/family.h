// What the files that define ops share.
#pragma once

#include <inttypes.h>

#include "core/kernels/kernels.h"
#include "core/ops/table.h"

// Exports an array of ops. A file with rules is compiled again for each further instruction set,
// where nothing refers to its ops and only the kernels remain.
#ifdef TD_FOR_ISA
#define TD_FAMILY(symbol, name, ops)                                                               \
    __attribute__((unused)) static const struct td_op_family symbol##_variant = {name, ops, 0}
#else
#define TD_FAMILY(symbol, name, ops)                                                               \
    const struct td_op_family symbol = {name, ops, sizeof(ops) / sizeof *(ops)}
#endif

// An example's JSON, written without quoting it.
#define TD_JSON(...) #__VA_ARGS__

// clang-format off
#define TD_USE_LOCKING                                                                             \
    {"use_locking", TD_PARAM_FLAG, "Ignored: every op is atomic.", .optional = true}
#define TD_BAD_INDICES_POLICY(summary)                                                             \
    {"bad_indices_policy", TD_PARAM_CHOICE, summary, .optional = true,                             \
     .choices = td_bad_indices_policies}
// clang-format on

enum { TD_IGNORE_BAD_INDICES = 3 };
extern const char *const td_bad_indices_policies[];

static inline const char *td_arg_name(const struct td_frame *frame, int arg) {
    return frame->op->params[arg].name;
}

static inline const struct td_shape *td_arg_shape(const struct td_frame *frame, int arg) {
    return &frame->args[arg].tensor->shape;
}

static inline const int64_t *td_arg_indices(const struct td_frame *frame, int arg) {
    return frame->args[arg].tensor->data;
}

// The value of a scalar of a float dtype.
double td_scalar_value(const struct td_tensor *scalar);

TD_MUST_CHECK td_status td_expect_least_rank(const struct td_frame *frame, int arg, int rank,
                                             td_error *error);
TD_MUST_CHECK td_status td_expect_vector(const struct td_frame *frame, int arg, td_error *error);

// `reason` says where the expected shape comes from, as in "the shape of ref".
TD_MUST_CHECK td_status td_expect_shape(const struct td_frame *frame, int arg,
                                        const struct td_shape *expected, const char *reason,
                                        td_error *error);

// That each of the argument's indices is in [0, limit).
TD_MUST_CHECK td_status td_expect_indices_below(const struct td_frame *frame, int arg,
                                                int64_t limit, td_error *error);

// For messages, until the end of the block: "indices[1, 0]" and "indices[1, 0] = 7". `at` counts
// elements in row-major order.
#define TD_POSITION_TEXT(frame, arg, at)                                                           \
    td_position_format(frame, arg, at, (char[TD_ENTRY_TEXT_SIZE]){0})
#define TD_ENTRY_TEXT(frame, arg, at) td_entry_format(frame, arg, at, (char[TD_ENTRY_TEXT_SIZE]){0})
enum { TD_ENTRY_TEXT_SIZE = TD_SHAPE_TEXT_SIZE + 64 };
char *td_position_format(const struct td_frame *frame, int arg, int64_t at, char *text);
char *td_entry_format(const struct td_frame *frame, int arg, int64_t at, char *text);

// Appends dims[first..end) of `source`. Fails past TD_MAX_RANK.
TD_MUST_CHECK td_status td_shape_extend(struct td_shape *shape, const struct td_shape *source,
                                        int first, int end, td_error *error);

// Makes a copy of `plan` the frame's.
TD_MUST_CHECK td_status td_keep_plan(struct td_frame *frame, const void *plan, size_t bytes,
                                     td_error *error);

// Charges the budget for `count` pieces of work, however large the product.
TD_MUST_CHECK td_status td_spend_each(struct td_frame *frame, int64_t count, size_t bytes);
