#include "support/fake_fs.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <utlist.h>
#include <xxhash.h>

#include "support/random.h"

enum { SECTOR = 512, DIRECTORY = FAKE_DESCRIPTORS, PARENT };

struct fake_write {
    struct fake_write *next;
    bool resizes; // to `offset`
    bool is_zeros;
    size_t offset;
    size_t bytes;
    char data[];
};

// Points `to` at the file and frees `from`, at once. Either name may be empty.
struct fake_link {
    struct fake_link *next;
    char from[64];
    char to[64];
    struct fake_file *file;
};

static void *must_have(void *memory) {
    if (!memory)
        abort();
    return memory;
}

static void resize(struct fake_bytes *bytes, size_t size) {
    bytes->size = size;
    bytes->stored = MIN(bytes->stored, size);
}

// Gives the bytes, with all before `end` stored.
static char *store(struct fake_bytes *bytes, size_t end) {
    // Under a sanitizer every realloc copies, so it takes room to spare.
    if (end >= malloc_usable_size(bytes->data))
        bytes->data = must_have(realloc(bytes->data, end + end / 2 + 1));
    if (end > bytes->stored) {
        memset(bytes->data + bytes->stored, 0, end - bytes->stored);
        bytes->stored = end;
    }
    return bytes->data;
}

static void assign(struct fake_bytes *bytes, const struct fake_bytes *source) {
    bytes->data = must_have(realloc(bytes->data, source->stored + 1));
    bytes->size = source->size;
    bytes->stored = source->stored;
    if (source->stored > 0)
        memcpy(bytes->data, source->data, source->stored);
}

static void apply(struct fake_bytes *bytes, const struct fake_write *write) {
    const size_t end = write->offset + write->bytes;
    if (write->resizes || end > bytes->size)
        resize(bytes, end);
    if (write->bytes > 0 && (!write->is_zeros || write->offset < bytes->stored))
        memcpy(store(bytes, end) + write->offset, write->data, write->bytes);
}

static void tear(struct fake_fs *fs, struct fake_bytes *bytes, const struct fake_write *write) {
    const size_t sector = fs->block > TD_BLOCK ? fs->block : SECTOR;
    const size_t end = write->offset + write->bytes;
    resize(bytes, MAX(bytes->size, end));
    char *data = store(bytes, MIN(roundup(end, sector), bytes->size));
    const uint64_t odds = 3 + next_random(&fs->random) % (1 + write->bytes / sector);
    for (size_t at = write->offset / sector * sector; at < end; at += sector) {
        const size_t from = MAX(at, write->offset);
        const uint64_t fate = next_random(&fs->random) % odds;
        if (fate == 1)
            memset(data + at, (int)(next_random(&fs->random) & 0xff),
                   MIN(sector, bytes->size - at));
        else if (fate > 1)
            memcpy(data + from, write->data + (from - write->offset), MIN(at + sector, end) - from);
    }
}

static void apply_by_chance(struct fake_fs *fs, struct fake_bytes *bytes,
                            const struct fake_write *writes) {
    for (const struct fake_write *write = writes; write; write = write->next) {
        const uint64_t fate = next_random(&fs->random) % 4;
        if (fate == 1 && !write->resizes)
            tear(fs, bytes, write);
        else if (fate > 1)
            apply(bytes, write);
    }
}

static void change_file(struct fake_file *file, size_t offset, const void *data, size_t bytes) {
    struct fake_write *write = must_have(malloc(sizeof *write + bytes));
    *write = (struct fake_write){.resizes = !data, .offset = offset, .bytes = bytes};
    if (data) {
        memcpy(write->data, data, bytes);
        write->is_zeros = !write->data[0] && !memcmp(write->data, write->data + 1, bytes - 1);
    }
    apply(&file->seen, write);
    LL_APPEND(file->unsynced, write);
}

static void forget_writes(struct fake_file *file) {
    for (struct fake_write *write; (write = file->unsynced); free(write))
        file->unsynced = write->next;
}

static struct fake_file *add_file(struct fake_fs *fs) {
    struct fake_file *file = must_have(calloc(1, sizeof *file));
    LL_PREPEND(fs->files, file);
    return file;
}

