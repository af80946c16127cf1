// Gathers, slices and diagonals, mostly against the obvious loop over every element.
#include "assertions.h"
#include "core/kernels/isa.h"

static struct call call;
static uint64_t state = 1;

static td_dtype any_size(void) {
    static const td_dtype dtypes[] = {TD_UINT8, TD_UINT16, TD_UINT32, TD_UINT64};
    return dtypes[random_below(&state, COUNT(dtypes))];
}

// Mostly short, but long enough now and then for vectors and tiles.
static int64_t any_length(void) {
    return 1 + random_below(&state, random_below(&state, 3) ? 5 : 90);
}

static struct td_tensor *noise(td_dtype dtype, const struct td_shape *shape) {
    struct td_tensor *tensor = tensor_of_zeros(dtype, shape);
    for (size_t i = 0; i < tensor->bytes; i++)
        ((uint8_t *)tensor->data)[i] = (uint8_t)next_random(&state);
    return tensor;
}

static void move(struct td_tensor *to, int64_t at, const struct td_tensor *from, int64_t source) {
    const size_t size = td_dtype_size(to->dtype);
    memcpy((char *)to->data + at * size, (const char *)from->data + source * size, size);
}

START_TEST(gather_v2_agrees_with_a_loop) {
    for (int round = 0; select_isa(_i) && round < 200; round++) {
        const int64_t batches = 1 + random_below(&state, 3), tables = any_length();
        const int64_t rows = any_length(), width = any_length();
        const int64_t picks = round % 50 ? any_length() : 1100;
        struct td_tensor *params = noise(any_size(), SHAPE(batches, tables, rows, width));
        struct td_tensor *indices = tensor_of_zeros(TD_INT64, SHAPE(batches, picks));
        struct td_tensor *expected = noise(params->dtype, SHAPE(batches, tables, picks, width));
        int64_t *picked = indices->data;
        for (int64_t i = 0; i < indices->count; i++)
            picked[i] = random_below(&state, rows);
        for (int64_t i = 0; i < expected->count; i++) {
            const int64_t table = i / width / picks;
            const int64_t row = picked[table / tables * picks + i / width % picks];
            move(expected, i, params, (table * rows + row) * width + i % width);
        }
        call_init(&call, "GatherV2", params->dtype);
        give(&call, "params", params);
        give(&call, "indices", indices);
        give_number(&call, "axis", -2);
        give_number(&call, "batch_dims", 1);
        assert_gives(&call, expected);
    }
}

START_TEST(gather_nd_can_give_zeros_for_bad_positions) {
    call_init(&call, "GatherNd", TD_FLOAT32);
    give(&call, "params", FLOATS(SHAPE(2, 2), 1, 2, 3, 4));
    give(&call, "indices", INDICES(SHAPE(3, 2), 1, 0, 0, 2, 0, 1));
    assert_fails(call_run(&call), TD_INVALID_ARGUMENT, "indices[1, 1] = 2 is not in [0, 2)");
    give_number(&call, "bad_indices_policy", 3);
    assert_gives(&call, FLOATS(SHAPE(3), 3, 0, 2));
}

static void start_pool(const char *op, td_dtype dtype, struct td_tensor *segment_ids) {
    call_init(&call, op, dtype);
    give(&call, "data", TENSOR(dtype, SHAPE(3), 2048, 1, -0.0));
    give(&call, "indices", VECTOR(0, 1, 1, 2, 2));
    give(&call, "segment_ids", segment_ids);
}

START_TEST(segments_pool_in_float32_and_gaps_are_zero) {
    start_pool("SparseSegmentSum", TD_FLOAT16, VECTOR(1, 1, 1, 1, 3));
    assert_gives(&call, TENSOR(TD_FLOAT16, SHAPE(4), 0, 2050, 0, -0.0));
    start_pool("SparseSegmentMean", TD_FLOAT32, VECTOR(0, 0, 0, 0, 1));
    assert_gives(&call, FLOATS(SHAPE(2), 512.5, -0.0));
    start_pool("SparseSegmentSqrtN", TD_FLOAT32, VECTOR(0, 0, 0, 0, 1));
    assert_gives(&call, FLOATS(SHAPE(2), 1025, -0.0));
    start_pool("SparseSegmentSum", TD_INT32, VECTOR(0, 2, 1, 2, 2));
    assert_refuses(&call, "segment_ids[2] = 1 is below the 2 before it");
}

enum { RANK = 3 };

struct slice {
    struct td_shape whole, shape;
    int64_t begin[RANK], end[RANK], strides[RANK];
};

static struct slice any_slice(void) {
    struct slice slice = {{RANK}, {RANK}};
    for (int i = 0; i < RANK; i++) {
        const int64_t length = slice.whole.dims[i] = any_length();
        const int64_t step = random_below(&state, 2) ? 1 : 1 + random_below(&state, 4);
        const int64_t skipped = random_below(&state, 3) ? 0 : random_below(&state, length);
        const bool forwards = random_below(&state, 3);
        slice.begin[i] = forwards ? skipped : length - 1 - skipped;
        slice.end[i] = forwards ? INT64_MAX : INT64_MIN;
        slice.strides[i] = forwards ? step : -step;
        slice.shape.dims[i] = (length - skipped + step - 1) / step;
    }
    return slice;
}

