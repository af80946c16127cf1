// The routes, and how a request finds its own.
#include <stdio.h>

#include "core/text.h"
#include "server/http/handlers.h"

#define QUERY(key) (1U << (key))

// Metrics tell labels apart by their addresses, so routes that share one share its array.
static const char get_label[] = "get", put_label[] = "put", delete_label[] = "delete";

enum {
    GET_QUERY = QUERY(TD_QUERY_RETURN) | QUERY(TD_QUERY_SHARD) | QUERY(TD_QUERY_SLICE),
    PUT_QUERY = QUERY(TD_QUERY_RETURN) | QUERY(TD_QUERY_IF_EXISTS),
};

static const struct td_route routes[] = {
    {"POST", "/v1/ops/*", "op", QUERY(TD_QUERY_RETURN), TD_ROUTE_BODY, td_route_decode_op,
     td_route_answer_results},
    {"POST", "/v1/batch", "batch", QUERY(TD_QUERY_RETURN), TD_ROUTE_BODY, td_route_decode_batch,
     td_route_answer_results},
    {"GET", "/v1/variables/*", get_label, GET_QUERY, 0, td_route_decode_get,
     td_route_answer_variable},
    {"PUT", "/v1/variables/*", put_label, PUT_QUERY, TD_ROUTE_BODY | TD_ROUTE_BULK,
     td_route_decode_put, td_route_answer_variable},
    {"DELETE", "/v1/variables/*", delete_label, 0, 0, td_route_decode_delete,
     td_route_answer_nothing},
    // The same three with ?name=. Proxies tidy up a path, but pass a query on as it is.
    {"GET", "/v1/variable", get_label, QUERY(TD_QUERY_NAME) | GET_QUERY, 0, td_route_decode_get,
     td_route_answer_variable},
    {"PUT", "/v1/variable", put_label, QUERY(TD_QUERY_NAME) | PUT_QUERY,
     TD_ROUTE_BODY | TD_ROUTE_BULK, td_route_decode_put, td_route_answer_variable},
    {"DELETE", "/v1/variable", delete_label, QUERY(TD_QUERY_NAME), 0, td_route_decode_delete,
     td_route_answer_nothing},
    {"GET", "/v1/digest", "digest", 0, 0, NULL, td_route_digest},
    {"GET", "/v1/variables", "list", QUERY(TD_QUERY_PREFIX), TD_ROUTE_SLOW, NULL, td_route_list},
    {"GET", "/v1/export", "export", QUERY(TD_QUERY_PREFIX), TD_ROUTE_SLOW, NULL, td_route_export},
    {"POST", "/v1/import", "import", QUERY(TD_QUERY_IF_EXISTS),
     TD_ROUTE_BODY | TD_ROUTE_BULK | TD_ROUTE_FILE | TD_ROUTE_SLOW, td_route_decode_import,
     td_route_answer_import},
    {"POST", "/v1/snapshot", "snapshot", 0, TD_ROUTE_SLOW, NULL, td_route_snapshot},
    {"GET", "/v1/ops", "describe", 0, TD_ROUTE_SLOW, NULL, td_route_describe},
    {"GET", "/v1/ops/*", "describe_op", 0, 0, NULL, td_route_describe},
    {"GET", "/openapi.json", "openapi", 0, TD_ROUTE_SLOW, NULL, td_route_openapi},
    {"GET", "/healthz", "healthz", 0, TD_ROUTE_PROBE, NULL, td_route_health},
    {"GET", "/readyz", "readyz", 0, TD_ROUTE_PROBE, NULL, td_route_readiness},
    {"GET", "/metrics", "metrics", 0, 0, NULL, td_route_metrics},
    {"GET", "/", "welcome", 0, 0, NULL, td_route_welcome},
};
static const struct td_route *const routes_end = routes + sizeof routes / sizeof *routes;

// Returns whether the path fits, and sets `rest` to what the '*' stands for, if there is one.
static bool matches(const char *pattern, const char *path, const char **rest) {
    const size_t length = strcspn(pattern, "*");
    *rest = pattern[length] ? path + length : NULL;
    return strncmp(pattern, path, length + !pattern[length]) == 0;
}

static td_status read_name(struct td_exchange *exchange, const char *escaped) {
    size_t length;
    exchange->name = td_head_unescape(&exchange->request.arena, escaped, &length);
    if (!exchange->name)
        return td_out_of_memory(&exchange->error, strlen(escaped));
    if (strcmp(exchange->route->path, "/v1/ops/*") != 0)
        return td_name_check(exchange->name, length, &exchange->error);
    return td_decode_op_name(strlen(exchange->name) == length ? exchange->name : escaped,
                             &exchange->op, &exchange->error);
}

static td_status refuse(struct td_exchange *exchange) {
    char *allow = exchange->reply.allow;
    struct td_suggestion suggestion = {.word = exchange->path};
    const char *rest;
    for (const struct td_route *route = routes; route < routes_end; route++) {
        const size_t length = strlen(allow);
        if (matches(route->path, exchange->path, &rest))
            snprintf(allow + length, sizeof exchange->reply.allow - length, "%s%s%s",
                     length ? ", " : "", route->method, *route->method == 'G' ? ", HEAD" : "");
        td_suggestion_offer(&suggestion, route->path);
    }
    if (*allow)
        return td_fail(&exchange->error, TD_METHOD_NOT_ALLOWED, "%.300s takes %s, not %.16s",
                       exchange->path, allow, exchange->method);
    return td_fail(&exchange->error, TD_NOT_FOUND, "there is no route %.300s%s", exchange->path,
                   suggestion.nearest ? suggestion.hint : "; GET / says where to look");
}

td_status td_route_find(struct td_exchange *exchange) {
    const char *method = strcmp(exchange->method, "HEAD") == 0 ? "GET" : exchange->method;
    const char *rest;
    for (const struct td_route *route = routes; route < routes_end; route++) {
        if (strcmp(route->method, method) == 0 && matches(route->path, exchange->path, &rest)) {
            exchange->route = route;
            return rest ? read_name(exchange, rest) : TD_OK;
        }
    }
    return refuse(exchange);
}

td_status td_route_read_query(struct td_exchange *exchange, struct MHD_Connection *handle) {
    const unsigned allowed = exchange->route->query;
    td_error *error = &exchange->error;
    TD_TRY(td_head_read_query(&exchange->head, handle, allowed, &exchange->request.arena, error));
    if (!(allowed & QUERY(TD_QUERY_NAME)))
        return TD_OK;
    const char *name = exchange->head.query[TD_QUERY_NAME];
    if (!name)
        return td_invalid(error, "/v1/variable needs ?name=; GET /v1/variables lists them");
    TD_TRY(td_name_check(name, strlen(name), error));
    exchange->name = name;
    return TD_OK;
}
