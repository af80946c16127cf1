// Ops on TensorLists. Those that build or edit one do all their work in `check`.
#include <string.h>
#include <sys/param.h>

#include "core/ops/element_shape.h"

// The time that it takes to make or visit an element, in bytes moved.
enum { ELEMENT_COST = 512 };

// Rows are allocated many at a time. One that outlives the others keeps at most this much memory.
enum { BLOCK_BYTES = 16 << 20 };

// Every op that takes a list takes it first.
static const struct td_list *input_list(const struct td_frame *frame) {
    return frame->args[0].list;
}

static td_status expect_fit(const struct td_frame *frame, int arg, const char *subject,
                            const struct td_shape *shape, const struct td_shape *element_shape,
                            td_error *error) {
    if (!td_shape_matches(element_shape, shape))
        return td_invalid(error, "%s%s has shape %s, which does not match the element_shape %s",
                          subject, td_arg_name(frame, arg), TD_SHAPE_TEXT(shape),
                          TD_SHAPE_TEXT(element_shape));
    return TD_OK;
}

static td_status expect_index_below(int64_t index, int64_t limit, td_error *error) {
    if (index < 0 || index >= limit)
        return td_invalid(error, "index = %" PRId64 " is not in [0, %" PRId64 ")", index, limit);
    return TD_OK;
}

// The rows of a tensor, on their way into a list.
struct placement {
    const struct td_tensor *tensor;
    struct td_shape row_shape;
    const int64_t *indices;  // NULL puts row i at i
    int64_t reach;           // the highest index, plus one
    struct td_tensor *block; // the latest
};

static td_status split(struct td_frame *frame, int tensor, const struct td_shape *element_shape,
                       struct placement *rows, td_error *error) {
    TD_TRY(td_expect_least_rank(frame, tensor, 1, error));
    const struct td_shape *shape = td_arg_shape(frame, tensor);
    *rows = (struct placement){frame->args[tensor].tensor, .reach = shape->dims[0]};
    TD_TRY(td_shape_extend(&rows->row_shape, shape, 1, shape->rank, error));
    return expect_fit(frame, tensor, "each row of ", &rows->row_shape, element_shape, error);
}

static td_status aim(const struct td_frame *frame, int indices, int64_t limit,
                     struct placement *rows, td_error *error) {
    const int64_t count = rows->tensor->shape.dims[0];
    if (frame->args[indices].tensor->count != count)
        return td_invalid(error,
                          "indices has shape %s; expected %" PRId64 ", one for each row of tensor",
                          TD_SHAPE_TEXT(td_arg_shape(frame, indices)), count);
    TD_TRY(td_expect_indices_below(frame, indices, limit, error));
    rows->indices = td_arg_indices(frame, indices);
    rows->reach = 0;
    for (int64_t i = 0; i < count; i++)
        rows->reach = MAX(rows->reach, rows->indices[i] + 1);
    return TD_OK;
}

static td_status spend_on_rows(struct td_frame *frame, const struct placement *rows) {
    TD_TRY(td_spend_each(frame, rows->tensor->shape.dims[0], ELEMENT_COST));
    return td_budget_spend(frame->budget, rows->tensor->bytes);
}

// Copies row `i`. Rows must be taken in order, and with `in_blocks` all of them.
static td_status take_row(struct placement *rows, size_t i, bool in_blocks,
                          struct td_list_entry *entry, td_error *error) {
    const struct td_tensor *tensor = rows->tensor;
    const size_t count = (size_t)tensor->shape.dims[0];
    const size_t per_block =
        in_blocks ? 1 + BLOCK_BYTES / (sizeof *tensor + tensor->bytes / count) : 1;
    if (i % per_block == 0)
        TD_TRY(td_tensor_split(tensor, i, MIN(per_block, count - i), &rows->block, error));
    entry->index = rows->indices ? rows->indices[i] : (int64_t)i;
    entry->element = &rows->block[i % per_block];
    return TD_OK;
}

