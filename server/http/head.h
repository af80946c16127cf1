// What a request's headers and query say.
#pragma once

#include <microhttpd.h>

#include "proto/encode.h"
#include "proto/request.h"

enum td_header {
    TD_HEADER_ACCEPT,
    TD_HEADER_AUTHORIZATION,
    TD_HEADER_CONTENT_ENCODING,
    TD_HEADER_CONTENT_LENGTH,
    TD_HEADER_CONTENT_TYPE,
    TD_HEADER_EXPECT,
    TD_HEADER_HOST,
    TD_HEADER_IDEMPOTENCY_KEY,
    TD_HEADER_IDEMPOTENCY_SEQUENCE,
    TD_HEADER_IF_MATCH,
    TD_HEADER_IF_NONE_MATCH,
    TD_HEADER_ORIGIN,
    TD_HEADER_TRANSFER_ENCODING,
    TD_HEADER_COUNT
};

enum td_query_key {
    TD_QUERY_IF_EXISTS,
    TD_QUERY_NAME,
    TD_QUERY_PREFIX,
    TD_QUERY_RETURN,
    TD_QUERY_SHARD,
    TD_QUERY_SLICE,
    TD_QUERY_KEY_COUNT
};

// A zeroed head is empty. Its strings last as long as the request.
struct td_head {
    const char *headers[TD_HEADER_COUNT]; // NULL where absent
    const char *query[TD_QUERY_KEY_COUNT];
    size_t length; // of the body, unless it is chunked
    bool chunked;
    enum td_wire sends;
    enum td_wire accepts;
};

// Fails if it is unclear where the body ends, after which the connection cannot be used again.
TD_MUST_CHECK td_status td_head_read(struct td_head *head, struct MHD_Connection *handle,
                                     struct td_arena *arena, td_error *error);

// If `*target` is a whole URL, as a client sends it to a proxy, leaves only its path there. Its
// authority then takes the place of the Host header.
TD_MUST_CHECK td_status td_head_read_target(struct td_head *head, const char **target,
                                            struct td_arena *arena, td_error *error);

// `allowed` has the bit 1 << key for each key that the route takes.
TD_MUST_CHECK td_status td_head_read_query(struct td_head *head, struct MHD_Connection *handle,
                                           unsigned allowed, struct td_arena *arena,
                                           td_error *error);

// Fills in the key and sequence, if there are any.
TD_MUST_CHECK td_status td_head_idempotency(const struct td_head *head,
                                            struct td_idempotency *idempotency, td_error *error);

// Reads ?shard=INDEX/COUNT, which must be there.
TD_MUST_CHECK td_status td_head_shard(const struct td_head *head, struct td_layout *layout,
                                      td_error *error);

// A percent-decoded copy of `text`, which may then hold NULs before its `length`.
char *td_head_unescape(struct td_arena *arena, const char *text, size_t *length);

extern const char *const td_media_types[]; // by enum td_wire
