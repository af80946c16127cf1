// All that can be refused before the body is read.
#include <strings.h>

#include "proto/checkpoint.h"
#include "server/http/exchange.h"

static void add_to_fingerprint(struct td_exchange *exchange, const char *text) {
    XXH3_128bits_update(exchange->fingerprint, text ? text : "\xFF", text ? strlen(text) + 1 : 1);
}

// A repeat must ask for the same change, though it may ask for the reply in another form.
static td_status begin_fingerprint(struct td_exchange *exchange) {
    TD_TRY(td_head_idempotency(&exchange->head, &exchange->request.idempotency, &exchange->error));
    if (!td_exchange_has_key(exchange))
        return TD_OK;
    exchange->fingerprint = XXH3_createState();
    if (!exchange->fingerprint)
        return td_out_of_memory(&exchange->error, sizeof *exchange);
    XXH3_128bits_reset(exchange->fingerprint);
    add_to_fingerprint(exchange, exchange->route->label);
    add_to_fingerprint(exchange, exchange->name);
    add_to_fingerprint(exchange, exchange->head.query[TD_QUERY_IF_EXISTS]);
    add_to_fingerprint(exchange, exchange->head.headers[TD_HEADER_IF_MATCH]);
    // Stored fingerprints have no mark for the absence of this header.
    if (exchange->head.headers[TD_HEADER_IF_NONE_MATCH])
        add_to_fingerprint(exchange, exchange->head.headers[TD_HEADER_IF_NONE_MATCH]);
    return td_receipts_open(td_store_receipts(exchange->service->store),
                            exchange->request.idempotency.key, &exchange->claim, &exchange->error);
}

td_status td_exchange_check_wait(struct td_exchange *exchange) {
    if (!exchange->reservation.must_give_up)
        return TD_OK;
    return td_fail(&exchange->error, TD_UNAVAILABLE,
                   "other requests are using the part of --max-memory that this one needs");
}

// A file of variables may take far more memory than its length, so its upload is left as a 507.
void td_exchange_note_shortage(struct td_exchange *exchange) {
    const bool is_bulk = exchange->route && exchange->route->traits & TD_ROUTE_BULK;
    if (exchange->status != TD_RESOURCE_EXHAUSTED || (is_bulk && exchange->stage < TD_DECODED))
        return;
    if (td_reservation_may_fit_later(&exchange->reservation, exchange->error.missing_bytes))
        exchange->status = exchange->error.status = TD_UNAVAILABLE;
}

static void wake_on_loop(struct td_waiter *waiter) {
    td_exchange_return_to_loop(TD_EXCHANGE_OF(waiter, waiter));
}

static td_status reserve_body(struct td_exchange *exchange) {
    struct td_reservation *reservation = &exchange->reservation;
    const size_t length = exchange->head.length;
    if (reservation->has_waited)
        return td_exchange_check_wait(exchange);
    if (td_reservation_add(reservation, length))
        return TD_OK;
    exchange->waiter.wake = wake_on_loop;
    return td_reservation_wait(reservation, length, &exchange->waiter) ? TD_QUEUED : TD_OK;
}

td_status td_exchange_begin_upload(struct td_exchange *exchange) {
    const struct td_head *head = &exchange->head;
    const unsigned traits = exchange->route->traits;
    const char *coding = head->headers[TD_HEADER_CONTENT_ENCODING];
    if (!(traits & TD_ROUTE_BODY))
        return TD_OK;
    if (coding && strcasecmp(coding, "identity") != 0)
        return td_invalid(&exchange->error,
                          "Content-Encoding is \"%.64s\"; send the body uncompressed", coding);
    const enum td_wire wire = traits & TD_ROUTE_FILE ? TD_WIRE_SAFETENSORS : head->sends;
    if (traits & TD_ROUTE_FILE)
        td_checkpoint_begin(&exchange->upload.file);
    const bool bulk = traits & TD_ROUTE_BULK && wire != TD_WIRE_JSON;
    const size_t limit = bulk ? SIZE_MAX : exchange->service->config->max_body;
    if (head->length <= limit)
        TD_TRY(reserve_body(exchange));
    return td_upload_begin(&exchange->upload, wire, head->length, limit, &exchange->error);
}

static td_status check_ready(struct td_exchange *exchange) {
    if (exchange->connection->welcome == TD_TOO_MANY)
        return td_fail(&exchange->error, TD_UNAVAILABLE,
                       "the server has all the %zu connections of --max-connections",
                       exchange->connection->loop->http->max_connections);
    if (exchange->service->phase == TD_RECOVERING)
        return td_fail(&exchange->error, TD_UNAVAILABLE, "the server is recovering its data");
    return TD_OK;
}

td_status td_exchange_admit(struct td_exchange *exchange) {
    struct td_head *head = &exchange->head;
    struct MHD_Connection *handle = exchange->connection->handle;
    const struct td_access *access = &exchange->connection->loop->http->access;
    td_error *error = &exchange->error;
    exchange->cut_short = true;
    TD_TRY(td_head_read(head, handle, &exchange->request.arena, error));
    exchange->cut_short = false;
    TD_TRY(td_head_read_target(head, &exchange->path, &exchange->request.arena, error));
    TD_TRY(td_access_check_origin(access, head->headers[TD_HEADER_HOST],
                                  head->headers[TD_HEADER_ORIGIN], error));

    // A stranger is not told which routes there are.
    const td_status found = td_route_find(exchange);
    if (found == TD_OK && exchange->route->traits & TD_ROUTE_PROBE)
        return TD_OK;
    TD_TRY(td_access_check_token(access, head->headers[TD_HEADER_AUTHORIZATION], error));
    TD_TRY(found);
    TD_TRY(check_ready(exchange));
    TD_TRY(td_route_read_query(exchange, handle));
    return begin_fingerprint(exchange);
}
