// What the routes do.
#pragma once

#include "server/http/exchange.h"

typedef td_status td_handler(struct td_exchange *exchange);

// data_routes.c: variables and ops.
td_handler td_route_decode_op, td_route_decode_batch, td_route_answer_results;
td_handler td_route_decode_get, td_route_decode_put, td_route_answer_variable;
td_handler td_route_decode_delete, td_route_answer_nothing;
td_handler td_route_decode_import, td_route_answer_import;
td_handler td_route_list, td_route_digest, td_route_export;

// service_routes.c: the server itself.
td_handler td_route_welcome, td_route_describe, td_route_openapi;
td_handler td_route_health, td_route_readiness, td_route_metrics, td_route_snapshot;

// Makes the reply a 200 of that type, and gives its body to fill.
static inline struct td_stream *td_exchange_answer(struct td_exchange *exchange,
                                                   const char *media_type) {
    exchange->reply.status = MHD_HTTP_OK;
    exchange->reply.media_type = media_type;
    return &exchange->reply.body;
}

// Only a variable's data can be .npy. Any other reply is then JSON.
static inline void td_exchange_decline_npy(struct td_exchange *exchange) {
    if (exchange->head.accepts == TD_WIRE_NPY)
        exchange->head.accepts = TD_WIRE_JSON;
}
