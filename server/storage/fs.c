#include "server/storage/fs.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static int64_t or_errno(int64_t result) {
    return result < 0 ? -errno : result;
}

#define CALL(call) or_errno(TEMP_FAILURE_RETRY(call))

static int real_open(struct td_fs *fs, int directory, const char *name, int flags) {
    (void)fs;
    const int file = (int)CALL(openat(directory, name, (flags & ~O_DIRECT) | O_CLOEXEC, 0600));
    if (file >= 0 && (flags & O_DIRECT))
        fcntl(file, F_SETFL, O_DIRECT);
    return file;
}

static void real_close(struct td_fs *fs, int file) {
    (void)fs;
    close(file);
}

static ssize_t real_read(struct td_fs *fs, int file, void *into, size_t bytes, uint64_t offset) {
    (void)fs;
    return CALL(pread(file, into, bytes, (off_t)offset));
}

static ssize_t real_write(struct td_fs *fs, int file, const void *data, size_t bytes,
                          uint64_t offset) {
    (void)fs;
    return CALL(pwrite(file, data, bytes, (off_t)offset));
}

static int64_t real_size(struct td_fs *fs, int file) {
    (void)fs;
    return CALL(lseek(file, 0, SEEK_END));
}

// What O_DIRECT needs of offsets and addresses, or 0 if the kernel or file system does not say.
static size_t direct_alignment(int file) {
#ifdef STATX_DIOALIGN
    struct statx about;
    if (statx(file, "", AT_EMPTY_PATH, STATX_DIOALIGN, &about) == 0 &&
        (about.stx_mask & STATX_DIOALIGN))
        return MAX(about.stx_dio_offset_align, about.stx_dio_mem_align);
#endif
    (void)file;
    return 0;
}

static int real_block_size(struct td_fs *fs, int file) {
    (void)fs;
    const size_t alignment = direct_alignment(file);
    if (alignment > 0 && alignment <= TD_BLOCK)
        return TD_BLOCK;
    // The page cache writes whole blocks of the file system, which are no smaller than the disk's.
    // ZFS and NFS give a much larger size, which is only the one that they prefer.
    struct statvfs volume;
    const int result = (int)CALL(fstatvfs(file, &volume));
    if (result < 0)
        return result;
    const bool is_block = powerof2(volume.f_bsize) && volume.f_bsize <= TD_LARGEST_BLOCK;
    const size_t block = MAX(alignment, is_block ? volume.f_bsize : 0);
    return (int)MIN(MAX(block, TD_BLOCK), TD_LARGEST_BLOCK);
}

static int real_allocate(struct td_fs *fs, int file, uint64_t size) {
    (void)fs;
    return (int)CALL(fallocate(file, 0, 0, (off_t)size));
}

static int real_truncate(struct td_fs *fs, int file, uint64_t size) {
    (void)fs;
    return (int)CALL(ftruncate(file, (off_t)size));
}

static int real_sync(struct td_fs *fs, int file) {
    (void)fs;
    return (int)or_errno(fdatasync(file));
}

static int real_lock(struct td_fs *fs, int file, bool exclusive) {
    (void)fs;
    return (int)CALL(flock(file, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB));
}

static int real_make_directory(struct td_fs *fs, const char *path) {
    (void)fs;
    return (int)CALL(mkdir(path, 0700));
}

static int real_sync_directory(struct td_fs *fs, int directory) {
    (void)fs;
    return (int)or_errno(fsync(directory));
}

static int real_rename(struct td_fs *fs, int directory, const char *from, const char *to) {
    (void)fs;
    return (int)CALL(renameat(directory, from, directory, to));
}

static int real_remove(struct td_fs *fs, int directory, const char *name) {
    (void)fs;
    return (int)CALL(unlinkat(directory, name, 0));
}

static int real_list(struct td_fs *fs, int directory, td_name_visitor *visit, void *context) {
    (void)fs;
    struct dirent **entries;
    const int count = (int)CALL(scandirat(directory, ".", &entries, NULL, NULL));
    if (count < 0)
        return count;
    for (int i = 0; i < count; i++) {
        visit(context, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

static int64_t real_free_space(struct td_fs *fs, int directory) {
    (void)fs;
    struct statvfs volume;
    const int64_t result = CALL(fstatvfs(directory, &volume));
    if (result == 0 && volume.f_blocks == 0) // as on ramfs, and on some FUSE file systems
        return -ENOSYS;
    return result < 0 ? result : (int64_t)(volume.f_bavail * volume.f_frsize);
}

struct td_fs td_real_fs = {
    .open = real_open,
    .close = real_close,
    .read = real_read,
    .write = real_write,
    .size = real_size,
    .block_size = real_block_size,
    .allocate = real_allocate,
    .truncate = real_truncate,
    .sync = real_sync,
    .lock = real_lock,
    .make_directory = real_make_directory,
    .sync_directory = real_sync_directory,
    .rename = real_rename,
    .remove = real_remove,
    .list = real_list,
    .free_space = real_free_space,
};
