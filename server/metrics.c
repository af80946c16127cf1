#include "server/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "core/kernels/isa.h"
#include "core/memory.h"
#include "server/memory/quota.h"
#include "server/service.h"
#include "server/store/receipts.h"

static const double bucket_seconds[] = {25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3,
                                        10e-3, 25e-3, 0.1,    0.25,   1,      2.5,  10};
enum {
    BUCKETS = sizeof bucket_seconds / sizeof *bucket_seconds + 1,
    SLOTS = 1021, // a prime above the number of labels times the number of statuses
};

typedef atomic_uint_fast64_t counter;

// The requests of one label and status.
struct series {
    _Atomic(const char *) label; // NULL while the slot is free
    unsigned status;
    counter nanoseconds;
    counter buckets[BUCKETS];
};

struct tally {
    counter requests;
    counter received;
    counter sent;
    _Atomic(struct series *) slots[SLOTS];
    size_t used;
    struct series series[SLOTS];
};

struct td_metrics {
    atomic_size_t connections;
    time_t started;
    size_t writers;
    struct tally tallies[];
};

struct td_metrics *td_metrics_create(size_t writers) {
    struct td_metrics *metrics = td_calloc(1, sizeof *metrics + writers * sizeof(struct tally));
    if (metrics) {
        metrics->started = time(NULL);
        metrics->writers = writers;
    }
    return metrics;
}

void td_metrics_destroy(struct td_metrics *metrics) {
    td_free(metrics);
}

