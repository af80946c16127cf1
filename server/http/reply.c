// From a reply's stream to the socket, by whichever way copies least for its size.
#include <gnutls/gnutls.h>
#include <sys/param.h>

#include "server/http/handlers.h"
#include "server/log.h"

enum {
    // One buffer leaves in the same packet as the headers, which is worth a copy up to this size.
    JOINED_BYTES = 256 << 10,
    // libmicrohttpd stalls past 1,024 parts, and keeps their list in the connection's buffer.
    MOST_VECTORS = 256,
    BLOCK_BYTES = 256 << 10,
};

static struct MHD_Response *from_memory(const void *data, size_t bytes) {
    return MHD_create_response_from_buffer(bytes, (void *)data, MHD_RESPMEM_PERSISTENT);
}

// NULL if the parts are too many, or are not all in memory.
static struct MHD_Response *from_vectors(const struct td_stream *body) {
    const struct td_stream_part *parts = (const struct td_stream_part *)body->parts.data;
    const size_t count = body->parts.length / sizeof *parts;
    struct MHD_IoVec vectors[MOST_VECTORS];
    if (count >= MOST_VECTORS)
        return NULL;
    vectors[0] = (struct MHD_IoVec){body->head.data, body->head.length};
    for (size_t i = 0; i < count; i++) {
        if (!parts[i].data)
            return NULL;
        vectors[i + 1] = (struct MHD_IoVec){parts[i].data, parts[i].bytes};
    }
    return MHD_create_response_from_iovec(vectors, (unsigned)count + 1, NULL, NULL);
}

static ssize_t read_block(void *context, uint64_t offset, char *into, size_t room) {
    struct td_exchange *exchange = context;
    struct td_stream *body = &exchange->reply.body;
    const size_t bytes = MIN(room, td_stream_size(body) - offset);
    if (td_stream_read(body, into, bytes, &exchange->error) == TD_OK)
        return (ssize_t)bytes;
    td_log(TD_WARNING, "dropped a download of %.255s: %s",
           exchange->name ? exchange->name : exchange->path, exchange->error.message);
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

static struct MHD_Response *create_response(struct td_exchange *exchange) {
    struct td_stream *body = &exchange->reply.body;
    const size_t bytes = td_stream_size(body);
    if (body->part_bytes == 0 || (bytes <= JOINED_BYTES && td_stream_join(body)))
        return from_memory(body->head.data, bytes);
    struct MHD_Response *response = from_vectors(body);
    if (!response)
        response =
            MHD_create_response_from_callback(bytes, BLOCK_BYTES, read_block, exchange, NULL);
    return response;
}

static void add_header(struct MHD_Response *response, bool wanted, const char *name,
                       const char *value) {
    if (wanted)
        MHD_add_response_header(response, name, value);
}

static void add_headers(const struct td_exchange *exchange, struct MHD_Response *response) {
    const struct td_reply *reply = &exchange->reply;
    const struct td_results *results = &exchange->results;
    const td_status status = exchange->status;
    const bool last =
        exchange->connection->welcome != TD_WELCOME || exchange->connection->loop->drain_deadline;
    const bool is_variable = status == TD_OK && exchange->route->answer == td_route_answer_variable;
    add_header(response, reply->media_type, "Content-Type", reply->media_type);
    add_header(response, is_variable, "Vary", "Accept");
    // A variable has one ETag in all its forms, so a cache could take a 304 as being about another.
    add_header(response, is_variable, "Cache-Control", "no-store");
    add_header(response, status == TD_OK && *results->etag, "ETag", results->etag);
    add_header(response, results->replayed, "Idempotent-Replay", "true");
    add_header(response, status == TD_METHOD_NOT_ALLOWED, "Allow", reply->allow);
    add_header(response, status == TD_UNAUTHENTICATED, "WWW-Authenticate", "Bearer");
    add_header(response, status == TD_UNAVAILABLE, "Retry-After", "1");
    add_header(response, last, "Connection", "close");
}

static enum MHD_Result send_response(struct MHD_Connection *handle, unsigned status,
                                     struct MHD_Response *response) {
    const enum MHD_Result queued = MHD_queue_response(handle, status, response);
    MHD_destroy_response(response);
    return queued;
}

// It is a 503 because a 507 would say that no earlier try of the request has made its change.
enum MHD_Result td_reply_out_of_memory(struct MHD_Connection *handle) {
    static const char body[] = "{\"error\":{\"code\":\"unavailable\",\"message\":"
                               "\"out of memory: the server has reached --max-memory\"}}\n";
    struct MHD_Response *response = from_memory(body, strlen(body));
    add_header(response, response, "Content-Type", td_media_types[TD_WIRE_JSON]);
    return response ? send_response(handle, MHD_HTTP_SERVICE_UNAVAILABLE, response) : MHD_NO;
}

static void put_error_in_reply(struct td_exchange *exchange) {
    struct td_reply *reply = &exchange->reply;
    td_stream_fini(&reply->body);
    td_encode_error(&exchange->error, &reply->body.head);
    reply->status = td_status_http(exchange->status);
    reply->media_type = td_media_types[TD_WIRE_JSON];
}

// libmicrohttpd takes no reply until the body has ended, which may be gigabytes away. This one is
// short, and the socket has nothing else to send, so one write does it.
enum MHD_Result td_exchange_interrupt(struct td_exchange *exchange) {
    const struct td_reply *reply = &exchange->reply;
    const struct td_buffer *body = &reply->body.head;
    struct td_buffer text = {0};
    put_error_in_reply(exchange);
    td_buffer_add_format(&text,
                         "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: %s\r\n"
                         "Content-Length: %zu\r\n\r\n",
                         reply->status, MHD_get_reason_phrase_for(reply->status), reply->media_type,
                         body->length);
    td_buffer_add(&text, body->data, body->length);
    const union MHD_ConnectionInfo *tls =
        MHD_get_connection_info(exchange->connection->handle, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    const ssize_t sent = tls ? gnutls_record_send(tls->tls_session, text.data, text.length)
                             : send(exchange->connection->socket, text.data, text.length, 0);
    exchange->cut_short = exchange->replied = sent > 0;
    td_buffer_fini(&text);
    return MHD_NO;
}

// Whether this is a GET or HEAD for what the client already has.
static bool is_not_modified(const struct td_exchange *exchange) {
    const char *held = exchange->head.headers[TD_HEADER_IF_NONE_MATCH];
    return held && strcmp(exchange->route->method, "GET") == 0 &&
           td_etag_is_listed(held, exchange->results.etag, true);
}

enum MHD_Result td_exchange_reply(struct td_exchange *exchange) {
    struct td_reply *reply = &exchange->reply;
    struct MHD_Connection *handle = exchange->connection->handle;
    if (exchange->hangs_up)
        return MHD_NO;
    exchange->replied = true;
    if (exchange->status != TD_OK)
        put_error_in_reply(exchange);
    else if (is_not_modified(exchange)) // libmicrohttpd then gives only the body's length
        reply->status = MHD_HTTP_NOT_MODIFIED;
    if (reply->body.head.refused)
        return td_reply_out_of_memory(handle);
    struct MHD_Response *response = create_response(exchange);
    if (!response)
        return MHD_NO;
    add_headers(exchange, response);
    td_connection_allow(exchange->connection, td_stream_size(&reply->body));
    return send_response(handle, reply->status, response);
}