static td_status create_output(struct td_frame *frame, const struct td_shape *element_shape,
                               int64_t length, td_error *error) {
    if (length <= TD_MAX_LIST_LENGTH)
        TD_TRY(td_spend_each(frame, length, sizeof(struct td_tensor *)));
    return td_list_create(frame->dtype, element_shape, length, &frame->outputs[0].value.list,
                          error);
}

static td_status build(struct td_frame *frame, const struct td_shape *element_shape, int64_t length,
                       struct placement *rows, td_error *error) {
    enum { AHEAD = 32 };
    TD_TRY(spend_on_rows(frame, rows));
    TD_TRY(create_output(frame, element_shape, length, error));
    struct td_list *list = frame->outputs[0].value.list;
    for (size_t i = 0, count = (size_t)rows->tensor->shape.dims[0]; i < count; i++) {
        struct td_list_entry entry;
        if (rows->indices && i + AHEAD < count)
            __builtin_prefetch(&list->elements[rows->indices[i + AHEAD]]);
        TD_TRY(take_row(rows, i, true, &entry, error));
        td_tensor_unref(td_list_exchange(list, entry.index, entry.element));
    }
    return TD_OK;
}

static td_status check_scatter(struct td_frame *frame, td_error *error) {
    enum { TENSOR, INDICES, ELEMENT_SHAPE, NUM_ELEMENTS };
    const int64_t length = frame->args[NUM_ELEMENTS].number;
    if (length < TD_UNKNOWN)
        return td_invalid(error, "num_elements = %" PRId64 "; expected -1 or more", length);
    struct td_shape element_shape;
    struct placement rows;
    TD_TRY(td_element_shape_read(frame, ELEMENT_SHAPE, &element_shape, error));
    TD_TRY(split(frame, TENSOR, &element_shape, &rows, error));
    TD_TRY(aim(frame, INDICES, length == TD_UNKNOWN ? INT64_MAX : length, &rows, error));
    return build(frame, &element_shape, MAX(length, rows.reach), &rows, error);
}

static td_status check_from_tensor(struct td_frame *frame, td_error *error) {
    enum { TENSOR, ELEMENT_SHAPE };
    struct td_shape element_shape;
    struct placement rows;
    TD_TRY(td_element_shape_read(frame, ELEMENT_SHAPE, &element_shape, error));
    TD_TRY(split(frame, TENSOR, &element_shape, &rows, error));
    return build(frame, &element_shape, rows.reach, &rows, error);
}

static td_status check_reserve(struct td_frame *frame, td_error *error) {
    enum { ELEMENT_SHAPE, NUM_ELEMENTS };
    const int64_t length = frame->args[NUM_ELEMENTS].number;
    if (length < 0)
        return td_invalid(error, "num_elements = %" PRId64 "; expected 0 or more", length);
    struct td_shape element_shape;
    TD_TRY(td_element_shape_read(frame, ELEMENT_SHAPE, &element_shape, error));
    return create_output(frame, &element_shape, length, error);
}

// Starts an edit after which the list reaches at least that far.
static td_status begin_edit(struct td_frame *frame, int64_t reach, int64_t entries,
                            td_error *error) {
    const struct td_list *list = input_list(frame);
    if (reach > list->capacity && reach <= TD_MAX_LIST_LENGTH)
        TD_TRY(td_spend_each(frame, reach, sizeof(struct td_tensor *)));
    return td_list_edit_create(MAX(list->length, reach), entries, &frame->edit, error);
}

static td_status check_scatter_into(struct td_frame *frame, td_error *error) {
    enum { TENSOR = 1, INDICES };
    struct placement rows;
    TD_TRY(split(frame, TENSOR, &input_list(frame)->element_shape, &rows, error));
    TD_TRY(td_expect_vector(frame, INDICES, error));
    TD_TRY(aim(frame, INDICES, INT64_MAX, &rows, error));
    TD_TRY(spend_on_rows(frame, &rows));
    TD_TRY(begin_edit(frame, rows.reach, rows.tensor->shape.dims[0], error));
    // Many short scatters could each leave a block behind, for the sake of one element.
    const bool in_blocks = frame->edit->count >= frame->edit->length;
    for (size_t i = 0; i < (size_t)frame->edit->count; i++)
        TD_TRY(take_row(&rows, i, in_blocks, &frame->edit->entries[i], error));
    return TD_OK;
}

