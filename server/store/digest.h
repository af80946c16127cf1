// A few numbers that describe all of a store's variables. They let a client check that its list of
// servers belongs together, without listing what each of them holds.
#pragma once

#include "core/value.h"

// Sums over the variables, so that a change to one takes constant time. A zeroed digest is empty.
struct td_digest {
    // Of a hash of what each variable has in common on all its servers: its name, its dtype, the
    // shape of the whole table, and whether it is split.
    atomic_uint_fast64_t tables;
    // Over the variables that are shards.
    atomic_uint_fast64_t shards;
    atomic_uint_fast64_t indices;
    atomic_uint_fast64_t counts;
    atomic_uint_fast64_t positions; // of a hash of each one's index and count
};

// Notes a change to a variable. Either summary may be that of an absent value.
void td_digest_update(struct td_digest *digest, const char *name, const struct td_summary *before,
                      const struct td_summary *after);

// The index and count that every shard has. The count is 0 if there are no shards, or they differ.
struct td_shard td_digest_position(const struct td_digest *digest);

struct td_store;
const struct td_digest *td_store_digest(const struct td_store *store);