static struct fake_entry *find(struct fake_entry *entries, const char *name) {
    for (int i = 0; i < FAKE_ENTRIES; i++) {
        if (strcmp(entries[i].name, name) == 0)
            return &entries[i];
    }
    return NULL;
}

static void relink(struct fake_entry *entries, const struct fake_link *link) {
    struct fake_entry *from = find(entries, link->from), *to = find(entries, link->to);
    if (from)
        *from = (struct fake_entry){0};
    if (link->file) {
        to = must_have(to ? to : find(entries, ""));
        memcpy(to->name, link->to, sizeof to->name);
        to->file = link->file;
    }
}

static void change_entry(struct fake_fs *fs, const char *from, const char *to,
                         struct fake_file *file) {
    struct fake_link *link = must_have(calloc(1, sizeof *link));
    snprintf(link->from, sizeof link->from, "%s", from);
    snprintf(link->to, sizeof link->to, "%s", to);
    link->file = file;
    relink(fs->seen, link);
    LL_APPEND(fs->unsynced, link);
}

static void forget_links(struct fake_fs *fs) {
    for (struct fake_link *link; (link = fs->unsynced); free(link))
        fs->unsynced = link->next;
}

// Each call runs between these two. `enter` gives 0, or the failure to return.
static int enter(struct fake_fs *fs, const char *call) {
    pthread_mutex_lock(&fs->lock);
    return fs->intercept ? -fs->intercept(fs, call, fs->context) : 0;
}

static int64_t leave(struct fake_fs *fs, int64_t result) {
    pthread_mutex_unlock(&fs->lock);
    return result;
}

#define FAKE_CALL(name)                                                                            \
    struct fake_fs *fs = (struct fake_fs *)calls;                                                  \
    const int failure = enter(fs, name);                                                           \
    if (failure)                                                                                   \
    return (int)leave(fs, failure)

static int open_file(struct fake_fs *fs, const char *name, int flags) {
    if (!find(fs->seen, name) && (flags & O_CREAT))
        change_entry(fs, "", name, add_file(fs));
    const struct fake_entry *entry = find(fs->seen, name);
    if (!entry)
        return -ENOENT;
    if (flags & O_TRUNC)
        change_file(entry->file, 0, NULL, 0);
    for (int i = 0; i < FAKE_DESCRIPTORS; i++) {
        if (!fs->descriptors[i].file) {
            fs->descriptors[i] = (struct fake_descriptor){entry->file, flags};
            memcpy(fs->descriptors[i].name, entry->name, sizeof entry->name);
            return i;
        }
    }
    return -EMFILE;
}

static int fake_open(struct td_fs *calls, int directory, const char *name, int flags) {
    FAKE_CALL("open");
    if (directory == AT_FDCWD)
        return (int)leave(fs, fs->exists ? DIRECTORY : -ENOENT);
    return (int)leave(fs, strcmp(name, "..") == 0 ? PARENT : open_file(fs, name, flags));
}

static void fake_close(struct td_fs *calls, int file) {
    struct fake_fs *fs = (struct fake_fs *)calls;
    pthread_mutex_lock(&fs->lock);
    if (file < FAKE_DESCRIPTORS)
        fs->descriptors[file] = (struct fake_descriptor){0};
    pthread_mutex_unlock(&fs->lock);
}

// How much of a read or write is done. Now and then it is short.
static ssize_t portion(struct fake_fs *fs, int file, const void *at, size_t bytes, size_t offset) {
    if ((fs->descriptors[file].flags & O_DIRECT) && ((uintptr_t)at | bytes | offset) % fs->block)
        return -EINVAL;
    const bool is_short = bytes > TD_BLOCK && next_random(&fs->random) % 8 == 0;
    return (ssize_t)(is_short ? roundup(bytes / 2, TD_BLOCK) : bytes);
}

static ssize_t fake_read(struct td_fs *calls, int file, void *into, size_t bytes, uint64_t offset) {
    FAKE_CALL("read");
    const struct fake_bytes *seen = &fs->descriptors[file].file->seen;
    const ssize_t left = (ssize_t)(seen->size - MIN(offset, seen->size));
    const ssize_t asked = portion(fs, file, into, bytes, offset), got = MIN(asked, left);
    if (got > 0) {
        const size_t stored = MIN((size_t)got, seen->stored - MIN(offset, seen->stored));
        if (stored > 0)
            memcpy(into, seen->data + offset, stored);
        memset((char *)into + stored, 0, (size_t)got - stored);
    }
    return leave(fs, got);
}

