#include <stdio.h>
#include <sys/param.h>

#include "proto/npy.h"
#include "support/suite.h"

#define DICT(descr, order, shape)                                                                  \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }\n"

static struct td_buffer make_file(char version, const char *dict, const void *data, size_t bytes) {
    struct td_buffer file = {0};
    td_buffer_add_text(&file, "\x93NUMPY");
    td_buffer_add(&file, (char[]){version, 0}, 2);
    td_buffer_add(&file, &(uint32_t){strlen(dict)}, version == 1 ? 2 : 4);
    td_buffer_add_text(&file, dict);
    td_buffer_add(&file, data, bytes);
    return file;
}

// Frees the file.
static td_status read_file(struct td_buffer file, size_t step, struct td_tensor **tensor) {
    struct td_npy_reader *reader = td_npy_reader_create();
    td_status status = TD_OK;
    for (size_t at = 0; at < file.length && status == TD_OK; at += step)
        status = td_npy_reader_feed(reader, file.data + at, MIN(step, file.length - at), &error);
    if (status == TD_OK)
        status = td_npy_reader_finish(reader, tensor, &error);
    td_npy_reader_destroy(reader);
    td_buffer_fini(&file);
    return status;
}

static const struct {
    const char *dict;
    const char *data;
    td_dtype dtype;
    const char *shape;
    const char *expected;
} accepted[] = {
    {DICT("'<i2'", "False", "(2, 2)"), "abcdefgh", TD_INT16, "[2, 2]", "abcdefgh"},
    {DICT("'>f2'", "False", "(2,)"), "abcd", TD_FLOAT16, "[2]", "badc"},
    {DICT("'>u4'", "False", "(2,)"), "abcdefgh", TD_UINT32, "[2]", "dcbahgfe"},
    {DICT("'>f8'", "True", "()"), "abcdefgh", TD_FLOAT64, "[]", "hgfedcba"},
    {DICT("'|u1'", "True", "(2, 3)"), "adbecf", TD_UINT8, "[2, 3]", "abcdef"},
    {DICT("'>i2'", "True", "(2, 2)"), "aAcCbBdD", TD_INT16, "[2, 2]", "AaBbCcDd"},
    {DICT("'<f4'", "True", "(3, 0)"), "", TD_FLOAT32, "[3, 0]", ""},
    {DICT("'|b1'", "False", "(2,)"), "\1\xFF", TD_BOOL, "[2]", "\1\1"},
    {" {\"shape\":(1L,2L),\"fortran_order\":False,\"descr\":\"i1\"}", "ab", TD_INT8, "[1, 2]",
     "ab"},
};

START_TEST(reads_each_version_in_pieces_of_any_size) {
    for (int version = 1; version <= 3; version++) {
        for (size_t step = 1; step < 200; step += step / 4 + 1) {
            const char *data = accepted[_i].data;
            struct td_tensor *tensor;
            assert_ok(read_file(make_file((char)version, accepted[_i].dict, data, strlen(data)),
                                step, &tensor));
            ck_assert_int_eq(tensor->dtype, accepted[_i].dtype);
            ck_assert_str_eq(TD_SHAPE_TEXT(&tensor->shape), accepted[_i].shape);
            ck_assert_mem_eq(tensor->data, accepted[_i].expected, tensor->bytes);
            td_tensor_unref(tensor);
        }
    }
}

START_TEST(reorders_fortran_data_larger_than_a_tile) {
    enum { A = 37, B = 5, C = 70, COUNT = A * B * C };
    static uint64_t data[COUNT];
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++)
        data[i] = next_random(&seed);
    const size_t size = (size_t)1 << _i;
    char dict[128];
    snprintf(dict, sizeof dict, DICT("'<u%zu'", "True", "(%d, %d, 1, %d)"), size, A, B, C);
    struct td_tensor *tensor;
    assert_ok(read_file(make_file(1, dict, data, COUNT * size), 4096, &tensor));
    int misplaced = 0;
    for (int i = 0; i < COUNT; i++) {
        const int source = i / (B * C) + i / C % B * A + i % C * A * B;
        misplaced += !!memcmp((char *)tensor->data + i * size, (char *)data + source * size, size);
    }
    ck_assert_int_eq(misplaced, 0);
    td_tensor_unref(tensor);
}

