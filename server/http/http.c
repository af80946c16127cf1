#include <gnutls/gnutls.h>
#include <math.h>
#include <sys/param.h>

#include "core/memory.h"
#include "server/http/internal.h"
#include "server/log.h"
#include "server/system.h"

// A worker may be busy for long or wait for the disk, so there can be more of them than cores.
enum { WORKERS_PER_LOOP = 4, FEWEST_WORKERS = 64, MOST_WORKERS = 1024 };

// libmicrohttpd would only say that it could not start.
static td_status check_key_pair(const struct td_http *http, td_error *error) {
    const gnutls_datum_t chain = {(void *)http->certificate.data,
                                  (unsigned)http->certificate.length};
    const gnutls_datum_t key = {(void *)http->private_key.data, (unsigned)http->private_key.length};
    gnutls_certificate_credentials_t credentials;
    int problem = gnutls_certificate_allocate_credentials(&credentials);
    if (problem >= 0) {
        problem =
            gnutls_certificate_set_x509_key_mem(credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
        gnutls_certificate_free_credentials(credentials);
    }
    if (problem < 0)
        return td_invalid(error, "cannot use --tls-cert and --tls-key: %s",
                          gnutls_strerror(problem));
    return TD_OK;
}

static td_status load_tls(struct td_http *http, const struct td_config *config, td_error *error) {
    if (!config->tls_cert)
        return TD_OK;
    TD_TRY(td_system_read_text(config->tls_cert, &http->certificate, error));
    TD_TRY(td_system_read_text(config->tls_key, &http->private_key, error));
    return check_key_pair(http, error);
}

// Descriptors are left over for the data directory, the loops, and spare and lingering connections.
static size_t fit_connections(const struct td_config *config) {
    const size_t files = td_system_open_files();
    const size_t reserved = MIN(64 + 8 * config->threads + 2 * TD_SPARE_CONNECTIONS, files / 2);
    if (config->max_connections <= files - reserved)
        return config->max_connections;
    td_log(TD_WARNING, "the limit of %zu open files allows only %zu connections", files,
           files - reserved);
    return files - reserved;
}

static td_status set_up(struct td_http *http, td_error *error) {
    const struct td_config *config = http->service->config;
    TD_TRY(td_listener_init(&http->listener, config->listen, error));
    TD_TRY(td_access_init(&http->access, config, td_address_is_loopback(&http->listener.address),
                          error));
    TD_TRY(load_tls(http, config, error));
    TD_TRY(td_listener_open(&http->listener, config->tls_cert ? "https" : "http", error));
    http->max_connections = fit_connections(config);
    http->timeout = (uint64_t)ceil(config->timeout * 1000);

    const size_t most = MIN(MAX(WORKERS_PER_LOOP * config->threads, FEWEST_WORKERS), MOST_WORKERS);
    TD_TRY(td_workers_create("td-worker", most, &http->workers, error));
    TD_TRY(td_workers_create("td-slow-worker", most, &http->slow_workers, error));
    for (; http->loop_count < config->threads; http->loop_count++)
        TD_TRY(td_loop_init(&http->loops[http->loop_count], http, http->loop_count, error));
    uv_poll_init(&http->loops[0].uv, &http->incoming, http->listener.socket);
    uv_poll_start(&http->incoming, UV_READABLE, td_connections_accept);
    return TD_OK;
}

void td_http_stop(struct td_http *http) {
    http->stopping = true;
    for (size_t i = 0; i < http->loop_count; i++)
        uv_async_send(&http->loops[i].wake);
    for (size_t i = 0; i < http->loop_count; i++)
        td_thread_join(&http->loops[i].thread);
}

static td_status start_threads(struct td_http *http, td_error *error) {
    for (struct td_loop *loop = http->loops; loop < http->loops + http->loop_count; loop++) {
        if (td_thread_start(&loop->thread, "td-loop", td_loop_run, loop, error) != TD_OK) {
            td_http_stop(http);
            return TD_UNAVAILABLE;
        }
    }
    return TD_OK;
}

td_status td_http_start(struct td_service *service, struct td_http **http, td_error *error) {
    const size_t bytes = sizeof **http + service->config->threads * sizeof(struct td_loop);
    struct td_http *created = td_calloc(1, bytes);
    if (!created)
        return td_out_of_memory(error, bytes);
    created->service = service;
    td_status status = set_up(created, error);
    if (status == TD_OK)
        status = start_threads(created, error);
    if (status == TD_OK)
        *http = created;
    else
        td_http_destroy(created);
    return status;
}

const char *td_http_url(const struct td_http *http) {
    return http->listener.url;
}

struct td_http_activity td_http_activity(const struct td_http *http) {
    struct td_http_activity activity = {
        .worker_seconds =
            td_workers_cpu_seconds(http->workers) + td_workers_cpu_seconds(http->slow_workers),
        .oldest_turn = UINT64_MAX,
    };
    for (const struct td_loop *loop = http->loops; loop < http->loops + http->loop_count; loop++) {
        activity.has_waiting |= loop->suspended > 0;
        activity.awaits_log |= loop->awaits_disk;
        activity.returns += loop->returns;
        activity.oldest_turn = MIN(activity.oldest_turn, loop->last_sweep);
    }
    return activity;
}

void td_http_notify(void *context) {
    struct td_http *http = context;
    for (size_t i = 0; i < http->loop_count; i++) {
        if (http->loops[i].awaits_disk)
            uv_async_send(&http->loops[i].wake);
    }
}

void td_http_destroy(struct td_http *http) {
    for (size_t i = 0; i < http->loop_count; i++)
        td_loop_fini(&http->loops[i]);
    td_workers_destroy(http->slow_workers);
    td_workers_destroy(http->workers);
    td_listener_close(&http->listener);
    td_access_fini(&http->access);
    td_buffer_fini(&http->certificate);
    td_buffer_fini(&http->private_key);
    td_free(http);
}
