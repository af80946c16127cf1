#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

td_status td_listener_init(struct td_listener *listener, const char *where, td_error *error) {
    *listener = (struct td_listener){.socket = -1};
    char host[256];
    char port[8];
    int length = 0;
    if (sscanf(where, "[%255[^]]]:%5[0-9]%n", host, port, &length) < 2)
        sscanf(where, "%255[^:/]:%5[0-9]%n", host, port, &length);
    if (length == 0 || where[length] || strtol(port, NULL, 10) > 65535)
        return td_invalid(error,
                          "--listen is \"%s\"; expected HOST:PORT, as in 127.0.0.1:8470, "
                          "0.0.0.0:8470 or [::1]:8470",
                          where);
    struct addrinfo *found;
    const int problem =
        getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return td_invalid(error, "cannot listen on %s: %s", where, gai_strerror(problem));
    memcpy(&listener->address, found->ai_addr, found->ai_addrlen);
    listener->address_length = found->ai_addrlen;
    freeaddrinfo(found);
    return TD_OK;
}

static bool set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

// [::] means every address, so on a kernel without IPv6 it means every IPv4 one.
static int open_socket(struct td_listener *listener) {
    const int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    struct sockaddr_in6 six;
    memcpy(&six, &listener->address, sizeof six);
    const int fd = socket(listener->address.ss_family, type, 0);
    if (fd >= 0 || errno != EAFNOSUPPORT || six.sin6_family != AF_INET6 ||
        !IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr))
        return fd;
    const struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = six.sin6_port};
    memcpy(&listener->address, &four, sizeof four);
    listener->address_length = sizeof four;
    return socket(AF_INET, type, 0);
}

// Accepted sockets inherit this, so a host that vanishes during an upload is noticed in half a
// minute. TCP_USER_TIMEOUT is left off, since it would also drop a reader that merely pauses.
static bool set_keepalive(int fd) {
    return set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 15) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 3);
}

td_status td_listener_open(struct td_listener *listener, const char *scheme, td_error *error) {
    struct sockaddr *address = (struct sockaddr *)&listener->address;
    char text[TD_ADDRESS_TEXT_SIZE];
    td_address_format(&listener->address, text);
    const int fd = open_socket(listener);
    listener->socket = fd;
    if (fd < 0 || !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) || !set_keepalive(fd) ||
        // [::] takes IPv4 too, whatever net.ipv6.bindv6only says.
        (address->sa_family == AF_INET6 && !set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        bind(fd, address, listener->address_length) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, address, &listener->address_length) != 0)
        return td_fail(error, TD_UNAVAILABLE, "cannot listen on %s: %s", text, strerror(errno));
    // Loopback has no congestion, and a default that paces packets, such as BBR, only slows it.
    if (td_address_is_loopback(&listener->address))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    snprintf(listener->url, sizeof listener->url, "%s://%s", scheme,
             td_address_format(&listener->address, text));
    return TD_OK;
}

void td_listener_close(struct td_listener *listener) {
    if (listener->socket >= 0)
        close(listener->socket);
    listener->socket = -1;
}

bool td_address_is_loopback(const struct sockaddr_storage *address) {
    if (address->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

const char *td_address_format(const struct sockaddr_storage *address,
                              char text[TD_ADDRESS_TEXT_SIZE]) {
    char host[64] = "?";
    char port[8] = "?";
    getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port,
                sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, TD_ADDRESS_TEXT_SIZE, address->ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
             port);
    return text;
}
