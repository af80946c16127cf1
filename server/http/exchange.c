#include "server/http/exchange.h"

#include <sys/param.h>

#include "core/memory.h"

enum {
    // What a loop does itself, in bytes moved: about a millisecond's work.
    LOOP_BUDGET = 4 << 20,
    // For its only connection it may do more, since waking a worker costs time.
    LONE_BUDGET = 64 << 20,
    DROPPED_BYTES = 1 << 20,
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
    exchange->on_worker = exchange->needed_worker = true;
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
    if (strcmp(exchange->route->method, "GET") != 0)
        request->if_none_match = exchange->head.headers[TD_HEADER_IF_NONE_MATCH];
    if (exchange->fingerprint)
        XXH128_canonicalFromHash((XXH128_canonical_t *)request->idempotency.fingerprint,
                                 XXH3_128bits_digest(exchange->fingerprint));
    TD_TRY(exchange->route->decode(exchange));
    exchange->stage = TD_DECODED;
    return TD_OK;
}

static td_status execute(struct td_exchange *exchange) {
    struct td_loop *loop = exchange->connection->loop;
    struct td_store *store = exchange->service->store;
    const bool as_text = exchange->head.accepts == TD_WIRE_JSON;
    struct td_terms terms = {
        .budget = TD_UNLIMITED,
        .max_result_bytes = exchange->service->config->max_result,
        .leaves_headroom = true,
        .set_aside = TD_STORAGE_BYTES,
        .as_text = as_text,
        .streams = !as_text,
    };
    td_results_fini(&exchange->results);
    if (exchange->on_worker)
        return td_store_execute(store, &exchange->request, terms, &exchange->results,
                                &exchange->error);
    terms.budget.limit = !as_text && td_loop_withdraw(loop) ? LONE_BUDGET : LOOP_BUDGET;
    return td_store_begin(store, &exchange->request, terms, &exchange->results, &loop->arithmetic,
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
    td_loop_catch_up(exchange->connection->loop);
    if (exchange->status == TD_OK && exchange->stage < TD_SERVED && !try_to_serve(exchange))
        return hand_to_worker(exchange, serve_on_worker);
    return settle(exchange);
}