// Where element `at` of the slice is in the whole.
static int64_t locate(const struct slice *slice, int64_t at) {
    int64_t position = 0;
    for (int i = RANK - 1; i >= 0; at /= slice->shape.dims[i--])
        position += (slice->begin[i] + at % slice->shape.dims[i] * slice->strides[i]) *
                    td_shape_product(&slice->whole, i + 1, RANK);
    return position;
}

static void start_slice(const char *op, struct td_tensor *input, struct td_tensor *begin,
                        struct td_tensor *end, struct td_tensor *strides) {
    call_init(&call, op, input->dtype);
    give(&call, call.frame.op->params[0].name, input);
    give(&call, "begin", begin);
    give(&call, "end", end);
    give(&call, "strides", strides);
}

static void start_any_slice(const char *op, const struct slice *slice) {
    start_slice(op, noise(any_size(), &slice->whole), indices_from(SHAPE(RANK), slice->begin),
                indices_from(SHAPE(RANK), slice->end), indices_from(SHAPE(RANK), slice->strides));
}

START_TEST(slices_read_as_a_loop_does) {
    for (int round = 0; select_isa(_i) && round < 1500; round++) {
        const struct slice slice = any_slice();
        start_any_slice("StridedSlice", &slice);
        struct td_tensor *expected = tensor_of_zeros(call.frame.dtype, &slice.shape);
        for (int64_t i = 0; i < expected->count; i++)
            move(expected, i, call.frame.args[0].tensor, locate(&slice, i));
        assert_gives(&call, expected);
    }
}

static void restore(void *context, size_t offset, size_t bytes) {
    const struct td_tensor *original = context;
    ck_assert_uint_le(offset + bytes, original->bytes);
    memcpy((char *)call_output(&call)->data + offset, (const char *)original->data + offset, bytes);
}

START_TEST(slices_write_as_a_loop_does_and_only_where_they_say) {
    for (int round = 0; select_isa(_i) && round < 1000; round++) {
        const struct slice slice = any_slice();
        start_any_slice("StridedSliceAssign", &slice);
        const int dropped = (int)random_below(&state, RANK + 1);
        struct td_shape shape = {0};
        assert_ok(td_shape_append(&shape, slice.shape.dims + dropped, RANK - dropped, &error));
        struct td_tensor *value = noise(call.frame.dtype, &shape), *original, *expected;
        give(&call, "value", value);
        give_number(&call, "broadcast", dropped > 0);
        assert_ok(td_tensor_copy(call.frame.args[0].tensor, &original, &error));
        assert_ok(td_tensor_copy(original, &expected, &error));
        for (int64_t i = 0; i < td_shape_product(&slice.shape, 0, RANK); i++)
            move(expected, locate(&slice, i), value, i % value->count);
        assert_ok(call_run(&call));
        assert_tensor(call_output(&call), expected);
        call.frame.op->touch(&call.frame, restore, original);
        assert_tensor(call_output(&call), original);
        call_fini(&call);
    }
}

START_TEST(masks_insert_skip_and_drop_dimensions) {
    start_slice("StridedSlice", INDICES(SHAPE(2, 1, 3), 1, 2, 3, 4, 5, 6), VECTOR(-1, 0, 0, 1),
                VECTOR(0, 0, 0, 1), VECTOR(1, 0, 0, -2));
    give_number(&call, "shrink_axis_mask", 1);
    give_number(&call, "new_axis_mask", 2);
    give_number(&call, "ellipsis_mask", 4);
    give_number(&call, "begin_mask", 8);
    give_number(&call, "end_mask", 8);
    assert_gives(&call, INDICES(SHAPE(1, 1, 2), 6, 4));
}

START_TEST(slices_survive_extreme_numbers) {
    start_slice("StridedSlice", VECTOR(1, 2, 3), VECTOR(INT64_MAX), VECTOR(INT64_MIN),
                VECTOR(INT64_MIN));
    assert_gives(&call, VECTOR(3));
    start_slice("StridedSlice", VECTOR(1, 2, 3), VECTOR(INT64_MIN), VECTOR(INT64_MAX),
                VECTOR(INT64_MAX));
    assert_gives(&call, VECTOR(1));
    start_slice("StridedSlice", tensor_of_zeros(TD_INT8, SHAPE(INT64_MAX, 0)), VECTOR(0),
                VECTOR(INT64_MAX), VECTOR(2));
    assert_gives(&call, tensor_of_zeros(TD_INT8, SHAPE(1LL << 62, 0)));
    start_slice("StridedSlice", VECTOR(1), tensor_of_zeros(TD_INT64, SHAPE(33)),
                tensor_of_zeros(TD_INT64, SHAPE(33)), NULL);
    give_number(&call, "new_axis_mask", -1);
    assert_refuses(&call, "rank above the limit of 16");
}

