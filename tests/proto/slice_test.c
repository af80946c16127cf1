#include <inttypes.h>

#include "core/buffer.h"
#include "proto/slice.h"
#include "support/suite.h"

// Each term as begin:end:stride, with masked parts left out.
static void describe(const struct td_slice_terms *terms, struct td_buffer *out) {
    for (int i = 0; i < terms->count; i++) {
        td_buffer_add_text(out, i ? " " : "");
        if (terms->ellipsis_mask >> i & 1) {
            td_buffer_add_text(out, "...");
        } else if (terms->new_axis_mask >> i & 1) {
            td_buffer_add_text(out, "new");
        } else if (terms->shrink_axis_mask >> i & 1) {
            td_buffer_add_format(out, "at(%" PRId64 ")", terms->begin[i]);
        } else {
            if (!(terms->begin_mask >> i & 1))
                td_buffer_add_integer(out, terms->begin[i]);
            td_buffer_add_text(out, ":");
            if (!(terms->end_mask >> i & 1))
                td_buffer_add_integer(out, terms->end[i]);
            td_buffer_add_format(out, ":%" PRId64, terms->strides[i]);
        }
    }
    td_buffer_add(out, "", 1);
}

static const char *const accepted[][2] = {
    {"1:3,::-1,...,None,-1", "1:3:1 ::-1 ... new at(-1)"},
    {" [ 1 : 3 : 2 , newaxis , ] ", "1:3:2 new"},
    {":,::,2:,:2,+1::+2", "::1 ::1 2::1 :2:1 1::2"},
    {"None:None:None,None:4,np.newaxis,Ellipsis", "::1 :4:1 new ..."},
    {"0", "at(0)"},
    {"", ""},
    {"[()]", ""},
    {"-99999999999999999999:99999999999999999999:-9223372036854775808",
     "-9223372036854775807:9223372036854775807:-9223372036854775807"},
    {"99999999999999999999", "at(9223372036854775807)"},
};

START_TEST(reads_numpy_syntax) {
    struct td_slice_terms terms;
    assert_ok(td_slice_parse(accepted[_i][0], &terms, &error));
    struct td_buffer text = {0};
    describe(&terms, &text);
    ck_assert_str_eq(text.data, accepted[_i][1]);
    td_buffer_fini(&text);
}

static const char *const refused[][2] = {
    {"1,x", "slice \"1,x\": expected an integer, start:stop:step, None or ... at \"x\""},
    {"1,,2", "at \",2\""},
    {"-", "expected an integer"},
    {"..", "expected an integer"},
    {"[[0, 1]]", "expected an integer"},
    {"1.5", "expected ',' at \".5\""},
    {"1 2", "expected ','"},
    {"1:2:3:4", "at \":4\""},
    {"...:2", "expected ','"},
    {"1]", "expected ','"},
    {"[1", "expected ',' or ']' at the end"},
    {"[1][2]", "expected nothing more"},
    {"::0", "a step cannot be 0"},
    {"...,1,...", "at most one ellipsis"},
};

START_TEST(refuses_anything_else) {
    struct td_slice_terms terms;
    assert_fails(td_slice_parse(refused[_i][0], &terms, &error), TD_INVALID_ARGUMENT,
                 refused[_i][1]);
}

START_TEST(limits_the_terms) {
    char text[2 * TD_MAX_SLICE_TERMS + 2] = {0}, *end = text;
    for (int i = 0; i < TD_MAX_SLICE_TERMS; i++)
        end = stpcpy(end, "0,");
    struct td_slice_terms terms;
    assert_ok(td_slice_parse(text, &terms, &error));
    ck_assert_int_eq(terms.shrink_axis_mask, (INT64_C(1) << TD_MAX_SLICE_TERMS) - 1);
    *end = ':';
    assert_fails(td_slice_parse(text, &terms, &error), TD_INVALID_ARGUMENT, "at most 33 terms");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, reads_numpy_syntax, 0, sizeof accepted / sizeof *accepted);
    tcase_add_loop_test(tests, refuses_anything_else, 0, sizeof refused / sizeof *refused);
    tcase_add_test(tests, limits_the_terms);
}
