// What must hold for every op, in every dtype that it advertises.
#include <math.h>
#include <stdlib.h>

#include "assertions.h"
#include "core/kernels/isa.h"
#include "core/memory.h"
#include "trial.h"

static void assert_same_bits(const struct trial *trial, const struct td_tensor *a,
                             const struct td_tensor *b) {
    const size_t size = a ? td_dtype_size(a->dtype) : 0;
    for (int64_t i = 0; a && i < a->count; i++) {
        if (memcmp((char *)a->data + i * size, (char *)b->data + i * size, size) != 0)
            ck_abort_msg("%s on %s of width %jd: element %jd is %a on %s, but %a on baseline",
                         trial->op->name, td_dtype_name(trial->dtype), (intmax_t)trial_width(trial),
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

// Ops whose every result is computed. The sparse ones use the same kernels.
static void check_nans(const struct trial *trial) {
    const char *name = trial->op->name;
    const bool computes = strstr(name, "Apply") == name || strstr(name, "SparseSegment") ||
                          strstr(name, "AssignAdd") || strstr(name, "AssignSub");
    if (!computes || !td_dtype_is(trial->dtype, TD_FLOATS))
        return;
    static const uint64_t nans[] = {[TD_FLOAT16] = 0x7E00,
                                    [TD_BFLOAT16] = 0x7FC0,
                                    [TD_FLOAT32] = 0x7FC00000,
                                    [TD_FLOAT64] = 0x7FF8000000000000};
    struct call call;
    make_up(trial, &call);
    assert_ok(call_run(&call));
    const struct td_tensor *output = call_output(&call);
    const size_t size = td_dtype_size(trial->dtype);
    for (int64_t i = 0; i < output->count; i++) {
        if (isnan(element_at(output, i)) &&
            memcmp((char *)output->data + i * size, &nans[trial->dtype], size) != 0)
            ck_abort_msg("%s on %s gives another NaN", name, td_dtype_name(trial->dtype));
    }
    call_fini(&call);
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
    for (int allowed = 0; trial_width(trial) == 3 && status != TD_OK; allowed++) {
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
            for (int i = 0; td_dtype_is(dtype, op->dtypes) && i < TRIALS; i++)
                test(&(struct trial){op, dtype, i});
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

START_TEST(a_computed_nan_is_positive_and_has_no_payload) {
    try_all(check_nans);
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
            !(op->params[i].optional || strstr(op->example, op->params[i].name)))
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
    tcase_add_test(tests, a_computed_nan_is_positive_and_has_no_payload);
    tcase_add_test(tests, touch_covers_what_run_writes_and_little_more);
    tcase_add_test(tests, running_out_of_memory_leaks_nothing);
    tcase_add_test(tests, every_op_is_documented);
    tcase_add_test(tests, instruction_sets_are_selected_by_name);
}
