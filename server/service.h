// The running program, as the HTTP layer sees it.
#pragma once

#include "server/config.h"
#include "server/metrics.h"

enum td_phase { TD_RECOVERING, TD_SERVING, TD_DRAINING };

struct td_service {
    const struct td_config *config;
    struct td_store *store;
    struct td_metrics *metrics;
    struct td_storage *storage; // NULL without durability; not to be read while recovering
    _Atomic enum td_phase phase;
    _Atomic(const char *) stall; // what has stalled, or NULL
};
