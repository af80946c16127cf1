#include "assertions.h"

static struct call call;
static struct td_list *list;

// [[3, 4], unset, [1, 2], unset], with elements of any width.
static void make_list(void) {
    call_init(&call, "TensorListScatterV2", TD_FLOAT32);
    give(&call, "tensor", FLOATS(SHAPE(3, 2), 1, 2, 9, 9, 3, 4));
    give(&call, "indices", VECTOR(2, 0, 0));
    give(&call, "element_shape", VECTOR(-1));
    give_number(&call, "num_elements", 4);
    assert_ok(call_run(&call));
    list = td_list_ref(call.frame.outputs[0].value.list);
    call_fini(&call);
}

static void drop_list(void) {
    td_list_unref(list);
}

static void start(const char *op) {
    call_init(&call, op, TD_FLOAT32);
    call.frame.args[0].list = td_list_ref(list);
}

static void finish(void) {
    assert_ok(call_run(&call));
    call_fini(&call);
}

START_TEST(unset_elements_read_as_zeros) {
    start("TensorListStack");
    assert_gives(&call, FLOATS(SHAPE(4, 2), 3, 4, 0, 0, 1, 2, 0, 0));
    start("TensorListGetItem");
    give_number(&call, "index", 1);
    assert_gives(&call, FLOATS(SHAPE(2), 0, 0));
    start("TensorListGather");
    give(&call, "indices", VECTOR(3, 2));
    assert_gives(&call, FLOATS(SHAPE(2, 2), 0, 0, 1, 2));
    start("TensorListGather");
    give(&call, "indices", VECTOR(3));
    assert_refuses(&call, "element_shape = [-1] is not fully known");
}

START_TEST(popping_does_not_consult_other_elements) {
    start("TensorListPopBack");
    assert_fails(call_run(&call), TD_INVALID_ARGUMENT, "not fully known");
    give(&call, "element_shape", VECTOR(3));
    assert_ok(call_run(&call));
    assert_tensor(call.frame.outputs[1].value.tensor, FLOATS(SHAPE(3), 0, 0, 0));
    call_fini(&call);
    start("TensorListLength");
    assert_gives(&call, TENSOR(TD_INT32, SCALAR, 3));
}

START_TEST(a_ragged_list_does_not_stack) {
    start("TensorListPushBack");
    give(&call, "tensor", FLOATS(SHAPE(1), 5));
    finish();
    start("TensorListStack");
    give(&call, "element_shape", VECTOR(2));
    assert_refuses(&call, "element 4 of input_handle has shape [1]; expected [2]");
}

START_TEST(a_stored_tensor_is_copied_into_the_list) {
    start("TensorListPushBack");
    give(&call, "tensor", FLOATS(SHAPE(1), 5));
    call_arg(&call, "tensor")->stored = true;
    assert_ok(call_run(&call));
    set_element(call_arg(&call, "tensor")->tensor, 0, 6);
    assert_tensor(list->elements[4], FLOATS(SHAPE(1), 5));
    call_fini(&call);
}

START_TEST(a_list_grows_with_gaps) {
    start("TensorListSetItem");
    give(&call, "item", FLOATS(SHAPE(1), 5));
    give_number(&call, "index", 5);
    assert_fails(call_run(&call), TD_INVALID_ARGUMENT, "index = 5 is not in [0, 4)");
    give_number(&call, "resize_if_index_out_of_bounds", true);
    finish();
    start("TensorListScatterIntoExistingList");
    give(&call, "tensor", FLOATS(SHAPE(1, 1), 6));
    give(&call, "indices", VECTOR(7));
    finish();
    ck_assert_int_eq(list->length, 8);
    ck_assert(!list->elements[4] && list->elements[5] && !list->elements[6]);
    assert_tensor(list->elements[7], FLOATS(SHAPE(1), 6));
}

START_TEST(sizes_are_refused_before_any_work) {
    call_init(&call, "TensorListFromTensor", TD_INT8);
    give(&call, "tensor", tensor_of_zeros(TD_INT8, SHAPE(1LL << 60, 0)));
    assert_fails(call_run(&call), TD_TOO_LARGE, "longer than the limit");
    give(&call, "element_shape", VECTOR(-2));
    assert_refuses(&call, "element_shape[0] = -2; expected a length");
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, make_list, drop_list);
    tcase_add_test(tests, unset_elements_read_as_zeros);
    tcase_add_test(tests, popping_does_not_consult_other_elements);
    tcase_add_test(tests, a_ragged_list_does_not_stack);
    tcase_add_test(tests, a_stored_tensor_is_copied_into_the_list);
    tcase_add_test(tests, a_list_grows_with_gaps);
    tcase_add_test(tests, sizes_are_refused_before_any_work);
}
