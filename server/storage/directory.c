#include "server/storage/directory.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define FORMAT_NAME "FORMAT"
#define FORMAT_PREFIX "tensord format "
#define FORMAT_LINE FORMAT_PREFIX "1\n"
#define DIGITS "0123456789"

TD_PRINTF(1) static struct td_file_name name_from(const char *format, ...) {
    struct td_file_name name;
    va_list values;
    va_start(values, format);
    vsnprintf(name.text, sizeof name.text, format, values);
    va_end(values);
    return name;
}

struct td_file_name td_segment_name(uint64_t number) {
    return name_from("log-%08" PRIu64, number);
}

struct td_file_name td_state_name(uint64_t generation) {
    return name_from("snapshot-%08" PRIu64 ".state", generation);
}

struct td_file_name td_part_name(uint64_t generation, uint64_t part) {
    return name_from("snapshot-%08" PRIu64 "-%04" PRIu64 ".safetensors", generation, part);
}

static enum td_file_kind classify(const char *name, uint64_t *number) {
    char *rest;
    *number = strtoull(name + strcspn(name, DIGITS), &rest, 10);
    const uint64_t part = strtoull(rest + strcspn(rest, DIGITS), NULL, 10);
    if (strcmp(name, td_segment_name(*number).text) == 0)
        return TD_SEGMENT_FILE;
    if (strcmp(name, td_state_name(*number).text) == 0 ||
        strcmp(name, td_part_name(*number, part).text) == 0)
        return TD_SNAPSHOT_FILE;
    return TD_OTHER_FILE;
}

td_status td_directory_sync(const struct td_file *directory, td_error *error) {
    return td_io_check(directory->fs->sync_directory(directory->fs, directory->descriptor), "sync",
                       "the directory", error);
}

void td_directory_remove(const struct td_file *directory, const char *name) {
    directory->fs->remove(directory->fs, directory->descriptor, name);
}

struct sweep {
    const struct td_file *directory;
    enum td_file_kind kind;
    bool (*keep)(const void *context, uint64_t number);
    const void *context;
};

static void sweep_file(void *context, const char *name) {
    const struct sweep *sweep = context;
    uint64_t number;
    if (classify(name, &number) == sweep->kind && !sweep->keep(sweep->context, number))
        td_directory_remove(sweep->directory, name);
}

void td_directory_sweep(const struct td_file *directory, enum td_file_kind kind,
                        bool (*keep)(const void *context, uint64_t number), const void *context) {
    struct sweep sweep = {directory, kind, keep, context};
    directory->fs->list(directory->fs, directory->descriptor, sweep_file, &sweep);
}

struct total {
    const struct td_file *directory;
    enum td_file_kind kind;
    uint64_t bytes;
};

static void add_size(void *context, const char *name) {
    struct total *total = context;
    struct td_file file = {0};
    td_error ignored;
    uint64_t number, size;
    if (classify(name, &number) == total->kind &&
        td_file_open(&file, total->directory, name, O_RDONLY, &ignored) == TD_OK &&
        td_file_size(&file, &size, &ignored) == TD_OK)
        total->bytes += size;
    td_file_close(&file);
}

uint64_t td_directory_bytes(const struct td_file *directory, enum td_file_kind kind) {
    struct total total = {directory, kind};
    directory->fs->list(directory->fs, directory->descriptor, add_size, &total);
    return total.bytes;
}

static void notice_data(void *context, const char *name) {
    uint64_t number;
    if (classify(name, &number) != TD_OTHER_FILE || strcmp(name, TD_MANIFEST_NAME) == 0)
        ((struct td_directory *)context)->is_new = false;
}

static td_status survey(struct td_directory *directory, td_error *error) {
    struct td_fs *fs = directory->self.fs;
    directory->is_new = true;
    return td_io_check(fs->list(fs, directory->self.descriptor, notice_data, directory), "list",
                       "it", error);
}

// Gives how many directories it made, or a negated errno.
static int make_path(struct td_fs *fs, const char *path) {
    int made = 0;
    int result = fs->make_directory(fs, path);
    if (result == -ENOENT) {
        char copy[PATH_MAX];
        snprintf(copy, sizeof copy, "%s", path);
        const char *parent = dirname(copy);
        made = strcmp(parent, path) == 0 ? -ENOENT : make_path(fs, parent);
        result = made < 0 ? made : fs->make_directory(fs, path);
    }
    return result == 0 || result == -EEXIST ? made + 1 : result;
}

