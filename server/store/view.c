#include "server/store/view.h"

#include <pthread.h>
#include <string.h>
#include <sys/param.h>

#include "core/memory.h"

enum {
    LINE = TD_CACHE_LINE,
    CHUNK_LINES = 4096,
    CHUNK = LINE * CHUNK_LINES,
    PAGE_LINES = 62, // so that a page takes about 4 KiB
};

// Saved lines, in the order they were saved.
struct page {
    struct page *older;
    size_t count;
    uint16_t lines[PAGE_LINES];
    char bytes[PAGE_LINES][LINE];
};

// What is saved of one stretch of the tensor. It is freed once the reader has passed.
struct chunk {
    struct page *newest;
    uint64_t saved[CHUNK_LINES / 64];
};

struct td_view {
    struct td_source source;
    struct td_view *next;
    atomic_int owners; // the reader and the list
    enum td_view_kind kind;
    pthread_mutex_t mutex;    // guards the rest
    struct td_tensor *tensor; // NULL once closed, or given up for lack of memory
    size_t cursor;            // bytes read
    struct chunk **chunks;    // NULL until the first write
};

static size_t chunk_count(const struct td_view *view) {
    return howmany(view->tensor->bytes, CHUNK);
}

static void free_chunk(struct td_view *view, size_t index) {
    struct chunk *chunk = view->chunks ? view->chunks[index] : NULL;
    if (!chunk)
        return;
    for (struct page *page = chunk->newest, *older; page; page = older) {
        older = page->older;
        td_free(page);
    }
    td_free(chunk);
    view->chunks[index] = NULL;
}

static void let_go(struct td_view *view) {
    for (size_t i = 0; view->chunks && i < chunk_count(view); i++)
        free_chunk(view, i);
    td_free(view->chunks);
    td_tensor_unref(view->tensor);
    view->chunks = NULL;
    view->tensor = NULL;
}

static void disown(struct td_view *view) {
    if (atomic_fetch_sub(&view->owners, 1) == 1) {
        pthread_mutex_destroy(&view->mutex);
        td_free(view);
    }
}

static bool is_saved(const struct chunk *chunk, size_t line) {
    return chunk->saved[line / 64] >> line % 64 & 1;
}

// Copies the saved lines' share of the chunk's bytes [from, to). `into` stands for `from`.
static void copy_saved(const struct chunk *chunk, char *into, size_t from, size_t to) {
    for (const struct page *page = chunk->newest; page; page = page->older) {
        for (size_t i = 0; i < page->count; i++) {
            const size_t start = (size_t)page->lines[i] * LINE;
            const size_t first = MAX(start, from);
            const size_t end = MIN(start + LINE, to);
            if (first < end)
                memcpy(into + (first - from), page->bytes[i] + (first - start), end - first);
        }
    }
}

// The same for the other lines, from the chunk's bytes in the tensor.
static void copy_live(const struct chunk *chunk, const char *live, char *into, size_t from,
                      size_t to) {
    for (size_t first = from, end; first < to; first = end) {
        const bool saved = is_saved(chunk, first / LINE);
        end = first - first % LINE + LINE;
        while (end < to && is_saved(chunk, end / LINE) == saved)
            end += LINE;
        if (!saved)
            memcpy(into + (first - from), live + first, MIN(end, to) - first);
    }
}

// Reads up to `bytes`, stopping at the end of a chunk. Returns how many.
static size_t read_chunk(struct td_view *view, char *into, size_t bytes) {
    const size_t index = view->cursor / CHUNK;
    const size_t from = view->cursor % CHUNK;
    const size_t to = MIN(from + bytes, CHUNK);
    const char *live = (const char *)view->tensor->data + index * CHUNK;
    const struct chunk *chunk = view->chunks ? view->chunks[index] : NULL;
    if (chunk) {
        copy_live(chunk, live, into, from, to);
        copy_saved(chunk, into, from, to);
    } else {
        memcpy(into, live + from, to - from);
    }
    view->cursor += to - from;
    if (to == CHUNK)
        free_chunk(view, index);
    if (view->cursor == view->tensor->bytes)
        let_go(view);
    return to - from;
}

static td_status read_view(struct td_source *source, void *into, size_t bytes, td_error *error) {
    struct td_view *view = (struct td_view *)source;
    for (size_t done = 0, step; done < bytes; done += step) {
        pthread_mutex_lock(&view->mutex);
        step = view->tensor ? read_chunk(view, (char *)into + done, bytes - done) : 0;
        pthread_mutex_unlock(&view->mutex);
        if (step == 0)
            return td_fail(error, TD_RESOURCE_EXHAUSTED,
                           "out of memory: more changed during the download than could be kept");
    }
    return TD_OK;
}

