// Results, turned into reply bodies. Each function fills an empty stream, which borrows their data.
#pragma once

#include "proto/stream.h"

enum td_wire {
    TD_WIRE_JSON,
    TD_WIRE_SAFETENSORS,
    TD_WIRE_NPY,
    TD_WIRE_PACKED_LISTS, // a reply in safetensors whose long lists are packed (packed_list.h)
};

// An op's outputs by name or, for a batch, {"results": [...]}. Not for TD_WIRE_NPY.
TD_MUST_CHECK td_status td_encode_results(const struct td_results *results, bool is_batch,
                                          enum td_wire wire, struct td_stream *stream,
                                          td_error *error);

TD_MUST_CHECK td_status td_encode_variable(const struct td_output *variable, enum td_wire wire,
                                           struct td_stream *stream, td_error *error);

// {"variables": [...]} in JSON, without data. `stride` is the bytes from one variable to the next.
TD_MUST_CHECK td_status td_encode_listing(const struct td_output *variables, size_t count,
                                          size_t stride, struct td_stream *stream, td_error *error);

void td_encode_error(const td_error *error, struct td_buffer *out);
