#include "core/ops/update.h"

#include <stdalign.h>
#include <sys/param.h>

#include "core/ops/strided.h"

enum { SPREAD_BYTES = 4096 };

// One parameter is a variable, and one more constant says whether the op is sparse.
_Static_assert((int)TD_MAX_CONSTANTS >= (int)TD_MAX_PARAMS, "any op's constants must fit");

static int count_variables(const struct td_op *op) {
    int count = 0;
    while (op->params[count].kind == TD_PARAM_VARIABLE)
        count++;
    return count;
}

td_status td_update_prepare(struct td_frame *frame, const struct td_update_plan *plan,
                            td_error *error) {
    const struct td_selection *selection = &plan->selection;
    // The executor has charged for variables that are written whole.
    if (frame->op->touch && selection->row_bytes > 0)
        TD_TRY(td_spend_each(frame, selection->count,
                             MAX(selection->row_bytes, TD_CACHE_LINE) *
                                 (size_t)count_variables(frame->op)));
    return td_keep_plan(frame, plan, sizeof *plan, error);
}

struct toucher {
    td_range_visitor *visit;
    void *context;
};

static void touch_rows(void *context, int64_t first, const struct td_rows *rows) {
    (void)first;
    const struct toucher *toucher = context;
    for (int64_t i = 0, length; i < rows->count; i += length) {
        const int64_t row = rows->indices[i];
        for (length = 1; i + length < rows->count && rows->indices[i + length] == row + length;)
            length++;
        toucher->visit(toucher->context, (size_t)row * rows->stride, (size_t)length * rows->stride);
    }
}

void td_update_touch(const struct td_frame *frame, td_range_visitor *visit, void *context) {
    const struct td_update_plan *plan = frame->plan;
    td_selection_walk(&plan->selection, touch_rows, &(struct toucher){visit, context});
}

struct updater {
    td_update_kernel *kernel;
    struct td_update update;
};

static void update_rows(void *context, int64_t first, const struct td_rows *rows) {
    const struct updater *updater = context;
    struct td_update update = updater->update;
    update.rows = *rows;
    update.input += (size_t)first * rows->bytes;
    update.input_step = rows->bytes;
    updater->kernel(&update);
}

// The input is a scalar spread over SPREAD_BYTES, so wider rows are taken a strip at a time.
static void update_strips(void *context, int64_t first, const struct td_rows *rows) {
    (void)first;
    const struct updater *updater = context;
    struct td_update update = updater->update;
    update.rows = *rows;
    for (size_t at = 0; at < rows->bytes; at += SPREAD_BYTES) {
        update.tables[0] = updater->update.tables[0] + at;
        update.rows.bytes = MIN(rows->bytes - at, SPREAD_BYTES);
        updater->kernel(&update);
    }
}

static void read_constants(const struct td_frame *frame, double *constants) {
    for (int i = 0; frame->op->params[i].name; i++) {
        if (frame->op->params[i].kind == TD_PARAM_SCALAR)
            *constants++ = td_scalar_value(frame->args[i].tensor);
        else if (frame->op->params[i].kind == TD_PARAM_FLAG)
            *constants++ = (double)frame->args[i].number;
    }
    *constants = frame->op->touch != NULL;
}

// Rows of one element fill no vector, and some formulas compile worse for a wider instruction set.
// Only float16 still gains there, from its conversions.
static td_update_kernel *choose_kernel(const struct td_update_plan *plan, td_dtype dtype) {
    if (!plan->rule)
        return td_kernels()->scatter;
    const bool is_scalar = plan->selection.row_bytes == td_dtype_size(dtype) && dtype != TD_FLOAT16;
    return plan->rule->kernels[is_scalar ? TD_ISA_BASELINE : td_isa_in_use()][dtype];
}

void td_update_run(const struct td_frame *frame) {
    const struct td_update_plan *plan = frame->plan;
    const struct td_tensor *input = frame->args[plan->input].tensor;
    struct updater updater = {
        choose_kernel(plan, frame->dtype),
        {.tables = {frame->outputs[0].value.tensor->data}, .input = input->data},
    };
    for (int i = count_variables(frame->op) - 1; i > 0; i--)
        updater.update.tables[i] = frame->args[i].tensor->data;
    read_constants(frame, updater.update.constants);
    if (input->shape.rank == plan->selection.shape.rank) {
        td_selection_walk(&plan->selection, update_rows, &updater);
        return;
    }
    alignas(TD_CACHE_LINE) char spread[SPREAD_BYTES];
    td_fill(spread, MIN(plan->selection.row_bytes, SPREAD_BYTES), input);
    updater.update.input = spread;
    td_selection_walk(&plan->selection, update_strips, &updater);
}