static td_status put_item(struct td_frame *frame, int64_t index, int item, td_error *error) {
    const struct td_arg *arg = &frame->args[item];
    TD_TRY(
        expect_fit(frame, item, "", &arg->tensor->shape, &input_list(frame)->element_shape, error));
    TD_TRY(td_budget_spend(frame->budget, arg->stored ? arg->tensor->bytes : 0));
    TD_TRY(begin_edit(frame, index + 1, 1, error));
    struct td_list_entry *entry = frame->edit->entries;
    entry->index = index;
    if (arg->stored)
        return td_tensor_copy(arg->tensor, &entry->element, error);
    entry->element = td_tensor_ref(arg->tensor);
    return TD_OK;
}

static td_status check_set_item(struct td_frame *frame, td_error *error) {
    enum { INDEX = 1, ITEM, RESIZE };
    const int64_t index = frame->args[INDEX].number;
    TD_TRY(expect_index_below(
        index, frame->args[RESIZE].number ? INT64_MAX : input_list(frame)->length, error));
    return put_item(frame, index, ITEM, error);
}

static td_status check_push_back(struct td_frame *frame, td_error *error) {
    enum { TENSOR = 1 };
    return put_item(frame, input_list(frame)->length, TENSOR, error);
}

// Makes an output of the element at `index`. An unset one reads as zeros, in a shape that the first
// `witnesses` elements help to settle if nothing else does.
static td_status read_item(struct td_frame *frame, int64_t index, int element_shape,
                           int64_t witnesses, struct td_tensor **item, td_error *error) {
    const struct td_list *list = input_list(frame);
    struct td_shape shape;
    TD_TRY(td_element_shape_read(frame, element_shape, &shape, error));
    if ((*item = td_tensor_ref(list->elements[index])))
        return TD_OK;
    if (td_element_shape_infer(frame, element_shape, &(struct td_elements){list}, &shape, error)) {
        TD_TRY(td_spend_each(frame, witnesses, sizeof shape));
        TD_TRY(td_element_shape_infer(frame, element_shape,
                                      &(struct td_elements){list, NULL, witnesses}, &shape, error));
    }
    size_t bytes;
    TD_TRY(td_tensor_measure(frame->dtype, &shape, &bytes, error));
    TD_TRY(td_budget_spend(frame->budget, bytes));
    TD_TRY(td_tensor_create(frame->dtype, &shape, item, error));
    memset((*item)->data, 0, bytes);
    return TD_OK;
}

static td_status check_get_item(struct td_frame *frame, td_error *error) {
    enum { INDEX = 1, ELEMENT_SHAPE };
    const int64_t index = frame->args[INDEX].number, length = input_list(frame)->length;
    TD_TRY(expect_index_below(index, length, error));
    return read_item(frame, index, ELEMENT_SHAPE, length, &frame->outputs[0].value.tensor, error);
}

static td_status check_pop_back(struct td_frame *frame, td_error *error) {
    enum { ELEMENT_SHAPE = 1 };
    const int64_t last = input_list(frame)->length - 1;
    if (last < 0)
        return td_invalid(error, "input_handle is empty; expected an element to pop");
    TD_TRY(read_item(frame, last, ELEMENT_SHAPE, 0, &frame->outputs[1].value.tensor, error));
    TD_TRY(td_list_edit_create(last, 1, &frame->edit, error));
    frame->edit->entries[0].index = last;
    return TD_OK;
}

static td_status declare_stacked(struct td_frame *frame, const struct td_elements *elements,
                                 int element_shape, td_error *error) {
    struct td_shape row, shape = {1, {elements->count}};
    TD_TRY(td_spend_each(frame, elements->count, sizeof row));
    TD_TRY(td_element_shape_infer(frame, element_shape, elements, &row, error));
    TD_TRY(td_shape_extend(&shape, &row, 0, row.rank, error));
    td_frame_declare(frame, 0, frame->dtype, &shape);
    return td_keep_plan(frame, elements, sizeof *elements, error);
}

