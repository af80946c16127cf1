#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/memory.h"
#include "server/http/internal.h"

enum { DISCARD_BYTES = 256 << 10 };

struct lingerer {
    struct td_http *http;
    uv_poll_t poll;
    uv_timer_t timer;
    int socket;
    int open_handles;
};

static void on_closed(uv_handle_t *handle) {
    struct lingerer *lingerer = handle->data;
    if (--lingerer->open_handles > 0)
        return;
    close(lingerer->socket);
    lingerer->http->lingering--;
    td_free(lingerer);
}

void td_linger_end(uv_handle_t *handle, void *unused) {
    (void)unused;
    struct lingerer *lingerer = handle->data;
    if (lingerer && !uv_is_closing(handle)) {
        uv_close((uv_handle_t *)&lingerer->poll, on_closed);
        uv_close((uv_handle_t *)&lingerer->timer, on_closed);
    }
}

static void on_timeout(uv_timer_t *timer) {
    td_linger_end((uv_handle_t *)timer, NULL);
}

// With MSG_TRUNC the kernel drops the bytes without copying them.
static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)events;
    const struct lingerer *lingerer = poll->data;
    char unused[DISCARD_BYTES];
    const ssize_t dropped = recv(lingerer->socket, unused, sizeof unused, MSG_TRUNC | MSG_DONTWAIT);
    if (status < 0 || dropped == 0 || (dropped < 0 && errno != EAGAIN))
        td_linger_end((uv_handle_t *)poll, NULL);
}

void td_connection_linger(const struct td_connection *connection) {
    struct td_loop *loop = connection->loop;
    struct td_http *http = loop->http;
    struct lingerer *lingerer =
        http->lingering < TD_SPARE_CONNECTIONS ? td_calloc(1, sizeof *lingerer) : NULL;
    if (!lingerer)
        return;
    lingerer->socket = fcntl(connection->socket, F_DUPFD_CLOEXEC, 0);
    if (lingerer->socket < 0 || uv_poll_init(&loop->uv, &lingerer->poll, lingerer->socket) != 0) {
        close(lingerer->socket);
        td_free(lingerer);
        return;
    }
    http->lingering++;
    lingerer->http = http;
    lingerer->open_handles = 2;
    uv_timer_init(&loop->uv, &lingerer->timer);
    lingerer->poll.data = lingerer->timer.data = lingerer;
    uv_poll_start(&lingerer->poll, UV_READABLE, on_readable);
    uv_timer_start(&lingerer->timer, on_timeout, http->timeout, 0);
}
