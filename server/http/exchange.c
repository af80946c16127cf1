// Takes an exchange through its stages, on its loop.
#include "server/http/exchange.h"

#include <sys/param.h>
#include <utlist.h>

#include "core/memory.h"

enum { DROPPED_BYTES = 1 << 20 };

static enum MHD_Result suspend(struct td_exchange *exchange) {
    exchange->suspended = true;
    exchange->connection->deadline = 0;
    exchange->connection->loop->suspended++;
    MHD_suspend_connection(exchange->connection->handle);
    return MHD_YES;
}

static void resume(struct td_exchange *exchange) {
    exchange->suspended = false;
    td_connection_allow(exchange->connection, 0);
    exchange->connection->loop->suspended--;
    MHD_resume_connection(exchange->connection->handle);
}

// The loop is woken under the mutex, since it may end as soon as it has taken the exchange.
void td_exchange_return_to_loop(struct td_exchange *exchange) {
    struct td_loop *loop = exchange->connection->loop;
    pthread_mutex_lock(&loop->mutex);
    DL_APPEND(loop->returned, exchange);
    uv_async_send(&loop->wake);
    pthread_mutex_unlock(&loop->mutex);
}

static void feed(struct td_exchange *exchange, const char *data, size_t length) {
    exchange->status = td_upload_feed(&exchange->upload, data, length, &exchange->error);
    if (exchange->status == TD_OK)
        return;
    td_exchange_note_shortage(exchange);
    td_upload_fini(&exchange->upload);
    td_reservation_set(&exchange->reservation, 0);
}

static void feed_on_worker(struct td_job *job) {
    struct td_exchange *exchange = TD_EXCHANGE_OF(job, job);
    feed(exchange, exchange->slow_piece.data, exchange->slow_piece.length);
    td_buffer_fini(&exchange->slow_piece);
    td_exchange_return_to_loop(exchange);
}

// The rest of a refused body is dropped if it is short, which keeps the connection.
static bool has_much_to_come(const struct td_exchange *exchange) {
    const struct td_head *head = &exchange->head;
    return head->chunked || head->length - exchange->upload.received > DROPPED_BYTES;
}

static enum MHD_Result refuse_piece(struct td_exchange *exchange) {
    if (!has_much_to_come(exchange) || td_exchange_may_be_repeat(exchange))
        return MHD_YES;
    td_exchange_review_refusal(exchange);
    return td_exchange_interrupt(exchange);
}

static enum MHD_Result receive(struct td_exchange *exchange, const char *data, size_t length) {
    const bool takes_body = exchange->route && exchange->route->traits & TD_ROUTE_BODY;
    td_connection_note_upload(exchange->connection, takes_body ? length : 0);
    if (takes_body && exchange->fingerprint)
        XXH3_128bits_update(exchange->fingerprint, data, length);
    if (exchange->status != TD_OK)
        return refuse_piece(exchange);
    if (!takes_body || length == 0)
        return MHD_YES;
    if (td_upload_is_slow_to_feed(&exchange->upload, length)) {
        td_buffer_add(&exchange->slow_piece, data, length);
        exchange->status = td_buffer_check(&exchange->slow_piece, &exchange->error);
        if (exchange->status == TD_OK) {
            td_exchange_submit(exchange, feed_on_worker);
            return suspend(exchange);
        }
    } else {
        feed(exchange, data, length);
    }
    return exchange->status == TD_OK ? MHD_YES : refuse_piece(exchange);
}

// A piece that goes to a worker is left with the daemon, which then offers it again. Otherwise a
// refusal would have to wait for the next piece, which may never come.
static enum MHD_Result take_piece(struct td_exchange *exchange, const char *data, size_t *length) {
    const size_t seen = exchange->seen_bytes;
    const enum MHD_Result result = receive(exchange, data + seen, *length - seen);
    exchange->seen_bytes = exchange->suspended ? *length : 0;
    *length = exchange->seen_bytes;
    return result;
}

