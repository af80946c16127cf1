// Messages for the operator: one line an event, on standard error.
#pragma once

#include "core/error.h"

enum td_level { TD_INFO, TD_WARNING, TD_ERROR };

// Whatever is not printable in the message comes out as '?', so users' text cannot forge a line.
TD_PRINTF(2) void td_log(enum td_level level, const char *format, ...);
