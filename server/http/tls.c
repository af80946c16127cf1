#include "server/http/tls.h"

#include <gnutls/gnutls.h>
#include <sys/socket.h>

static _Thread_local uint64_t bytes_moved;

static ssize_t count(ssize_t result) {
    bytes_moved += result > 0 ? (uint64_t)result : 0;
    return result;
}

static ssize_t pull(gnutls_transport_ptr_t socket, void *into, size_t bytes) {
    return count(recv((int)(intptr_t)socket, into, bytes, 0));
}

static ssize_t push(gnutls_transport_ptr_t socket, const giovec_t *parts, int part_count) {
    const struct msghdr message = {.msg_iov = (giovec_t *)parts, .msg_iovlen = (size_t)part_count};
    return count(sendmsg((int)(intptr_t)socket, &message, MSG_NOSIGNAL));
}

void td_tls_watch(struct MHD_Connection *handle) {
    const union MHD_ConnectionInfo *tls =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    if (!tls)
        return;
    gnutls_transport_set_pull_function(tls->tls_session, pull);
    gnutls_transport_set_pull_timeout_function(tls->tls_session, gnutls_system_recv_timeout);
    gnutls_transport_set_vec_push_function(tls->tls_session, push);
}

uint64_t td_tls_bytes_moved(void) {
    return bytes_moved;
}