static void end_body(struct td_exchange *exchange) {
    exchange->stage = TD_RECEIVED;
    if (exchange->fingerprint)
        XXH128_canonicalFromHash((XXH128_canonical_t *)exchange->request.idempotency.fingerprint,
                                 XXH3_128bits_digest(exchange->fingerprint));
}

// Whether the reply can go: all that it shows is on disk, or never will be.
static bool is_durable(struct td_exchange *exchange) {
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

static enum MHD_Result reply_when_durable(struct td_exchange *exchange) {
    struct td_loop *loop = exchange->connection->loop;
    if (is_durable(exchange))
        return td_exchange_reply(exchange);
    loop->awaits_disk = true;
    if (is_durable(exchange)) { // the log got there before it could see the flag
        loop->awaits_disk = loop->waiting != NULL;
        return td_exchange_reply(exchange);
    }
    DL_APPEND(loop->waiting, exchange);
    td_loop_catch_up(loop);
    return suspend(exchange);
}

void td_exchanges_resume(struct td_loop *loop) {
    pthread_mutex_lock(&loop->mutex);
    struct td_exchange *returned = loop->returned;
    loop->returned = NULL;
    pthread_mutex_unlock(&loop->mutex);
    for (struct td_exchange *exchange = returned; exchange; exchange = exchange->next) {
        resume(exchange);
        loop->returns++;
    }
    struct td_exchange *waiting = loop->waiting;
    loop->waiting = NULL;
    for (struct td_exchange *exchange = waiting, *next; exchange; exchange = next) {
        next = exchange->next;
        if (is_durable(exchange))
            resume(exchange);
        else
            DL_APPEND(loop->waiting, exchange);
    }
    loop->awaits_disk = loop->waiting != NULL;
}

// `status` is that of the admission so far.
static enum MHD_Result begin_body(struct td_exchange *exchange, td_status status) {
    if (status == TD_OK)
        status = td_exchange_begin_upload(exchange);
    if (status == TD_QUEUED)
        return suspend(exchange);
    exchange->status = status;
    exchange->stage = TD_RECEIVING;
    td_connection_note_upload(exchange->connection, 0);
    if (status == TD_OK || td_exchange_may_be_repeat(exchange))
        return MHD_YES;
    td_reservation_set(&exchange->reservation, 0);
    exchange->cut_short |= has_much_to_come(exchange) || exchange->head.headers[TD_HEADER_EXPECT];
    if (!exchange->cut_short)
        return MHD_YES;
    td_exchange_review_refusal(exchange);
    return td_exchange_reply(exchange);
}

static enum MHD_Result begin(struct MHD_Connection *handle, const char *path, const char *method,
                             void **own) {
    struct td_connection *connection =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    td_loop_catch_up(connection->loop);
    struct td_exchange *exchange = *own = td_alloc(sizeof *exchange);
    if (!exchange)
        return td_reply_out_of_memory(handle);
    memset(exchange, 0, offsetof(struct td_exchange, error));
    exchange->service = connection->loop->http->service;
    exchange->connection = connection;
    connection->exchange = exchange;
    exchange->started = uv_hrtime();
    exchange->method = method;
    exchange->path = path;
    connection->loop->exchanges++;
    td_connection_allow(connection, 0);
    return begin_body(exchange, td_exchange_admit(exchange));
}

// Called with the headers, then with each piece of the body, then with none until there is a reply.
// A call in which the connection was suspended is made again when it is resumed.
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
    td_loop_catch_up(exchange->connection->loop);
    if (exchange->stage == TD_ADMITTING)
        return begin_body(exchange, TD_OK);
    if (*length > 0)
        return take_piece(exchange, data, length);
    if (exchange->stage == TD_RECEIVING) {
        end_body(exchange);
        if (!td_exchange_serve(exchange))
            return suspend(exchange);
    }
    return reply_when_durable(exchange);
}
