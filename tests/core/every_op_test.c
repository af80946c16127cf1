// What must hold for every op, in every dtype that it advertises. Arguments are made up from the
// parameters' names, so a new op with the usual names is covered as it is.
#include <math.h>
#include <stdlib.h>

#include "call.h"
#include "core/kernels/isa.h"
#include "core/memory.h"

enum { ROWS = 9, PICKS = 6 };
static const int64_t widths[] = {0, 1, 2, 3, 5, 8, 16, 23, 37, 64, 131, 1100};

struct trial {
    const struct td_op *op;
    td_dtype dtype;
    int64_t width;
    uint64_t seed;
};

// Never zero, which integers could not be divided by.
static struct td_tensor *random_tensor(td_dtype dtype, const struct td_shape *shape,
                                       uint64_t *state) {
    struct td_tensor *tensor = tensor_of_zeros(dtype, shape);
    for (int64_t i = 0; i < tensor->count; i++) {
        const uint64_t bits = dtype == TD_BOOL ? 1 : next_random(state) | 1;
        if (td_dtype_is(dtype, TD_FLOATS))
            set_element(tensor, i, (double)(bits % 100000) / 1e4 - 1);
        else
            memcpy((char *)tensor->data + i * td_dtype_size(dtype), &bits, td_dtype_size(dtype));
    }
    return tensor;
}

static bool named(const char *name, const char *part) {
    return strstr(name, part) != NULL;
}

static struct td_tensor *made_up_indices(const struct trial *trial, const char *name) {
    if (named(name, "segment_ids"))
        return VECTOR(0, 0, 0, 2, 3, 3);
    if (named(name, "indices"))
        return INDICES(named(trial->op->name, "Nd") ? SHAPE(PICKS, 1) : SHAPE(PICKS), 7, 2, 3, 7, 0,
                       8);
    if (named(name, "begin"))
        return VECTOR(1, -1);
    if (named(name, "end"))
        return VECTOR(PICKS + 1, INT64_MIN);
    if (named(name, "strides"))
        return VECTOR(1, -1);
    return strcmp(name, "shape") == 0 ? VECTOR(ROWS, trial->width) : NULL;
}

static struct td_shape made_up_shape(const struct trial *trial, struct call *call, int param) {
    const char *name = trial->op->params[param].name;
    if (named(name, "diagonal"))
        return *SHAPE(trial->width < ROWS ? trial->width : ROWS);
    const bool has_rows = call_arg(call, "indices") || call_arg(call, "begin");
    if (call_arg(call, "input_handle") && !has_rows)
        return *SHAPE(trial->width);
    const bool is_table = trial->op->params[param].kind == TD_PARAM_VARIABLE ||
                          (param == 0 && !named(name, "tensor"));
    return *SHAPE(is_table || !has_rows ? ROWS : PICKS, trial->width);
}

static struct td_list *made_up_list(const struct trial *trial, uint64_t *state) {
    struct td_list *list;
    assert_ok(td_list_create(trial->dtype, SHAPE(trial->width), ROWS, &list, &error));
    for (int i = 1; i < ROWS; i++)
        td_list_exchange(list, i, random_tensor(trial->dtype, &list->element_shape, state));
    return list;
}

static void make_up(const struct trial *trial, struct call *call) {
    uint64_t state = trial->seed;
    call_init(call, trial->op->name, trial->dtype);
    for (int i = 0; trial->op->params[i].name; i++) {
        const struct td_param *param = &trial->op->params[i];
        struct td_arg *arg = &call->frame.args[i];
        if (param->kind == TD_PARAM_TENSOR || param->kind == TD_PARAM_VARIABLE) {
            const struct td_shape shape = made_up_shape(trial, call, i);
            arg->tensor = random_tensor(trial->dtype, &shape, &state);
        } else if (param->kind == TD_PARAM_SCALAR && !param->optional) {
            const double power = trial->width % 2 ? -0.5 : -0.3;
            arg->tensor =
                TENSOR(trial->dtype, SCALAR, named(param->name, "lr_power") ? power : 0.3);
        } else if (param->kind == TD_PARAM_INDICES) {
            arg->tensor = made_up_indices(trial, param->name);
        } else if (param->kind == TD_PARAM_LIST) {
            arg->list = made_up_list(trial, &state);
        } else if (param->kind == TD_PARAM_FLAG) {
            arg->number = random_below(&state, 2);
        }
    }
}

static void assert_same_bits(const struct trial *trial, const struct td_tensor *a,
                             const struct td_tensor *b) {
    const size_t size = a ? td_dtype_size(a->dtype) : 0;
    for (int64_t i = 0; a && i < a->count; i++) {
        if (memcmp((char *)a->data + i * size, (char *)b->data + i * size, size) != 0 &&
            !(isnan(element_at(a, i)) && isnan(element_at(b, i))))
            ck_abort_msg("%s on %s of width %jd: element %jd is %a on %s, but %a on baseline",
                         trial->op->name, td_dtype_name(trial->dtype), (intmax_t)trial->width,
                         (intmax_t)i, element_at(b, i), td_isa_name(), element_at(a, i));
    }
}

