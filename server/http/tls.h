// libmicrohttpd keeps saying that it has work to do while a peer stalls in the TLS handshake. To
// tell that from real work, a loop counts the bytes that its TLS sessions move.
#pragma once

#include <microhttpd.h>
#include <stdint.h>

// Call it when a connection starts. Does nothing if it is not TLS.
void td_tls_watch(struct MHD_Connection *handle);

// Over all the connections that the calling thread has served.
uint64_t td_tls_bytes_moved(void);
