// Whole reads and writes of one file, with errors that name it. A full disk is
// TD_RESOURCE_EXHAUSTED, damage is TD_FAILED_PRECONDITION, and any other failure is TD_UNAVAILABLE.
#pragma once

#include "core/buffer.h"
#include "server/storage/fs.h"

// Ends every message about a full disk.
#define TD_FULL_DISK_ADVICE "; free some space on the volume, or delete variables to make room"

struct td_file_name {
    char text[64];
};

// A zeroed file is closed.
struct td_file {
    struct td_fs *fs;
    int descriptor;
    size_t block; // of the disk (fs.h); a file has that of its directory
    struct td_file_name name;
};

// Turns the result of a call on `name` into a status. `action` is a verb, such as "write".
TD_MUST_CHECK td_status td_io_check(int64_t result, const char *action, const char *name,
                                    td_error *error);

TD_MUST_CHECK td_status td_damaged(const char *name, uint64_t offset, const char *how,
                                   td_error *error);

TD_MUST_CHECK td_status td_file_open(struct td_file *file, const struct td_file *directory,
                                     const char *name, int flags, td_error *error);
void td_file_close(struct td_file *file);

// `into` has room for `bytes` rounded up to TD_BLOCK. A file that ends early is damaged.
TD_MUST_CHECK td_status td_file_read(const struct td_file *file, void *into, size_t bytes,
                                     uint64_t offset, td_error *error);

// Adds the whole of a small file, not opened with O_DIRECT, to `contents`.
TD_MUST_CHECK td_status td_file_read_all(const struct td_file *file, struct td_buffer *contents,
                                         td_error *error);

TD_MUST_CHECK td_status td_file_write(const struct td_file *file, const void *data, size_t bytes,
                                      uint64_t offset, td_error *error);
TD_MUST_CHECK td_status td_file_write_zeros(const struct td_file *file, uint64_t bytes,
                                            uint64_t offset, td_error *error);

// Also syncs, since a journaling file system hands out the freed blocks only after that.
TD_MUST_CHECK td_status td_file_truncate(const struct td_file *file, uint64_t size,
                                         td_error *error);

TD_MUST_CHECK td_status td_file_size(const struct td_file *file, uint64_t *size, td_error *error);
TD_MUST_CHECK td_status td_file_sync(const struct td_file *file, td_error *error);

// How many calls to the file system have returned. While it rises, the disk is working.
uint64_t td_file_calls_finished(void);

// Memory that O_DIRECT can use. Zeroed blocks are empty.
struct td_blocks {
    char *data;
    size_t bytes;
    void *allocation;
};

TD_MUST_CHECK td_status td_blocks_init(struct td_blocks *blocks, size_t bytes, td_error *error);
void td_blocks_fini(struct td_blocks *blocks);
