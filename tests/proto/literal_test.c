#include <inttypes.h>
#include <stdio.h>

#include "literals.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define SHAPE(rank, ...) (&(const struct td_shape){rank, {__VA_ARGS__}})

static const struct {
    td_dtype dtype;
    const char *text;
    const char *written; // NULL if it is the same
    const char *shape;
    const struct td_shape *given;
} accepted[] = {
    {TD_INT32, "7", NULL, "[]"},
    {TD_INT32, "[[1,2,3],[4,5,6]]", NULL, "[2, 3]"},
    {TD_INT32, " [\r\n\t[ 1 ,  2 ] ,\n[3,\t4\n]\n] ", "[[1,2],[3,4]]", "[2, 2]"},
    {TD_INT32, "[2.0,1e3,1.5E+1,1200e-2,-0,-0.0,0e999999999999999999999,0.001e3]",
     "[2,1000,15,12,0,0,0,1]"},
    {TD_INT32, "[1.00000000000000000000000000000000,100000000000000000000000000e-25]", "[1,10]"},
    {TD_INT8, "[-128,127,0,-1]"},
    {TD_INT16, "[-32768,32767]"},
    {TD_INT32, "[-2147483648,2147483647,99999999,100000000]"},
    {TD_INT64, "[-9223372036854775808,9223372036854775807,9007199254740993]"},
    {TD_INT64, "9007199254740993.0", "9007199254740993"},
    {TD_UINT8, "[0,255,-0]", "[0,255,0]"},
    {TD_UINT16, "65535"},
    {TD_UINT32, "4294967295"},
    {TD_UINT64, "[18446744073709551615,10000000000000000,9999999999999999]"},
    {TD_UINT64, "1.8446744073709551615e19", "18446744073709551615"},
    {TD_BOOL, "[[true,false],[false,true]]"},
    {TD_BOOL, "false"},
    {TD_FLOAT32, "[1,-0,0,100,0.5,1E2]", "[1.0,-0.0,0.0,100.0,0.5,100.0]"},
    {TD_FLOAT32, "[0.1,-12.375,0.000001,1e-7,1.5e-7,1000000000000000.0,1e16,3.4028235e38,1e-45]"},
    {TD_FLOAT32, "[1e-46,-1e-999,0e999,1e-99999999999999999999]", "[0.0,-0.0,0.0,0.0]"},
    {TD_FLOAT32, "[16777217,16777219,16777217.000000001]", "[16777216.0,16777220.0,16777218.0]"},
    {TD_FLOAT32, "[2097152.25,2097152.75]", "[2097152.2,2097152.8]"},
    {TD_FLOAT32, "[NaN,Infinity,-Infinity]", "[\"NaN\",\"Infinity\",\"-Infinity\"]"},
    {TD_FLOAT16, "[\"NaN\",\"Infinity\",\"-Infinity\"]"},
    {TD_BFLOAT16, "\"-Infinity\""},
    {TD_FLOAT64, "\"NaN\""},
    {TD_FLOAT16, "[65504,65519.999999999999999,0.1,6e-8]", "[65500.0,65500.0,0.1,6e-8]"},
    {TD_BFLOAT16, "[257,259,3.14159]", "[256.0,260.0,3.14]"},
    {TD_FLOAT64,
     "[0.30000000000000004,5e-324,1.7976931348623157e308,1e23,-0.0000012345678901234567]"},
    {TD_FLOAT32, "[]", NULL, "[0]"},
    {TD_BOOL, "[[ ], []]", "[[],[]]", "[2, 0]"},
    {TD_INT8, "[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]"},
    {TD_INT8, "[1,2,3,4,5,6]", "[[1,2],[3,4],[5,6]]", "[3, 2]", SHAPE(2, 3, 2)},
    {TD_INT8, "[[1],[2]]", NULL, "[2, 1]", SHAPE(2, 2, 1)},
    {TD_INT8, "[5]", "5", "[]", SHAPE(0, 0)},
    {TD_INT8, "5", NULL, "[]", SHAPE(0, 0)},
    {TD_INT8, "[]", "[[],[]]", "[2, 0, 3]", SHAPE(3, 2, 0, 3)},
    {TD_INT8, "[[],[]]", NULL, "[2, 0, 3]", SHAPE(3, 2, 0, 3)},
};

START_TEST(reads_and_writes) {
    struct td_tensor *tensor;
    assert_ok(read_text(accepted[_i].text, accepted[_i].dtype, accepted[_i].given, &tensor));
    if (accepted[_i].shape)
        ck_assert_str_eq(TD_SHAPE_TEXT(&tensor->shape), accepted[_i].shape);
    ck_assert_int_eq(tensor->count, td_shape_product(&tensor->shape, 0, tensor->shape.rank));
    struct td_buffer text = write_text(tensor);
    ck_assert_str_eq(text.data, accepted[_i].written ? accepted[_i].written : accepted[_i].text);
    td_buffer_fini(&text);
    td_tensor_unref(tensor);
}

