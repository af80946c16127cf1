// Who may talk to the server: bearer tokens, and the checks that keep web pages out.
#pragma once

#include "core/buffer.h"

struct td_config;

// A zeroed access has no tokens.
struct td_access {
    struct td_buffer tokens; // each followed by a NUL
    bool loopback;           // the server listens only there
};

// Reads the tokens. Fails if the server would be open to a network without anyone having said so.
TD_MUST_CHECK td_status td_access_init(struct td_access *access, const struct td_config *config,
                                       bool loopback, td_error *error);
void td_access_fini(struct td_access *access);

// The arguments are those headers' values, or NULL.
TD_MUST_CHECK td_status td_access_check_origin(const struct td_access *access, const char *host,
                                               const char *origin, td_error *error);
TD_MUST_CHECK td_status td_access_check_token(const struct td_access *access,
                                              const char *authorization, td_error *error);
