// The variables by name. A name that is in use by a request has an entry even if no variable has
// it, so that creating one is a write under its lock like any other.
#pragma once

#include <pthread.h>

#include "server/store/digest.h"
#include "server/store/hash.h"
#include "server/store/locks.h"
#include "server/store/view.h"

struct td_variable_state {
    uint64_t version;
    uint64_t stamp;    // of the last change, unique in this process
    uint64_t position; // of the last change, in the journal
};

struct td_variable {
    struct td_lock lock;   // guards the next four
    struct td_value value; // absent if there is no such variable
    struct td_variable_state state;
    uint64_t lent_until;   // the journal may be reading `value` until this position is on disk
    struct td_view *views; // readers add to it under `mutex`

    // Odd from a write's commit until its arithmetic is done.
    atomic_uint_fast64_t write_count;

    // The outcome of the last finished change, for those who will not wait for `lock`.
    pthread_mutex_t mutex;
    struct td_summary published_summary;
    struct td_variable_state published_state;
    size_t published_footprint;

    atomic_size_t users; // plus one while the variable exists
    UT_hash_handle hh;
    char name[];
};

struct td_table {
    pthread_rwlock_t lock;
    struct td_variable *entries;
    atomic_uint_fast64_t variables;
    atomic_uint_fast64_t name_bytes;
    atomic_uint_fast64_t bytes;
    struct td_digest digest;
};

void td_table_init(struct td_table *table);
void td_table_fini(struct td_table *table);

// The entry for `name`, made if need be, to be released. NULL when out of memory.
struct td_variable *td_table_acquire(struct td_table *table, const char *name);
void td_table_release(struct td_table *table, struct td_variable *variable);

// Acquires every entry whose name starts with `prefix`.
TD_MUST_CHECK td_status td_table_acquire_all(struct td_table *table, const char *prefix,
                                             struct td_arena *arena,
                                             struct td_variable ***variables, size_t *count,
                                             td_error *error);

// td_value_footprint, with the entry and its share of a snapshot. Needs the variable's lock.
size_t td_variable_footprint(const struct td_variable *variable);

// Makes a finished change known. Needs the variable's write lock.
void td_table_publish(struct td_table *table, struct td_variable *variable);

// These two wait for no op.
td_dtype td_variable_peek_dtype(struct td_variable *variable);
void td_variable_peek(struct td_variable *variable, struct td_summary *summary,
                      struct td_variable_state *state);

// Gives `output` the variable's data as it is now: a copy of a list, or a view of a tensor.
// No write may be changing its value.
TD_MUST_CHECK td_status td_variable_freeze(struct td_variable *variable, enum td_view_kind kind,
                                           struct td_output *output, td_error *error);