// Each is followed by four bytes of data.
static const char *const refused[][2] = {
    {DICT("'<c8'", "False", "()"), "'<c8' (complex64) is not supported"},
    {DICT("'<f16'", "False", "()"), "longdouble"},
    {DICT("'<U1'", "False", "()"), "(str)"},
    {DICT("'|O'", "False", "()"), "object"},
    {DICT("'<M8[ns]'", "False", "()"), "datetime64"},
    {DICT("'<V2'", "False", "(2,)"), "bfloat16"},
    {DICT("[('a', '<f4')]", "False", "()"), "structured"},
    {DICT("''", "False", "()"), "unknown"},
    {DICT("'<f4'", "0", "()"), "expected True or False"},
    {DICT("'<f4'", "False", "(-1,)"), "expected a dimension"},
    {DICT("'<f4'", "False", "(9223372036854775808,)"), "expected a dimension"},
    {DICT("'<f4'", "False", "(4294967296, 4294967296)"), "2^63 bytes"},
    {DICT("'<f4'", "False", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), "rank 17"},
    {DICT("'<f4'", "False", "(1 1)"), "expected ',' or ')'"},
    {DICT("'<f4'", "False", "(2,)"), "ends after 4 bytes of data, but float32 [2] takes 8"},
    {DICT("'<f2'", "False", "(1,)"), "goes on after the 2 bytes"},
    {DICT("'<f4'", "False", "(0,)"), "goes on after the 0 bytes"},
    {DICT("'<f4'", "False", "()") "x", "only spaces"},
    {"{'descr': '<f4', 'shape': ()}", "'fortran_order' is missing"},
    {"{'shape': (), 'shape': ()}", "'shape' is unknown or repeated"},
    {"{'descr': '<f4", "expected a short string"},
    {"", "expected '{'"},
};

START_TEST(refuses_bad_headers_and_lengths) {
    struct td_tensor *tensor;
    assert_fails(read_file(make_file(1, refused[_i][0], "abcd", 4), 7, &tensor),
                 TD_INVALID_ARGUMENT, refused[_i][1]);
}

static const char *const bad_starts[][2] = {
    {"PK\3\4", ".npz"},
    {"{\"data\": 1}", "not a .npy file"},
    {"\x93NUMPY\4", "version 4.0"},
    {"\x93NUMPY\2\1", "version 2.1"},
};

START_TEST(refuses_other_files) {
    struct td_buffer file = make_file(2, DICT("'<f4'", "False", "()"), "abcd", 4);
    memcpy(file.data, bad_starts[_i][0], strlen(bad_starts[_i][0]));
    struct td_tensor *tensor;
    assert_fails(read_file(file, 3, &tensor), TD_INVALID_ARGUMENT, bad_starts[_i][1]);
}

START_TEST(refuses_a_huge_header_at_once) {
    struct td_buffer file = make_file(2, "", "", 0);
    file.data[file.length - 1] = 1;
    struct td_tensor *tensor;
    assert_fails(read_file(file, 3, &tensor), TD_INVALID_ARGUMENT, "above the limit");
}

START_TEST(refuses_every_truncation) {
    for (size_t length = 0;; length++) {
        struct td_buffer file = make_file(1, DICT("'<f4'", "False", "()"), "abcd", 4);
        const bool is_last = length == file.length - 1;
        file.length = length;
        struct td_tensor *tensor;
        assert_fails(read_file(file, 5, &tensor), TD_INVALID_ARGUMENT, "npy file ends");
        if (is_last)
            break;
    }
}

START_TEST(writes_a_header_as_numpy_does) {
    struct td_buffer out = {0};
    assert_ok(td_npy_write_header(&out, TD_FLOAT32, &(struct td_shape){1, {3}}, &error));
    char dict[128];
    snprintf(dict, sizeof dict, "%-117s\n",
             "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }");
    struct td_buffer expected = make_file(1, dict, "", 0);
    ck_assert_uint_eq(out.length, expected.length);
    ck_assert_mem_eq(out.data, expected.data, out.length);
    td_buffer_fini(&expected);
    td_buffer_fini(&out);
}

START_TEST(reads_what_it_writes) {
    const td_dtype dtype = (td_dtype)_i;
    struct td_buffer file = {0};
    const struct td_shape shape = {_i, {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}};
    if (dtype == TD_BFLOAT16) {
        assert_fails(td_npy_write_header(&file, dtype, &shape, &error), TD_INVALID_ARGUMENT,
                     "bfloat16");
        return;
    }
    assert_ok(td_npy_write_header(&file, dtype, &shape, &error));
    ck_assert_uint_eq(file.length % 64, 0);
    td_buffer_add(&file, &(uint64_t){1}, td_dtype_size(dtype));
    struct td_tensor *tensor;
    assert_ok(read_file(file, 1000, &tensor));
    ck_assert(tensor->dtype == dtype && td_shape_equal(&tensor->shape, &shape));
    td_tensor_unref(tensor);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, reads_each_version_in_pieces_of_any_size, 0,
                        sizeof accepted / sizeof *accepted);
    tcase_add_loop_test(tests, reorders_fortran_data_larger_than_a_tile, 0, 4);
    tcase_add_loop_test(tests, refuses_bad_headers_and_lengths, 0,
                        sizeof refused / sizeof *refused);
    tcase_add_loop_test(tests, refuses_other_files, 0, sizeof bad_starts / sizeof *bad_starts);
    tcase_add_test(tests, refuses_a_huge_header_at_once);
    tcase_add_test(tests, refuses_every_truncation);
    tcase_add_test(tests, writes_a_header_as_numpy_does);
    tcase_add_loop_test(tests, reads_what_it_writes, TD_FLOAT16, TD_DTYPE_END);
}
