#include "server/storage/watermark.h"

#include "server/checksum.h"
#include "server/storage/directory.h"

#define NAME "SYNCED"

struct contents {
    struct td_watermark watermark;
    uint64_t checksum;
};

static uint64_t checksum(const struct td_watermark *watermark) {
    return XXH3_64bits(watermark, sizeof *watermark);
}

void td_watermark_write(struct td_file *file, const struct td_file *directory,
                        struct td_watermark watermark) {
    const struct contents contents = {watermark, checksum(&watermark)};
    td_error ignored;
    if (file->fs || td_file_open(file, directory, NAME, O_WRONLY | O_CREAT, &ignored) == TD_OK)
        file->fs->write(file->fs, file->descriptor, &contents, sizeof contents, 0);
}

struct td_watermark td_watermark_read(const struct td_file *directory) {
    struct contents contents = {0};
    struct td_file file;
    td_error ignored;
    if (td_file_open(&file, directory, NAME, O_RDONLY, &ignored) == TD_OK) {
        file.fs->read(file.fs, file.descriptor, &contents, sizeof contents, 0);
        td_file_close(&file);
    }
    const bool is_whole = contents.checksum == checksum(&contents.watermark);
    return is_whole ? contents.watermark : (struct td_watermark){0};
}

void td_watermark_remove(const struct td_file *directory) {
    td_directory_remove(directory, NAME);
}
