// The rows of a tensor that an op's indices pick. Gathers, scatters and optimizers all walk one.
#pragma once

#include "core/ops/family.h"

// Each of `count` tuples of `depth` indices picks a row: all that lies under those first
// dimensions. So one tuple of depth 0 picks the whole tensor.
struct td_selection {
    const int64_t *indices;
    int64_t count;
    int depth;
    bool has_bad_tuples; // which pick nothing
    int64_t limits[TD_MAX_RANK];
    size_t row_bytes;
    struct td_shape shape; // of the picked rows together
};

// These take the positions of arguments, and check them.
void td_select_all(const struct td_frame *frame, int table, struct td_selection *selection);
TD_MUST_CHECK td_status td_select_rows(const struct td_frame *frame, int table, int indices,
                                       struct td_selection *selection, td_error *error);
// The last dimension of the indices runs along a tuple.
TD_MUST_CHECK td_status td_select_tuples(const struct td_frame *frame, int table, int indices,
                                         bool skip_bad, struct td_selection *selection,
                                         td_error *error);

// Gets the rows of consecutive tuples, from number `first` on.
typedef void td_rows_visitor(void *context, int64_t first, const struct td_rows *rows);

// Visits in order, and not at all if rows are empty.
void td_selection_walk(const struct td_selection *selection, td_rows_visitor *visit, void *context);

// How many row numbers to work out at a time: enough for kernels to look ahead.
enum { TD_ROW_BATCH = 2048 };
