// What a request takes a stored variable to be. A client works out rows from a variable's shape and
// from how it is sharded, so a call that was made for another layout would touch the wrong rows.
#pragma once

#include "core/value.h"

// A zeroed layout is that of any whole variable. Shard 0 of 1 counts as whole.
struct td_layout {
    td_dtype dtype;               // or TD_NO_DTYPE, for any
    const struct td_shape *shape; // or NULL, for any
    int64_t shard_index;
    int64_t shard_count;
    const struct td_shape *table_shape; // of all the shards together, or NULL for any
};

// What a bare name means.
extern const struct td_layout td_layout_whole;

// Fails with TD_LAYOUT_MISMATCH unless the variable `name`, which has `value`, has that layout.
TD_MUST_CHECK td_status td_layout_check(const struct td_layout *layout, const char *name,
                                        struct td_value value, td_error *error);
