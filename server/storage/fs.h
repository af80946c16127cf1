// Every call that storage makes to the file system, so that tests can fail each one or cut the
// power. Calls act as their POSIX namesakes do, but give a negated errno on failure.
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// With O_DIRECT, offsets, lengths and addresses are multiples of TD_BLOCK. A disk with larger
// blocks is used through the page cache.
enum { TD_BLOCK = 4096, TD_LARGEST_BLOCK = 64 << 10 };

typedef void td_name_visitor(void *context, const char *name);

struct td_fs {
    // `directory` may be AT_FDCWD. O_DIRECT is dropped where the file system lacks it. What is
    // created is private to its owner.
    int (*open)(struct td_fs *fs, int directory, const char *name, int flags);
    void (*close)(struct td_fs *fs, int file);
    ssize_t (*read)(struct td_fs *fs, int file, void *into, size_t bytes, uint64_t offset);
    ssize_t (*write)(struct td_fs *fs, int file, const void *data, size_t bytes, uint64_t offset);
    int64_t (*size)(struct td_fs *fs, int file);
    // The least that a write to the file changes on the disk: a power of two from TD_BLOCK to
    // TD_LARGEST_BLOCK.
    int (*block_size)(struct td_fs *fs, int file);
    int (*allocate)(struct td_fs *fs, int file, uint64_t size); // may give -EOPNOTSUPP
    int (*truncate)(struct td_fs *fs, int file, uint64_t size);
    int (*sync)(struct td_fs *fs, int file);
    int (*lock)(struct td_fs *fs, int file, bool exclusive); // until closed; does not wait

    int (*make_directory)(struct td_fs *fs, const char *path);
    int (*sync_directory)(struct td_fs *fs, int directory);
    int (*rename)(struct td_fs *fs, int directory, const char *from, const char *to);
    int (*remove)(struct td_fs *fs, int directory, const char *name);
    // `visit` may remove the file that it is given.
    int (*list)(struct td_fs *fs, int directory, td_name_visitor *visit, void *context);
    int64_t (*free_space)(struct td_fs *fs, int directory);
};

extern struct td_fs td_real_fs;
