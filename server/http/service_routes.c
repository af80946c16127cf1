#include "proto/describe.h"
#include "server/http/handlers.h"

static struct td_buffer *json_body(struct td_exchange *exchange) {
    return &td_exchange_answer(exchange, td_media_types[TD_WIRE_JSON])->head;
}

static td_status answer_with(struct td_exchange *exchange, const char *json) {
    struct td_buffer *body = json_body(exchange);
    td_buffer_add_text(body, json);
    return td_buffer_check(body, &exchange->error);
}

td_status td_route_welcome(struct td_exchange *exchange) {
    return answer_with(
        exchange,
        "{\n"
        "  \"name\": \"tensord\",\n"
        "  \"version\": \"" TD_VERSION "\",\n"
        "  \"about\": \"A parameter server: it holds named tensors and runs TensorFlow's ops.\",\n"
        "  \"try\": \"PUT /v1/variables/w with {\\\"dtype\\\": \\\"float32\\\", \\\"data\\\": [1, "
        "2]}\",\n"
        "  \"variables\": \"/v1/variables\",\n"
        "  \"ops\": \"/v1/ops\",\n"
        "  \"openapi\": \"/openapi.json\",\n"
        "  \"metrics\": \"/metrics\"\n"
        "}\n");
}

td_status td_route_describe(struct td_exchange *exchange) {
    if (exchange->op)
        return td_describe_op(exchange->op, json_body(exchange), &exchange->error);
    return td_describe_ops(json_body(exchange), &exchange->error);
}

td_status td_route_openapi(struct td_exchange *exchange) {
    return td_describe_openapi(json_body(exchange), &exchange->error);
}

// After a failed write or a stall a restart helps, which is what a failed liveness probe brings.
td_status td_route_health(struct td_exchange *exchange) {
    const struct td_service *service = exchange->service;
    if (service->phase != TD_RECOVERING && service->storage &&
        td_storage_stats(service->storage).failed)
        return td_fail(&exchange->error, TD_UNAVAILABLE,
                       "a write to the data directory failed; restart the server");
    const char *stall = service->stall;
    if (stall)
        return td_fail(&exchange->error, TD_UNAVAILABLE, "the server has stalled: %s", stall);
    return answer_with(exchange, "{\"status\":\"ok\"}\n");
}

td_status td_route_readiness(struct td_exchange *exchange) {
    const enum td_phase phase = exchange->service->phase;
    if (phase != TD_SERVING)
        return td_fail(&exchange->error, TD_UNAVAILABLE, "the server is %s",
                       phase == TD_RECOVERING ? "recovering its data" : "stopping");
    return td_route_health(exchange);
}

td_status td_route_metrics(struct td_exchange *exchange) {
    struct td_buffer *body =
        &td_exchange_answer(exchange, "text/plain; version=0.0.4; charset=utf-8")->head;
    td_metrics_write(exchange->service, body);
    return td_buffer_check(body, &exchange->error);
}

td_status td_route_snapshot(struct td_exchange *exchange) {
    if (!exchange->service->storage)
        return td_fail(&exchange->error, TD_CONFLICT,
                       "the server runs with --durability none, so it takes no snapshots");
    TD_TRY(td_storage_snapshot(exchange->service->storage, &exchange->error));
    return answer_with(exchange, "{}\n");
}
