// The listening socket.
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

#include "core/error.h"

struct td_listener {
    int socket; // or -1
    struct sockaddr_storage address;
    socklen_t address_length;
    char url[128];
};

// Resolves HOST:PORT. Nothing is opened yet.
TD_MUST_CHECK td_status td_listener_init(struct td_listener *listener, const char *where,
                                         td_error *error);

TD_MUST_CHECK td_status td_listener_open(struct td_listener *listener, const char *scheme,
                                         td_error *error);
void td_listener_close(struct td_listener *listener);

bool td_address_is_loopback(const struct sockaddr_storage *address);

// As HOST:PORT, in numbers.
enum { TD_ADDRESS_TEXT_SIZE = 96 };
const char *td_address_format(const struct sockaddr_storage *address,
                              char text[TD_ADDRESS_TEXT_SIZE]);