static void close_view(struct td_source *source) {
    struct td_view *view = (struct td_view *)source;
    pthread_mutex_lock(&view->mutex);
    let_go(view);
    pthread_mutex_unlock(&view->mutex);
    disown(view);
}

static void drop_closed(struct td_view **link) {
    for (struct td_view *view; (view = *link);) {
        if (view->owners == 1) {
            *link = view->next;
            disown(view);
        } else {
            link = &view->next;
        }
    }
}

struct td_view *td_view_open(struct td_view **views, struct td_tensor *tensor,
                             enum td_view_kind kind) {
    drop_closed(views);
    struct td_view *view = td_alloc(sizeof *view);
    if (!view)
        return NULL;
    *view = (struct td_view){
        .source = {read_view, close_view},
        .next = *views,
        .owners = 2,
        .kind = kind,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .tensor = td_tensor_ref(tensor),
    };
    *views = view;
    return view;
}

struct td_source *td_view_source(struct td_view *view) {
    return &view->source;
}

void td_view_restore(struct td_view *view) {
    for (size_t i = 0; view->chunks && i < chunk_count(view); i++) {
        if (view->chunks[i])
            copy_saved(view->chunks[i], (char *)view->tensor->data + i * CHUNK, 0,
                       MIN(view->tensor->bytes - i * CHUNK, CHUNK));
    }
}

static bool save_line(struct chunk *chunk, size_t line, const char *live, size_t bytes) {
    struct page *page = chunk->newest;
    if (!page || page->count == PAGE_LINES) {
        page = td_alloc(sizeof *page);
        if (!page)
            return false;
        page->older = chunk->newest;
        page->count = 0;
        chunk->newest = page;
    }
    if (bytes >= LINE)
        memcpy(page->bytes[page->count], live, LINE);
    else
        memcpy(page->bytes[page->count], live, bytes);
    page->lines[page->count++] = (uint16_t)line;
    chunk->saved[line / 64] |= UINT64_C(1) << line % 64;
    return true;
}

// Saves the unread lines of the tensor's bytes [from, to), which lie in one chunk.
static bool save_lines(struct td_view *view, size_t from, size_t to) {
    if (to <= view->cursor - view->cursor % LINE)
        return true;
    if (!view->chunks && !(view->chunks = td_calloc(chunk_count(view), sizeof(struct chunk *))))
        return false;
    struct chunk **chunk = &view->chunks[from / CHUNK];
    if (!*chunk && !(*chunk = td_calloc(1, sizeof **chunk)))
        return false;
    const struct td_tensor *tensor = view->tensor;
    for (size_t at = MAX(from, view->cursor) / LINE * LINE; at < to; at += LINE) {
        const size_t line = at % CHUNK / LINE;
        if (!is_saved(*chunk, line) &&
            !save_line(*chunk, line, (const char *)tensor->data + at, tensor->bytes - at))
            return false;
    }
    return true;
}

struct saving {
    struct td_view *view;
    bool failed;
};

// The mutex is held for a chunk at most, so that a reader on an event loop never waits long.
static void save_range(void *context, size_t offset, size_t bytes) {
    struct saving *saving = context;
    struct td_view *view = saving->view;
    for (size_t from = offset, to; !saving->failed && from < offset + bytes; from = to) {
        to = MIN(offset + bytes, from - from % CHUNK + CHUNK);
        pthread_mutex_lock(&view->mutex);
        saving->failed = view->tensor && !save_lines(view, from, to);
        if (saving->failed && view->kind == TD_VIEW_YIELDING)
            let_go(view);
        pthread_mutex_unlock(&view->mutex);
    }
}

static bool shows(struct td_view *view, const struct td_tensor *tensor) {
    pthread_mutex_lock(&view->mutex);
    const bool same = view->tensor == tensor;
    pthread_mutex_unlock(&view->mutex);
    return same;
}

td_status td_views_preserve(struct td_view **views, const struct td_tensor *tensor,
                            const struct td_frame *frame, td_error *error) {
    drop_closed(views);
    for (struct td_view *view = *views; view; view = view->next) {
        struct saving saving = {view, false};
        if (!shows(view, tensor))
            continue;
        if (frame->op->touch)
            frame->op->touch(frame, save_range, &saving);
        else
            save_range(&saving, 0, tensor->bytes);
        if (saving.failed && view->kind == TD_VIEW_FIRM)
            return td_fail(error, TD_RESOURCE_EXHAUSTED,
                           "out of memory: no room under --max-memory to keep the values that "
                           "this op overwrites, for a snapshot or to undo the batch");
    }
    return TD_OK;
}

void td_views_abandon(struct td_view **views) {
    for (struct td_view *view; (view = *views);) {
        *views = view->next;
        disown(view);
    }
}
