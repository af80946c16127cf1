// A request's body as it arrives. JSON is gathered; binary goes straight into its tensors.
#pragma once

#include "proto/decode.h"
#include "proto/encode.h"
#include "proto/npy.h"

// A zeroed upload holds nothing.
struct td_upload {
    enum td_wire wire;
    size_t limit;
    size_t received;
    struct td_buffer json;
    struct td_safetensors_reader file;
    struct td_npy_reader *npy;
};

// `length` is 0 if it is not known. Refuses at once a body that is past `limit` or cannot fit.
TD_MUST_CHECK td_status td_upload_begin(struct td_upload *upload, enum td_wire wire, size_t length,
                                        size_t limit, td_error *error);

// Whether feeding this many bytes would take too long for an event loop.
bool td_upload_is_slow_to_feed(const struct td_upload *upload, size_t length);

// The same, for finishing and decoding the body.
bool td_upload_is_slow_to_decode(const struct td_upload *upload);

TD_MUST_CHECK td_status td_upload_feed(struct td_upload *upload, const char *data, size_t length,
                                       td_error *error);

// After the last bytes of a JSON or safetensors body.
TD_MUST_CHECK td_status td_upload_finish(struct td_upload *upload, struct td_body *body,
                                         td_error *error);

void td_upload_fini(struct td_upload *upload);
