// Variables as one plain safetensors file, keyed by name: exports, imports and snapshots.
//
// A list is one flat tensor of its elements' data. The "tensord" entry of __metadata__ is JSON that
// says how to cut it up, and which tensors are shards:
//
//   {"lists": {name: {"element_shape": [...], "runs": [[count, shape or null], ...]}},
//    "shards": {name: {"index": 0, "count": 2, "shape": [...]}}}
#pragma once

#include "proto/request.h"
#include "proto/safetensors.h"
#include "proto/stream.h"

// Makes an empty stream into the file. It borrows the variables' data.
TD_MUST_CHECK td_status td_checkpoint_write(const struct td_output *variables, size_t count,
                                            struct td_stream *stream, td_error *error);

// Call it before the file's first byte. The reader then puts each list's data straight into its
// elements, so that loading takes little more memory than the variables do.
void td_checkpoint_begin(struct td_safetensors_reader *file);

// Gives an empty request one call of td_op_put for each variable in a finished file, by name. On
// success the reader is left empty.
TD_MUST_CHECK td_status td_checkpoint_read(struct td_safetensors_reader *file,
                                           enum td_if_exists if_exists, struct td_request *request,
                                           td_error *error);
