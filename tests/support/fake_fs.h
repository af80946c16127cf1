// A file system in memory that knows what has been synced, so that tests can cut its power or fail
// any call. It holds one directory, whatever path is asked for.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "server/storage/fs.h"

enum { FAKE_ENTRIES = 64, FAKE_DESCRIPTORS = 16 };

struct fake_bytes {
    char *data;
    size_t size;
    size_t stored; // in `data`. The rest is zeros, which most files end with, and is never copied.
};

struct fake_file {
    struct fake_bytes seen;      // by reads
    struct fake_bytes synced;    // what a power cut starts from
    struct fake_write *unsynced; // oldest first
    struct fake_file *next;
};

struct fake_entry {
    char name[64]; // empty if the entry is free
    struct fake_file *file;
};

struct fake_fs {
    struct td_fs calls;
    pthread_mutex_t lock;
    uint64_t random;
    struct fake_file *files; // every one that ever was
    bool exists;             // the directory
    bool exists_on_disk;
    struct fake_entry seen[FAKE_ENTRIES];
    struct fake_entry synced[FAKE_ENTRIES];
    struct fake_link *unsynced; // changes of entries, oldest first
    struct fake_descriptor {
        struct fake_file *file;
        int flags;
        bool holds_lock;
        char name[64];
    } descriptors[FAKE_DESCRIPTORS];

    // Tests set these.
    atomic_size_t capacity;
    // Above TD_BLOCK, O_DIRECT needs this alignment, and a torn write garbles whole blocks.
    size_t block;
    // Syncs of files whose names start with this do nothing. "." is the directory, ".." its parent.
    const char *ignored_syncs;
    // A failed sync leaves its writes waiting, as when the process died before it.
    bool keeps_unsynced;
    // Called before each call, while no other can run. Gives an errno to fail it with, or 0.
    int (*intercept)(struct fake_fs *fs, const char *call, void *context);
    void *context;
};

struct fake_fs *fake_fs_create(uint64_t seed);
void fake_fs_destroy(struct fake_fs *fs);

// What a power cut might leave. Each unsynced write is kept, dropped, or torn into sectors that are
// kept, dropped or garbled, and each unsynced change of the directory is kept or dropped. Call it
// from `intercept`, or with `lock`.
struct fake_fs *fake_fs_cut_power(struct fake_fs *fs);

// The bytes that reads see, all stored, or NULL if there is no such file.
struct fake_bytes *fake_fs_find(struct fake_fs *fs, const char *name);

size_t fake_fs_used(const struct fake_fs *fs);

// Changes with any name or byte.
uint64_t fake_fs_digest(const struct fake_fs *fs);
