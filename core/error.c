#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "core/text.h"

#define FAILURE_ROW(status, name, http) [status] = {name, http},
static const struct {
    const char *name;
    unsigned http;
} statuses[TD_STATUS_COUNT] = {[TD_OK] = {"ok", 200},
                               [TD_WOULD_BLOCK] = {"unavailable", 503},
                               [TD_QUEUED] = {"unavailable", 503},
                               TD_FAILURES(FAILURE_ROW)};

const char *td_status_name(td_status status) {
    return statuses[status].name;
}

unsigned td_status_http(td_status status) {
    return statuses[status].http;
}

// Messages quote what users sent, and may be cut in the middle of a character.
static void write_message(td_error *error, const char *tail, const char *format, va_list values) {
    vsnprintf(error->message, sizeof error->message, format, values);
    const size_t length = strlen(error->message);
    snprintf(error->message + length, sizeof error->message - length, "%s", tail);
    td_text_mend(error->message);
}

void td_error_set(td_error *error, td_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    error->status = status;
    error->missing_bytes = 0;
    write_message(error, "", format, values);
    va_end(values);
}

void td_error_set_out_of_memory(td_error *error, size_t bytes) {
    char gaps[128] = "";
    if (td_memory_fragmented() > 0)
        snprintf(gaps, sizeof gaps, ", of which %zu are gaps between small values until a restart",
                 td_memory_fragmented());
    td_error_set(error, TD_RESOURCE_EXHAUSTED,
                 "out of memory: %zu more bytes do not fit under --max-memory%s", bytes, gaps);
    error->missing_bytes = bytes ? bytes : 1;
}

void td_error_prefix(td_error *error, const char *format, ...) {
    const td_error cause = *error;
    va_list values;
    va_start(values, format);
    write_message(error, cause.message, format, values);
    va_end(values);
}