static const struct {
    td_dtype dtype;
    const char *text;
    const char *message;
    const struct td_shape *given;
} refused[] = {
    {TD_INT32, "[[1,2],\n [2.5,3]]", "x[1, 0] = 2.5 is not an int32 (line 2, column 3)"},
    {TD_INT32, "1e-1", "x = 1e-1 is not an int32"},
    {TD_INT32, "1.0000000000000000000000000001", "is not an int32"},
    {TD_INT32, "1.00000000000000000001", "is not an int32"},
    {TD_INT32, "[NaN]", "x[0] = NaN is not an int32"},
    {TD_INT8, "[1,300]", "x[1] = 300 is out of range for int8, [-128, 127]"},
    {TD_INT8, "128", "out of range"},
    {TD_INT8, "-129", "out of range"},
    {TD_UINT8, "-1", "x = -1 is out of range for uint8, [0, 255]"},
    {TD_INT64, "9223372036854775808", "out of range"},
    {TD_INT64, "-9223372036854775809", "out of range"},
    {TD_UINT64, "18446744073709551616", "out of range"},
    {TD_UINT64, "1e20", "out of range"},
    {TD_UINT64, "1e99999999999999999999999", "out of range"},
    {TD_FLOAT16, "65520", "x = 65520 is out of range for float16"},
    {TD_FLOAT16, "1e60", "out of range"},
    {TD_BFLOAT16, "3.4e38", "out of range"},
    {TD_BFLOAT16, "1e999", "out of range"},
    {TD_FLOAT32, "[1e300]", "x[0] = 1e300 is out of range for float32"},
    {TD_FLOAT64, "-1.7976931348623159e308", "out of range"},
    {TD_FLOAT32, "[1,null]", "x[1] = null is not a float32"},
    {TD_FLOAT32, "[1,true]", "x[1] = true is not a float32"},
    {TD_FLOAT32, "[\"1.5\"]", "x[0] = \"1.5\" is not a float32"},
    {TD_BOOL, "[true,1]", "x[1] = 1 is not a bool"},
    {TD_BOOL, "[truer]", "x[0] = truer is not a bool"},
    {TD_INT32, "[[1,2],[3]]", "x[1] has length 1, but those before it have 2"},
    {TD_INT32, "[[[1]],[[2,3]]]", "x[1, 0] has length 2, but those before it have 1"},
    {TD_INT32, "[[],[1]]", "x[1] has length 1"},
    {TD_INT32, "[[[1]],[]]", "x[1] has length 0"},
    {TD_INT32, "[[1],2]", "x[1] = 2 is not an array"},
    {TD_INT32, "[1,[2]]", "x[1] = [2] is an array"},
    {TD_INT32, "[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]", "the highest rank is 16"},
    {TD_INT32, "[1,]", "x[1]: invalid JSON at line 1, column 4: expected a value"},
    {TD_INT32, "[[1],]", "expected a value"},
    {TD_INT32, "[,1]", "expected a value"},
    {TD_INT32, "", "expected a value"},
    {TD_INT32, "[1 2]", "column 4: expected ',' or ']'"},
    {TD_INT32, "[[1][2]]", "expected ',' or ']'"},
    {TD_INT32, "[1,2", "expected ',' or ']'"},
    {TD_INT32, "[1]]", "expected nothing more"},
    {TD_INT32, "1,2", "expected nothing more"},
    {TD_INT32, "[1,2,3]", "x has 3 elements, but shape [2, 2] needs 4", SHAPE(2, 2, 2)},
    {TD_INT32, "[1]", "needs 1000000000000000", SHAPE(1, 1000000000000000)},
    {TD_INT32, "[[1,2]]", "x has shape [1, 2], but", SHAPE(2, 2, 1)},
    {TD_INT32, "[[],[]]", "x has shape [2, 0], but", SHAPE(2, 3, 0)},
    {TD_INT32, "1", "x has shape [], but", SHAPE(1, 1)},
    {TD_INT32, "[1]", "x: shape [-1] has a negative dimension", SHAPE(1, -1)},
};

START_TEST(refuses_and_says_where) {
    struct td_tensor *tensor = NULL;
    assert_fails(read_text(refused[_i].text, refused[_i].dtype, refused[_i].given, &tensor),
                 TD_INVALID_ARGUMENT, refused[_i].message);
    ck_assert_ptr_null(tensor);
}

