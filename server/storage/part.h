// Loads one safetensors file of a snapshot, checking each MiB before it is used.
#pragma once

#include "proto/safetensors.h"
#include "server/storage/file.h"

// Fills a reader that is at the start of a file, which the caller finishes even after a failure.
// `checksums` has one word for each TD_SNAPSHOT_CHUNK of `size`.
TD_MUST_CHECK td_status td_part_read(const struct td_file *file, uint64_t size,
                                     const uint64_t *checksums,
                                     struct td_safetensors_reader *reader, td_error *error);
