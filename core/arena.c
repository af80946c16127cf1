#include "core/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "core/memory.h"

enum { SMALLEST_PAGE = 8 << 10, LARGEST_PAGE = 8 << 20 };

struct td_arena_page {
    struct td_arena_page *older;
    alignas(max_align_t) char bytes[];
};

// Pages grow with the arena, so that a large one is mostly on huge pages.
static size_t page_size(const struct td_arena *arena) {
    size_t size = SMALLEST_PAGE;
    while (size < LARGEST_PAGE && size <= arena->bytes / 4)
        size *= 2;
    return size;
}

void *td_arena_alloc(struct td_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return NULL;
    bytes = roundup(bytes, alignof(max_align_t));
    if (!arena->page || bytes > arena->room) {
        const size_t room = MAX(bytes, page_size(arena));
        struct td_arena_page *page = td_alloc(sizeof *page + room);
        if (!page)
            return NULL;
        page->older = arena->page;
        *arena = (struct td_arena){page, room, arena->bytes + room};
    }
    arena->room -= bytes;
    return memset(arena->page->bytes + arena->room, 0, bytes);
}

char *td_arena_copy(struct td_arena *arena, const char *text, size_t length) {
    char *copy = td_arena_alloc(arena, length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void td_arena_fini(struct td_arena *arena) {
    for (struct td_arena_page *page = arena->page, *older; page; page = older) {
        older = page->older;
        td_free(page);
    }
    *arena = (struct td_arena){0};
}
