// Shapes, tensors and lists.
#include "assertions.h"

START_TEST(sizes_are_checked_for_overflow) {
    size_t bytes;
    assert_ok(td_tensor_measure(TD_FLOAT32, SHAPE(1LL << 31, 3), &bytes, &error));
    ck_assert_uint_eq(bytes, 12ULL << 31);
    assert_fails(td_tensor_measure(TD_INT16, SHAPE(0, 1LL << 62), &bytes, &error),
                 TD_INVALID_ARGUMENT, "2^63 bytes");
    assert_fails(td_tensor_measure(TD_BOOL, SHAPE(2, -1), &bytes, &error), TD_INVALID_ARGUMENT,
                 "[2, -1] has a negative dimension");
}

START_TEST(a_copy_has_its_own_aligned_data) {
    struct td_tensor *tensor = VECTOR(1, 2), *copy;
    assert_ok(td_tensor_copy(tensor, &copy, &error));
    set_element(tensor, 0, 9);
    td_tensor_unref(tensor);
    ck_assert_uint_eq((uintptr_t)copy->data % 64, 0);
    assert_tensor(copy, VECTOR(1, 2));
    td_tensor_unref(copy);
}

START_TEST(bools_are_normalized) {
    struct td_tensor *flags = tensor_of_zeros(TD_BOOL, SHAPE(2));
    ((uint8_t *)flags->data)[1] = 0x80;
    td_tensor_normalize(flags);
    ck_assert_mem_eq(flags->data, "\0\1", 2);
    td_tensor_unref(flags);
}

START_TEST(a_shard_holds_its_share_of_the_rows) {
    struct td_shard shard;
    assert_ok(td_shard_init(&shard, 0, 3, SHAPE(7, 2), SHAPE(3, 2), &error));
    ck_assert(shard.index == 0 && shard.count == 3 && shard.rows == 7);
    assert_fails(td_shard_init(&shard, 1, 3, SHAPE(7, 2), SHAPE(3, 2), &error), TD_INVALID_ARGUMENT,
                 "shard 1 of 3 of [7, 2] is [2, 2]");
    assert_fails(td_shard_init(&shard, 0, 0, SHAPE(7), SHAPE(3), &error), TD_INVALID_ARGUMENT,
                 "shard.index = 0 is not in [0, 0)");
}

START_TEST(partly_known_shapes_match) {
    ck_assert(td_shape_matches(&(struct td_shape){TD_UNKNOWN}, SHAPE(2, 3)));
    ck_assert(td_shape_matches(SHAPE(-1, 3), SHAPE(2, 3)));
    ck_assert(!td_shape_matches(SHAPE(-1, 3), SHAPE(2, 4)));
    ck_assert(!td_shape_matches(SHAPE(-1), SHAPE(2, 3)));
}

START_TEST(an_edit_is_reverted_whole) {
    struct td_list *list;
    struct td_list_edit *edit;
    assert_ok(td_list_create(TD_INT64, SHAPE(-1), 1, &list, &error));
    td_list_exchange(list, 0, VECTOR(1));
    assert_ok(td_list_edit_create(5, 3, &edit, &error));
    edit->entries[0] = (struct td_list_entry){0, VECTOR(2, 2)};
    edit->entries[1] = (struct td_list_entry){4, VECTOR(3)};
    edit->entries[2] = (struct td_list_entry){0, VECTOR(4, 4, 4)};
    assert_ok(td_list_apply(list, edit, &error));
    ck_assert(list->length == 5 && list->bytes == 32 && !list->elements[3]);
    assert_tensor(list->elements[0], VECTOR(4, 4, 4));

    struct td_list *copy;
    assert_ok(td_list_copy(list, &copy, &error));
    td_list_revert(list, edit);
    td_list_edit_destroy(edit);
    ck_assert(list->length == 1 && list->bytes == 8 && list->capacity == 1);
    assert_tensor(list->elements[0], VECTOR(1));
    assert_tensor(copy->elements[4], VECTOR(3));
    td_list_unref(list);
    td_list_unref(copy);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, sizes_are_checked_for_overflow);
    tcase_add_test(tests, a_copy_has_its_own_aligned_data);
    tcase_add_test(tests, bools_are_normalized);
    tcase_add_test(tests, a_shard_holds_its_share_of_the_rows);
    tcase_add_test(tests, partly_known_shapes_match);
    tcase_add_test(tests, an_edit_is_reverted_whole);
}
