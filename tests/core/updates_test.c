// Assignments, scatters and optimizers.
#include <math.h>
#include <stdio.h>

#include "assertions.h"

static struct call call;

static void start_scatter(const char *op, struct td_tensor *ref, struct td_tensor *indices,
                          struct td_tensor *updates) {
    call_init(&call, op, ref->dtype);
    give(&call, "ref", ref);
    give(&call, "indices", indices);
    give(&call, "updates", updates);
}

static const struct {
    const char *op;
    double result;
} repeats[] = {{"ScatterUpdate", 3}, {"ScatterAdd", 17}, {"ScatterSub", 7}, {"ScatterMul", 72},
               {"ScatterDiv", 2},    {"ScatterMin", 2},  {"ScatterMax", 12}};

START_TEST(repeated_indices_apply_in_order) {
    for (td_dtype dtype = TD_FLOAT16; dtype < TD_BOOL; dtype++) {
        start_scatter(repeats[_i].op, TENSOR(dtype, SHAPE(3), 1, 12, 5), VECTOR(1, 1),
                      TENSOR(dtype, SHAPE(2), 2, 3));
        assert_gives(&call, TENSOR(dtype, SHAPE(3), 1, repeats[_i].result, 5));
    }
}

START_TEST(a_scalar_updates_rows_of_any_width) {
    enum { WIDTH = 2501 };
    start_scatter("ScatterAdd", tensor_of_zeros(TD_FLOAT32, SHAPE(3, WIDTH)), VECTOR(2, 0, 2),
                  FLOATS(SCALAR, 1.5));
    struct td_tensor *expected = tensor_of_zeros(TD_FLOAT32, SHAPE(3, WIDTH));
    for (int i = 0; i < WIDTH; i++) {
        set_element(expected, i, 1.5);
        set_element(expected, 2 * WIDTH + i, 3);
    }
    assert_gives(&call, expected);
}

START_TEST(integers_wrap_and_truncate) {
    start_scatter("ScatterDiv", VECTOR(INT64_MIN, -7, 7), VECTOR(0, 1, 2), VECTOR(-1, 2, -1));
    assert_gives(&call, VECTOR(INT64_MIN, -3, -7));
    start_scatter("ScatterDiv", TENSOR(TD_UINT8, SHAPE(1), 200), VECTOR(0),
                  TENSOR(TD_UINT8, SCALAR, 255));
    assert_gives(&call, TENSOR(TD_UINT8, SHAPE(1), 0));
    start_scatter("ScatterMul", TENSOR(TD_UINT16, SHAPE(1), 65535), VECTOR(0),
                  TENSOR(TD_UINT16, SCALAR, 65535));
    assert_gives(&call, TENSOR(TD_UINT16, SHAPE(1), 1));
    start_scatter("ScatterAdd", VECTOR(INT64_MAX), VECTOR(0), VECTOR(1));
    assert_gives(&call, VECTOR(INT64_MIN));
}

START_TEST(only_floats_divide_by_zero) {
    start_scatter("ScatterDiv", VECTOR(1, 2), VECTOR(0, 1), VECTOR(256, 0));
    assert_refuses(&call, "updates[1] = 0");
    start_scatter("ScatterDiv", FLOATS(SHAPE(1), -1), VECTOR(0), FLOATS(SCALAR, 0));
    assert_gives(&call, FLOATS(SHAPE(1), -INFINITY));
}

START_TEST(min_and_max_keep_the_variable_unless_it_is_beaten) {
    start_scatter(_i ? "ScatterMin" : "ScatterMax", FLOATS(SHAPE(1, 4), NAN, 1, 0.0, -0.0),
                  VECTOR(0), FLOATS(SHAPE(1, 4), 1, NAN, -0.0, 0.0));
    assert_gives(&call, FLOATS(SHAPE(1, 4), NAN, 1, 0.0, -0.0));
}

