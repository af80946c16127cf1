// The API's description of itself, made from the op table. Each function adds a JSON document.
#pragma once

#include "core/buffer.h"
#include "core/op.h"

TD_MUST_CHECK td_status td_describe_op(const struct td_op *op, struct td_buffer *out,
                                       td_error *error);
TD_MUST_CHECK td_status td_describe_ops(struct td_buffer *out, td_error *error);
TD_MUST_CHECK td_status td_describe_openapi(struct td_buffer *out, td_error *error);
