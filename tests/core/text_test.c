#include "core/text.h"
#include "support/suite.h"

static const struct {
    const char *text, *mended;
} texts[] = {
    {"dense/kernel:0 \xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80", NULL},
    {"a\nb\x7F", "a?b?"},
    {"\xC2\x85", "??"},           // a control character
    {"\xC0\xAF", "??"},           // overlong
    {"\xED\xA0\x80", "???"},      // a surrogate
    {"\xF4\x90\x80\x80", "????"}, // past U+10FFFF
    {"a\xE2\x82", "a??"},         // cut short
};

START_TEST(only_printable_utf8_is_kept) {
    char text[64];
    const size_t length = strlen(texts[_i].text);
    memcpy(text, texts[_i].text, length + 1);
    ck_assert_int_eq(td_text_is_printable(text, length), !texts[_i].mended);
    td_text_mend(text);
    ck_assert_str_eq(text, texts[_i].mended ? texts[_i].mended : texts[_i].text);
}

START_TEST(the_nearest_candidate_is_suggested_if_it_is_close) {
    struct td_suggestion suggestion = {.word = "scateradd"};
    td_suggestion_offer(&suggestion, "Gather");
    ck_assert_str_eq(suggestion.hint, "");
    td_suggestion_offer(&suggestion, "ScatterSub");
    td_suggestion_offer(&suggestion, "ScatterAdd");
    td_suggestion_offer(&suggestion, "ScatterNdAdd");
    ck_assert_str_eq(suggestion.hint, "; did you mean \"ScatterAdd\"?");
}

START_TEST(errors_gain_context_and_stay_printable) {
    td_error_set(&error, TD_NOT_FOUND, "no \"%s\"", "a\nb");
    td_error_prefix(&error, "ops[%d]: ", 2);
    ck_assert_str_eq(error.message, "ops[2]: no \"a?b\"");
    ck_assert_uint_eq(td_status_http(error.status), 404);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, only_printable_utf8_is_kept, 0, sizeof texts / sizeof *texts);
    tcase_add_test(tests, the_nearest_candidate_is_suggested_if_it_is_close);
    tcase_add_test(tests, errors_gain_context_and_stay_printable);
}
