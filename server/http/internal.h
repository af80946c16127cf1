// The inside of the HTTP server: its loops and connections, for the files of this folder.
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <uv.h>

#include "server/http/access.h"
#include "server/http/http.h"
#include "server/http/listener.h"
#include "server/lookout.h"
#include "server/thread.h"
#include "server/workers.h"

enum {
    // libmicrohttpd's buffer for each connection. It reads a body in pieces of about half of this,
    // and zeroes all of it after every request.
    TD_CONNECTION_BYTES = 128 << 10,
    // Connections past a limit are still let in, up to this many, to be told so.
    TD_SPARE_CONNECTIONS = 128,
};

enum td_welcome {
    TD_WELCOME,
    TD_ONE_REQUEST, // there is no memory to keep it open
    TD_TOO_MANY,    // past --max-connections: only a probe is served
};

struct td_connection {
    struct td_connection *prev, *next;
    struct td_loop *loop;
    struct MHD_Connection *handle;
    int socket;
    enum td_welcome welcome;
    uint64_t deadline;            // in the loop's milliseconds; 0 while it waits for the server
    struct td_exchange *exchange; // under way, or NULL
    bool has_new_data;            // of a body, since the last sweep
    struct sockaddr_storage peer;
    socklen_t peer_length;
};

// One thread. Others touch only its atomic fields, and the two lists under `mutex`.
struct td_loop {
    struct td_http *http;
    size_t index;
    struct td_thread thread;
    uv_loop_t uv;
    struct MHD_Daemon *daemon;
    uv_poll_t events;              // on the daemon's epoll descriptor
    uv_idle_t idle;                // keeps the loop from sleeping
    bool unfinished;               // the daemon has more to do without a new event
    int empty_runs;                // in a row, in which a TLS daemon did nothing
    bool has_polled;               // since the daemon last ran
    struct td_lookout lookouts[2]; // between requests, and within them
    struct td_lookout *lookout;    // for the present wait, if any
    uv_timer_t sweep;
    uv_async_t wake;

    pthread_mutex_t mutex;
    struct td_connection *arrivals; // accepted, and not yet given to the daemon
    struct td_exchange *returned;   // by workers and queues, to be resumed
    atomic_size_t load;             // connections, arrivals included
    atomic_bool withdrawn;
    struct td_connection *adopting;
    struct td_connection *connections;

    size_t exchanges; // requests under way
    atomic_size_t suspended;
    atomic_uint_fast64_t returns;      // counts the exchanges that were returned
    atomic_uint_fast64_t last_sweep;   // in nanoseconds
    struct td_transaction *arithmetic; // of the last request, to be done once its reply has left
    struct td_exchange *waiting;       // for the log
    atomic_bool awaits_disk;
    uint64_t drain_deadline;
    bool stopped; // libuv still finishes its turn, in which no request may start
};

struct td_http {
    struct td_service *service;
    struct td_listener listener;
    struct td_access access;
    struct td_buffer certificate;
    struct td_buffer private_key;
    struct td_workers *workers;
    // For routes that may take long, such as a snapshot. They must not hold up a request whose turn
    // at a lock has come.
    struct td_workers *slow_workers;
    size_t max_connections;
    uint64_t timeout; // in milliseconds
    atomic_size_t spare_connections;
    atomic_size_t lingering;
    atomic_bool stopping;
    uv_poll_t incoming; // on the first loop
    size_t loop_count;  // of those that were set up
    struct td_loop loops[];
};

// loop.c

TD_MUST_CHECK td_status td_loop_init(struct td_loop *loop, struct td_http *http, size_t index,
                                     td_error *error);
void *td_loop_run(void *loop);
void td_loop_fini(struct td_loop *loop);

// Lets the daemon do all that it can. It sees a resumed connection only through this.
void td_loop_pump(struct td_loop *loop);

// Whether the loop may spend long on a request without holding up another. If so, it is dealt no
// connection until it has caught up.
bool td_loop_withdraw(struct td_loop *loop);

// Does the loop's `arithmetic`, if any. Meanwhile it has held locks, so this comes before anything
// else that uses the store, and at the latest when the daemon's turn ends.
void td_loop_catch_up(struct td_loop *loop);

// connection.c

// Takes the listener's new connections, and deals each to the loop that has the fewest.
void td_connections_accept(uv_poll_t *incoming, int status, int events);

// Gives the loop's arrivals to its daemon.
void td_connections_adopt(struct td_loop *loop);

// The daemon's callback for a connection's start and end.
void td_connection_notify(void *context, struct MHD_Connection *handle, void **own,
                          enum MHD_ConnectionNotificationCode code);

// Gives the peer --timeout from now, plus time to move `bytes` at the slowest rate allowed.
void td_connection_allow(struct td_connection *connection, size_t bytes);

// Notes that a body is arriving, and gives the peer more time for `bytes` of it.
void td_connection_note_upload(struct td_connection *connection, size_t bytes);

// Ends the loop's connections that are past their deadline, whose uploader has gone, or that keep
// memory from requests that have waited long for it.
void td_connections_sweep(struct td_loop *loop);

// linger.c

// Goes on reading the connection for a while after the daemon closes it. Otherwise a client that
// is still sending gets a reset, and never sees the reply that refused it.
void td_connection_linger(const struct td_connection *connection);

// Cuts that short, if `handle` is one of a lingering connection. For uv_walk.
void td_linger_end(uv_handle_t *handle, void *unused);
