// The HTTP server: a listener, and event loops on threads of their own.
#pragma once

#include "server/service.h"

struct td_http;

TD_MUST_CHECK td_status td_http_start(struct td_service *service, struct td_http **http,
                                      td_error *error);

// As in "http://127.0.0.1:8470".
const char *td_http_url(const struct td_http *http);

struct td_http_activity {
    bool has_waiting;      // some request waits for the server
    bool awaits_log;       // some reply waits for the log
    uint64_t returns;      // how often a request has come back from a worker or a queue
    double worker_seconds; // of CPU time
    uint64_t oldest_turn;  // when the loop that did so longest ago last looked at its timers
};

// Safe on any thread.
struct td_http_activity td_http_activity(const struct td_http *http);

// Tells the loops of the td_http at `context` that more of the log is on disk. Safe on any thread
// until td_http_destroy.
void td_http_notify(void *context);

// Stops accepting, lets requests finish, and ends the threads.
void td_http_stop(struct td_http *http);

void td_http_destroy(struct td_http *http);
