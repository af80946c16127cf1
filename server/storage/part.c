#include "server/storage/part.h"

#include <sys/param.h>

#include "server/checksum.h"
#include "server/storage/snapshot.h"
#include "server/thread.h"

// Several threads keep the disk busy while others checksum, and share the cost of fresh pages.
enum { MOST_STRIPES = 4, LEAST_STRIPE = 4 * TD_SNAPSHOT_CHUNK };

// A stretch of the file that one thread reads.
struct stripe {
    const struct td_file *file;
    const uint64_t *checksums;
    struct td_safetensors_reader *reader;
    uint64_t offset;
    uint64_t end;
    struct td_blocks chunk;
    struct td_thread thread;
    td_status status;
    td_error error;
};

static td_status read_chunk(struct stripe *stripe, size_t *bytes, td_error *error) {
    *bytes = MIN(stripe->end - stripe->offset, TD_SNAPSHOT_CHUNK);
    if (!stripe->chunk.data)
        TD_TRY(td_blocks_init(&stripe->chunk, TD_SNAPSHOT_CHUNK, error));
    TD_TRY(td_file_read(stripe->file, stripe->chunk.data, *bytes, stripe->offset, error));
    if (XXH3_64bits(stripe->chunk.data, *bytes) !=
        stripe->checksums[stripe->offset / TD_SNAPSHOT_CHUNK])
        return td_damaged(stripe->file->name.text, stripe->offset,
                          "the MiB that starts there fails its checksum", error);
    stripe->offset += *bytes;
    return TD_OK;
}

static uint64_t data_start(const struct td_safetensors_reader *reader) {
    return sizeof reader->header_bytes + reader->header_bytes;
}

// Reads through the chunk in which the header ends, after which every tensor has its memory.
static td_status read_header(struct stripe *stripe, td_error *error) {
    while (stripe->offset < MIN(data_start(stripe->reader), stripe->end)) {
        size_t bytes;
        TD_TRY(read_chunk(stripe, &bytes, error));
        TD_TRY(td_safetensors_feed(stripe->reader, stripe->chunk.data, bytes, error));
    }
    return TD_OK;
}

static td_status read_data(struct stripe *stripe, td_error *error) {
    struct td_safetensors_cursor cursor = {0};
    while (stripe->offset < stripe->end) {
        size_t at = stripe->offset - data_start(stripe->reader), bytes;
        TD_TRY(read_chunk(stripe, &bytes, error));
        for (const char *data = stripe->chunk.data; bytes > 0;) {
            void *room;
            const size_t fits = td_safetensors_locate(stripe->reader, &cursor, at, &room);
            const size_t taken = MIN(bytes, fits);
            memcpy(room, data, taken);
            data += taken;
            at += taken;
            bytes -= taken;
        }
    }
    return TD_OK;
}

static void *run_stripe(void *context) {
    struct stripe *stripe = context;
    stripe->status = read_data(stripe, &stripe->error);
    return NULL;
}

// The first stripe is read on this thread, and so is any that cannot have a thread and a buffer.
static td_status read_stripes(struct stripe *stripes, td_error *error) {
    const uint64_t end = stripes[0].end, rest = end - stripes[0].offset;
    const uint64_t length = MAX(roundup(rest / MOST_STRIPES + 1, TD_SNAPSHOT_CHUNK), LEAST_STRIPE);
    const size_t count = howmany(rest, length);
    for (size_t i = count; i-- > 1;) {
        struct stripe *stripe = &stripes[i];
        const uint64_t start = stripes->offset + i * length;
        *stripe = (struct stripe){stripes->file, stripes->checksums, stripes->reader, start,
                                  stripes->end};
        if (td_blocks_init(&stripe->chunk, TD_SNAPSHOT_CHUNK, error) != TD_OK ||
            td_thread_start(&stripe->thread, "td-restore", run_stripe, stripe, error) != TD_OK)
            break;
        stripes->end = start;
    }
    td_status status = read_data(stripes, error);
    for (size_t i = 1; i < count; i++) {
        td_thread_join(&stripes[i].thread);
        if (status == TD_OK && (status = stripes[i].status) != TD_OK)
            *error = stripes[i].error;
    }
    return status;
}

static td_status read_file(struct stripe *stripes, td_error *error) {
    struct td_safetensors_reader *reader = stripes->reader;
    TD_TRY(read_header(stripes, error));
    TD_TRY(read_stripes(stripes, error));
    void *room;
    for (size_t bytes; (bytes = td_safetensors_room(reader, &room)) > 0;)
        TD_TRY(td_safetensors_advance(reader, bytes, error));
    return td_safetensors_finish(reader, error);
}

td_status td_part_read(const struct td_file *file, uint64_t size, const uint64_t *checksums,
                       struct td_safetensors_reader *reader, td_error *error) {
    uint64_t found;
    TD_TRY(td_file_size(file, &found, error));
    if (found != size)
        return td_damaged(file->name.text, MIN(found, size),
                          found < size ? "it is cut short" : "it goes on past its end", error);
    reader->expected_bytes = size;
    struct stripe stripes[MOST_STRIPES] = {{file, checksums, reader, 0, size}};
    const td_status status = read_file(stripes, error);
    for (int i = 0; i < MOST_STRIPES; i++)
        td_blocks_fini(&stripes[i].chunk);
    return status;
}