static bool fits(const struct fake_fs *fs, const struct fake_file *file, size_t size) {
    return size <= file->seen.size || fake_fs_used(fs) + size - file->seen.size <= fs->capacity;
}

static ssize_t fake_write(struct td_fs *calls, int file, const void *data, size_t bytes,
                          uint64_t offset) {
    FAKE_CALL("write");
    if (!fits(fs, fs->descriptors[file].file, offset + bytes))
        return leave(fs, -ENOSPC);
    const ssize_t wrote = portion(fs, file, data, bytes, offset);
    if (wrote > 0)
        change_file(fs->descriptors[file].file, offset, data, (size_t)wrote);
    return leave(fs, wrote);
}

static int64_t fake_size(struct td_fs *calls, int file) {
    FAKE_CALL("size");
    return leave(fs, (int64_t)fs->descriptors[file].file->seen.size);
}

static int fake_block_size(struct td_fs *calls, int file) {
    FAKE_CALL("block_size");
    (void)file;
    return (int)leave(fs, (int64_t)fs->block);
}

static int fake_resize(struct td_fs *calls, int file, uint64_t size) {
    FAKE_CALL("resize");
    if (!fits(fs, fs->descriptors[file].file, size))
        return (int)leave(fs, -ENOSPC);
    change_file(fs->descriptors[file].file, size, NULL, 0);
    return (int)leave(fs, 0);
}

// As on Linux, a failed sync gives up on its writes, and the next one reports success.
static int fake_sync(struct td_fs *calls, int descriptor) {
    struct fake_fs *fs = (struct fake_fs *)calls;
    const int failure = enter(fs, "sync");
    struct fake_file *file = fs->descriptors[descriptor].file;
    const char *ignored = fs->ignored_syncs;
    if ((failure && fs->keeps_unsynced) ||
        (ignored && strncmp(fs->descriptors[descriptor].name, ignored, strlen(ignored)) == 0))
        return (int)leave(fs, failure);
    if (failure) {
        apply_by_chance(fs, &file->synced, file->unsynced);
        assign(&file->seen, &file->synced);
    }
    for (const struct fake_write *write = file->unsynced; write && !failure; write = write->next)
        apply(&file->synced, write);
    forget_writes(file);
    return (int)leave(fs, failure);
}

static int fake_lock(struct td_fs *calls, int file, bool exclusive) {
    FAKE_CALL("lock");
    (void)exclusive;
    for (int i = 0; i < FAKE_DESCRIPTORS; i++) {
        if (fs->descriptors[i].holds_lock)
            return (int)leave(fs, -EWOULDBLOCK);
    }
    fs->descriptors[file].holds_lock = true;
    return (int)leave(fs, 0);
}

static int fake_make_directory(struct td_fs *calls, const char *path) {
    FAKE_CALL("make_directory");
    (void)path;
    fs->exists = true;
    return (int)leave(fs, 0);
}

static int fake_sync_directory(struct td_fs *calls, int directory) {
    FAKE_CALL("sync_directory");
    if (fs->ignored_syncs && strcmp(fs->ignored_syncs, directory == PARENT ? ".." : ".") == 0)
        return (int)leave(fs, 0);
    if (directory == PARENT) {
        fs->exists_on_disk = fs->exists;
    } else {
        memcpy(fs->synced, fs->seen, sizeof fs->seen);
        forget_links(fs);
    }
    return (int)leave(fs, 0);
}

static int fake_rename(struct td_fs *calls, int directory, const char *from, const char *to) {
    FAKE_CALL("rename");
    (void)directory;
    const struct fake_entry *entry = find(fs->seen, from);
    if (entry)
        change_entry(fs, from, to, *to ? entry->file : NULL);
    return (int)leave(fs, entry ? 0 : -ENOENT);
}

static int fake_remove(struct td_fs *calls, int directory, const char *name) {
    return fake_rename(calls, directory, name, "");
}

