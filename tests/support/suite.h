// What every Check suite shares. A suite's file defines add_tests; support/main.c runs them.
#pragma once

#include <check.h>
#include <stdint.h>
#include <string.h>

#include "core/error.h"
#include "support/random.h"

void add_tests(TCase *tests);

// The error that the two assertions below read. Pass &error to the call.
extern td_error error;

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != TD_OK)                                                                       \
            ck_abort_msg("%s failed: %s", #call, error.message);                                   \
    } while (0)

#define assert_fails(call, expected_status, words)                                                 \
    do {                                                                                           \
        ck_assert_int_eq(call, expected_status);                                                   \
        ck_assert_msg(strstr(error.message, words), "the message is: %s", error.message);          \
    } while (0)
