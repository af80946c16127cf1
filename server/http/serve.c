// From a whole request to its reply's body. This starts on the loop. If the request turns out to be
// slow, or has to wait for locks or memory, it goes on on a worker.
#include <sys/param.h>

#include "server/http/exchange.h"

enum {
    // What a loop does itself, in bytes moved: about a millisecond's work.
    LOOP_BUDGET = 4 << 20,
    // For its only connection it may do more, since waking a worker costs time.
    LONE_BUDGET = 64 << 20,
};

static void serve_on_worker(struct td_job *job);

void td_exchange_submit(struct td_exchange *exchange, void (*run)(struct td_job *job)) {
    const struct td_http *http = exchange->connection->loop->http;
    const bool is_slow = exchange->route->traits & TD_ROUTE_SLOW && !exchange->transaction;
    exchange->job.run = run;
    exchange->needed_worker = true;
    td_workers_submit(is_slow ? http->slow_workers : http->workers, &exchange->job);
}

static void wake_on_worker(struct td_waiter *waiter) {
    td_exchange_submit(TD_EXCHANGE_OF(waiter, waiter), serve_on_worker);
}

static td_status decode(struct td_exchange *exchange) {
    struct td_request *request = &exchange->request;
    request->if_match = exchange->head.headers[TD_HEADER_IF_MATCH];
    if (strcmp(exchange->route->method, "GET") != 0)
        request->if_none_match = exchange->head.headers[TD_HEADER_IF_NONE_MATCH];
    TD_TRY(exchange->route->decode(exchange));
    exchange->stage = TD_DECODED;
    return TD_OK;
}

static td_status plan(struct td_exchange *exchange) {
    const bool as_text = exchange->head.accepts == TD_WIRE_JSON;
    struct td_terms terms = {
        .budget = TD_UNLIMITED,
        .max_result_bytes = exchange->service->config->max_result,
        .reservation = &exchange->reservation,
        .as_text = as_text,
        .streams = !as_text,
    };
    if (!exchange->on_worker)
        terms.budget.limit =
            !as_text && td_loop_withdraw(exchange->connection->loop) ? LONE_BUDGET : LOOP_BUDGET;
    td_results_fini(&exchange->results);
    exchange->reservation.needed = MIN(exchange->upload.received, exchange->reservation.held);
    return td_store_plan(exchange->service->store, &exchange->request, terms, &exchange->results,
                         &exchange->transaction, &exchange->error);
}

static td_status transact(struct td_exchange *exchange) {
    if (!exchange->transaction) {
        TD_TRY(plan(exchange));
        if (!td_transaction_lock(exchange->transaction, &exchange->waiter))
            return TD_QUEUED;
    }
    struct td_transaction *transaction = exchange->transaction;
    exchange->transaction = NULL;
    const td_status status = td_transaction_commit(transaction, exchange->on_worker);
    if (!exchange->on_worker && td_transaction_can_reply_early(transaction))
        exchange->connection->loop->arithmetic = transaction;
    else
        td_transaction_finish(transaction);
    return status;
}

// A request that waits for memory holds no lock, and keeps none of its outputs.
static td_status execute(struct td_exchange *exchange) {
    TD_TRY(td_exchange_check_wait(exchange));
    exchange->waiter.wake = wake_on_worker;
    const td_status status = transact(exchange);
    if (status != TD_RESOURCE_EXHAUSTED || exchange->error.missing_bytes == 0)
        return status;
    const struct td_results outcome = {.replayed = exchange->results.replayed,
                                       .position = exchange->results.position};
    td_results_fini(&exchange->results);
    exchange->results = outcome;
    const bool waits = td_reservation_wait(&exchange->reservation, exchange->error.missing_bytes,
                                           &exchange->waiter);
    return waits ? TD_QUEUED : status;
}

static td_status answer(struct td_exchange *exchange) {
    const struct td_route *route = exchange->route;
    TD_TRY(exchange->status);
    if (!exchange->on_worker &&
        (route->traits & TD_ROUTE_SLOW || td_upload_is_slow_to_decode(&exchange->upload)))
        return TD_WOULD_BLOCK;
    if (route->decode && exchange->stage < TD_DECODED)
        TD_TRY(decode(exchange));
    if (route->decode)
        TD_TRY(execute(exchange));
    return route->answer(exchange);
}

// A variable's body has become data by now, and counts as that.
static void shrink_reservation(struct td_exchange *exchange) {
    const bool has_stored = exchange->route && exchange->route->traits & TD_ROUTE_BULK;
    const size_t body = has_stored ? 0 : exchange->upload.received;
    td_reservation_set(&exchange->reservation, MIN(body + td_stream_size(&exchange->reply.body),
                                                   exchange->reservation.held));
}

// After TD_QUEUED the exchange belongs to whoever wakes it, and must not be touched here.
bool td_exchange_serve(struct td_exchange *exchange) {
    const td_status status = answer(exchange);
    if (status == TD_WOULD_BLOCK)
        td_exchange_submit(exchange, serve_on_worker);
    if (status == TD_WOULD_BLOCK || status == TD_QUEUED)
        return false;
    exchange->status = status;
    td_upload_fini(&exchange->upload);
    td_exchange_note_shortage(exchange);
    td_exchange_review_refusal(exchange);
    td_receipts_close(td_store_receipts(exchange->service->store), &exchange->claim);
    shrink_reservation(exchange);
    return true;
}

static void serve_on_worker(struct td_job *job) {
    struct td_exchange *exchange = TD_EXCHANGE_OF(job, job);
    exchange->on_worker = true;
    if (td_exchange_serve(exchange))
        td_exchange_return_to_loop(exchange);
}
