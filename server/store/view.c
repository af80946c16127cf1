#include "server/store/view.h"

#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>
#include <uv.h>

#include "core/memory.h"
#include "server/memory/quota.h"
#include "server/memory/reservation.h"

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
    struct td_view *prev_download, *next_download;
    atomic_size_t kept_bytes; // under TD_QUOTA_PAST_STATES

    pthread_mutex_t mutex;    // guards the rest
    struct td_tensor *tensor; // NULL once read, closed or dropped
    size_t cursor;            // bytes read
    struct chunk **chunks;    // NULL until the first write
};

// The downloads that may be keeping memory. This mutex is taken before any view's.
static pthread_mutex_t downloads_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct td_view *downloads;

enum outcome { SAVED, OVER_QUOTA, OUT_OF_MEMORY };

static void give_back(struct td_view *view, size_t bytes) {
    if (view->kind == TD_VIEW_UNDO)
        return;
    view->kept_bytes -= bytes;
    td_quota_subtract(TD_QUOTA_PAST_STATES, bytes);
}

// On failure it gives NULL, and says why in `outcome`.
static void *allocate(struct td_view *view, size_t bytes, enum outcome *outcome) {
    if (view->kind != TD_VIEW_UNDO) {
        if (!td_quota_try_add(TD_QUOTA_PAST_STATES, bytes)) {
            *outcome = OVER_QUOTA;
            return NULL;
        }
        view->kept_bytes += bytes;
    }
    void *block = td_alloc(bytes);
    if (!block) {
        give_back(view, bytes);
        *outcome = OUT_OF_MEMORY;
    }
    return block;
}

static void *allocate_zeroed(struct td_view *view, size_t bytes, enum outcome *outcome) {
    void *block = allocate(view, bytes, outcome);
    return block ? memset(block, 0, bytes) : NULL;
}

static size_t chunk_count(const struct td_view *view) {
    return howmany(view->tensor->bytes, CHUNK);
}

static void free_chunk(struct td_view *view, size_t index) {
    struct chunk *chunk = view->chunks ? view->chunks[index] : NULL;
    if (!chunk)
        return;
    size_t bytes = sizeof *chunk;
    for (struct page *page = chunk->newest, *older; page; page = older) {
        older = page->older;
        td_free(page);
        bytes += sizeof *page;
    }
    td_free(chunk);
    give_back(view, bytes);
    view->chunks[index] = NULL;
}

static void let_go(struct td_view *view) {
    for (size_t i = 0; view->chunks && i < chunk_count(view); i++)
        free_chunk(view, i);
    td_free(view->chunks);
    td_tensor_unref(view->tensor);
    give_back(view, view->kept_bytes);
    view->chunks = NULL;
    view->tensor = NULL;
}

static void drop(struct td_view *view) {
    pthread_mutex_lock(&view->mutex);
    let_go(view);
    pthread_mutex_unlock(&view->mutex);
}

// Most downloads never keep anything, so one is listed only when it is about to.
static void list_download(struct td_view *view) {
    if (view->kind != TD_VIEW_DOWNLOAD)
        return;
    pthread_mutex_lock(&downloads_mutex);
    if (!view->prev_download)
        DL_APPEND2(downloads, view, prev_download, next_download);
    pthread_mutex_unlock(&downloads_mutex);
}

bool td_views_drop_download(void) {
    struct td_view *largest = NULL;
    pthread_mutex_lock(&downloads_mutex);
    for (struct td_view *view = downloads; view; view = view->next_download) {
        if (view->kept_bytes > (largest ? largest->kept_bytes : 0))
            largest = view;
    }
    if (largest)
        drop(largest);
    pthread_mutex_unlock(&downloads_mutex);
    return largest != NULL;
}

static void disown(struct td_view *view) {
    if (atomic_fetch_sub(&view->owners, 1) > 1)
        return;
    if (view->kind == TD_VIEW_DOWNLOAD) {
        pthread_mutex_lock(&downloads_mutex);
        if (view->prev_download)
            DL_DELETE2(downloads, view, prev_download, next_download);
        pthread_mutex_unlock(&downloads_mutex);
    }
    pthread_mutex_destroy(&view->mutex);
    td_free(view);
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
    if (view->kind == TD_VIEW_SNAPSHOT)
        td_reservations_poll();
    return TD_OK;
}

