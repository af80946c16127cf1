#include "server/http/exchange.h"

#include <sys/param.h>

#include "core/memory.h"
#include "server/log.h"

enum {
    // What a loop does itself, in bytes moved: about a millisecond's work.
    LOOP_BUDGET = 4 << 20,
    DROPPED_BYTES = 1 << 20,
    // What took this long to build may be slow to free as well, so a worker does it.
    SLOW_NANOSECONDS = 20000000,
};

static void suspend(struct td_exchange *exchange) {
    exchange->suspended = true;
    exchange->connection->deadline = 0;
    exchange->connection->loop->suspended++;
    MHD_suspend_connection(exchange->connection->handle);
}

static void resume(struct td_exchange *exchange) {
    exchange->suspended = false;
    td_connection_allow(exchange->connection, 0);
    exchange->connection->loop->suspended--;
    MHD_resume_connection(exchange->connection->handle);
}

static void after_work(uv_work_t *work, int status) {
    (void)status;
    struct td_exchange *exchange = work->data;
    exchange->on_worker = false;
    resume(exchange);
    td_loop_pump(exchange->connection->loop);
}

static enum MHD_Result hand_to_worker(struct td_exchange *exchange, uv_work_cb job) {
    suspend(exchange);
    exchange->on_worker = true;
    exchange->work.data = exchange;
    uv_queue_work(&exchange->connection->loop->uv, &exchange->work, job, after_work);
    return MHD_YES;
}

static void feed(struct td_exchange *exchange, const char *data, size_t length) {
    if (exchange->fingerprint)
        XXH3_128bits_update(exchange->fingerprint, data, length);
    exchange->status = td_upload_feed(&exchange->upload, data, length, &exchange->error);
    if (exchange->status != TD_OK)
        td_upload_fini(&exchange->upload);
}

static void feed_on_worker(uv_work_t *work) {
    struct td_exchange *exchange = work->data;
    feed(exchange, exchange->slow_piece.data, exchange->slow_piece.length);
    td_buffer_fini(&exchange->slow_piece);
}

// The rest of a refused body is dropped if it is short, which keeps the connection.
static bool has_much_to_come(const struct td_exchange *exchange) {
    const struct td_head *head = &exchange->head;
    return head->chunked || head->length - exchange->upload.received > DROPPED_BYTES;
}

static enum MHD_Result refuse_piece(struct td_exchange *exchange) {
    return has_much_to_come(exchange) ? td_exchange_interrupt(exchange) : MHD_YES;
}

static enum MHD_Result receive(struct td_exchange *exchange, const char *data, size_t length) {
    if (exchange->status != TD_OK)
        return refuse_piece(exchange);
    if (!(exchange->route->traits & TD_ROUTE_BODY))
        return MHD_YES;
    td_connection_extend(exchange->connection, length);
    if (td_upload_is_slow_to_feed(&exchange->upload, length)) {
        td_buffer_add(&exchange->slow_piece, data, length);
        exchange->status = td_buffer_check(&exchange->slow_piece, &exchange->error);
        if (exchange->status == TD_OK)
            return hand_to_worker(exchange, feed_on_worker);
    } else {
        feed(exchange, data, length);
    }
    return exchange->status == TD_OK ? MHD_YES : refuse_piece(exchange);
}

static td_status decode(struct td_exchange *exchange) {
    struct td_request *request = &exchange->request;
    request->if_match = exchange->head.headers[TD_HEADER_IF_MATCH];
    if (exchange->fingerprint)
        XXH128_canonicalFromHash((XXH128_canonical_t *)request->idempotency.fingerprint,
                                 XXH3_128bits_digest(exchange->fingerprint));
    TD_TRY(exchange->route->decode(exchange));
    exchange->stage = TD_DECODED;
    return TD_OK;
}

static td_status execute(struct td_exchange *exchange) {
    const bool as_text = exchange->head.accepts == TD_WIRE_JSON;
    const struct td_terms terms = {
        .budget = exchange->on_worker ? TD_UNLIMITED : (struct td_budget){LOOP_BUDGET},
        .max_result_bytes = exchange->service->config->max_result,
        .leaves_headroom = true,
        .set_aside = TD_STORAGE_BYTES,
        .as_text = as_text,
        .streams = !as_text,
    };
    td_results_fini(&exchange->results);
    return td_store_execute(exchange->service->store, &exchange->request, terms, &exchange->results,
                            &exchange->error);
}

static td_status serve(struct td_exchange *exchange) {
    const struct td_route *route = exchange->route;
    if (!exchange->on_worker &&
        (route->traits & TD_ROUTE_SLOW || td_upload_is_slow_to_decode(&exchange->upload)))
        return TD_WOULD_BLOCK;
    if (route->decode && exchange->stage < TD_DECODED)
        TD_TRY(decode(exchange));
    if (route->decode)
        TD_TRY(execute(exchange));
    return route->answer(exchange);
}

