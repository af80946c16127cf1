#include "core/ops/table.h"
#include "proto/record.h"
#include "support/gather.h"

static struct td_tensor *random_tensor(td_dtype dtype, uint64_t *random) {
    struct td_shape shape = {(int)(next_random(random) % 4)};
    struct td_tensor *tensor;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = (int64_t)(next_random(random) % 4);
    assert_ok(td_tensor_create(dtype, &shape, &tensor, &error));
    for (size_t i = 0; i < tensor->bytes; i++)
        ((uint8_t *)tensor->data)[i] = (uint8_t)next_random(random);
    return tensor;
}

static struct td_value random_value(bool is_list, uint64_t *random) {
    const td_dtype dtype = (td_dtype)(1 + next_random(random) % (TD_DTYPE_END - 1));
    if (!is_list)
        return (struct td_value){random_tensor(dtype, random)};
    const struct td_shape shapes[] = {{TD_UNKNOWN}, {2, {TD_UNKNOWN, INT64_MAX}}};
    struct td_list *list;
    assert_ok(td_list_create(dtype, &shapes[next_random(random) % 2],
                             (int64_t)(next_random(random) % 5), &list, &error));
    for (int64_t i = 0; i < list->length; i++)
        td_list_exchange(list, i, next_random(random) % 3 ? random_tensor(dtype, random) : NULL);
    return (struct td_value){.list = list};
}

static void fill_call(struct td_call *call, uint64_t *random) {
    call->store_as = "dense/kernel:é";
    call->if_exists = (enum td_if_exists)(next_random(random) % 3);
    call->shard = next_random(random) % 2 ? (struct td_shard){2, 3, INT64_MAX} : call->shard;
    for (int i = 0; call->op->params[i].name; i++) {
        const enum td_param_kind kind = call->op->params[i].kind;
        const uint64_t way = next_random(random) % 4;
        struct td_operand *operand = &call->operands[i];
        const int64_t number = (int64_t)way % 2 + (kind == TD_PARAM_DTYPE);
        if (way == 0)
            continue;
        if (td_param_is_attribute(&call->op->params[i]))
            *operand = (struct td_operand){.has_number = true, .number = number};
        else if (way == 1)
            operand->name = "w";
        else
            operand->value = random_value(kind == TD_PARAM_LIST, random);
    }
}

// The two ops that users cannot name take less than their signatures allow.
static void fill_any_call(struct td_call *call, uint64_t *random) {
    if (call->op == &td_op_delete) {
        call->operands[0].name = "w";
    } else if (call->op == &td_op_put) {
        call->store_as = "w";
        call->operands[0].value = random_value(next_random(random) % 2, random);
    } else {
        fill_call(call, random);
    }
}

static void assert_same_tensor(const struct td_tensor *a, const struct td_tensor *b) {
    ck_assert(!a == !b);
    if (a && b)
        ck_assert(a->dtype == b->dtype && td_shape_equal(&a->shape, &b->shape) &&
                  memcmp(a->data, b->data, a->bytes) == 0);
}

static void assert_same_call(const struct td_call *a, const struct td_call *b) {
    ck_assert(a->op == b->op && a->if_exists == b->if_exists);
    ck_assert_pstr_eq(a->store_as, b->store_as);
    ck_assert_mem_eq(&a->shard, &b->shard, sizeof a->shard);
    for (int i = 0; a->op->params[i].name; i++) {
        const struct td_operand *x = &a->operands[i], *y = &b->operands[i];
        const struct td_list *left = x->value.list, *right = y->value.list;
        ck_assert_pstr_eq(x->name, y->name);
        ck_assert(x->has_number == y->has_number && x->number == y->number && !left == !right);
        assert_same_tensor(x->value.tensor, y->value.tensor);
        if (!left || !right)
            continue;
        ck_assert(left->dtype == right->dtype && left->length == right->length &&
                  td_shape_equal(&left->element_shape, &right->element_shape));
        for (int64_t j = 0; j < left->length; j++)
            assert_same_tensor(left->elements[j], right->elements[j]);
    }
}

static struct td_buffer encode(const struct td_request *request) {
    struct td_record record = {0};
    struct gathered gathered = {{gather}};
    assert_ok(td_record_init(&record, request, &error));
    td_record_write(&record, &gathered.sink);
    ck_assert_uint_eq(gathered.bytes.length, record.bytes);
    td_record_fini(&record);
    return gathered.bytes;
}

