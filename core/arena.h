// Many small blocks that are freed together. A zeroed arena is empty.
#pragma once

#include <stddef.h>

struct td_arena {
    struct td_arena_page *page; // the newest
    size_t room;                // in that page
    size_t bytes;               // in all pages
};

// Zeroed room for `count` items, or NULL when out of memory.
void *td_arena_alloc(struct td_arena *arena, size_t count, size_t size);

// A copy of `text` with a NUL after it, or NULL when out of memory.
char *td_arena_copy(struct td_arena *arena, const char *text, size_t length);

void td_arena_fini(struct td_arena *arena);
