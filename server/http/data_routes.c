#include <inttypes.h>

#include "core/text.h"
#include "proto/checkpoint.h"
#include "proto/slice.h"
#include "server/http/handlers.h"
#include "server/store/digest.h"

// Leaves `choice` as it is if the query has no such key.
static td_status read_choice(struct td_exchange *exchange, enum td_query_key key,
                             const char *const *words, int *choice) {
    const char *word = exchange->head.query[key];
    if (word && (*choice = td_word_find(words, word)) < 0)
        return td_word_refuse(
            words, word, key == TD_QUERY_RETURN ? "?return=" : "?if_exists=", &exchange->error);
    return TD_OK;
}

static td_status read_return(struct td_exchange *exchange, enum td_return fallback) {
    static const char *const words[] = {"full", "none", NULL};
    int choice = -1;
    TD_TRY(read_choice(exchange, TD_QUERY_RETURN, words, &choice));
    exchange->request.returns = choice < 0 ? fallback : choice ? TD_RETURN_NONE : TD_RETURN_FULL;
    return TD_OK;
}

// Whoever sends If-Match means to replace what matches.
static td_status read_if_exists(struct td_exchange *exchange, enum td_if_exists *if_exists) {
    int choice = exchange->request.if_match ? TD_IF_EXISTS_REPLACE : TD_IF_EXISTS_FAIL;
    TD_TRY(read_choice(exchange, TD_QUERY_IF_EXISTS, td_if_exists_words, &choice));
    *if_exists = (enum td_if_exists)choice;
    return TD_OK;
}

static td_status finish_call_body(struct td_exchange *exchange, struct td_body *body) {
    td_exchange_decline_npy(exchange);
    TD_TRY(read_return(exchange, TD_RETURN_SMALL));
    TD_TRY(td_upload_finish(&exchange->upload, body, &exchange->error));
    body->must_be_quick = !exchange->on_worker;
    return TD_OK;
}

td_status td_route_decode_op(struct td_exchange *exchange) {
    struct td_body body;
    TD_TRY(finish_call_body(exchange, &body));
    return td_decode_op(&body, exchange->op, &exchange->request, &exchange->error);
}

td_status td_route_decode_batch(struct td_exchange *exchange) {
    struct td_body body;
    TD_TRY(finish_call_body(exchange, &body));
    return td_decode_batch(&body, &exchange->request, &exchange->error);
}

// A change stands even if its reply cannot be made, and a refusal would say that it does not. So
// the connection is dropped instead, which a client takes for what it is: an unknown outcome.
static td_status check_encoded(struct td_exchange *exchange, td_status status) {
    exchange->hangs_up = status != TD_OK && td_request_mutates(&exchange->request);
    return status;
}

td_status td_route_answer_results(struct td_exchange *exchange) {
    const enum td_wire wire = exchange->head.accepts;
    struct td_stream *body = td_exchange_answer(exchange, td_media_types[wire]);
    return check_encoded(exchange, td_encode_results(&exchange->results, exchange->request.is_batch,
                                                     wire, body, &exchange->error));
}

// Makes the first of `count` calls one of `op` on the route's variable.
static td_status call_on_variable(struct td_exchange *exchange, const struct td_op *op,
                                  size_t count) {
    struct td_request *request = &exchange->request;
    TD_TRY(td_request_add_calls(request, count, &exchange->error));
    TD_TRY(td_call_init(request->calls, op, &request->arena, &exchange->error));
    request->calls->operands[0].name = exchange->name;
    return TD_OK;
}

// All of a shard may be read without saying which it is, since the reply says so. A slice may not.
static td_status read_layout(struct td_exchange *exchange, struct td_operand *operand) {
    if (!exchange->head.query[TD_QUERY_SHARD]) {
        operand->layout = exchange->head.query[TD_QUERY_SLICE] ? &td_layout_whole : NULL;
        return TD_OK;
    }
    struct td_layout *layout = td_arena_alloc(&exchange->request.arena, 1, sizeof *layout);
    if (!layout)
        return td_out_of_memory(&exchange->error, sizeof *layout);
    operand->layout = layout;
    return td_head_shard(&exchange->head, layout, &exchange->error);
}

// A slice is two calls: one for the variable's version, and one for the data.
td_status td_route_decode_get(struct td_exchange *exchange) {
    struct td_request *request = &exchange->request;
    const char *slice = exchange->head.query[TD_QUERY_SLICE];
    TD_TRY(read_return(exchange, TD_RETURN_FULL));
    exchange->omits_data = request->returns == TD_RETURN_NONE;
    if (exchange->omits_data)
        td_exchange_decline_npy(exchange);
    TD_TRY(call_on_variable(exchange, &td_op_get, slice ? 2 : 1));
    TD_TRY(read_layout(exchange, request->calls->operands));
    if (!slice)
        return TD_OK;
    request->returns = TD_RETURN_NONE;
    return td_slice_call(slice, exchange->name, &request->calls[1], &request->arena,
                         &exchange->error);
}

