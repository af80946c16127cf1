// A refusal tells the client that nothing has changed. Under an idempotency key that has to be true
// of the request's earlier tries too, so the key is looked up before any refusal leaves.
#include "server/http/handlers.h"

static bool has_whole_body(const struct td_exchange *exchange) {
    return exchange->stage >= TD_RECEIVED;
}

static enum td_key_use look_up(const struct td_exchange *exchange) {
    return td_receipts_look_up(td_store_receipts(exchange->service->store), &exchange->claim,
                               &exchange->request.idempotency, has_whole_body(exchange));
}

bool td_exchange_may_be_repeat(const struct td_exchange *exchange) {
    return exchange->claim.slot && look_up(exchange) == TD_KEY_APPLIED;
}

static void restate(struct td_exchange *exchange, td_status status, const char *prefix) {
    exchange->status = exchange->error.status = status;
    td_error_prefix(&exchange->error, "%s", prefix);
}

// A batch cannot be answered this way, since only its body says what its ops are.
static td_status answer_from_receipt(struct td_exchange *exchange) {
    const struct td_route *route = exchange->route;
    const struct td_op *op = route->traits & TD_ROUTE_BULK   ? &td_op_put
                             : route->traits & TD_ROUTE_BODY ? exchange->op
                                                             : &td_op_delete;
    td_results_fini(&exchange->results);
    TD_TRY(td_receipts_recall_as(td_store_receipts(exchange->service->store), &exchange->claim,
                                 &exchange->request.idempotency, op, &exchange->results,
                                 &exchange->error));
    td_exchange_decline_npy(exchange);
    return route->answer(exchange);
}

void td_exchange_review_refusal(struct td_exchange *exchange) {
    static const char undecided[] = "an earlier try under this idempotency key may yet succeed, or "
                                    "have succeeded, so send it again: ";
    if (exchange->status == TD_OK || exchange->status == TD_UNAVAILABLE || exchange->hangs_up)
        return;
    if (!exchange->claim.slot) {
        if (exchange->status == TD_RESOURCE_EXHAUSTED && td_exchange_has_key(exchange))
            restate(exchange, TD_UNAVAILABLE, undecided);
        return;
    }
    if (!exchange->results.replayed) {
        const enum td_key_use use = look_up(exchange);
        if (use == TD_KEY_UNUSED || exchange->status == TD_CONFLICT)
            return;
        if (use == TD_KEY_IN_FLIGHT || !has_whole_body(exchange)) {
            restate(exchange, TD_UNAVAILABLE, undecided);
            return;
        }
        exchange->status = answer_from_receipt(exchange);
    }
    if (exchange->status != TD_OK)
        restate(exchange, TD_RESULTS_LOST,
                "the change was made by an earlier try, but its results cannot be given again: ");
}
