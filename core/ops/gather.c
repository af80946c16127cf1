// Ops that read the rows that indices pick, as they are or pooled.
#include <string.h>
#include <sys/param.h>

#include "core/ops/selection.h"

enum { PARAMS, INDICES };
enum { AXIS = 2, BATCH_DIMS };
enum { BAD_INDICES_POLICY = 2 };
enum { SEGMENT_IDS = 2 };

static td_status declare_selected(struct td_frame *frame, const struct td_selection *selection,
                                  td_error *error) {
    td_frame_declare(frame, 0, frame->dtype, &selection->shape);
    return td_keep_plan(frame, selection, sizeof *selection, error);
}

static td_status check_gather(struct td_frame *frame, td_error *error) {
    struct td_selection selection;
    TD_TRY(td_select_rows(frame, PARAMS, INDICES, &selection, error));
    return declare_selected(frame, &selection, error);
}

static td_status check_gather_nd(struct td_frame *frame, td_error *error) {
    struct td_selection selection;
    const bool skip_bad = frame->args[BAD_INDICES_POLICY].number == TD_IGNORE_BAD_INDICES;
    TD_TRY(td_select_tuples(frame, PARAMS, INDICES, skip_bad, &selection, error));
    return declare_selected(frame, &selection, error);
}

struct gatherer {
    char *output;
    const char *table;
};

static void gather_rows(void *context, int64_t first, const struct td_rows *rows) {
    const struct gatherer *gatherer = context;
    td_kernels()->gather(gatherer->output + (size_t)first * rows->bytes, gatherer->table, rows);
}

static void run_gather(const struct td_frame *frame) {
    const struct td_selection *selection = frame->plan;
    const struct td_tensor *output = frame->outputs[0].value.tensor;
    if (selection->has_bad_tuples)
        memset(output->data, 0, output->bytes);
    td_selection_walk(selection, gather_rows,
                      &(struct gatherer){output->data, frame->args[PARAMS].tensor->data});
}

// Sees params as [batches, tables, rows, row] and indices as [batches, picks].
struct axis_plan {
    int64_t batches, tables, rows, picks;
    size_t row_bytes;
};

static td_status resolve_axes(const struct td_frame *frame, int *axis, int *batch_dims,
                              td_error *error) {
    const int rank = td_arg_shape(frame, PARAMS)->rank,
              deepest = td_arg_shape(frame, INDICES)->rank;
    const int64_t given_axis = frame->args[AXIS].number, given = frame->args[BATCH_DIMS].number;
    if (given_axis < -rank || given_axis >= rank)
        return td_invalid(error, "axis = %" PRId64 " is not in [%d, %d): params has rank %d",
                          given_axis, -rank, rank, rank);
    if (given < -deepest || given > deepest)
        return td_invalid(error, "batch_dims = %" PRId64 " is not in [%d, %d]: indices has rank %d",
                          given, -deepest, deepest, deepest);
    *axis = (int)(given_axis < 0 ? given_axis + rank : given_axis);
    *batch_dims = (int)(given < 0 ? given + deepest : given);
    if (*batch_dims > *axis)
        return td_invalid(error, "batch_dims = %" PRId64 " reaches past axis = %" PRId64, given,
                          given_axis);
    return TD_OK;
}

static td_status check_gather_v2(struct td_frame *frame, td_error *error) {
    const struct td_shape *params = td_arg_shape(frame, PARAMS);
    const struct td_shape *indices = td_arg_shape(frame, INDICES);
    int axis, batch_dims;
    TD_TRY(td_expect_least_rank(frame, PARAMS, 1, error));
    TD_TRY(resolve_axes(frame, &axis, &batch_dims, error));
    struct td_shape shape = *indices;
    memcpy(shape.dims, params->dims, (size_t)batch_dims * sizeof *shape.dims);
    TD_TRY(td_expect_shape(frame, INDICES, &shape, "with the batch dimensions of params", error));
    TD_TRY(td_expect_indices_below(frame, INDICES, params->dims[axis], error));

    shape = *params;
    shape.rank = axis;
    TD_TRY(td_shape_extend(&shape, indices, batch_dims, indices->rank, error));
    TD_TRY(td_shape_extend(&shape, params, axis + 1, params->rank, error));
    td_frame_declare(frame, 0, frame->dtype, &shape);
    const struct axis_plan plan = {
        .batches = td_shape_product(params, 0, batch_dims),
        .tables = td_shape_product(params, batch_dims, axis),
        .rows = params->dims[axis],
        .picks = td_shape_product(indices, batch_dims, indices->rank),
        .row_bytes =
            (size_t)td_shape_product(params, axis + 1, params->rank) * td_dtype_size(frame->dtype),
    };
    return td_keep_plan(frame, &plan, sizeof plan, error);
}

