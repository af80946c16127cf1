// The file SYNCED tells damage to the log's last write from a torn tail, which look the same.
//
// It is rewritten after each sync and before any reply, and is never synced itself. So it is exact
// after a process dies, and after a power cut it is stale or unreadable, but never ahead. It holds
// three little-endian words: a segment's salt, how much of it is on disk, and the XXH3 of those
// two.
#pragma once

#include "server/storage/file.h"

struct td_watermark {
    uint64_t salt;
    uint64_t synced;
};

// Nothing depends on the file, so failures are ignored. `file` is opened on first use.
void td_watermark_write(struct td_file *file, const struct td_file *directory,
                        struct td_watermark watermark);

struct td_watermark td_watermark_read(const struct td_file *directory); // zeroed if there is none
void td_watermark_remove(const struct td_file *directory);
