// One request and its reply.
//
//   admit    On the headers: access, the route and the query. It may wait for room for the body.
//   receive  The body, piece by piece.
//   serve    The route decodes it, the executor runs it, the route encodes the results. This
//            starts on the loop, and moves to a worker if it is slow or has to wait.
//   sync     The reply waits until all that it shows is on disk.
//   reply    It is handed to libmicrohttpd, which reads its data from the results.
//
// On the loop, arithmetic that the reply does not show may follow it, still under the locks.
#pragma once

#include "server/checksum.h"
#include "server/http/head.h"
#include "server/http/internal.h"
#include "server/http/upload.h"
#include "server/store/receipts.h"

struct td_exchange;

struct td_route {
    const char *method;
    const char *path;  // with a final '*' for a name
    const char *label; // in metrics, and in stored fingerprints, so it must never change
    unsigned query;    // the bit 1 << key for each key that it takes
    enum {
        TD_ROUTE_PROBE = 1, // needs no token, and answers at any time
        TD_ROUTE_SLOW = 2,  // always goes to a worker
        TD_ROUTE_BODY = 4,  // takes a body
        TD_ROUTE_BULK = 8,  // its binary body is a variable, and so limited only by memory
        TD_ROUTE_FILE = 16, // its body is safetensors, whatever Content-Type says
    } traits;
    // Fills the exchange's request, for the executor. NULL if the route has none.
    td_status (*decode)(struct td_exchange *exchange);
    // Fills the exchange's reply.
    td_status (*answer)(struct td_exchange *exchange);
};

struct td_reply {
    unsigned status;
    const char *media_type; // NULL if there is no body
    struct td_stream body;
    char allow[40]; // the path's methods, for a 405
};

enum td_stage { TD_ADMITTING, TD_RECEIVING, TD_RECEIVED, TD_DECODED };

struct td_exchange {
    struct td_service *service;
    struct td_connection *connection;
    uint64_t started; // in nanoseconds
    const char *method;
    const char *path;
    struct td_head head;
    const struct td_route *route;
    const char *name;       // what the route's '*' matched, decoded
    const struct td_op *op; // that it names

    struct td_upload upload;
    struct td_buffer slow_piece; // of the body, being fed by a worker
    size_t seen_bytes;           // at the start of the piece that the daemon will offer next
    XXH3_state_t *fingerprint;
    struct td_claim claim; // keeps the idempotency key open until the request is served
    struct td_reservation reservation;
    struct td_request request;
    struct td_transaction *transaction; // while it waits for its locks
    struct td_results results;
    struct td_listing listing;
    struct td_reply reply;

    enum td_stage stage;
    bool on_worker;
    bool needed_worker;
    bool suspended;
    bool cut_short; // answered without reading the body
    bool omits_data;
    bool hangs_up;
    bool replied;
    struct td_job job;
    struct td_waiter waiter;
    struct td_exchange *prev, *next; // in one of the loop's lists
    td_status status;
    td_error error; // last, so that it need not be zeroed
};

#define TD_EXCHANGE_OF(pointer, member)                                                            \
    ((struct td_exchange *)((char *)(pointer)-offsetof(struct td_exchange, member)))

static inline bool td_exchange_has_key(const struct td_exchange *exchange) {
    return exchange->head.headers[TD_HEADER_IDEMPOTENCY_KEY] &&
           strcmp(exchange->method, "GET") != 0 && strcmp(exchange->method, "HEAD") != 0;
}

// exchange.c

// The daemon's callback for each stage.
enum MHD_Result td_exchange_handle(void *unused, struct MHD_Connection *handle, const char *path,
                                   const char *method, const char *version, const char *data,
                                   size_t *length, void **own);

// Has the loop resume a suspended exchange. Safe on any thread.
void td_exchange_return_to_loop(struct td_exchange *exchange);

// Resumes the exchanges that were returned, and those whose changes are on disk.
void td_exchanges_resume(struct td_loop *loop);

// serve.c

// Returns true once the exchange has its status and its reply's body. Otherwise another thread
// goes on with it, and then returns it to the loop.
bool td_exchange_serve(struct td_exchange *exchange);

// Has a worker call `run` with the exchange's job.
void td_exchange_submit(struct td_exchange *exchange, void (*run)(struct td_job *job));

// repeat.c

// Whether a refused request has to be read to its end, to see if it repeats a change that was made.
bool td_exchange_may_be_repeat(const struct td_exchange *exchange);

// Replaces a refusal if an earlier try made the change, or still may.
void td_exchange_review_refusal(struct td_exchange *exchange);

// completion.c

// The daemon's last callback.
void td_exchange_complete(void *unused, struct MHD_Connection *handle, void **own,
                          enum MHD_RequestTerminationCode code);

// admit.c

TD_MUST_CHECK td_status td_exchange_admit(struct td_exchange *exchange);

// Gives TD_QUEUED if the body has to wait for memory. Call it again once the exchange is returned.
TD_MUST_CHECK td_status td_exchange_begin_upload(struct td_exchange *exchange);

// Turns a 507 into a 503 if the memory that was lacking will be freed.
void td_exchange_note_shortage(struct td_exchange *exchange);

// Fails if the exchange has waited for memory in vain.
TD_MUST_CHECK td_status td_exchange_check_wait(struct td_exchange *exchange);

// routes.c

// Sets the exchange's route and name.
TD_MUST_CHECK td_status td_route_find(struct td_exchange *exchange);

// Reads the query that the route takes, and the name if it is given there.
TD_MUST_CHECK td_status td_route_read_query(struct td_exchange *exchange,
                                            struct MHD_Connection *handle);

// reply.c

// Sends the reply or, if the exchange has failed, its error.
enum MHD_Result td_exchange_reply(struct td_exchange *exchange);

// Sends the error in the middle of the request's body, and ends the connection.
enum MHD_Result td_exchange_interrupt(struct td_exchange *exchange);

// What is left when there is no memory even for an exchange.
enum MHD_Result td_reply_out_of_memory(struct MHD_Connection *handle);