// Puts the entries that lead to a new directory on disk. An ancestor that may not be read, or whose
// file system cannot be written, holds none that tensord made.
static td_status sync_ancestors(struct td_fs *fs, int child, int levels, td_error *error) {
    const int parent = fs->open(fs, child, "..", O_RDONLY | O_DIRECTORY);
    const int result = parent < 0 ? parent : fs->sync_directory(fs, parent);
    td_status status = TD_OK;
    if (result != -EACCES && result != -EINVAL && result != -EROFS)
        status = td_io_check(result, "sync", "its parent", error);
    if (result == 0 && levels > 1)
        status = sync_ancestors(fs, parent, levels - 1, error);
    if (parent >= 0)
        fs->close(fs, parent);
    return status;
}

static td_status open_format(struct td_directory *directory, bool writable, td_error *error) {
    struct td_file *format = &directory->format;
    td_status status =
        td_file_open(format, &directory->self, FORMAT_NAME, writable ? O_RDWR : O_RDONLY, error);
    if (status == TD_NOT_FOUND) {
        TD_TRY(survey(directory, error));
        if (!directory->is_new)
            return status;
        if (!writable)
            return td_fail(error, TD_NOT_FOUND, "it holds none of tensord's files");
        status = td_file_open(format, &directory->self, FORMAT_NAME, O_RDWR | O_CREAT, error);
    }
    TD_TRY(status);
    const int locked = format->fs->lock(format->fs, format->descriptor, writable);
    if (locked == -EWOULDBLOCK)
        return td_fail(error, TD_CONFLICT, "it is in use by another tensord");
    TD_TRY(td_io_check(locked, "lock", FORMAT_NAME, error));
    return survey(directory, error);
}

// `*is_blank` is set if a crash came before the line was on disk.
static td_status judge_format(const char *text, size_t length, bool is_new, bool *is_blank,
                              td_error *error) {
    const size_t prefix = strlen(FORMAT_PREFIX);
    if (length == strlen(FORMAT_LINE) && strcmp(text, FORMAT_LINE) == 0)
        return TD_OK;
    const long version =
        strncmp(text, FORMAT_PREFIX, prefix) == 0 ? strtol(text + prefix, NULL, 10) : 0;
    if (version > 1)
        return td_fail(error, TD_FAILED_PRECONDITION,
                       "it has format %ld, from a newer tensord; this one reads format 1", version);
    *is_blank = is_new && length <= strlen(FORMAT_LINE);
    return *is_blank ? TD_OK : td_damaged(FORMAT_NAME, 0, "it gives no format version", error);
}

static td_status check_format(const struct td_directory *directory, bool *is_blank,
                              td_error *error) {
    struct td_buffer text = {0};
    td_status status = td_file_read_all(&directory->format, &text, error);
    if (status == TD_OK) {
        text.data[text.length] = '\0';
        status = judge_format(text.data, text.length, directory->is_new, is_blank, error);
    }
    td_buffer_fini(&text);
    return status;
}

td_status td_directory_open(struct td_directory *directory, struct td_fs *fs, const char *path,
                            bool writable, td_error *error) {
    int made = 1;
    int descriptor = fs->open(fs, AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    if (descriptor == -ENOENT && writable) {
        made = make_path(fs, path);
        TD_TRY(td_io_check(made, "create", "it", error));
        descriptor = fs->open(fs, AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    }
    TD_TRY(td_io_check(descriptor, "open", "it", error));
    directory->self = (struct td_file){fs, descriptor};

    bool is_blank = false;
    TD_TRY(open_format(directory, writable, error));
    TD_TRY(check_format(directory, &is_blank, error));
    const int block = fs->block_size(fs, directory->format.descriptor);
    TD_TRY(td_io_check(block, "find the block size of", FORMAT_NAME, error));
    directory->self.block = (size_t)block;
    if (!writable || !directory->is_new)
        return TD_OK;
    TD_TRY(sync_ancestors(fs, descriptor, made, error));
    if (is_blank)
        TD_TRY(td_file_write(&directory->format, FORMAT_LINE, strlen(FORMAT_LINE), 0, error));
    return td_file_sync(&directory->format, error);
}

void td_directory_close(struct td_directory *directory) {
    td_file_close(&directory->format);
    td_file_close(&directory->self);
}