static td_status check_gather(struct td_frame *frame, td_error *error) {
    enum { INDICES = 1, ELEMENT_SHAPE };
    TD_TRY(td_expect_indices_below(frame, INDICES, input_list(frame)->length, error));
    const struct td_elements picked = {input_list(frame), td_arg_indices(frame, INDICES),
                                       frame->args[INDICES].tensor->count};
    return declare_stacked(frame, &picked, ELEMENT_SHAPE, error);
}

static td_status check_stack(struct td_frame *frame, td_error *error) {
    enum { ELEMENT_SHAPE = 1, NUM_ELEMENTS = 3 };
    const struct td_elements all = {input_list(frame), NULL, input_list(frame)->length};
    const int64_t expected = frame->args[NUM_ELEMENTS].number;
    if (expected != TD_UNKNOWN && expected != all.count)
        return td_invalid(error, "num_elements = %" PRId64 ", but input_handle has %" PRId64,
                          expected, all.count);
    return declare_stacked(frame, &all, ELEMENT_SHAPE, error);
}

static void run_stack(const struct td_frame *frame) {
    enum { LOOKAHEAD = 16 };
    const struct td_elements *elements = frame->plan;
    const struct td_tensor *output = frame->outputs[0].value.tensor;
    if (output->bytes == 0)
        return;
    const size_t bytes = output->bytes / (size_t)elements->count;
    for (int64_t i = 0; i < elements->count; i++) {
        const struct td_tensor *coming =
            td_elements_at(elements, MIN(i + LOOKAHEAD, elements->count - 1));
        if (coming)
            __builtin_prefetch(&coming->data);
        const struct td_tensor *element = td_elements_at(elements, i);
        char *row = (char *)output->data + (size_t)i * bytes;
        if (element)
            memcpy(row, element->data, bytes);
        else
            memset(row, 0, bytes);
    }
}

static td_status check_length(struct td_frame *frame, td_error *error) {
    struct td_tensor **length = &frame->outputs[0].value.tensor;
    TD_TRY(td_tensor_create(TD_INT32, &(struct td_shape){0}, length, error));
    *(int32_t *)(*length)->data = (int32_t)input_list(frame)->length;
    return TD_OK;
}

// clang-format off
#define LIST {"input_handle", TD_PARAM_LIST, "The list."}
#define ROWS {"tensor", TD_PARAM_TENSOR, "A row for each element."}
#define PLACES {"indices", TD_PARAM_INDICES, "Where each row goes. The last of repeats wins."}
#define DECLARED_SHAPE                                                                             \
    {"element_shape", TD_PARAM_INDICES,                                                            \
     "The shape that elements must match. -1 is any length, and a bare -1, the default, any "      \
     "shape.", .optional = true}
#define READ_AS                                                                                    \
    {"element_shape", TD_PARAM_INDICES,                                                            \
     "What else is known of the elements' shape. Unset elements read as zeros of it.",             \
     .optional = true},                                                                            \
    {"element_dtype", TD_PARAM_DTYPE, "If given, must be the list's.", .optional = true}

#define EDITS                                                                                      \
    { "output_handle", TD_OUTPUT_EDITED_LIST }

