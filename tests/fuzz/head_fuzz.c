// An input is a request's head, one part to a line: the method, the path, then any number of
// headers as "name:value" and query parameters as "?name:value". No socket is involved: this file
// stands in for the two functions with which libmicrohttpd hands over what it has split up.
#include "server/http/access.h"
#include "server/http/exchange.h"
#include "support/fuzz.h"

enum { MAX_FIELDS = 32 };

struct MHD_Connection {
    struct field {
        enum MHD_ValueKind kind;
        const char *name;
        const char *value;
    } fields[MAX_FIELDS + 1];
};

int MHD_get_connection_values_n(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                                MHD_KeyValueIteratorN iterator, void *iterator_cls) {
    for (const struct field *field = connection->fields; field->name; field++) {
        if (field->kind == kind && field->value &&
            !iterator(iterator_cls, kind, field->name, strlen(field->name), field->value,
                      strlen(field->value)))
            break;
    }
    return 0;
}

int MHD_get_connection_values(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                              MHD_KeyValueIterator iterator, void *iterator_cls) {
    for (const struct field *field = connection->fields; field->name; field++) {
        if (field->kind == kind && !iterator(iterator_cls, kind, field->name, field->value))
            break;
    }
    return 0;
}

static void check_access(const struct td_head *head) {
    char tokens[] = "secret";
    const char *authorization = head->headers[TD_HEADER_AUTHORIZATION];
    const struct td_access unguarded = {.loopback = true}, guarded = {{tokens, sizeof tokens}};
    const char *host = head->headers[TD_HEADER_HOST], *origin = head->headers[TD_HEADER_ORIGIN];
    accepted(td_access_check_origin(&unguarded, host, origin, &error));
    accepted(td_access_check_origin(&guarded, host, origin, &error));
    if (accepted(td_access_check_token(&guarded, authorization, &error)))
        require(authorization && strstr(authorization, tokens));
}

static td_status read_head(struct td_exchange *exchange, struct MHD_Connection *connection) {
    struct td_request *request = &exchange->request;
    TD_TRY(td_head_read(&exchange->head, connection, &request->arena, &exchange->error));
    TD_TRY(
        td_head_read_target(&exchange->head, &exchange->path, &request->arena, &exchange->error));
    check_access(&exchange->head);
    TD_TRY(td_route_find(exchange));
    TD_TRY(td_route_read_query(exchange, connection));
    if (exchange->head.query[TD_QUERY_SHARD])
        TD_TRY(td_head_shard(&exchange->head, &(struct td_layout){0}, &exchange->error));
    return td_head_idempotency(&exchange->head, &request->idempotency, &exchange->error);
}

void fuzz_one(const char *text, size_t length) {
    struct td_exchange exchange = {0};
    struct MHD_Connection connection = {0};
    char *rest = td_arena_copy(&exchange.request.arena, text, length);
    exchange.method = strsep(&rest, "\n");
    exchange.path = rest ? strsep(&rest, "\n") : "";
    for (int i = 0; i < MAX_FIELDS && rest; i++) {
        char *value = strsep(&rest, "\n");
        const bool is_query = *value == '?';
        const char *name = strsep(&value, ":") + is_query;
        connection.fields[i] =
            (struct field){is_query ? MHD_GET_ARGUMENT_KIND : MHD_HEADER_KIND, name, value};
    }
    const td_status status = read_head(&exchange, &connection);
    error = exchange.error;
    accepted(status);
    td_request_fini(&exchange.request);
}

void fuzz_seeds(fuzz_seed_taker *add) {
    ADD_SEED(add, "GET\n/v1/variables/dense%2Fkernel:0\nHost:localhost:8470\n?slice:1%3A3\n"
                  "?return:none\nAccept:application/x-npy;q=0.5, application/json");
    ADD_SEED(add, "GET\nhttp://localhost:8470/v1/variable\n?name:m%2F%2Fk\n?shard:1/4\n"
                  "If-None-Match:\"a\"\nIf-None-Match:W/\"b\"");
    ADD_SEED(add, "POST\n/v1/ops/Gather\nAuthorization:Bearer secret\nContent-Length:12\n"
                  "Idempotency-Key:k \nIdempotency-Sequence:7\nHost:127.0.0.1");
    ADD_SEED(add, "PUT\n/v1/variables/w\nHost:[::1]:80\nOrigin:http://[::1]:80\n?if_exists:keep\n"
                  "Transfer-Encoding:chunked\nContent-Type:application/x-safetensors");
}