// With one writer, this needs no locked instruction.
static void add(counter *total, uint64_t amount) {
    atomic_store_explicit(total, atomic_load_explicit(total, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static struct series *find_series(struct tally *tally, const char *label, unsigned status) {
    size_t slot = ((uintptr_t)label * 31 + status) % SLOTS;
    for (struct series *series; (series = tally->slots[slot]); slot = (slot + 1) % SLOTS) {
        if (series->label == label && series->status == status)
            return series;
    }
    struct series *series = &tally->series[tally->used++];
    series->status = status;
    series->label = label;
    tally->slots[slot] = series;
    return series;
}

void td_metrics_observe(struct td_metrics *metrics, size_t writer,
                        const struct td_observation *request) {
    struct tally *tally = &metrics->tallies[writer];
    struct series *series = find_series(tally, request->label, request->status);
    int bucket = 0;
    while (bucket < BUCKETS - 1 && (double)request->nanoseconds > bucket_seconds[bucket] * 1e9)
        bucket++;
    add(&series->buckets[bucket], 1);
    add(&series->nanoseconds, request->nanoseconds);
    add(&tally->requests, 1);
    add(&tally->received, request->received);
    add(&tally->sent, request->sent);
}

void td_metrics_count_connections(struct td_metrics *metrics, int change) {
    metrics->connections += (size_t)change;
}

size_t td_metrics_connections(struct td_metrics *metrics) {
    return metrics->connections;
}

uint64_t td_metrics_requests(struct td_metrics *metrics) {
    uint64_t requests = 0;
    for (size_t i = 0; i < metrics->writers; i++)
        requests += metrics->tallies[i].requests;
    return requests;
}

static void add_heading(struct td_buffer *out, const char *name, const char *type,
                        const char *help) {
    td_buffer_add_format(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

// A counter if its name ends in _total, and otherwise a gauge.
static void add_metric(struct td_buffer *out, const char *name, double value, const char *help) {
    add_heading(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    td_buffer_add_format(out, "%s %.15g\n", name, value);
}

static void add_counts(struct td_buffer *out, const struct series *series, bool histogram) {
    static const char name[] = "tensord_request_duration_seconds";
    char labels[128];
    snprintf(labels, sizeof labels, "op=\"%s\",status=\"%u\"", series->label, series->status);
    uint64_t count = 0;
    for (int i = 0; i < BUCKETS; i++) {
        char bound[16] = "+Inf";
        if (i < BUCKETS - 1)
            snprintf(bound, sizeof bound, "%g", bucket_seconds[i]);
        count += series->buckets[i];
        if (histogram)
            td_buffer_add_format(out, "%s_bucket{%s,le=\"%s\"} %" PRIu64 "\n", name, labels, bound,
                                 count);
    }
    if (histogram)
        td_buffer_add_format(out, "%s_sum{%s} %.9f\n%s_count{%s} %" PRIu64 "\n", name, labels,
                             (double)series->nanoseconds / 1e9, name, labels, count);
    else
        td_buffer_add_format(out, "tensord_requests_total{%s} %" PRIu64 "\n", labels, count);
}

static void merge(struct tally *sum, const struct tally *tally) {
    add(&sum->received, tally->received);
    add(&sum->sent, tally->sent);
    for (const struct series *from = tally->series; from->label; from++) {
        struct series *to = find_series(sum, from->label, from->status);
        add(&to->nanoseconds, from->nanoseconds);
        for (int i = 0; i < BUCKETS; i++)
            add(&to->buckets[i], from->buckets[i]);
    }
}

static void add_requests(struct td_buffer *out, const struct td_metrics *metrics) {
    // Not under the limit: a server that is out of memory is the one to watch.
    struct tally *sum = calloc(1, sizeof *sum);
    if (!sum)
        return;
    for (size_t i = 0; i < metrics->writers; i++)
        merge(sum, &metrics->tallies[i]);
    add_heading(out, "tensord_requests_total", "counter", "Requests by op or route, and status.");
    for (size_t i = 0; i < sum->used; i++)
        add_counts(out, &sum->series[i], false);
    add_heading(out, "tensord_request_duration_seconds", "histogram",
                "Time from a request's headers to the end of its reply.");
    for (size_t i = 0; i < sum->used; i++)
        add_counts(out, &sum->series[i], true);
    add_metric(out, "tensord_received_bytes_total", (double)sum->received, "Request bodies.");
    add_metric(out, "tensord_sent_bytes_total", (double)sum->sent, "Reply bodies.");
    free(sum);
}

static void add_store(struct td_buffer *out, struct td_store *store) {
    const struct td_store_stats stats = td_store_stats(store);
    const struct td_receipts_stats receipts = td_receipts_stats(td_store_receipts(store));
    add_metric(out, "tensord_variables", (double)stats.variables, "Stored tensors and lists.");
    add_metric(out, "tensord_variable_bytes", (double)stats.bytes, "Their data.");
    add_metric(out, "tensord_changes_total", (double)stats.changes, "Requests that wrote.");
    add_metric(out, "tensord_lock_waits_total", (double)stats.lock_waits,
               "Times that a variable was busy.");
    add_metric(out, "tensord_lock_wait_seconds_total", (double)stats.lock_wait_nanoseconds / 1e9,
               "Time spent waiting for busy variables.");
    add_metric(out, "tensord_idempotency_keys", (double)receipts.keys, "Keys remembered.");
    add_metric(out, "tensord_idempotent_replays_total", (double)receipts.repeats,
               "Repeated requests that were not applied again.");
}

static void add_storage(struct td_buffer *out, struct td_storage *storage) {
    const struct td_storage_stats stats = td_storage_stats(storage);
    add_metric(out, "tensord_storage_failed", stats.failed,
               "1 if a write failed and changes are refused until a restart.");
    add_metric(out, "tensord_log_syncs_total", (double)stats.syncs, "Syncs of the log.");
    add_metric(out, "tensord_log_sync_seconds_total", (double)stats.sync_nanoseconds / 1e9,
               "Time spent writing and syncing the log.");
    add_metric(out, "tensord_log_bytes_total", (double)stats.log_bytes, "Bytes logged.");
    add_metric(out, "tensord_snapshots_total", (double)stats.snapshots, "Snapshots saved.");
    add_metric(out, "tensord_snapshot_failures_total", (double)stats.snapshot_failures,
               "Snapshots that failed.");
    add_metric(out, "tensord_snapshot_age_seconds", difftime(time(NULL), stats.snapshot_time),
               "Time since the newest snapshot, or since start-up if there is none.");
}

static void add_process(struct td_buffer *out, const struct td_metrics *metrics) {
    add_metric(out, "tensord_connections", (double)metrics->connections, "Open connections.");
    add_metric(out, "tensord_memory_used_bytes", (double)td_memory_used(),
               "Memory counted against --max-memory.");
    add_metric(out, "tensord_memory_limit_bytes", (double)td_memory_limit(), "--max-memory.");
    add_heading(out, "tensord_memory_bytes", "gauge", "Memory by what it is used for.");
    for (int i = 0; i < TD_QUOTA_COUNT; i++)
        td_buffer_add_format(out, "tensord_memory_bytes{use=\"%s\"} %zu\n", td_quota_names[i],
                             td_quota_used((enum td_quota)i));
    add_metric(out, "tensord_memory_fragmented_bytes", (double)td_memory_fragmented(),
               "Freed memory that cannot go back to the system, and counts against --max-memory.");
    add_metric(out, "process_resident_memory_bytes", (double)td_memory_resident(),
               "Resident memory.");
    add_metric(out, "process_cpu_seconds_total", (double)clock() / CLOCKS_PER_SEC,
               "User and system time.");
    add_metric(out, "process_start_time_seconds", (double)metrics->started,
               "Start of the process, in seconds since 1970.");
}

void td_metrics_write(struct td_service *service, struct td_buffer *out) {
    add_heading(out, "tensord_build_info", "gauge", "Always 1.");
    td_buffer_add_format(out, "tensord_build_info{version=\"%s\",isa=\"%s\",durability=\"%s\"} 1\n",
                         TD_VERSION, td_isa_name(),
                         td_durability_words[service->config->durability]);
    add_requests(out, service->metrics);
    add_store(out, service->store);
    if (service->storage)
        add_storage(out, service->storage);
    add_process(out, service->metrics);
}
