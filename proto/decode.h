// Request bodies, turned into calls.
#pragma once

#include "proto/request.h"
#include "proto/safetensors.h"

// A whole body. It must outlive the request that is decoded from it.
struct td_body {
    const char *json; // padded with TD_TEXT_PADDING zeros
    size_t json_length;
    struct td_safetensors_reader *file; // or else a finished file, whose tensors are taken
    bool must_be_quick;                 // decoding may give TD_WOULD_BLOCK, having done nothing
};

// The values of "if_exists", in the order of enum td_if_exists. Ends with NULL.
extern const char *const td_if_exists_words[];

// Fails with TD_NOT_FOUND and the nearest name.
TD_MUST_CHECK td_status td_decode_op_name(const char *name, const struct td_op **op,
                                          td_error *error);

// Each of these gives an empty request its calls.

TD_MUST_CHECK td_status td_decode_op(const struct td_body *body, const struct td_op *op,
                                     struct td_request *request, td_error *error);

TD_MUST_CHECK td_status td_decode_batch(const struct td_body *body, struct td_request *request,
                                        td_error *error);

// One call that makes a variable's value. The caller says where to store it.
TD_MUST_CHECK td_status td_decode_variable(const struct td_body *body, struct td_request *request,
                                           td_error *error);
