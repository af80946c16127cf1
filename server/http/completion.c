// The end of an exchange: it is counted, logged and freed.
#include "core/memory.h"
#include "server/http/exchange.h"
#include "server/log.h"

static void record(const struct td_exchange *exchange) {
    enum { CLIENT_LEFT = 499 };
    const struct td_connection *connection = exchange->connection;
    const struct td_observation seen = {
        .label = exchange->op && exchange->route->decode ? exchange->op->name
                 : exchange->route                       ? exchange->route->label
                                                         : "unknown",
        .status = exchange->replied ? exchange->reply.status : CLIENT_LEFT,
        .nanoseconds = uv_hrtime() - exchange->started,
        .received = exchange->upload.received,
        .sent = td_stream_size(&exchange->reply.body),
    };
    td_metrics_observe(exchange->service->metrics, connection->loop->index, &seen);
    const bool is_named_in_query = exchange->name && exchange->head.query[TD_QUERY_NAME];
    if (exchange->service->config->access_log)
        td_log(TD_INFO, "%s %.16s %.1024s%s%s %u in=%zu out=%zu %.3f ms",
               td_address_format(&connection->peer, (char[TD_ADDRESS_TEXT_SIZE]){0}),
               exchange->method, exchange->path, is_named_in_query ? "?name=" : "",
               is_named_in_query ? exchange->name : "", seen.status, seen.received, seen.sent,
               (double)seen.nanoseconds / 1e6);
}

static void destroy(struct td_job *job) {
    struct td_exchange *exchange = TD_EXCHANGE_OF(job, job);
    td_stream_fini(&exchange->reply.body);
    td_listing_fini(&exchange->listing);
    td_results_fini(&exchange->results);
    td_request_fini(&exchange->request);
    XXH3_freeState(exchange->fingerprint);
    td_buffer_fini(&exchange->slow_piece);
    td_upload_fini(&exchange->upload);
    td_reservation_set(&exchange->reservation, 0);
    td_free(exchange);
}

// What was slow to build may be slow to free. A slow client alone does not make it so.
static bool is_slow_to_free(const struct td_exchange *exchange) {
    enum { SLOW_NANOSECONDS = 20000000, LARGE_BYTES = 4 << 20 };
    return uv_hrtime() - exchange->started > SLOW_NANOSECONDS &&
           (exchange->needed_worker ||
            exchange->upload.received + td_stream_size(&exchange->reply.body) > LARGE_BYTES);
}

void td_exchange_complete(void *unused, struct MHD_Connection *handle, void **own,
                          enum MHD_RequestTerminationCode code) {
    (void)unused;
    (void)handle;
    (void)code;
    struct td_exchange *exchange = *own;
    if (!exchange)
        return;
    struct td_connection *connection = exchange->connection;
    td_loop_catch_up(connection->loop);
    record(exchange);
    if (exchange->cut_short)
        td_connection_linger(connection);
    td_connection_allow(connection, 0);
    connection->exchange = NULL;
    connection->loop->exchanges--;

    td_receipts_close(td_store_receipts(exchange->service->store), &exchange->claim);
    exchange->job.run = destroy;
    if (is_slow_to_free(exchange))
        td_workers_submit(connection->loop->http->workers, &exchange->job);
    else
        destroy(&exchange->job);
    *own = NULL;
}
