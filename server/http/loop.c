// One libuv loop, driving one libmicrohttpd daemon through its epoll descriptor.
#include <limits.h>
#include <sys/param.h>

#include "core/memory.h"
#include "server/http/exchange.h"
#include "server/http/tls.h"

enum {
    SWEEP_MILLISECONDS = 250,
    // Container runtimes kill after ten seconds, and the last snapshot needs time too.
    DRAIN_MILLISECONDS = 5000,
};

// MHD_USE_NO_THREAD_SAFETY, which older headers lack. Without it, libmicrohttpd 1.0 starts an added
// connection later instead of at once. 0.9.75 ignores it, and one binary may meet either library.
enum { NO_THREAD_SAFETY = 1 << 19 };

// Requests that are with a worker or waiting for the log always get to finish.
static void stop_if_drained(struct td_loop *loop) {
    if (loop->drain_deadline && loop->suspended == 0 &&
        (loop->exchanges == 0 || uv_now(&loop->uv) >= loop->drain_deadline)) {
        loop->stopped = true;
        uv_stop(&loop->uv);
    }
}

// Runs between polls, for as long as the loop stays awake.
static void on_idle(uv_idle_t *idle) {
    struct td_loop *loop = idle->loop->data;
    if (loop->unfinished)
        td_loop_pump(loop);
    else if (loop->has_polled && !td_lookout_continue(loop->lookout))
        uv_idle_stop(idle);
    else
        loop->has_polled = true;
}

// The first loop accepts for all, so it never withdraws.
bool td_loop_withdraw(struct td_loop *loop) {
    const bool is_lone = loop->index > 0 && loop->load == 1;
    loop->withdrawn = is_lone;
    return is_lone;
}

void td_loop_catch_up(struct td_loop *loop) {
    struct td_transaction *arithmetic = loop->arithmetic;
    loop->arithmetic = NULL;
    td_transaction_finish(arithmetic);
    if (loop->withdrawn)
        loop->withdrawn = false;
}

// Lets the daemon take one turn, and says whether it has more to do without a new event. Over TLS
// it may only think so (see tls.h). It does need a few turns that move no bytes, for what GnuTLS
// has read ahead.
static bool run_daemon(struct td_loop *loop) {
    enum { MOST_EMPTY_RUNS = 8 };
    const uint64_t moved = td_tls_bytes_moved();
    MHD_UNSIGNED_LONG_LONG wait;
    MHD_run(loop->daemon);
    td_loop_catch_up(loop);
    const bool was_empty = loop->http->certificate.data && td_tls_bytes_moved() == moved;
    loop->empty_runs = was_empty ? loop->empty_runs + 1 : 0;
    return MHD_get_timeout(loop->daemon, &wait) == MHD_YES && wait == 0 &&
           loop->empty_runs < MOST_EMPTY_RUNS;
}

void td_loop_pump(struct td_loop *loop) {
    if (loop->stopped)
        return;
    if (loop->lookout)
        td_lookout_end(loop->lookout);
    if (!loop->unfinished)
        loop->empty_runs = 0;
    loop->unfinished = run_daemon(loop);
    loop->has_polled = false;
    const bool waits = loop->connections && !loop->unfinished;
    loop->lookout = waits ? &loop->lookouts[loop->exchanges > 0] : NULL;
    if (loop->unfinished || (waits && td_lookout_begin(loop->lookout)))
        uv_idle_start(&loop->idle, on_idle);
    else
        uv_idle_stop(&loop->idle);
    stop_if_drained(loop);
}

static void on_events(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    td_loop_pump(poll->loop->data);
}

static void on_sweep(uv_timer_t *timer) {
    struct td_loop *loop = timer->loop->data;
    if (loop->index == 0 && !loop->drain_deadline) // in case it ran out of descriptors
        uv_poll_start(&loop->http->incoming, UV_READABLE, td_connections_accept);
    loop->last_sweep = uv_hrtime();
    td_connections_sweep(loop);
    td_reservations_poll();
    td_memory_follow_trim();
    td_loop_pump(loop);
}

static void begin_drain(struct td_loop *loop) {
    loop->drain_deadline = uv_now(&loop->uv) + DRAIN_MILLISECONDS;
    if (loop->index == 0) {
        uv_close((uv_handle_t *)&loop->http->incoming, NULL);
        td_listener_close(&loop->http->listener);
    }
}

static void on_wake(uv_async_t *async) {
    struct td_loop *loop = async->loop->data;
    if (loop->http->stopping && !loop->drain_deadline)
        begin_drain(loop);
    td_connections_adopt(loop);
    td_exchanges_resume(loop);
    td_loop_pump(loop);
}

// Names may hold %2F, so a path is decoded only after it has been matched.
static size_t leave_escaped(void *context, struct MHD_Connection *handle, char *text) {
    (void)context;
    (void)handle;
    return strlen(text);
}

static struct MHD_Daemon *start_daemon(struct td_loop *loop) {
    const struct td_http *http = loop->http;
    const bool tls = http->certificate.data != NULL;
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, http->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, http->private_key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END},
    };
    const unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                           NO_THREAD_SAFETY | (tls ? MHD_USE_TLS : 0);
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, td_exchange_handle, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, td_exchange_complete, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, td_connection_notify, loop,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)TD_CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)howmany(http->timeout, 1000),
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    // clang-format on
}

td_status td_loop_init(struct td_loop *loop, struct td_http *http, size_t index, td_error *error) {
    *loop = (struct td_loop){.http = http, .index = index, .mutex = PTHREAD_MUTEX_INITIALIZER};
    const int problem = uv_loop_init(&loop->uv);
    if (problem)
        return td_fail(error, TD_UNAVAILABLE, "cannot start a loop: %s", uv_strerror(problem));
    loop->uv.data = loop;
    loop->daemon = start_daemon(loop);
    if (!loop->daemon) {
        uv_loop_close(&loop->uv);
        return td_fail(error, TD_UNAVAILABLE, "cannot start libmicrohttpd");
    }
    const int epoll = MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    uv_poll_init(&loop->uv, &loop->events, epoll);
    uv_poll_start(&loop->events, UV_READABLE, on_events);
    uv_idle_init(&loop->uv, &loop->idle);
    uv_timer_init(&loop->uv, &loop->sweep);
    uv_timer_start(&loop->sweep, on_sweep, SWEEP_MILLISECONDS, SWEEP_MILLISECONDS);
    uv_async_init(&loop->uv, &loop->wake, on_wake);
    return TD_OK;
}

void *td_loop_run(void *loop) {
    uv_run(&((struct td_loop *)loop)->uv, UV_RUN_DEFAULT);
    return NULL;
}

// Only lingering connections' handles have data, and they close by themselves.
static void close_handle(uv_handle_t *handle, void *context) {
    (void)context;
    if (!uv_is_closing(handle) && !handle->data)
        uv_close(handle, NULL);
}

void td_loop_fini(struct td_loop *loop) {
    td_connections_adopt(loop);
    uv_walk(&loop->uv, close_handle, NULL);
    MHD_stop_daemon(loop->daemon);
    uv_walk(&loop->uv, td_linger_end, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop->uv);
}
