// What the executor gives back, before it is put on any wire.
#pragma once

#include "core/op.h"

// A stored tensor's bytes as they were at one moment, read once, from first to last.
struct td_source {
    td_status (*read)(struct td_source *source, void *into, size_t bytes, td_error *error);
    void (*close)(struct td_source *source);
};

// One output of an op, or one variable of a listing, export or snapshot.
struct td_output {
    const char *name; // NULL unless it is a variable
    uint64_t version;
    struct td_summary summary;
    // The data, owned and unchanging, is in at most one of these.
    struct td_value value;
    struct td_source *source;
};

struct td_result {
    const struct td_op *op;
    struct td_output outputs[TD_MAX_OUTPUTS]; // as many as the op has
};

enum { TD_ETAG_SIZE = 40 };

// Zeroed results are empty. Names in them are borrowed from the request, or are in `arena`.
struct td_results {
    struct td_arena arena;
    struct td_result *calls;
    size_t count;
    bool created;            // the first call stored a variable under a new name
    bool replayed;           // the request's idempotency key had been used
    char etag[TD_ETAG_SIZE]; // of the first call's variable, or empty
    // No reply, even an error, may leave until the log is on disk up to here.
    uint64_t position;
};

// Whether an If-Match or If-None-Match header is "*" or lists `etag`, which is empty for a reply
// that has none. A weak tag, W/"...", counts only if `weakly`.
bool td_etag_is_listed(const char *header, const char *etag, bool weakly);

bool td_result_has_data(const struct td_result *result);

void td_output_fini(struct td_output *output);
void td_results_fini(struct td_results *results);
