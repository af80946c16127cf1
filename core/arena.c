#include "core/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "core/memory.h"

enum { PAGE_BYTES = 8 << 10 };

struct td_arena_page {
    struct td_arena_page *older;
    alignas(max_align_t) char bytes[];
};

void *td_arena_alloc(struct td_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return NULL;
    bytes = roundup(bytes, alignof(max_align_t));
    if (!arena->page || bytes > arena->room) {
        const size_t room = MAX(bytes, PAGE_BYTES);
        struct td_arena_page *page = td_alloc(sizeof *page + room);
        if (!page)
            return NULL;
        page->older = arena->page;
        *arena = (struct td_arena){page, room};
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