static td_status decode(const char *data, size_t bytes, struct td_request *request) {
    struct trickle trickle = trickle_of(data, bytes);
    TD_TRY(td_record_read(&trickle.unpacker, request));
    ck_assert_ptr_eq(trickle.unpacker.at, trickle.limit);
    return TD_OK;
}

// The record leaves out the read, and is refused if cut anywhere.
static void assert_round_trip(const struct td_op *op, uint64_t *random) {
    struct td_request request = {.idempotency = {"key", true, UINT64_MAX, {1, 2}, -5}}, back = {0};
    assert_ok(td_request_add_calls(&request, 2, &error));
    assert_ok(td_call_init(&request.calls[0], &td_op_get, &request.arena, &error));
    assert_ok(td_call_init(&request.calls[1], op, &request.arena, &error));
    fill_any_call(&request.calls[1], random);
    struct td_buffer bytes = encode(&request);
    assert_ok(decode(bytes.data, bytes.length, &back));
    ck_assert_uint_eq(back.count, 1);
    assert_same_call(&request.calls[1], back.calls);
    ck_assert_str_eq(back.idempotency.key, "key");
    ck_assert(back.idempotency.has_sequence && back.idempotency.sequence == UINT64_MAX &&
              back.idempotency.fingerprint[1] == 2 && back.idempotency.time == -5);
    td_request_fini(&back);
    assert_fails(decode(bytes.data, next_random(random) % bytes.length, &back), TD_INVALID_ARGUMENT,
                 "no more bytes");
    td_request_fini(&back);
    td_request_fini(&request);
    td_buffer_fini(&bytes);
}

static void assert_family_round_trips(const struct td_op_family *family, uint64_t *random) {
    for (size_t i = 0; i < family->count; i++)
        assert_round_trip(&family->ops[i], random);
}

START_TEST(every_op_comes_back_as_it_was) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        uint64_t random = seed;
        for (const struct td_op_family *const *family = td_op_families; *family; family++)
            assert_family_round_trips(*family, &random);
        assert_family_round_trips(&td_initializers, &random);
        assert_round_trip(&td_op_put, &random);
        assert_round_trip(&td_op_delete, &random);
    }
}
END_TEST

// No key, one call, and then ScatterAdd(ref="w", use_locking=true) with its arguments out of order.
#define SCATTER(op, argument) "\0\1\12" op "\0\0\0\13" argument "\2\2\3ref\0\1w"

START_TEST(arguments_are_found_by_name) {
    static const char bytes[] = SCATTER("ScatterAdd", "use_locking");
    struct td_request request = {0};
    assert_ok(decode(bytes, sizeof bytes, &request));
    ck_assert_ptr_null(request.idempotency.key);
    ck_assert_str_eq(request.calls->operands[0].name, "w");
    ck_assert_int_eq(request.calls->operands[3].number, 1);
    td_request_fini(&request);
}
END_TEST

START_TEST(what_a_later_release_added_is_named) {
    static const char op[] = SCATTER("ScatterXor", "use_locking");
    static const char argument[] = SCATTER("ScatterAdd", "use_nothing");
    struct td_request request = {0};
    assert_fails(decode(op, sizeof op, &request), TD_INVALID_ARGUMENT, "op \"ScatterXor\"");
    td_request_fini(&request);
    assert_fails(decode(argument, sizeof argument, &request), TD_INVALID_ARGUMENT,
                 "argument \"use_nothing\"");
    td_request_fini(&request);
}
END_TEST

START_TEST(numbers_keep_their_extremes_and_their_bounds) {
    static const int64_t numbers[] = {0, -1, 63, 64, -64, -65, INT64_MAX, INT64_MIN};
    struct td_buffer bytes = {0};
    for (int i = 0; i < 8; i++)
        td_pack_signed(&bytes, numbers[i]);
    td_pack_number(&bytes, 300);
    struct trickle trickle = trickle_of(bytes.data, bytes.length);
    for (int i = 0; i < 8; i++)
        ck_assert(td_unpack_signed(&trickle.unpacker) == numbers[i]);
    ck_assert_uint_eq(td_unpack_number(&trickle.unpacker, 299), 0);
    assert_fails(trickle.unpacker.status, TD_INVALID_ARGUMENT, "above 299");
    td_buffer_fini(&bytes);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_op_comes_back_as_it_was);
    tcase_add_test(tests, arguments_are_found_by_name);
    tcase_add_test(tests, what_a_later_release_added_is_named);
    tcase_add_test(tests, numbers_keep_their_extremes_and_their_bounds);
}