static bool try_to_serve(struct td_exchange *exchange) {
    const td_status status = serve(exchange);
    if (status == TD_WOULD_BLOCK)
        return false;
    exchange->status = status;
    exchange->stage = TD_SERVED;
    td_upload_fini(&exchange->upload);
    return true;
}

static void serve_on_worker(uv_work_t *work) {
    try_to_serve(work->data);
}

// Whether the reply can go: all that it shows is on disk, or never will be.
static bool is_settled(struct td_exchange *exchange) {
    const uint64_t position = MAX(exchange->results.position, exchange->listing.position);
    const td_status status =
        td_store_await(exchange->service->store, position, false, &exchange->error);
    if (td_status_is_failure(status) && exchange->status == TD_OK &&
        td_request_mutates(&exchange->request))
        td_error_prefix(&exchange->error, "this change may or may not have been saved, so send it "
                                          "again only under its idempotency key: ");
    if (td_status_is_failure(status))
        exchange->status = status;
    return status != TD_WOULD_BLOCK;
}

static enum MHD_Result settle(struct td_exchange *exchange) {
    struct td_loop *loop = exchange->connection->loop;
    if (is_settled(exchange))
        return td_exchange_reply(exchange);
    loop->awaits_disk = true;
    if (is_settled(exchange)) // the log got there before it could see the flag
        return td_exchange_reply(exchange);
    exchange->next = loop->waiting;
    loop->waiting = exchange;
    suspend(exchange);
    return MHD_YES;
}

void td_exchanges_resume_durable(struct td_loop *loop) {
    for (struct td_exchange **link = &loop->waiting, *exchange; (exchange = *link);) {
        if (is_settled(exchange)) {
            *link = exchange->next;
            resume(exchange);
        } else {
            link = &exchange->next;
        }
    }
    loop->awaits_disk = loop->waiting != NULL;
}

static enum MHD_Result begin(struct MHD_Connection *handle, const char *path, const char *method,
                             void **own) {
    struct td_connection *connection =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    struct td_exchange *exchange = *own = td_alloc(sizeof *exchange);
    if (!exchange)
        return td_reply_out_of_memory(handle);
    memset(exchange, 0, offsetof(struct td_exchange, error));
    exchange->service = connection->loop->http->service;
    exchange->connection = connection;
    exchange->started = uv_hrtime();
    exchange->method = method;
    exchange->path = path;
    connection->loop->exchanges++;
    td_connection_allow(connection, 0);

    exchange->status = td_exchange_admit(exchange);
    if (exchange->status != TD_OK)
        exchange->cut_short |=
            has_much_to_come(exchange) || exchange->head.headers[TD_HEADER_EXPECT];
    return exchange->cut_short ? td_exchange_reply(exchange) : MHD_YES;
}

// Called with the headers, then with each piece of the body, then with none until there is a reply.
enum MHD_Result td_exchange_handle(void *unused, struct MHD_Connection *handle, const char *path,
                                   const char *method, const char *version, const char *data,
                                   size_t *length, void **own) {
    (void)unused;
    (void)version;
    struct td_exchange *exchange = *own;
    if (!exchange)
        return begin(handle, path, method, own);
    if (exchange->suspended) // the daemon still offers chunks that it had read
        return MHD_YES;
    if (*length > 0) {
        const size_t taken = *length;
        *length = 0;
        return receive(exchange, data, taken);
    }
    if (exchange->status == TD_OK && exchange->stage < TD_SERVED && !try_to_serve(exchange))
        return hand_to_worker(exchange, serve_on_worker);
    return settle(exchange);
}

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
    if (exchange->service->config->access_log)
        td_log(TD_INFO, "%s %.16s %.1024s %u in=%zu out=%zu %.3f ms",
               td_address_format(&connection->peer, (char[TD_ADDRESS_TEXT_SIZE]){0}),
               exchange->method, exchange->path, seen.status, seen.received, seen.sent,
               (double)seen.nanoseconds / 1e6);
}

static void empty_out(uv_work_t *work) {
    struct td_exchange *exchange = work->data;
    td_stream_fini(&exchange->reply.body);
    td_listing_fini(&exchange->listing);
    td_results_fini(&exchange->results);
    td_request_fini(&exchange->request);
    XXH3_freeState(exchange->fingerprint);
    td_buffer_fini(&exchange->slow_piece);
    td_upload_fini(&exchange->upload);
}

static void discard(uv_work_t *work, int status) {
    (void)status;
    td_free(work->data);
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
    record(exchange);
    if (exchange->cut_short)
        td_connection_linger(connection);
    td_connection_allow(connection, 0);
    connection->loop->exchanges--;

    exchange->work.data = exchange;
    if (uv_hrtime() - exchange->started > SLOW_NANOSECONDS) {
        uv_queue_work(&connection->loop->uv, &exchange->work, empty_out, discard);
    } else {
        empty_out(&exchange->work);
        discard(&exchange->work, 0);
    }
    *own = NULL;
}
