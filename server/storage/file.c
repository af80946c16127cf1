#include "server/storage/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>

#include "core/memory.h"

static atomic_uint_fast64_t calls_finished;

uint64_t td_file_calls_finished(void) {
    return calls_finished;
}

td_status td_io_check(int64_t result, const char *action, const char *name, td_error *error) {
    calls_finished++;
    if (result >= 0)
        return TD_OK;
    char text[128];
    const char *reason = strerror_r((int)-result, text, sizeof text);
    if (result == -ENOSPC || result == -EDQUOT || result == -EFBIG)
        return td_fail(error, TD_RESOURCE_EXHAUSTED,
                       "the disk is full: cannot %s %s: %s" TD_FULL_DISK_ADVICE, action, name,
                       reason);
    return td_fail(error, TD_UNAVAILABLE, "cannot %s %s: %s", action, name, reason);
}

td_status td_damaged(const char *name, uint64_t offset, const char *how, td_error *error) {
    return td_fail(error, TD_FAILED_PRECONDITION, "%s is damaged at offset %" PRIu64 ": %s", name,
                   offset, how);
}

td_status td_file_open(struct td_file *file, const struct td_file *directory, const char *name,
                       int flags, td_error *error) {
    struct td_fs *fs = directory->fs;
    if (directory->block > TD_BLOCK)
        flags &= ~O_DIRECT;
    const int descriptor = fs->open(fs, directory->descriptor, name, flags);
    if (descriptor == -ENOENT && !(flags & O_CREAT))
        return td_fail(error, TD_NOT_FOUND, "%s is missing", name);
    TD_TRY(td_io_check(descriptor, flags & O_CREAT ? "create" : "open", name, error));
    *file = (struct td_file){fs, descriptor, directory->block};
    snprintf(file->name.text, sizeof file->name.text, "%s", name);
    return TD_OK;
}

void td_file_close(struct td_file *file) {
    if (file->fs)
        file->fs->close(file->fs, file->descriptor);
    file->fs = NULL;
}

td_status td_file_read(const struct td_file *file, void *into, size_t bytes, uint64_t offset,
                       td_error *error) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = file->fs->read(file->fs, file->descriptor, (char *)into + done,
                                           roundup(bytes, TD_BLOCK) - done, offset + done);
        TD_TRY(td_io_check(got, "read", file->name.text, error));
        if (got == 0)
            return td_damaged(file->name.text, offset + done, "it is cut short", error);
        done += (size_t)got;
    }
    return TD_OK;
}

td_status td_file_read_all(const struct td_file *file, struct td_buffer *contents,
                           td_error *error) {
    uint64_t size;
    TD_TRY(td_file_size(file, &size, error));
    char *room = td_buffer_reserve(contents, size + TD_BLOCK);
    TD_TRY(td_buffer_check(contents, error));
    TD_TRY(td_file_read(file, room, size, 0, error));
    contents->length += size;
    return TD_OK;
}

td_status td_file_write(const struct td_file *file, const void *data, size_t bytes, uint64_t offset,
                        td_error *error) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t wrote = file->fs->write(file->fs, file->descriptor, (const char *)data + done,
                                              bytes - done, offset + done);
        TD_TRY(td_io_check(wrote == 0 ? -EIO : wrote, "write", file->name.text, error));
        done += (size_t)wrote;
    }
    return TD_OK;
}

td_status td_file_write_zeros(const struct td_file *file, uint64_t bytes, uint64_t offset,
                              td_error *error) {
    static _Alignas(TD_BLOCK) char zeros[256 << 10];
    for (uint64_t done = 0; done < bytes; done += sizeof zeros)
        TD_TRY(td_file_write(file, zeros, MIN(bytes - done, sizeof zeros), offset + done, error));
    return TD_OK;
}

td_status td_file_truncate(const struct td_file *file, uint64_t size, td_error *error) {
    TD_TRY(td_io_check(file->fs->truncate(file->fs, file->descriptor, size), "truncate",
                       file->name.text, error));
    return td_file_sync(file, error);
}

td_status td_file_size(const struct td_file *file, uint64_t *size, td_error *error) {
    const int64_t result = file->fs->size(file->fs, file->descriptor);
    *size = (uint64_t)MAX(result, 0);
    return td_io_check(result, "measure", file->name.text, error);
}

td_status td_file_sync(const struct td_file *file, td_error *error) {
    return td_io_check(file->fs->sync(file->fs, file->descriptor), "sync", file->name.text, error);
}

td_status td_blocks_init(struct td_blocks *blocks, size_t bytes, td_error *error) {
    char *allocation = td_alloc(bytes + TD_BLOCK);
    if (!allocation)
        return td_out_of_memory(error, bytes);
    *blocks = (struct td_blocks){allocation + -(uintptr_t)allocation % TD_BLOCK, bytes, allocation};
    return TD_OK;
}

void td_blocks_fini(struct td_blocks *blocks) {
    td_free(blocks->allocation);
    *blocks = (struct td_blocks){0};
}
