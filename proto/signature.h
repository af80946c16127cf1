// An op's signature as JSON, shared by GET /v1/ops and the OpenAPI document.
//
// A function that makes a value gives NULL when memory runs out, and one that is handed NULL passes
// it on, as json_pack does with "o". So a whole document is checked once, when it is written.
#pragma once

#include <jansson.h>

#include "core/buffer.h"
#include "core/op.h"

json_t *td_signature_dtypes(unsigned classes);
json_t *td_signature_choices(const struct td_param *param);

// Adds "default" to `object`, if the parameter has one that is a single value.
json_t *td_signature_with_default(json_t *object, const struct td_param *param);

// Takes over the reference.
TD_MUST_CHECK td_status td_signature_write(json_t *document, struct td_buffer *out,
                                           td_error *error);
