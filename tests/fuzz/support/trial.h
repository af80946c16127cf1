// A small store that holds each request to the executor's promises: one that is refused or only
// reads changes nothing, a change replays from its log record to the same bits, and results can be
// put on the wire.
#pragma once

#include "proto/decode.h"
#include "server/store/store.h"

struct trial {
    struct td_journal journal; // keeps the last record
    struct td_buffer record;
    struct td_store *store;
    struct td_store *replica; // sees only the records
    struct td_buffer state;   // of both
    struct td_terms terms;
    unsigned failing_allocation; // which of the executor's is to fail, from 1; 0 for none
    bool failing_journal;
};

// Starts with the variables of the ops' examples. Where they fit, floats are made `dtype`.
void trial_init(struct trial *trial, td_dtype dtype);
void trial_fini(struct trial *trial);

void trial_run(struct trial *trial, struct td_request *request);

// Finishes a request that was decoded with that status, first running it on a trial of its own if
// it was accepted.
void try_request(td_status status, struct td_request *request);

// The same for a body. `route` is an op's name, "batch", or else the name of a variable to put.
void try_body(const char *route, size_t route_length, const struct td_body *body);

// Counts through every family. NULL past the last.
const struct td_op *op_at(size_t index);

// Adds the request's log record.
void add_record(struct td_buffer *out, const struct td_request *request);