static td_status decode_npy(struct td_exchange *exchange) {
    struct td_request *request = &exchange->request;
    TD_TRY(td_request_add_calls(request, 1, &exchange->error));
    TD_TRY(td_call_init(request->calls, &td_op_put, &request->arena, &exchange->error));
    return td_npy_reader_finish(exchange->upload.npy, &request->calls->operands[0].value.tensor,
                                &exchange->error);
}

td_status td_route_decode_put(struct td_exchange *exchange) {
    struct td_body body;
    if (exchange->upload.npy) {
        td_exchange_decline_npy(exchange);
        TD_TRY(read_return(exchange, TD_RETURN_SMALL));
        TD_TRY(decode_npy(exchange));
    } else {
        TD_TRY(finish_call_body(exchange, &body));
        TD_TRY(td_decode_variable(&body, &exchange->request, &exchange->error));
    }
    exchange->request.calls->store_as = exchange->name;
    return read_if_exists(exchange, &exchange->request.calls->if_exists);
}

td_status td_route_answer_variable(struct td_exchange *exchange) {
    const struct td_results *results = &exchange->results;
    const enum td_wire wire = exchange->head.accepts;
    struct td_output *variable = results->calls[results->count - 1].outputs;
    variable->name = exchange->name;
    variable->version = results->calls[0].outputs[0].version;
    if (exchange->omits_data)
        td_output_fini(variable);
    struct td_stream *body = td_exchange_answer(exchange, td_media_types[wire]);
    if (results->created)
        exchange->reply.status = MHD_HTTP_CREATED;
    return check_encoded(exchange, td_encode_variable(variable, wire, body, &exchange->error));
}

td_status td_route_decode_delete(struct td_exchange *exchange) {
    return call_on_variable(exchange, &td_op_delete, 1);
}

td_status td_route_answer_nothing(struct td_exchange *exchange) {
    exchange->reply.status = MHD_HTTP_NO_CONTENT;
    return TD_OK;
}

td_status td_route_decode_import(struct td_exchange *exchange) {
    struct td_body body;
    enum td_if_exists if_exists;
    if (exchange->request.if_match || exchange->request.if_none_match)
        return td_invalid(&exchange->error,
                          "If-Match and If-None-Match speak of one variable, not of an import");
    exchange->request.returns = TD_RETURN_NONE;
    TD_TRY(read_if_exists(exchange, &if_exists));
    TD_TRY(td_upload_finish(&exchange->upload, &body, &exchange->error));
    return td_checkpoint_read(body.file, if_exists, &exchange->request, &exchange->error);
}

td_status td_route_answer_import(struct td_exchange *exchange) {
    struct td_results *results = &exchange->results;
    struct td_stream *body = td_exchange_answer(exchange, td_media_types[TD_WIRE_JSON]);
    results->etag[0] = '\0';
    return check_encoded(exchange,
                         td_encode_listing(results->calls->outputs, results->count,
                                           sizeof *results->calls, body, &exchange->error));
}

static const char *prefix_of(const struct td_exchange *exchange) {
    const char *prefix = exchange->head.query[TD_QUERY_PREFIX];
    return prefix ? prefix : "";
}

td_status td_route_list(struct td_exchange *exchange) {
    struct td_listing *listing = &exchange->listing;
    TD_TRY(td_store_list(exchange->service->store, prefix_of(exchange), listing, &exchange->error));
    return td_encode_listing(listing->variables, listing->count, sizeof *listing->variables,
                             td_exchange_answer(exchange, td_media_types[TD_WIRE_JSON]),
                             &exchange->error);
}

td_status td_route_digest(struct td_exchange *exchange) {
    const struct td_digest *digest = td_store_digest(exchange->service->store);
    const struct td_shard position = td_digest_position(digest);
    struct td_buffer *body = &td_exchange_answer(exchange, td_media_types[TD_WIRE_JSON])->head;
    td_buffer_add_format(body, "{\"digest\":\"%016" PRIx64 "\",\"shards\":%" PRIu64,
                         (uint64_t)digest->tables, (uint64_t)digest->shards);
    if (position.count > 0)
        td_buffer_add_format(body, ",\"shard\":{\"index\":%" PRId64 ",\"count\":%" PRId64 "}",
                             position.index, position.count);
    td_buffer_add_text(body, "}\n");
    return td_buffer_check(body, &exchange->error);
}

td_status td_route_export(struct td_exchange *exchange) {
    struct td_listing *listing = &exchange->listing;
    const char *prefix = prefix_of(exchange);
    TD_TRY(td_store_export(exchange->service->store, prefix, listing, &exchange->error));
    if (*prefix && listing->count == 0)
        return td_fail(&exchange->error, TD_NOT_FOUND,
                       "there is nothing to export: no variable's name starts with \"%.255s\"",
                       prefix);
    return td_checkpoint_write(listing->variables, listing->count,
                               td_exchange_answer(exchange, td_media_types[TD_WIRE_SAFETENSORS]),
                               &exchange->error);
}
