// Statuses, and the caller-owned error that says what went wrong.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define TD_MUST_CHECK __attribute__((warn_unused_result))
#define TD_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

// Enumerator, name in replies, HTTP status.
#define TD_FAILURES(X)                                                                             \
    X(TD_INVALID_ARGUMENT, "invalid_argument", 400)                                                \
    X(TD_UNAUTHENTICATED, "unauthenticated", 401)                                                  \
    X(TD_PERMISSION_DENIED, "permission_denied", 403)                                              \
    X(TD_NOT_FOUND, "not_found", 404)                                                              \
    X(TD_METHOD_NOT_ALLOWED, "method_not_allowed", 405)                                            \
    X(TD_ALREADY_EXISTS, "already_exists", 409)                                                    \
    X(TD_CONFLICT, "conflict", 409)                                                                \
    X(TD_LAYOUT_MISMATCH, "layout_mismatch", 409)                                                  \
    X(TD_RESULTS_LOST, "results_lost", 410)                                                        \
    X(TD_FAILED_PRECONDITION, "failed_precondition", 412)                                          \
    X(TD_TOO_LARGE, "too_large", 413)                                                              \
    X(TD_UNAVAILABLE, "unavailable", 503)                                                          \
    X(TD_RESOURCE_EXHAUSTED, "resource_exhausted", 507)

#define TD_FAILURE_ENUMERATOR(status, name, http) status,
typedef enum td_status {
    TD_OK,
    // The work is too slow for an event loop. Nothing has changed; try again on a worker thread.
    TD_WOULD_BLOCK,
    // The request waits in a queue. Another thread takes it up, perhaps already.
    TD_QUEUED,
    TD_FAILURES(TD_FAILURE_ENUMERATOR) TD_STATUS_COUNT
} td_status;

typedef struct td_error {
    td_status status;
    size_t missing_bytes; // if it is for lack of memory, what could not be had; or else 0
    char message[768];    // always valid UTF-8
} td_error;

static inline bool td_status_is_failure(td_status status) {
    return status > TD_QUEUED;
}

const char *td_status_name(td_status status);
unsigned td_status_http(td_status status);

TD_PRINTF(3) void td_error_set(td_error *error, td_status status, const char *format, ...);

void td_error_set_out_of_memory(td_error *error, size_t bytes);

// Puts context before the message, as in "ops[2]: ".
TD_PRINTF(2) void td_error_prefix(td_error *error, const char *format, ...);

// These fill `error` and give the status. As macros, they let static analysis see which it is.
#define td_fail(error, status, ...) (td_error_set(error, status, __VA_ARGS__), status)
#define td_invalid(error, ...) td_fail(error, TD_INVALID_ARGUMENT, __VA_ARGS__)
#define td_out_of_memory(error, bytes)                                                             \
    (td_error_set_out_of_memory(error, (size_t)(bytes)), TD_RESOURCE_EXHAUSTED)

// Returns from the calling function if `call` fails.
#define TD_TRY(call)                                                                               \
    do {                                                                                           \
        td_status tried = (call);                                                                  \
        if (tried != TD_OK)                                                                        \
            return tried;                                                                          \
    } while (0)