// With few picks from each table, a kernel call takes many tables as one.
static void run_gather_v2(const struct td_frame *frame) {
    const struct axis_plan plan = *(const struct axis_plan *)frame->plan;
    const struct td_tensor *output = frame->outputs[0].value.tensor;
    if (output->bytes == 0)
        return;
    char *to = output->data;
    const char *from = frame->args[PARAMS].tensor->data;
    const int64_t tables = plan.batches * plan.tables, group = MAX(TD_ROW_BATCH / plan.picks, 1);
    int64_t joined[TD_ROW_BATCH];
    for (int64_t first = 0; first < tables; first += group) {
        const int64_t count = MIN(group, tables - first);
        const int64_t *picks = td_arg_indices(frame, INDICES) + first / plan.tables * plan.picks;
        // Without batches, every group picks the same rows.
        const bool join = group > 1 && (first == 0 || plan.batches > 1);
        for (int64_t t = 0, in_batch = first % plan.tables; join && t < count; t++) {
            for (int64_t i = 0; i < plan.picks; i++)
                joined[t * plan.picks + i] = t * plan.rows + picks[i];
            if (++in_batch == plan.tables) {
                in_batch = 0;
                picks += plan.picks;
            }
        }
        td_kernels()->gather(to + (size_t)(first * plan.picks) * plan.row_bytes,
                             from + (size_t)(first * plan.rows) * plan.row_bytes,
                             &(struct td_rows){group > 1 ? joined : picks, count * plan.picks,
                                               plan.row_bytes, plan.row_bytes});
    }
}

struct pool_plan {
    struct td_rows rows;
    bool has_gaps; // segments without rows
};

static td_status count_segments(const struct td_frame *frame, int64_t *segments, bool *has_gaps,
                                td_error *error) {
    const int64_t *ids = td_arg_indices(frame, SEGMENT_IDS);
    const int64_t count = frame->args[SEGMENT_IDS].tensor->count;
    TD_TRY(td_expect_indices_below(frame, SEGMENT_IDS, INT64_MAX, error));
    int64_t distinct = count > 0;
    for (int64_t i = 1; i < count; i++) {
        if (ids[i] < ids[i - 1])
            return td_invalid(error, "%s is below the %" PRId64 " before it; expected sorted ids",
                              TD_ENTRY_TEXT(frame, SEGMENT_IDS, i), ids[i - 1]);
        distinct += ids[i] > ids[i - 1];
    }
    *segments = count > 0 ? ids[count - 1] + 1 : 0;
    *has_gaps = distinct < *segments;
    return TD_OK;
}

static td_status check_pool(struct td_frame *frame, td_error *error) {
    struct td_selection picked;
    TD_TRY(td_expect_vector(frame, INDICES, error));
    TD_TRY(td_expect_shape(frame, SEGMENT_IDS, td_arg_shape(frame, INDICES), "the shape of indices",
                           error));
    TD_TRY(td_select_rows(frame, PARAMS, INDICES, &picked, error));
    TD_TRY(td_spend_each(frame, picked.count, picked.row_bytes));
    struct pool_plan plan = {{picked.indices, picked.count, picked.row_bytes}};
    struct td_shape shape = picked.shape;
    TD_TRY(count_segments(frame, &shape.dims[0], &plan.has_gaps, error));
    td_frame_declare(frame, 0, frame->dtype, &shape);
    return td_keep_plan(frame, &plan, sizeof plan, error);
}

