#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "core/text.h"

void td_log(enum td_level level, const char *format, ...) {
    static const char *const levels[] = {"info", "warning", "error"};
    char message[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    td_text_mend(message);

    struct timespec now;
    struct tm fields;
    char date[32];
    timespec_get(&now, TIME_UTC);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &fields));
    fprintf(stderr, "%s.%03ldZ %s %s\n", date, now.tv_nsec / 1000000, levels[level], message);
}
