#include "server/storage/replay.h"

#include <inttypes.h>

#include "proto/record.h"
#include "server/memory/quota.h"
#include "server/storage/packet.h"
#include "server/storage/watermark.h"

struct replay {
    struct td_unpacker unpacker;
    const struct td_file *directory;
    const struct td_manifest *manifest;
    struct td_packet_reader reader;
    size_t segment;
    uint64_t packet_offset; // of the packet being decoded
    bool has_ended;
};

static td_status enter(struct replay *replay, size_t index, td_error *error) {
    const struct td_segment *segment = &replay->manifest->segments[index];
    replay->segment = index;
    return td_packet_reader_open(&replay->reader, replay->directory,
                                 td_segment_name(segment->number).text, segment->salt, error);
}

static td_status next_packet(struct td_unpacker *unpacker, td_error *error) {
    struct replay *replay = (struct replay *)unpacker;
    const struct td_manifest *manifest = replay->manifest;
    if (replay->reader.offset >= td_segment_span(&manifest->segments[replay->segment])) {
        replay->has_ended = replay->segment + 1 == manifest->count;
        if (replay->has_ended)
            return TD_NOT_FOUND;
        TD_TRY(enter(replay, replay->segment + 1, error));
    }
    replay->packet_offset = replay->reader.offset;
    const td_status status = td_packet_read(&replay->reader, unpacker, error);
    replay->has_ended = status == TD_NOT_FOUND;
    return status;
}

static td_status run_record(struct td_unpacker *unpacker, struct td_store *store, td_error *error) {
    struct td_request request = {0};
    struct td_results results = {0};
    td_status status = td_record_read(unpacker, &request);
    if (status == TD_OK)
        status = td_store_execute(
            store, &request, (struct td_terms){TD_UNLIMITED, .is_replay = true}, &results, error);
    td_results_fini(&results);
    td_request_fini(&request);
    if (td_quota_room(TD_QUOTA_REQUESTS) < 0) // as it was when a request needed the room
        td_store_reclaim(store);
    return status;
}

static td_status run_records(struct replay *replay, struct td_store *store, struct td_log_end *end,
                             td_error *error) {
    struct td_unpacker *unpacker = &replay->unpacker;
    for (;; end->records++) {
        if (unpacker->at == unpacker->end) {
            end->segment = replay->segment;
            end->offset = replay->reader.offset;
            const td_status status = next_packet(unpacker, error);
            if (status != TD_OK)
                return replay->has_ended ? TD_OK : status;
        }
        const struct td_file_name name = replay->reader.file.name;
        const uint64_t offset = replay->packet_offset;
        const td_status status = run_record(unpacker, store, error);
        end->is_torn = replay->has_ended;
        if (end->is_torn)
            return TD_OK;
        if (status != TD_OK) {
            td_error_prefix(error, "cannot replay %s at offset %" PRIu64 ": ", name.text, offset);
            return status;
        }
    }
}

static bool is_below_watermark(const struct replay *replay) {
    const struct td_watermark watermark = td_watermark_read(replay->directory);
    for (size_t i = replay->segment; i < replay->manifest->count; i++) {
        if (replay->manifest->segments[i].salt == watermark.salt)
            return i > replay->segment || watermark.synced > replay->reader.offset;
    }
    return false;
}

// Whether a later packet shows that the place where the reader stands had been synced. Beyond the
// next segment only first blocks are looked at, since spare segments can take many gigabytes.
static td_status find_witness(struct replay *replay, bool *found, bool *is_torn, td_error *error) {
    const size_t first = replay->segment;
    int64_t synced;
    TD_TRY(td_packet_scan(&replay->reader, UINT64_MAX, &synced, error));
    *found = synced > (int64_t)replay->reader.offset;
    *is_torn |= synced >= 0;
    for (size_t i = first + 1; !*found && i < replay->manifest->count; i++) {
        TD_TRY(enter(replay, i, error));
        const uint64_t end = i == first + 1 ? UINT64_MAX : TD_BLOCK;
        TD_TRY(td_packet_scan(&replay->reader, end, &synced, error));
        *found = synced >= 0;
    }
    return TD_OK;
}

static td_status check_end(struct replay *replay, bool *is_torn, td_error *error) {
    const struct td_segment *segment = &replay->manifest->segments[replay->segment];
    const struct td_file_name name = replay->reader.file.name;
    const uint64_t offset = replay->reader.offset;
    if (offset >= td_segment_span(segment))
        return TD_OK;
    if (offset >= replay->reader.size)
        return td_damaged(name.text, replay->reader.size, "it is cut short", error);
    bool was_synced = segment->end > 0 || is_below_watermark(replay);
    if (!was_synced)
        TD_TRY(find_witness(replay, &was_synced, is_torn, error));
    if (was_synced)
        return td_damaged(name.text, offset, "acknowledged changes fail their checksum", error);
    return TD_OK;
}

td_status td_replay(const struct td_file *directory, const struct td_manifest *manifest,
                    struct td_store *store, struct td_log_end *end, td_error *error) {
    *end = (struct td_log_end){0};
    if (manifest->count == 0)
        return TD_OK;
    struct replay replay = {{.refill = next_packet, .error = error}, directory, manifest};
    td_status status = enter(&replay, 0, error);
    replay.reader.offset = manifest->start;
    if (status == TD_OK)
        status = run_records(&replay, store, end, error);
    if (status == TD_OK)
        status = check_end(&replay, &end->is_torn, error);
    td_packet_reader_fini(&replay.reader);
    return status;
}

td_status td_replay_settle(const struct td_file *directory, struct td_manifest *manifest,
                           const struct td_log_end *end, td_error *error) {
    manifest->count = end->records > 0 ? end->segment + 1 : 0;
    if (manifest->count == 0) {
        manifest->start = 0;
        return TD_OK;
    }
    for (size_t i = 0; i < end->segment; i++)
        manifest->segments[i].end = td_segment_span(&manifest->segments[i]);
    struct td_segment *last = &manifest->segments[end->segment];
    last->end = end->offset;

    struct td_file file;
    TD_TRY(td_file_open(&file, directory, td_segment_name(last->number).text, O_WRONLY, error));
    const td_status status = td_file_sync(&file, error);
    td_file_close(&file);
    return status;
}