static void compare_instruction_sets(const struct trial *trial) {
    struct call baseline;
    ck_assert(select_isa(TD_ISA_BASELINE));
    make_up(trial, &baseline);
    assert_ok(call_run(&baseline));
    for (int isa = TD_ISA_AVX2; isa < TD_ISA_COUNT && select_isa(isa); isa++) {
        struct call other;
        make_up(trial, &other);
        assert_ok(call_run(&other));
        assert_same_bits(trial, call_output(&baseline), call_output(&other));
        for (int i = 0; i < TD_MAX_PARAMS; i++)
            assert_same_bits(trial, baseline.frame.args[i].tensor, other.frame.args[i].tensor);
        call_fini(&other);
    }
    call_fini(&baseline);
}

static void mark(void *context, size_t offset, size_t bytes) {
    const struct td_tensor *marks = context;
    ck_assert_uint_le(offset + bytes, marks->bytes);
    memset((char *)marks->data + offset, 1, bytes);
}

static void compare_touch_with_run(const struct trial *trial) {
    if (!trial->op->touch)
        return;
    struct call before, after;
    make_up(trial, &before);
    make_up(trial, &after);
    assert_ok(call_prepare(&after));
    struct td_tensor *marks = tensor_of_zeros(trial->dtype, &call_output(&after)->shape);
    trial->op->touch(&after.frame, mark, marks);
    trial->op->run(&after.frame);
    const char *touched = marks->data;
    size_t count = 0;
    for (size_t at = 0; at < marks->bytes; at++) {
        count += (size_t)touched[at];
        for (int i = 0; !touched[at] && trial->op->params[i].kind == TD_PARAM_VARIABLE; i++) {
            if (((char *)before.frame.args[i].tensor->data)[at] !=
                ((char *)after.frame.args[i].tensor->data)[at])
                ck_abort_msg("%s wrote byte %zu without saying so", trial->op->name, at);
        }
    }
    ck_assert_uint_le(count, marks->bytes / ROWS * PICKS);
    td_tensor_unref(marks);
    call_fini(&before);
    call_fini(&after);
}

static int allocations_left;

static bool allow_some(void) {
    return allocations_left-- > 0;
}

static void fail_each_allocation(const struct trial *trial) {
    const size_t used = td_memory_used();
    td_status status = TD_RESOURCE_EXHAUSTED;
    for (int allowed = 0; trial->width == 3 && status != TD_OK; allowed++) {
        struct call call;
        make_up(trial, &call);
        allocations_left = allowed;
        td_memory_set_gate(allow_some);
        status = call_run(&call);
        td_memory_set_gate(NULL);
        call_fini(&call);
        ck_assert(status == TD_OK || status == TD_RESOURCE_EXHAUSTED);
        ck_assert_uint_eq(td_memory_used(), used);
    }
}

static void try_family(const struct td_op_family *family, void (*test)(const struct trial *)) {
    for (const struct td_op *op = family->ops; op < family->ops + family->count; op++) {
        for (td_dtype dtype = TD_FLOAT16; dtype < TD_DTYPE_END; dtype++) {
            for (int i = 0; td_dtype_is(dtype, op->dtypes) && i < COUNT(widths); i++)
                test(&(struct trial){op, dtype, widths[i], (uint64_t)(dtype * 100 + i)});
        }
    }
}

static void try_all(void (*test)(const struct trial *)) {
    for (int i = 0; td_op_families[i]; i++)
        try_family(td_op_families[i], test);
    try_family(&td_initializers, test);
}

START_TEST(every_instruction_set_gives_the_same_bits) {
    try_all(compare_instruction_sets);
}

START_TEST(touch_covers_what_run_writes_and_little_more) {
    try_all(compare_touch_with_run);
}

START_TEST(running_out_of_memory_leaks_nothing) {
    try_all(fail_each_allocation);
}

static void check_declaration(const struct trial *trial) {
    const struct td_op *op = trial->op;
    ck_assert(op->summary && op->example && op->outputs[0].name);
    for (int i = 0; op->params[i].name; i++) {
        if (!op->params[i].summary ||
            !(op->params[i].optional || named(op->example, op->params[i].name)))
            ck_abort_msg("%s does not document %s", op->name, op->params[i].name);
    }
}

START_TEST(every_op_is_documented) {
    try_all(check_declaration);
    ck_assert_str_eq(td_op_find("TensorListLength")->name, "TensorListLength");
    ck_assert_ptr_null(td_op_find("zeros"));
}

START_TEST(instruction_sets_are_selected_by_name) {
    assert_ok(td_isa_select("auto", &error));
    assert_ok(td_isa_select("baseline", &error));
    assert_fails(td_isa_select("mmx", &error), TD_INVALID_ARGUMENT, "\"mmx\"");
    ck_assert_str_eq(td_isa_name(), "baseline");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_instruction_set_gives_the_same_bits);
    tcase_add_test(tests, touch_covers_what_run_writes_and_little_more);
    tcase_add_test(tests, running_out_of_memory_leaks_nothing);
    tcase_add_test(tests, every_op_is_documented);
    tcase_add_test(tests, instruction_sets_are_selected_by_name);
}