static void close_view(struct td_source *source) {
    struct td_view *view = (struct td_view *)source;
    drop(view);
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

// A line may be saved here and in no other view, if saving failed before the op ran. Those views
// may be reading it, so only lines that have changed are written.
static void restore_chunk(const struct chunk *chunk, char *live, size_t bytes) {
    for (const struct page *page = chunk->newest; page; page = page->older) {
        for (size_t i = 0; i < page->count; i++) {
            const size_t start = (size_t)page->lines[i] * LINE, size = MIN(bytes - start, LINE);
            if (memcmp(live + start, page->bytes[i], size) != 0)
                memcpy(live + start, page->bytes[i], size);
        }
    }
}

void td_view_restore(struct td_view *view) {
    for (size_t i = 0; view->chunks && i < chunk_count(view); i++) {
        if (view->chunks[i])
            restore_chunk(view->chunks[i], (char *)view->tensor->data + i * CHUNK,
                          view->tensor->bytes - i * CHUNK);
    }
}

static enum outcome save_line(struct td_view *view, struct chunk *chunk, size_t at) {
    const size_t line = at % CHUNK / LINE, bytes_left = view->tensor->bytes - at;
    const char *live = (const char *)view->tensor->data + at;
    enum outcome outcome = SAVED;
    struct page *page = chunk->newest;
    if (!page || page->count == PAGE_LINES) {
        page = allocate(view, sizeof *page, &outcome);
        if (!page)
            return outcome;
        page->older = chunk->newest;
        page->count = 0;
        chunk->newest = page;
    }
    if (bytes_left >= LINE)
        memcpy(page->bytes[page->count], live, LINE);
    else
        memcpy(page->bytes[page->count], live, bytes_left);
    page->lines[page->count++] = (uint16_t)line;
    chunk->saved[line / 64] |= UINT64_C(1) << line % 64;
    return SAVED;
}

// Saves the unread lines of the tensor's bytes [from, to), which lie in one chunk.
static enum outcome save_lines(struct td_view *view, size_t from, size_t to) {
    enum outcome outcome = SAVED;
    if (!view->tensor || to <= view->cursor - view->cursor % LINE)
        return SAVED;
    if (!view->chunks)
        view->chunks = allocate_zeroed(view, chunk_count(view) * sizeof(struct chunk *), &outcome);
    if (!view->chunks)
        return outcome;
    struct chunk **chunk = &view->chunks[from / CHUNK];
    if (!*chunk && !(*chunk = allocate_zeroed(view, sizeof **chunk, &outcome)))
        return outcome;
    for (size_t at = MAX(from, view->cursor) / LINE * LINE; at < to && outcome == SAVED;
         at += LINE) {
        if (!is_saved(*chunk, at % CHUNK / LINE))
            outcome = save_line(view, *chunk, at);
    }
    return outcome;
}

struct saving {
    struct td_view *view;
    bool may_block;
    td_status status;
};

// Gives TD_OK if saving should be tried again. A snapshot frees what it has read, and needs nothing
// saved there, so waiting for it always ends.
static td_status make_room(const struct saving *saving, enum outcome outcome) {
    struct td_view *view = saving->view;
    if (outcome == OUT_OF_MEMORY && view->kind != TD_VIEW_DOWNLOAD)
        return TD_RESOURCE_EXHAUSTED;
    if (!saving->may_block)
        return TD_WOULD_BLOCK;
    if (td_views_drop_download())
        return TD_OK;
    if (view->kind == TD_VIEW_DOWNLOAD)
        drop(view);
    else
        uv_sleep(1);
    return TD_OK;
}

// The mutex is held for a chunk at most, so that a reader on an event loop never waits long.
static void save_range(void *context, size_t offset, size_t bytes) {
    struct saving *saving = context;
    struct td_view *view = saving->view;
    for (size_t from = offset; saving->status == TD_OK && from < offset + bytes;) {
        const size_t to = MIN(offset + bytes, from - from % CHUNK + CHUNK);
        pthread_mutex_lock(&view->mutex);
        const enum outcome outcome = save_lines(view, from, to);
        pthread_mutex_unlock(&view->mutex);
        if (outcome == SAVED)
            from = to;
        else
            saving->status = make_room(saving, outcome);
    }
}

static bool shows(struct td_view *view, const struct td_tensor *tensor) {
    pthread_mutex_lock(&view->mutex);
    const bool same = view->tensor == tensor;
    pthread_mutex_unlock(&view->mutex);
    return same;
}

td_status td_views_preserve(struct td_view **views, const struct td_tensor *tensor,
                            const struct td_frame *frame, bool may_block, td_error *error) {
    drop_closed(views);
    for (struct td_view *view = *views; view; view = view->next) {
        struct saving saving = {view, may_block, TD_OK};
        if (!shows(view, tensor))
            continue;
        list_download(view);
        if (frame->op->touch)
            frame->op->touch(frame, save_range, &saving);
        else
            save_range(&saving, 0, tensor->bytes);
        if (saving.status == TD_RESOURCE_EXHAUSTED) {
            td_error_set_out_of_memory(error, sizeof(struct page));
            td_error_prefix(error, "cannot keep the values that this op overwrites: ");
        }
        TD_TRY(saving.status);
    }
    return TD_OK;
}

void td_views_abandon(struct td_view **views) {
    for (struct td_view *view; (view = *views);) {
        *views = view->next;
        list_download(view);
        pthread_mutex_lock(&view->mutex);
        if (view->tensor && view->kind != TD_VIEW_UNDO) {
            view->kept_bytes += view->tensor->bytes;
            td_quota_add(TD_QUOTA_PAST_STATES, view->tensor->bytes);
        }
        pthread_mutex_unlock(&view->mutex);
        disown(view);
    }
}