START_TEST(refusals_name_the_position_and_the_value) {
    start_scatter("ScatterUpdate", VECTOR(1, 2, 3), INDICES(SHAPE(2, 1), 0, 7), INDICES(SCALAR, 0));
    assert_refuses(&call, "indices[1, 0] = 7 is not in [0, 3)");
    start_scatter("ScatterUpdate", VECTOR(1, 2, 3), VECTOR(0, INT64_MIN), VECTOR(4, 5));
    assert_refuses(&call, "indices[1] = -9223372036854775808 is not");
    start_scatter("ScatterNdUpdate", VECTOR(1, 2, 3), INDICES(SHAPE(1, 1, 1), 2), VECTOR(7));
    assert_refuses(&call, "updates has shape [1]; expected [1, 1]");
    start_scatter("ScatterNdAdd", INDICES(SHAPE(3, 1), 1, 2, 3), INDICES(SHAPE(1, 2), 2, 1),
                  VECTOR(7));
    assert_refuses(&call, "indices[0, 1] = 1 is not in [0, 1)");
}

START_TEST(scatter_nd_can_skip_bad_positions) {
    start_scatter("ScatterNdSub", FLOATS(SHAPE(2, 2), 1, 2, 3, 4),
                  INDICES(SHAPE(4, 2), 0, 2, 1, 0, -1, 0, 0, 1), FLOATS(SHAPE(4), 10, 20, 30, 40));
    give_number(&call, "bad_indices_policy", 3);
    assert_gives(&call, FLOATS(SHAPE(2, 2), 1, -38, -17, 4));
}

START_TEST(scatter_nd_takes_no_updates_at_all) {
    start_scatter("ScatterNdUpdate", FLOATS(SHAPE(1, 2), 1, 2), tensor_of_zeros(TD_INT64, SHAPE(0)),
                  tensor_of_zeros(TD_FLOAT32, SHAPE(0)));
    assert_gives(&call, FLOATS(SHAPE(1, 2), 1, 2));
    start_scatter("ScatterNdAdd", tensor_of_zeros(TD_INT8, SHAPE(0)),
                  tensor_of_zeros(TD_INT64, SHAPE(1LL << 50, 0)),
                  tensor_of_zeros(TD_INT8, SHAPE(1LL << 50, 0)));
    assert_gives(&call, tensor_of_zeros(TD_INT8, SHAPE(0)));
}

START_TEST(assign_reshapes_only_when_asked) {
    call_init(&call, "Assign", TD_INT64);
    give(&call, "ref", VECTOR(1));
    give(&call, "value", VECTOR(2, 3));
    assert_fails(call_run(&call), TD_INVALID_ARGUMENT, "value has shape [2]; expected [1]");
    give_number(&call, "validate_shape", false);
    assert_gives(&call, VECTOR(2, 3));
}

// One step from var 1 and slots of 9, with gradient 4. Scalars are 0.5, and lr_power is given.
static const struct {
    const char *op;
    const char *flag;
    double lr_power, var;
} steps[] = {
    {"ApplyGradientDescent", NULL, 0, -1},
    {"ApplyMomentum", NULL, 0, -3.25},
    {"ApplyMomentum", "use_nesterov", 0, -3.125},
    {"ApplyAdagrad", NULL, 0, 0.6},
    {"ApplyAdagrad", "update_slots", 0, 1.0 / 3},
    {"ApplyAdagradV2", NULL, 0, 7.0 / 11},
    {"ApplyRMSProp", NULL, 0, -4.0547002},
    {"ApplyAdam", NULL, 0, -0.13893084},
    {"ApplyAdam", "use_nesterov", 0, 0.08009432},
    {"ApplyFtrl", NULL, -0.5, -8.5 / 11},
    {"ApplyFtrl", NULL, -1, 18.5 / 51},
    {"ApplyFtrl", "multiply_linear_by_lr", -0.5, -8.75 / 5.5},
};

