#include "core/ops/selection.h"

#include <string.h>
#include <sys/param.h>

// `layout` is how the tuples are arranged.
static td_status describe(const struct td_tensor *table, const int64_t *indices,
                          const struct td_shape *layout, int depth, struct td_selection *selection,
                          td_error *error) {
    const struct td_shape *shape = &table->shape;
    *selection = (struct td_selection){
        .indices = indices,
        .count = td_shape_product(layout, 0, layout->rank),
        .depth = depth,
        .row_bytes =
            (size_t)td_shape_product(shape, depth, shape->rank) * td_dtype_size(table->dtype),
        .shape = *layout,
    };
    memcpy(selection->limits, shape->dims, sizeof selection->limits);
    return td_shape_extend(&selection->shape, shape, depth, shape->rank, error);
}

void td_select_all(const struct td_frame *frame, int table, struct td_selection *selection) {
    const struct td_tensor *tensor = frame->args[table].tensor;
    *selection =
        (struct td_selection){.count = 1, .row_bytes = tensor->bytes, .shape = tensor->shape};
}

td_status td_select_rows(const struct td_frame *frame, int table, int indices,
                         struct td_selection *selection, td_error *error) {
    TD_TRY(td_expect_least_rank(frame, table, 1, error));
    TD_TRY(describe(frame->args[table].tensor, td_arg_indices(frame, indices),
                    td_arg_shape(frame, indices), 1, selection, error));
    return td_expect_indices_below(frame, indices, selection->limits[0], error);
}

// The position of the first index that is out of range, or the number of indices.
static int64_t find_bad_index(const struct td_selection *selection) {
    const int depth = selection->depth;
    if (depth == 1)
        return td_kernels()->find_outside(selection->indices, selection->count,
                                          selection->limits[0]);
    const int64_t total = selection->count * depth;
    for (int64_t at = 0; at < total; at += depth) {
        for (int axis = 0; axis < depth; axis++) {
            if ((uint64_t)selection->indices[at + axis] >= (uint64_t)selection->limits[axis])
                return at + axis;
        }
    }
    return total;
}

td_status td_select_tuples(const struct td_frame *frame, int table, int indices, bool skip_bad,
                           struct td_selection *selection, td_error *error) {
    TD_TRY(td_expect_least_rank(frame, table, 1, error));
    TD_TRY(td_expect_least_rank(frame, indices, 1, error));
    const struct td_shape *shape = td_arg_shape(frame, table);
    struct td_shape layout = *td_arg_shape(frame, indices);
    const int64_t depth = layout.dims[--layout.rank];
    if (depth > shape->rank)
        return td_invalid(
            error, "%s has shape %s; expected a last dimension of at most %d, the rank of %s",
            td_arg_name(frame, indices), TD_SHAPE_TEXT(td_arg_shape(frame, indices)), shape->rank,
            td_arg_name(frame, table));
    TD_TRY(describe(frame->args[table].tensor, td_arg_indices(frame, indices), &layout, (int)depth,
                    selection, error));
    const int64_t bad = find_bad_index(selection);
    selection->has_bad_tuples = depth > 0 && bad < selection->count * depth;
    if (selection->has_bad_tuples && !skip_bad)
        return td_invalid(error, "%s is not in [0, %" PRId64 "): %s has shape %s",
                          TD_ENTRY_TEXT(frame, indices, bad), shape->dims[bad % depth],
                          td_arg_name(frame, table), TD_SHAPE_TEXT(shape));
    return TD_OK;
}

// Numbers the rows of up to `most` tuples from `first` on, stopping before a bad one.
static int64_t number_rows(const struct td_selection *selection, int64_t first, int64_t most,
                           int64_t *restrict rows) {
    const int depth = selection->depth;
    for (int64_t i = 0; i < most; i++) {
        int64_t row = 0;
        for (int axis = 0; axis < depth; axis++) {
            const int64_t index = selection->indices[(first + i) * depth + axis];
            if ((uint64_t)index >= (uint64_t)selection->limits[axis])
                return i;
            row = row * selection->limits[axis] + index;
        }
        rows[i] = row;
    }
    return most;
}

void td_selection_walk(const struct td_selection *selection, td_rows_visitor *visit,
                       void *context) {
    const size_t bytes = selection->row_bytes;
    if (bytes == 0)
        return;
    if (selection->depth == 1 && !selection->has_bad_tuples) {
        visit(context, 0, &(struct td_rows){selection->indices, selection->count, bytes, bytes});
        return;
    }
    int64_t rows[TD_ROW_BATCH];
    for (int64_t first = 0; first < selection->count;) {
        const int64_t most = MIN(selection->count - first, TD_ROW_BATCH);
        const int64_t count = number_rows(selection, first, most, rows);
        if (count > 0)
            visit(context, first, &(struct td_rows){rows, count, bytes, bytes});
        first += count + (count < most);
    }
}