static const struct td_op ops[] = {
    {
        .name = "TensorListScatterV2",
        .summary = "Makes a list from the rows of a tensor, each at its index.",
        .example = TD_JSON({"tensor": "w", "indices": [3, 0, 1], "element_shape": [2]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {ROWS,
                   PLACES,
                   DECLARED_SHAPE,
                   {"num_elements", TD_PARAM_INTEGER,
                    "The list's length, or -1 for just enough to hold the indices.",
                    .optional = true, .fallback = TD_UNKNOWN}},
        .outputs = {{"output_handle", TD_OUTPUT_LIST}},
        .check = check_scatter,
    },
    {
        .name = "TensorListScatterIntoExistingList",
        .summary = "Puts the rows of a tensor into a list, which grows as needed.",
        .example = TD_JSON({"input_handle": "list", "tensor": [[7, 8]], "indices": [4]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST, ROWS, PLACES},
        .outputs = {EDITS},
        .check = check_scatter_into,
    },
    {
        .name = "TensorListGather",
        .summary = "Stacks some elements of a list into a tensor.",
        .example = TD_JSON({"input_handle": "list", "indices": [1, 0]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST, {"indices", TD_PARAM_INDICES, "The elements' positions."}, READ_AS},
        .outputs = {{"values"}},
        .check = check_gather,
        .run = run_stack,
    },
    {
        .name = "TensorListStack",
        .summary = "Stacks all elements of a list into a tensor.",
        .example = TD_JSON({"input_handle": "list"}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST,
                   READ_AS,
                   {"num_elements", TD_PARAM_INTEGER, "Unless -1, must be the list's length.",
                    .optional = true, .fallback = TD_UNKNOWN}},
        .outputs = {{"tensor"}},
        .check = check_stack,
        .run = run_stack,
    },
    {
        .name = "TensorListFromTensor",
        .summary = "Makes a list of the rows of a tensor.",
        .example = TD_JSON({"tensor": "w"}),
        .dtypes = TD_ALL_DTYPES,
        .params = {ROWS, DECLARED_SHAPE},
        .outputs = {{"output_handle", TD_OUTPUT_LIST}},
        .check = check_from_tensor,
    },
    {
        .name = "TensorListReserve",
        .summary = "Makes a list of unset elements.",
        .example = TD_JSON({"element_shape": [2], "num_elements": 3, "element_dtype": "float32"}),
        .dtypes = TD_ALL_DTYPES,
        .params = {DECLARED_SHAPE,
                   {"num_elements", TD_PARAM_INTEGER, "The list's length."},
                   {"element_dtype", TD_PARAM_DTYPE, "The dtype of its elements."}},
        .outputs = {{"handle", TD_OUTPUT_LIST}},
        .check = check_reserve,
    },
    {
        .name = "TensorListGetItem",
        .summary = "Reads one element of a list.",
        .example = TD_JSON({"input_handle": "list", "index": 1}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST, {"index", TD_PARAM_INTEGER, "The element's position."}, READ_AS},
        .outputs = {{"item"}},
        .check = check_get_item,
    },
    {
        .name = "TensorListSetItem",
        .summary = "Sets one element of a list.",
        .example = TD_JSON({"input_handle": "list", "index": 0, "item": [7, 8]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST,
                   {"index", TD_PARAM_INTEGER, "The element's position."},
                   {"item", TD_PARAM_TENSOR, "Its new value."},
                   {"resize_if_index_out_of_bounds", TD_PARAM_FLAG,
                    "Whether the list grows to reach an index past its end.", .optional = true}},
        .outputs = {EDITS},
        .check = check_set_item,
    },
    {
        .name = "TensorListPushBack",
        .summary = "Adds an element to the end of a list.",
        .example = TD_JSON({"input_handle": "list", "tensor": [7, 8]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST, {"tensor", TD_PARAM_TENSOR, "The new element."}},
        .outputs = {EDITS},
        .check = check_push_back,
    },
    {
        .name = "TensorListPopBack",
        .summary = "Removes the last element of a list, and returns it.",
        .example = TD_JSON({"input_handle": "list"}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST, READ_AS},
        .outputs = {EDITS, {"tensor"}},
        .check = check_pop_back,
    },
    {
        .name = "TensorListLength",
        .summary = "Counts the elements of a list, set or not, as an int32.",
        .example = TD_JSON({"input_handle": "list"}),
        .dtypes = TD_ALL_DTYPES,
        .params = {LIST},
        .outputs = {{"length"}},
        .check = check_length,
    },
};
// clang-format on

TD_FAMILY(td_list_ops, "Lists", ops);
