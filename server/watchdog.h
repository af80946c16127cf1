// A thread that notices when work waits and none finishes. It also takes the signals that stop the
// server, and ends the process itself if the stop stalls.
#pragma once

#include "server/http/http.h"

struct td_watchdog;

// Call it before any thread is started, so that only the watchdog sees SIGTERM and SIGINT.
void td_watchdog_block_signals(void);

// Keeps the service's `stall` up to date.
TD_MUST_CHECK td_status td_watchdog_start(struct td_service *service, struct td_http *http,
                                          struct td_watchdog **watchdog, td_error *error);
void td_watchdog_stop(struct td_watchdog *watchdog); // accepts NULL

// Waits up to a second, and returns whether a signal has asked the server to stop.
bool td_watchdog_await_signal(struct td_watchdog *watchdog);