static void start_step(const char *op, double lr_power) {
    call_init(&call, op, TD_FLOAT64);
    for (const struct td_param *param = call.frame.op->params; param->name; param++) {
        if (param->kind == TD_PARAM_VARIABLE)
            give(&call, param->name,
                 TENSOR(TD_FLOAT64, SHAPE(1), call.frame.args[0].tensor ? 9 : 1));
        else if (param->kind == TD_PARAM_TENSOR)
            give(&call, param->name, TENSOR(TD_FLOAT64, SHAPE(1), 4));
        else if (param->kind == TD_PARAM_INDICES)
            give(&call, param->name, VECTOR(0));
        else if (param->kind == TD_PARAM_SCALAR)
            give(&call, param->name,
                 TENSOR(TD_FLOAT64, SCALAR, strcmp(param->name, "lr_power") == 0 ? lr_power : 0.5));
    }
}

START_TEST(optimizers_follow_their_formulas) {
    for (int sparse = 0; sparse < 2; sparse++) {
        char op[64];
        snprintf(op, sizeof op, "%s%s", sparse ? "Sparse" : "", steps[_i].op);
        start_step(op, steps[_i].lr_power);
        if (steps[_i].flag)
            call_arg(&call, steps[_i].flag)->number ^= 1;
        assert_gives(&call, TENSOR(TD_FLOAT64, SHAPE(1), steps[_i].var));
    }
}

START_TEST(an_optimizer_steps_once_for_each_occurrence) {
    start_step("SparseApplyAdagrad", 0);
    give(&call, "accum", TENSOR(TD_FLOAT64, SHAPE(1), 0));
    give(&call, "indices", VECTOR(0, 0));
    give(&call, "grad", TENSOR(TD_FLOAT64, SHAPE(2), 3, 4));
    assert_gives(&call, TENSOR(TD_FLOAT64, SHAPE(1), 0.1));
}

START_TEST(optimizers_refuse_what_tensorflow_does) {
    start_step("SparseApplyFtrl", 1);
    assert_refuses(&call, "lr_power = 1; expected 0 or less");
    start_step("ApplyAdam", 0);
    give(&call, "v", TENSOR(TD_FLOAT64, SHAPE(2), 0, 0));
    assert_refuses(&call, "v has shape [2]; expected [1]");
    start_step("SparseApplyMomentum", 0);
    give(&call, "indices", INDICES(SCALAR, 0));
    assert_refuses(&call, "indices has shape []; expected a vector");
}

START_TEST(long_scatters_are_left_to_a_worker) {
    start_scatter("ScatterAdd", tensor_of_zeros(TD_FLOAT32, SHAPE(1, 1000)), VECTOR(0, 0, 0),
                  FLOATS(SCALAR, 1));
    call.budget.limit = 10000;
    ck_assert_int_eq(call_run(&call), TD_WOULD_BLOCK);
    call_fini(&call);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, repeated_indices_apply_in_order, 0, COUNT(repeats));
    tcase_add_test(tests, a_scalar_updates_rows_of_any_width);
    tcase_add_test(tests, integers_wrap_and_truncate);
    tcase_add_test(tests, only_floats_divide_by_zero);
    tcase_add_loop_test(tests, min_and_max_keep_the_variable_unless_it_is_beaten, 0, 2);
    tcase_add_test(tests, refusals_name_the_position_and_the_value);
    tcase_add_test(tests, scatter_nd_can_skip_bad_positions);
    tcase_add_test(tests, scatter_nd_takes_no_updates_at_all);
    tcase_add_test(tests, assign_reshapes_only_when_asked);
    tcase_add_loop_test(tests, optimizers_follow_their_formulas, 0, COUNT(steps));
    tcase_add_test(tests, an_optimizer_steps_once_for_each_occurrence);
    tcase_add_test(tests, optimizers_refuse_what_tensorflow_does);
    tcase_add_test(tests, long_scatters_are_left_to_a_worker);
}