START_TEST(holds_to_json_grammar) {
    static const char *const malformed[] = {
        "01", "-01",  "00.5", "+1",    "-",       "--1",   ".5",   "-.5",
        "1.", "1.e3", "1e",   "1e+",   "1e1.5",   "1.2.3", "0x10", "1_000",
        "1f", "nan",  "-NaN", "inf",   "\"NaN",   "NaN\"", "NaNs", "1:",
        "1/", "0.5:", "0.5/", "1\xB1", "0.1\xB1", "\f1",   "{}",
    };
    for (int i = 0; i < COUNT(malformed); i++) {
        char text[32];
        struct td_tensor *tensor;
        snprintf(text, sizeof text, "[0, %s]", malformed[i]);
        assert_fails(read_text(text, (td_dtype)_i, NULL, &tensor), TD_INVALID_ARGUMENT, "x[1] = ");
    }
}

START_TEST(integers_agree_with_printf) {
    const td_dtype dtype = (td_dtype)_i;
    const size_t size = td_dtype_size(dtype);
    uint64_t seed = 1;
    for (int trial = 0; trial < 5000; trial++) {
        const uint64_t bits = next_random(&seed) << (64 - 8 * size);
        const uint64_t shift = 64 - 8 * size + next_random(&seed) % (8 * size);
        const bool is_signed = td_dtype_is(dtype, TD_SIGNED);
        const uint64_t value = is_signed ? (uint64_t)((int64_t)bits >> shift) : bits >> shift;
        char expected[32];
        snprintf(expected, sizeof expected, is_signed ? "%" PRId64 : "%" PRIu64, value);
        struct td_tensor *tensor;
        assert_ok(read_text(expected, dtype, NULL, &tensor));
        ck_assert_mem_eq(tensor->data, &value, size);
        struct td_buffer text = write_text(tensor);
        ck_assert_str_eq(text.data, expected);
        td_buffer_fini(&text);
        td_tensor_unref(tensor);
    }
}

static const struct {
    const char *text;
    td_dtype dtype;
} inferred[] = {
    {"1", TD_INT32},
    {"[[2147483647], [-2147483648]]", TD_INT32},
    {"[1, 2147483648]", TD_INT64},
    {"-2147483649", TD_INT64},
    {"[10000000000, 0.5]", TD_FLOAT32},
    {"[1, 1E3]", TD_FLOAT32},
    {"[1, -Infinity]", TD_FLOAT32},
    {"[\"NaN\"]", TD_FLOAT32},
    {"[[ ], []]", TD_FLOAT32},
    {"[ [false]]", TD_BOOL},
    {"[1, true]", TD_INT32},
};

START_TEST(infers_a_dtype) {
    const struct td_literal literal = literal_create(inferred[_i].text);
    ck_assert_int_eq(td_literal_infer(&literal), inferred[_i].dtype);
    literal_destroy(literal);
}

static const char *const skipped[][2] = {
    {"[[1], [[2], 3]], [4]", ", [4]"},
    {"[]]", "]"},
    {"[[1], 2", ""},
    {"-1.5e+3}", "}"},
    {"true ,", " ,"},
    {"12", ""},
    {"\"NaN\"}", "}"},
    {"", ""},
};

START_TEST(skips_one_literal) {
    const struct td_literal all = literal_create(skipped[_i][0]);
    ck_assert_str_eq(td_literal_skip(all.text, all.text + all.length), skipped[_i][1]);
    literal_destroy(all);
}

START_TEST(reads_a_span_of_a_document) {
    const struct td_literal all = literal_create("{\"a\":\n\"é\", \"b\": 12, \"c\": [1, x]}");
    struct td_tensor *tensor;
    const struct td_literal number = {strstr(all.text, "12"), 2, all.text};
    assert_ok(td_literal_read(&number, "b", TD_INT8, NULL, &tensor, &error));
    ck_assert_int_eq(*(int8_t *)tensor->data, 12);
    td_tensor_unref(tensor);
    const struct td_literal array = {strchr(all.text, '['), 6, all.text};
    assert_fails(td_literal_read(&array, "c", TD_INT8, NULL, &tensor, &error), TD_INVALID_ARGUMENT,
                 "c[1] = x is not an int8 (line 2, column 24)");
    literal_destroy(all);
}

START_TEST(bound_saturates) {
    ck_assert_uint_eq(td_literal_bound(TD_INT8, SHAPE(3, INT64_MAX, 2, 0)), SIZE_MAX);
    ck_assert_uint_eq(td_literal_bound(TD_INT8, SHAPE(3, 0, INT64_MAX, 2)), strlen("[]"));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, reads_and_writes, 0, COUNT(accepted));
    tcase_add_loop_test(tests, refuses_and_says_where, 0, COUNT(refused));
    tcase_add_loop_test(tests, holds_to_json_grammar, TD_FLOAT16, TD_BOOL);
    tcase_add_loop_test(tests, integers_agree_with_printf, TD_INT8, TD_BOOL);
    tcase_add_loop_test(tests, infers_a_dtype, 0, COUNT(inferred));
    tcase_add_loop_test(tests, skips_one_literal, 0, COUNT(skipped));
    tcase_add_test(tests, reads_a_span_of_a_document);
    tcase_add_test(tests, bound_saturates);
}