static int fake_list(struct td_fs *calls, int directory, td_name_visitor *visit, void *context) {
    FAKE_CALL("list");
    (void)directory;
    struct fake_entry entries[FAKE_ENTRIES];
    memcpy(entries, fs->seen, sizeof entries);
    leave(fs, 0);
    for (int i = 0; i < FAKE_ENTRIES; i++) {
        if (entries[i].file)
            visit(context, entries[i].name);
    }
    return 0;
}

static int64_t fake_free_space(struct td_fs *calls, int directory) {
    FAKE_CALL("free_space");
    (void)directory;
    const size_t capacity = fs->capacity;
    return leave(fs, (int64_t)(capacity - MIN(capacity, fake_fs_used(fs))));
}

struct fake_fs *fake_fs_create(uint64_t seed) {
    struct fake_fs *fs = must_have(calloc(1, sizeof *fs));
    fs->calls = (struct td_fs){
        .open = fake_open,
        .close = fake_close,
        .read = fake_read,
        .write = fake_write,
        .size = fake_size,
        .block_size = fake_block_size,
        .allocate = fake_resize,
        .truncate = fake_resize,
        .sync = fake_sync,
        .lock = fake_lock,
        .make_directory = fake_make_directory,
        .sync_directory = fake_sync_directory,
        .rename = fake_rename,
        .remove = fake_remove,
        .list = fake_list,
        .free_space = fake_free_space,
    };
    pthread_mutex_init(&fs->lock, NULL);
    fs->random = seed;
    fs->capacity = (size_t)1 << 40;
    fs->block = TD_BLOCK;
    return fs;
}

void fake_fs_destroy(struct fake_fs *fs) {
    for (int i = 0; i < FAKE_DESCRIPTORS; i++) {
        if (fs->descriptors[i].file) {
            dprintf(STDERR_FILENO, "%s was left open\n", fs->descriptors[i].name);
            abort();
        }
    }
    for (struct fake_file *file; (file = fs->files); free(file)) {
        fs->files = file->next;
        forget_writes(file);
        free(file->seen.data);
        free(file->synced.data);
    }
    forget_links(fs);
    pthread_mutex_destroy(&fs->lock);
    free(fs);
}

struct fake_fs *fake_fs_cut_power(struct fake_fs *fs) {
    struct fake_fs *after = fake_fs_create(next_random(&fs->random));
    after->block = fs->block;
    after->exists = fs->exists_on_disk || (fs->exists && next_random(&fs->random) % 2);
    after->exists_on_disk = after->exists;
    if (!after->exists)
        return after;
    memcpy(after->seen, fs->synced, sizeof fs->synced);
    for (const struct fake_link *link = fs->unsynced; link; link = link->next) {
        if (next_random(&fs->random) % 2)
            relink(after->seen, link);
    }
    for (struct fake_entry *entry = after->seen; entry < after->seen + FAKE_ENTRIES; entry++) {
        const struct fake_file *before = entry->file;
        if (!before)
            continue;
        entry->file = add_file(after);
        assign(&entry->file->seen, &before->synced);
        apply_by_chance(fs, &entry->file->seen, before->unsynced);
        assign(&entry->file->synced, &entry->file->seen);
    }
    memcpy(after->synced, after->seen, sizeof after->seen);
    return after;
}

struct fake_bytes *fake_fs_find(struct fake_fs *fs, const char *name) {
    struct fake_entry *entry = find(fs->seen, name);
    if (!entry)
        return NULL;
    store(&entry->file->seen, entry->file->seen.size);
    return &entry->file->seen;
}

size_t fake_fs_used(const struct fake_fs *fs) {
    size_t used = 0;
    for (int i = 0; i < FAKE_ENTRIES; i++)
        used += fs->seen[i].file ? fs->seen[i].file->seen.size : 0;
    return used;
}

uint64_t fake_fs_digest(const struct fake_fs *fs) {
    uint64_t digest = 0;
    for (const struct fake_entry *entry = fs->seen; entry < fs->seen + FAKE_ENTRIES; entry++) {
        struct fake_bytes *seen = entry->file ? &entry->file->seen : NULL;
        if (seen)
            digest += XXH3_64bits_withSeed(store(seen, seen->size), seen->size,
                                           XXH3_64bits(entry->name, strlen(entry->name)));
    }
    return digest;
}
