// Counts for Prometheus. Labels come from fixed sets, never from users.
#pragma once

#include "core/buffer.h"

struct td_service;
struct td_metrics;

// Each writer counts by itself, so that event loops share no cache line. NULL when out of memory.
struct td_metrics *td_metrics_create(size_t writers);
void td_metrics_destroy(struct td_metrics *metrics);

struct td_observation {
    const char *label; // an op's name or a route's: a string that lives forever
    unsigned status;
    uint64_t nanoseconds;
    size_t received;
    size_t sent;
};

// Only one thread may use each `writer`.
void td_metrics_observe(struct td_metrics *metrics, size_t writer,
                        const struct td_observation *request);

// Adds to the open connections, or takes from them.
void td_metrics_count_connections(struct td_metrics *metrics, int change);
size_t td_metrics_connections(struct td_metrics *metrics);

uint64_t td_metrics_requests(struct td_metrics *metrics);

void td_metrics_write(struct td_service *service, struct td_buffer *out);