START_TEST(slice_assignment_broadcasts_only_when_asked) {
    start_slice("StridedSliceAssign", VECTOR(1, 2, 3), VECTOR(1), VECTOR(3), NULL);
    give(&call, "value", INDICES(SHAPE(1, 1), 9));
    assert_fails(call_run(&call), TD_INVALID_ARGUMENT, "unless \"broadcast\" is true");
    give_number(&call, "broadcast", true);
    assert_gives(&call, VECTOR(1, 9, 9));
}

// Diagonals 1 to -1 of [[1, 2, 3], [4, 5, 6], [7, 8, 9]], in each alignment.
static const int64_t bands[][9] = {{0, 2, 6, 1, 5, 9, 4, 8, 0},
                                   {2, 6, 0, 1, 5, 9, 0, 4, 8},
                                   {2, 6, 0, 1, 5, 9, 4, 8, 0},
                                   {0, 2, 6, 1, 5, 9, 0, 4, 8}};

static void start_band(const char *op, int alignment) {
    call_init(&call, op, TD_INT64);
    give(&call, "k", VECTOR(-1, 1));
    give_number(&call, "align", alignment);
    if (call_arg(&call, "input"))
        give(&call, "input", INDICES(SHAPE(3, 3), 1, 2, 3, 4, 5, 6, 7, 8, 9));
    if (call_arg(&call, "diagonal"))
        give(&call, "diagonal", indices_from(SHAPE(3, 3), bands[alignment]));
}

START_TEST(bands_pack_and_unpack) {
    start_band("MatrixDiagPartV3", _i);
    assert_gives(&call, indices_from(SHAPE(3, 3), bands[_i]));
    start_band("MatrixDiagV3", _i);
    give(&call, "padding_value", INDICES(SCALAR, -2));
    assert_gives(&call, INDICES(SHAPE(3, 3), 1, 2, -2, 4, 5, 6, -2, 8, 9));
    start_band("MatrixSetDiagV3", _i);
    give(&call, "input", INDICES(SHAPE(3, 3), 0, 0, 11, 0, 0, 0, 12, 0, 0));
    assert_gives(&call, INDICES(SHAPE(3, 3), 1, 2, 11, 4, 5, 6, 12, 8, 9));
}

START_TEST(many_diagonal_matrices_agree_with_a_loop) {
    for (int round = 0; select_isa(_i) && round < 60; round++) {
        const int64_t side = any_length(), count = 1 + 70000 / side / side;
        struct td_tensor *diagonal = noise(any_size(), SHAPE(count, side));
        struct td_tensor *expected = tensor_of_zeros(diagonal->dtype, SHAPE(count, side, side));
        for (int64_t i = 0; i < diagonal->count; i++)
            move(expected, i * side + i % side, diagonal, i);
        call_init(&call, "MatrixDiag", diagonal->dtype);
        give(&call, "diagonal", td_tensor_ref(diagonal));
        assert_gives(&call, td_tensor_ref(expected));
        call_init(&call, "MatrixDiagPart", diagonal->dtype);
        give(&call, "input", expected);
        assert_gives(&call, diagonal);
    }
}

START_TEST(diagonals_survive_extreme_numbers) {
    start_band("MatrixDiagV3", 0);
    give(&call, "k", VECTOR(INT64_MIN, INT64_MAX));
    assert_refuses(&call, "k[0] = -9223372036854775808 is beyond any matrix");
    start_band("MatrixDiagV3", 0);
    give(&call, "k", VECTOR(1LL << 40));
    assert_refuses(&call, "takes 2^63 bytes or more");
    start_band("MatrixDiagPartV3", 0);
    give(&call, "input", tensor_of_zeros(TD_INT64, SHAPE(0, 1LL << 29, 1LL << 29)));
    give(&call, "k", VECTOR(0, (1LL << 29) - 1));
    assert_gives(&call, tensor_of_zeros(TD_INT64, SHAPE(0, 1LL << 29, 1LL << 29)));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, gather_v2_agrees_with_a_loop, 0, TD_ISA_COUNT);
    tcase_add_test(tests, gather_nd_can_give_zeros_for_bad_positions);
    tcase_add_test(tests, segments_pool_in_float32_and_gaps_are_zero);
    tcase_add_loop_test(tests, slices_read_as_a_loop_does, 0, TD_ISA_COUNT);
    tcase_add_loop_test(tests, slices_write_as_a_loop_does_and_only_where_they_say, 0,
                        TD_ISA_COUNT);
    tcase_add_test(tests, masks_insert_skip_and_drop_dimensions);
    tcase_add_test(tests, slices_survive_extreme_numbers);
    tcase_add_test(tests, slice_assignment_broadcasts_only_when_asked);
    tcase_add_loop_test(tests, bands_pack_and_unpack, 0, COUNT(bands));
    tcase_add_loop_test(tests, many_diagonal_matrices_agree_with_a_loop, 0, TD_ISA_COUNT);
    tcase_add_test(tests, diagonals_survive_extreme_numbers);
}
