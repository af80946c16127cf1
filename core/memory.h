// The one allocator. It counts every byte against a limit, puts large blocks on huge pages, and
// returns NULL rather than pass the limit. Safe on any thread.
#pragma once

#include <stdbool.h>
#include <stddef.h>

void *td_alloc(size_t bytes);
void *td_calloc(size_t count, size_t size);
void *td_realloc(void *block, size_t bytes); // on failure, `block` is as it was
void td_free(void *block);

// Call these before starting threads, the first one first.
void td_memory_set_limit(size_t bytes);
void td_memory_tune(size_t busy_threads);
void td_memory_watch_resident(void);

size_t td_memory_limit(void);

// Bytes in use. Other threads' recent small blocks may be missing from it.
size_t td_memory_used(void);

size_t td_memory_resident(void); // 0 unless it is watched

// Freed memory that lies in gaps between blocks in use, and so cannot go back to the system. Beyond
// a small allowance it counts against the limit, and this gives that part.
size_t td_memory_fragmented(void);

// Gives the gaps' whole pages back to the system, and says whether that made room.
bool td_memory_reduce_fragmentation(void);

// Lets the calling thread alone pass the limit by `bytes`, for work that must not fail.
void td_memory_set_overdraft(size_t bytes);

// Counts memory that a library takes by itself. Returns false if it does not fit.
bool td_memory_reserve(size_t bytes);
void td_memory_unreserve(size_t bytes);

// Gives freed memory, which is otherwise kept for the next request, back to the system. A large
// block goes only if it has not been used since the last call.
void td_memory_trim(void);

// Does the calling thread's share of the last trim. Each event loop calls it now and then.
void td_memory_follow_trim(void);

// Asks `allow` before each allocation; NULL allows all. Tests fail allocations with it.
void td_memory_set_gate(bool (*allow)(void));
