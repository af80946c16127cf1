// Records that no request could have left.
#include "proto/record.h"
#include "support/suite.h"

#define RECORD(call) "\0\1" call "\0", sizeof(call) + 2

static const struct {
    const char *bytes;
    size_t length;
    const char *message;
} records[] = {
    {RECORD("\6delete\0\0\0"), "call of delete is malformed"},
    {RECORD("\6delete\1x\0\0\5value\0\1w"), "call of delete is malformed"},
    {RECORD("\3put\1x\0\0"), "call of put is malformed"},
    {RECORD("\3put\1x\0\0\5value\0\1w"), "call of put is malformed"},
    {RECORD("\6Gather\0\0\0\6params\0\1w"), "call of Gather is malformed"},
    {RECORD("\6Gather\1x\0\0\6params\2\2"), "call of Gather is malformed"},
    {RECORD("\5zeros\1x\0\0\5dtype\2\x7E"), "call of zeros is malformed"},
    {RECORD("\5zeros\1x\0\0\5dtype\0\1w"), "call of zeros is malformed"},
    {RECORD("\14MatrixDiagV3\1x\0\0\5align\2\x10"), "call of MatrixDiagV3 is malformed"},
    {RECORD("\6Gather\1\xFF\0\0\6params\0\1w"), "UTF-8"},
};

START_TEST(refuses_a_call_that_the_executor_would_trip_on) {
    struct td_unpacker unpacker = {records[_i].bytes, records[_i].bytes + records[_i].length,
                                   .error = &error};
    struct td_request request = {0};
    assert_fails(td_record_read(&unpacker, &request), TD_INVALID_ARGUMENT, records[_i].message);
    td_request_fini(&request);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, refuses_a_call_that_the_executor_would_trip_on, 0,
                        sizeof records / sizeof *records);
}
