// NumPy's slice syntax, as in "1:3, ::-1, ..., None, -1", turned into StridedSlice's arguments.
#pragma once

#include "proto/request.h"

// Every axis indexed, every axis of the result new, and an ellipsis.
enum { TD_MAX_SLICE_TERMS = 2 * TD_MAX_RANK + 1 };

struct td_slice_terms {
    int count;
    int64_t begin[TD_MAX_SLICE_TERMS];
    int64_t end[TD_MAX_SLICE_TERMS];
    int64_t strides[TD_MAX_SLICE_TERMS];
    int64_t begin_mask;
    int64_t end_mask;
    int64_t ellipsis_mask;
    int64_t new_axis_mask;
    int64_t shrink_axis_mask;
};

// Spaces, a last comma and brackets around it all are optional. An empty text or "()" has no terms,
// and so selects everything.
TD_MUST_CHECK td_status td_slice_parse(const char *text, struct td_slice_terms *terms,
                                       td_error *error);

// Makes `call` the StridedSlice of the variable `name` that NumPy would write as name[text].
TD_MUST_CHECK td_status td_slice_call(const char *text, const char *name, struct td_call *call,
                                      struct td_arena *arena, td_error *error);