static void run_pool(const struct td_frame *frame) {
    const struct pool_plan *plan = frame->plan;
    const struct td_tensor *output = frame->outputs[0].value.tensor;
    if (plan->has_gaps)
        memset(output->data, 0, output->bytes);
    struct td_pool pool = {.rows = plan->rows,
                           .segments = td_arg_indices(frame, SEGMENT_IDS),
                           .pooling = *(const enum td_pooling *)frame->op->detail,
                           .dtype = frame->dtype};
    for (size_t at = 0; output->bytes > 0 && at < pool.rows.stride; at += TD_MAX_POOLED_BYTES) {
        pool.output = (char *)output->data + at;
        pool.table = (const char *)frame->args[PARAMS].tensor->data + at;
        pool.rows.bytes = MIN(pool.rows.stride - at, TD_MAX_POOLED_BYTES);
        td_kernels()->pool(&pool);
    }
}

// clang-format off
#define POOLS(pooling)                                                                             \
    .example = TD_JSON({"data": "w", "indices": [0, 2, 1], "segment_ids": [0, 0, 1]}),             \
    .params = {{"data", TD_PARAM_TENSOR, "The tensor to read."},                                   \
               {"indices", TD_PARAM_INDICES, "A vector of row numbers."},                          \
               {"segment_ids", TD_PARAM_INDICES,                                                   \
                "The output row for each index, sorted. Rows that get none are zero."},            \
               {"sparse_gradient", TD_PARAM_FLAG, "Ignored: it concerns gradients only.",          \
                .optional = true}},                                                                \
    .outputs = {{"output"}}, .detail = &(const enum td_pooling){pooling}, .check = check_pool,     \
    .run = run_pool

static const struct td_op ops[] = {
    {
        .name = "Gather",
        .summary = "Reads rows of a tensor.",
        .example = TD_JSON({"params": "w", "indices": [2, 0]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {{"params", TD_PARAM_TENSOR, "The tensor to read."},
                   {"indices", TD_PARAM_INDICES, "Row numbers, in any shape."},
                   {"validate_indices", TD_PARAM_FLAG, "Ignored: indices are always checked.",
                    .optional = true, .fallback = true}},
        .outputs = {{"output"}},
        .check = check_gather,
        .run = run_gather,
    },
    {
        .name = "GatherV2",
        .summary = "Reads slices of a tensor along any axis.",
        .example = TD_JSON({"params": "w", "indices": [1], "axis": 1}),
        .dtypes = TD_ALL_DTYPES,
        .params = {{"params", TD_PARAM_TENSOR, "The tensor to read."},
                   {"indices", TD_PARAM_INDICES, "Positions along the axis, in any shape."},
                   {"axis", TD_PARAM_INTEGER, "The axis; a negative one counts from the end."},
                   {"batch_dims", TD_PARAM_INTEGER,
                    "How many leading dimensions params and indices share.", .optional = true}},
        .outputs = {{"output"}},
        .check = check_gather_v2,
        .run = run_gather_v2,
    },
    {
        .name = "GatherNd",
        .summary = "Reads elements or slices of a tensor by their positions.",
        .example = TD_JSON({"params": "w", "indices": [[0, 1], [2, 0]]}),
        .dtypes = TD_ALL_DTYPES,
        .params =
            {{"params", TD_PARAM_TENSOR, "The tensor to read."},
             {"indices", TD_PARAM_INDICES, "Positions in params, each along the last dimension."},
             TD_BAD_INDICES_POLICY("IGNORE gives zeros for positions that are out of range.")},
        .outputs = {{"output"}},
        .check = check_gather_nd,
        .run = run_gather,
    },
    {
        .name = "SparseSegmentSum",
        .summary = "Sums groups of rows of a tensor.",
        .dtypes = TD_NUMBERS,
        POOLS(TD_POOL_SUM),
    },
    {
        .name = "SparseSegmentMean",
        .summary = "Averages groups of rows of a tensor.",
        .dtypes = TD_FLOATS,
        POOLS(TD_POOL_MEAN),
    },
    {
        .name = "SparseSegmentSqrtN",
        .summary = "Sums groups of rows of a tensor, and divides each by the root of its size.",
        .dtypes = TD_FLOATS,
        POOLS(TD_POOL_SQRT_N),
    },
};
// clang-format on

TD_FAMILY(td_gather_ops, "Gather", ops);
