// A connection's life: accepted, dealt to a loop, held to its deadlines, and counted out.
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "core/memory.h"
#include "server/http/exchange.h"
#include "server/http/tls.h"
#include "server/memory/quota.h"

enum { ACCEPTS_PER_TURN = 64, SLOWEST_BYTES_PER_MILLISECOND = 16 };

static bool reserve_buffer(void) {
    if (!td_quota_try_add(TD_QUOTA_CONNECTIONS, TD_CONNECTION_BYTES))
        return false;
    if (td_memory_reserve(TD_CONNECTION_BYTES))
        return true;
    td_quota_subtract(TD_QUOTA_CONNECTIONS, TD_CONNECTION_BYTES);
    return false;
}

static void release_buffer(void) {
    td_memory_unreserve(TD_CONNECTION_BYTES);
    td_quota_subtract(TD_QUOTA_CONNECTIONS, TD_CONNECTION_BYTES);
}

static void forget(struct td_connection *connection) {
    struct td_http *http = connection->loop->http;
    if (connection->welcome == TD_WELCOME)
        release_buffer();
    else
        http->spare_connections--;
    td_metrics_count_connections(http->service->metrics, -1);
    connection->loop->load--;
    free(connection);
}

// On a tie the first loop is spared, since it also accepts.
static struct td_loop *least_loaded(struct td_http *http) {
    struct td_loop *least = http->loops;
    for (size_t i = 1; i < http->loop_count; i++) {
        if (http->loops[i].load <= least->load && !http->loops[i].withdrawn)
            least = &http->loops[i];
    }
    return least;
}

// The connection's own few bytes are part of what it reserves, or of the spares' allowance.
static bool deal(struct td_http *http, struct td_connection accepted) {
    struct td_metrics *metrics = http->service->metrics;
    if (td_metrics_connections(metrics) - http->spare_connections >= http->max_connections)
        accepted.welcome = TD_TOO_MANY;
    else if (!reserve_buffer())
        accepted.welcome = TD_ONE_REQUEST;
    if (accepted.welcome != TD_WELCOME && http->spare_connections >= TD_SPARE_CONNECTIONS)
        return false;
    struct td_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        if (accepted.welcome == TD_WELCOME)
            release_buffer();
        return false;
    }
    struct td_loop *loop = accepted.loop = least_loaded(http);
    *connection = accepted;
    td_metrics_count_connections(metrics, 1);
    http->spare_connections += accepted.welcome != TD_WELCOME;
    loop->load++;
    pthread_mutex_lock(&loop->mutex);
    DL_APPEND(loop->arrivals, connection);
    pthread_mutex_unlock(&loop->mutex);
    uv_async_send(&loop->wake);
    return true;
}

void td_connections_accept(uv_poll_t *incoming, int status, int events) {
    (void)status;
    (void)events;
    struct td_http *http = ((struct td_loop *)incoming->loop->data)->http;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct td_connection accepted = {.peer_length = sizeof accepted.peer};
        accepted.socket = accept4(http->listener.socket, (struct sockaddr *)&accepted.peer,
                                  &accepted.peer_length, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (accepted.socket < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED)
                uv_poll_stop(incoming); // or it would spin; the next sweep tries again
            return;
        }
        if (!deal(http, accepted))
            close(accepted.socket);
    }
}

void td_connections_adopt(struct td_loop *loop) {
    pthread_mutex_lock(&loop->mutex);
    struct td_connection *arrivals = loop->arrivals;
    loop->arrivals = NULL;
    pthread_mutex_unlock(&loop->mutex);
    for (struct td_connection *connection = arrivals, *next; connection; connection = next) {
        next = connection->next;
        loop->adopting = connection;
        MHD_add_connection(loop->daemon, connection->socket, (struct sockaddr *)&connection->peer,
                           connection->peer_length);
        if (loop->adopting) // the daemon refused it, and closed the socket
            forget(connection);
    }
    loop->adopting = NULL;
}

void td_connection_notify(void *context, struct MHD_Connection *handle, void **own,
                          enum MHD_ConnectionNotificationCode code) {
    struct td_loop *loop = context;
    struct td_connection *connection = *own;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *own = connection = loop->adopting;
        loop->adopting = NULL;
        connection->handle = handle;
        td_tls_watch(handle);
        td_connection_allow(connection, 0);
        DL_APPEND(loop->connections, connection);
    } else if (connection) {
        DL_DELETE(loop->connections, connection);
        forget(connection);
    }
}

void td_connection_allow(struct td_connection *connection, size_t bytes) {
    connection->deadline = uv_now(&connection->loop->uv) + connection->loop->http->timeout +
                           bytes / SLOWEST_BYTES_PER_MILLISECOND;
}

void td_connection_note_upload(struct td_connection *connection, size_t bytes) {
    connection->deadline += bytes / SLOWEST_BYTES_PER_MILLISECOND;
    connection->has_new_data = true;
}

// The daemon misses a close that comes along with a part of the body, and would keep the body's
// memory until the timeout.
static bool has_uploader_gone(const struct td_connection *connection) {
    struct pollfd socket = {connection->socket, POLLRDHUP};
    return connection->exchange->stage == TD_RECEIVING && !connection->has_new_data &&
           poll(&socket, 1, 0) > 0;
}

static bool is_silent(const struct td_connection *connection) {
    enum { MILLISECONDS = 2000 };
    struct tcp_info info;
    socklen_t length = sizeof info;
    return getsockopt(connection->socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
           info.tcpi_last_data_sent > MILLISECONDS && info.tcpi_last_data_recv > MILLISECONDS;
}

// Cutting a connection is the only way to drop an export's lists.
static bool keeps_memory(const struct td_connection *connection) {
    const struct td_exchange *exchange = connection->exchange;
    return exchange->listing.list_bytes > 0 ||
           (exchange->reservation.held > 0 && is_silent(connection));
}

// The daemon times out only a connection that is silent, not one that trickles.
void td_connections_sweep(struct td_loop *loop) {
    const uint64_t now = uv_now(&loop->uv);
    const bool needs_memory = td_reservations_are_stuck();
    for (struct td_connection *at = loop->connections; at; at = at->next) {
        if (!at->deadline) {
            at->has_new_data = true; // the daemon reads nothing while it is suspended
            continue;
        }
        if (at->deadline < now ||
            (at->exchange && (has_uploader_gone(at) || (needs_memory && keeps_memory(at))))) {
            shutdown(at->socket, SHUT_RDWR);
            at->deadline = 0;
        }
        at->has_new_data = false;
    }
}
