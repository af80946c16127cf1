#include "server/storage/manifest.h"

#include <stdlib.h>

#include "core/memory.h"
#include "proto/codec.h"
#include "server/checksum.h"

#define DRAFT_NAME TD_MANIFEST_NAME ".new"

enum { CHECKSUM_BYTES = sizeof(uint64_t) };

static td_status allocate(struct td_manifest *manifest, size_t capacity, td_error *error) {
    manifest->segments = td_calloc(capacity, sizeof *manifest->segments);
    return manifest->segments ? TD_OK
                              : td_out_of_memory(error, capacity * sizeof *manifest->segments);
}

static uint64_t checksum(const struct td_buffer *bytes) {
    return XXH3_64bits(bytes->data + CHECKSUM_BYTES, bytes->length - CHECKSUM_BYTES);
}

static td_status decode(struct td_manifest *manifest, const struct td_buffer *bytes,
                        td_error *error) {
    struct td_unpacker unpacker = {bytes->data, bytes->data + bytes->length, .error = error};
    if (bytes->length < CHECKSUM_BYTES || td_unpack_word(&unpacker) != checksum(bytes))
        return td_damaged(TD_MANIFEST_NAME, 0, "its checksum is wrong", error);
    manifest->snapshot.generation = td_unpack_number(&unpacker, INT64_MAX);
    manifest->snapshot.salt = td_unpack_word(&unpacker);
    manifest->snapshot.time = td_unpack_signed(&unpacker);
    manifest->start = td_unpack_number(&unpacker, INT64_MAX);
    manifest->next_number = td_unpack_number(&unpacker, INT64_MAX);
    const size_t count = td_unpack_number(&unpacker, bytes->length);
    TD_TRY(allocate(manifest, count, error));
    for (; manifest->count < count; manifest->count++) {
        struct td_segment *segment = &manifest->segments[manifest->count];
        segment->number = td_unpack_number(&unpacker, INT64_MAX);
        segment->salt = td_unpack_word(&unpacker);
        segment->size = td_unpack_number(&unpacker, INT64_MAX);
        segment->end = td_unpack_number(&unpacker, segment->size);
    }
    return unpacker.status;
}

static td_status encode(const struct td_manifest *manifest, struct td_buffer *bytes,
                        td_error *error) {
    td_pack_word(bytes, 0);
    td_pack_number(bytes, manifest->snapshot.generation);
    td_pack_word(bytes, manifest->snapshot.salt);
    td_pack_signed(bytes, manifest->snapshot.time);
    td_pack_number(bytes, manifest->start);
    td_pack_number(bytes, manifest->next_number);
    td_pack_number(bytes, manifest->count);
    for (size_t i = 0; i < manifest->count; i++) {
        const struct td_segment *segment = &manifest->segments[i];
        td_pack_number(bytes, segment->number);
        td_pack_word(bytes, segment->salt);
        td_pack_number(bytes, segment->size);
        td_pack_number(bytes, segment->end);
    }
    TD_TRY(td_buffer_check(bytes, error));
    memcpy(bytes->data, &(uint64_t){checksum(bytes)}, CHECKSUM_BYTES);
    return TD_OK;
}

td_status td_manifest_load(struct td_manifest *manifest, const struct td_file *directory,
                           td_error *error) {
    struct td_file file;
    struct td_buffer bytes = {0};
    TD_TRY(td_file_open(&file, directory, TD_MANIFEST_NAME, O_RDONLY, error));
    td_status status = td_file_read_all(&file, &bytes, error);
    if (status == TD_OK)
        status = decode(manifest, &bytes, error);
    td_buffer_fini(&bytes);
    td_file_close(&file);
    return status;
}

td_status td_manifest_copy(struct td_manifest *copy, const struct td_manifest *source,
                           size_t spare_segments, td_error *error) {
    *copy = (struct td_manifest){source->snapshot, source->start, source->next_number};
    TD_TRY(allocate(copy, source->count + spare_segments, error));
    for (; copy->count < source->count; copy->count++)
        copy->segments[copy->count] = source->segments[copy->count];
    return TD_OK;
}

static td_status write_draft(const struct td_manifest *manifest, const struct td_file *directory,
                             struct td_buffer *bytes, struct td_file *draft, td_error *error) {
    TD_TRY(encode(manifest, bytes, error));
    TD_TRY(td_file_open(draft, directory, DRAFT_NAME, O_WRONLY | O_CREAT | O_TRUNC, error));
    TD_TRY(td_file_write(draft, bytes->data, bytes->length, 0, error));
    TD_TRY(td_file_sync(draft, error));
    // The entries of the files that it names must not be overtaken by the rename.
    return td_directory_sync(directory, error);
}

td_status td_manifest_commit(const struct td_manifest *manifest, const struct td_file *directory,
                             bool *in_doubt, td_error *error) {
    struct td_fs *fs = directory->fs;
    struct td_buffer bytes = {0};
    struct td_file draft = {0};
    const td_status status = write_draft(manifest, directory, &bytes, &draft, error);
    td_file_close(&draft);
    td_buffer_fini(&bytes);
    *in_doubt = status == TD_OK;
    TD_TRY(status);
    TD_TRY(td_io_check(fs->rename(fs, directory->descriptor, DRAFT_NAME, TD_MANIFEST_NAME),
                       "replace", TD_MANIFEST_NAME, error));
    return td_directory_sync(directory, error);
}

bool td_manifest_names_segment(const struct td_manifest *manifest, uint64_t number) {
    for (size_t i = 0; i < manifest->count; i++) {
        if (manifest->segments[i].number == number)
            return true;
    }
    return false;
}

static bool names_segment(const void *manifest, uint64_t number) {
    return td_manifest_names_segment(manifest, number);
}

static bool names_snapshot(const void *context, uint64_t generation) {
    return ((const struct td_manifest *)context)->snapshot.generation == generation;
}

void td_manifest_sweep(const struct td_manifest *manifest, const struct td_file *directory,
                       enum td_file_kind kind) {
    td_directory_sweep(directory, kind, kind == TD_SEGMENT_FILE ? names_segment : names_snapshot,
                       manifest);
}

void td_manifest_fini(struct td_manifest *manifest) {
    td_free(manifest->segments);
    *manifest = (struct td_manifest){0};
}
