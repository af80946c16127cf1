// A pool of threads for work that would hold up an event loop. Jobs start in the order given.
#pragma once

#include "core/error.h"

struct td_job {
    void (*run)(struct td_job *job); // may free the job
    struct td_job *prev, *next;
};

struct td_workers;

// Starts one thread. Up to `most` are started as they are needed, as far as the system allows.
TD_MUST_CHECK td_status td_workers_create(const char *name, size_t most,
                                          struct td_workers **workers, td_error *error);
void td_workers_destroy(struct td_workers *workers); // runs the waiting jobs first; accepts NULL

// These two are safe on any thread.
void td_workers_submit(struct td_workers *workers, struct td_job *job);
double td_workers_cpu_seconds(struct td_workers *workers);
