#include "server/storage/segments.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>

#include "core/entropy.h"
#include "core/memory.h"
#include "server/thread.h"

enum {
    LARGEST_SEGMENT = 32 << 20,
    ZEROS_BYTES = 256 << 10,
    SMALLEST_FOR_DELETES = 256 << 10,
    // What a new segment needs besides its size: a new manifest, and the file system's own records.
    MARGIN_BYTES = 256 << 10,
};

struct td_segments {
    const struct td_file *directory;
    struct td_space *space;
    struct td_thread supplier;
    atomic_int waiters; // requests that need room now

    // Held across the slow work of changing the manifest, and taken before `lock`.
    pthread_mutex_t change_lock;
    uint64_t next_number; // ahead of the manifest's after a failure
    bool has_truncated;

    pthread_mutex_t lock;
    pthread_cond_t low;          // room is running out
    struct td_manifest manifest; // changes under both locks
    uint64_t base;               // the address of its first segment
    uint64_t files;              // the sum of its segments' sizes
    uint64_t limit;
    uint64_t promised;
    bool is_low;
    bool is_starved;     // the last segment could not be made, so none is made ahead of need
    bool is_for_deletes; // the room that is left came from the reserve
    atomic_bool stopping;
};

// Takes over `manifest`. Needs both locks.
static void install(struct td_segments *segments, struct td_manifest *manifest, uint64_t base) {
    td_manifest_fini(&segments->manifest);
    segments->manifest = *manifest;
    *manifest = (struct td_manifest){0};
    segments->base = segments->limit = base;
    segments->files = 0;
    for (size_t i = 0; i < segments->manifest.count; i++) {
        segments->limit += td_segment_span(&segments->manifest.segments[i]);
        segments->files += segments->manifest.segments[i].size;
    }
}

// Segments grow with the log, so a quiet server takes little disk and a busy one few files.
static uint64_t next_size(const struct td_segments *segments) {
    const uint64_t units = segments->files / 2 / TD_SMALLEST_SEGMENT;
    return MIN(MAX(units, 1) * TD_SMALLEST_SEGMENT, LARGEST_SEGMENT);
}

// Syncing a block that was only allocated also has to sync the file's metadata, which takes twice
// as long. So blocks are written once beforehand, unless a request is waiting for them.
static td_status fill(struct td_segments *segments, const struct td_file *file, uint64_t size,
                      td_error *error) {
    const int result = file->fs->allocate(file->fs, file->descriptor, size);
    if (result != -EOPNOTSUPP)
        TD_TRY(td_io_check(result, "allocate", file->name.text, error));
    for (uint64_t offset = 0; offset < size; offset += ZEROS_BYTES) {
        if (result == 0 && (segments->waiters > 0 || segments->stopping))
            break;
        TD_TRY(td_file_write_zeros(file, ZEROS_BYTES, offset, error));
    }
    return td_file_sync(file, error);
}

static td_status make_segment(struct td_segments *segments, struct td_manifest *manifest,
                              uint64_t size, td_error *error) {
    const struct td_segment segment = {segments->next_number++, td_entropy(), size};
    struct td_file file;
    TD_TRY(td_file_open(&file, segments->directory, td_segment_name(segment.number).text,
                        O_WRONLY | O_CREAT | O_TRUNC | O_DIRECT, error));
    manifest->segments[manifest->count++] = segment;
    manifest->next_number = segments->next_number;
    const td_status status = fill(segments, &file, size, error);
    td_file_close(&file);
    return status;
}

static bool was_closed_early(const struct td_segment *segment) {
    return td_segment_span(segment) < segment->size;
}

// Frees the rest of each segment that a recovery closed, or restarts would use up the reserve. That
// is safe only once a manifest that gives their ends is on disk.
static td_status truncate_closed(const struct td_segments *segments, td_error *error) {
    td_status status = TD_OK;
    for (size_t i = 0; status == TD_OK && i < segments->manifest.count; i++) {
        const struct td_segment *segment = &segments->manifest.segments[i];
        struct td_file file;
        if (!was_closed_early(segment))
            continue;
        TD_TRY(td_file_open(&file, segments->directory, td_segment_name(segment->number).text,
                            O_WRONLY, error));
        status = td_file_truncate(&file, roundup(segment->end, file.block), error);
        td_file_close(&file);
    }
    return status;
}

// Adds segments of `size` until they hold `bytes`, all or none. Needs `change_lock`.
static td_status add_segments(struct td_segments *segments, uint64_t bytes, uint64_t size,
                              td_error *error) {
    struct td_manifest next;
    bool in_doubt = false;
    const size_t had = segments->manifest.count, added = howmany(bytes, size);
    td_status status = td_manifest_copy(&next, &segments->manifest, added, error);
    while (status == TD_OK && next.count < had + added)
        status = make_segment(segments, &next, size, error);
    if (status == TD_OK)
        status = td_manifest_commit(&next, segments->directory, &in_doubt, error);
    for (size_t i = had; status != TD_OK && !in_doubt && i < next.count; i++)
        td_directory_remove(segments->directory, td_segment_name(next.segments[i].number).text);

    pthread_mutex_lock(&segments->lock);
    if (status == TD_OK)
        install(segments, &next, segments->base);
    pthread_mutex_unlock(&segments->lock);
    td_manifest_fini(&next);
    TD_TRY(status);
    if (!segments->has_truncated) // a failure only wastes space until the next try
        segments->has_truncated = truncate_closed(segments, &(td_error){0}) == TD_OK;
    return TD_OK;
}

// The same, if the disk can spare them. `bytes` may be 0, to ask only whether it is still full.
static td_status add_if_affordable(struct td_segments *segments, uint64_t bytes, uint64_t size,
                                   td_error *error) {
    TD_TRY(td_space_admit_log(segments->space, roundup(bytes, size), error));
    return bytes > 0 ? add_segments(segments, bytes, size, error) : TD_OK;
}

// A small share of the reserve at a time, since what a restart finds unused cannot be written to.
static td_status add_from_reserve(struct td_segments *segments, uint64_t bytes, td_error *error) {
    const uint64_t share = segments->space->reserve_bytes / 8;
    const uint64_t size = MIN(roundup(share + 1, SMALLEST_FOR_DELETES), LARGEST_SEGMENT);
    pthread_mutex_lock(&segments->lock);
    segments->is_for_deletes = true;
    pthread_mutex_unlock(&segments->lock);
    td_space_borrow(segments->space, roundup(bytes, size) + MARGIN_BYTES);
    const td_status status = add_segments(segments, bytes, size, error);
    td_space_repay(segments->space);
    return status;
}

// Sees that there is room for `bytes`.
static td_status extend(struct td_segments *segments, uint64_t bytes, bool is_delete,
                        td_error *error) {
    pthread_mutex_lock(&segments->change_lock);
    pthread_mutex_lock(&segments->lock);
    const uint64_t missing = bytes - MIN(bytes, segments->limit - segments->promised);
    const uint64_t size =
        MAX(next_size(segments), MIN(roundup(missing, TD_SMALLEST_SEGMENT), LARGEST_SEGMENT));
    const bool has_room = missing == 0 && (is_delete || !segments->is_for_deletes);
    pthread_mutex_unlock(&segments->lock);
    if (has_room) {
        pthread_mutex_unlock(&segments->change_lock);
        return TD_OK;
    }
    td_status status = add_if_affordable(segments, missing, size, error);
    if (status == TD_RESOURCE_EXHAUSTED && size > TD_SMALLEST_SEGMENT && segments->waiters > 0)
        status = add_if_affordable(segments, missing, TD_SMALLEST_SEGMENT, error);
    pthread_mutex_lock(&segments->lock);
    segments->is_starved = status != TD_OK;
    segments->is_for_deletes &= status != TD_OK;
    pthread_mutex_unlock(&segments->lock);
    if (status == TD_RESOURCE_EXHAUSTED && is_delete)
        status = add_from_reserve(segments, missing, error);
    pthread_mutex_unlock(&segments->change_lock);
    return status;
}

static uint64_t low_water(const struct td_segments *segments) {
    return next_size(segments) / 2;
}

static void *supply(void *context) {
    struct td_segments *segments = context;
    pthread_mutex_lock(&segments->lock);
    while (!segments->stopping) {
        if (!segments->is_low) {
            pthread_cond_wait(&segments->low, &segments->lock);
            continue;
        }
        const uint64_t bytes = low_water(segments);
        pthread_mutex_unlock(&segments->lock);
        td_error ignored; // the request that finds no room tries again, and reports it
        extend(segments, bytes, false, &ignored);
        pthread_mutex_lock(&segments->lock);
        segments->is_low = false;
    }
    pthread_mutex_unlock(&segments->lock);
    return NULL;
}

static bool try_reserve(struct td_segments *segments, uint64_t bytes, bool is_delete) {
    pthread_mutex_lock(&segments->lock);
    const uint64_t room = segments->limit - segments->promised;
    const bool fits = bytes <= room && (is_delete || !segments->is_for_deletes);
    if (fits) {
        segments->promised += bytes;
        if (room - bytes < low_water(segments) && !segments->is_low && !segments->is_starved) {
            segments->is_low = true;
            pthread_cond_signal(&segments->low);
        }
    }
    pthread_mutex_unlock(&segments->lock);
    return fits;
}

td_status td_segments_reserve(struct td_segments *segments, uint64_t bytes, bool is_delete,
                              bool may_block, td_error *error) {
    td_status status = TD_OK;
    while (status == TD_OK && !try_reserve(segments, bytes, is_delete)) {
        if (!may_block)
            return TD_WOULD_BLOCK;
        segments->waiters++;
        status = extend(segments, bytes, is_delete, error);
        segments->waiters--;
    }
    return status;
}

void td_segments_refund(struct td_segments *segments, uint64_t bytes) {
    pthread_mutex_lock(&segments->lock);
    segments->promised -= bytes;
    pthread_mutex_unlock(&segments->lock);
}

// Gives the index of the segment that holds `address`, or else the count, and where that starts.
static size_t locate(const struct td_segments *segments, uint64_t address, uint64_t *start) {
    const struct td_manifest *manifest = &segments->manifest;
    size_t index = 0;
    *start = segments->base;
    while (index < manifest->count &&
           *start + td_segment_span(&manifest->segments[index]) <= address)
        *start += td_segment_span(&manifest->segments[index++]);
    return index;
}

struct td_segment td_segments_at(struct td_segments *segments, uint64_t address) {
    uint64_t start;
    pthread_mutex_lock(&segments->lock);
    const struct td_segment found = segments->manifest.segments[locate(segments, address, &start)];
    pthread_mutex_unlock(&segments->lock);
    return found;
}

struct td_log_extent td_segments_extent(struct td_segments *segments) {
    pthread_mutex_lock(&segments->lock);
    const uint64_t room = segments->limit - segments->promised;
    uint64_t current;
    locate(segments, segments->promised, &current);
    const struct td_log_extent extent = {segments->promised, segments->limit,
                                         segments->files - room - segments->manifest.start,
                                         segments->files, current - segments->base};
    pthread_mutex_unlock(&segments->lock);
    return extent;
}

// Withdraws unused segments from the end, and gives the room that is left. It is for good even if
// the manifest on disk goes on naming them, since they are empty.
static uint64_t trim(struct td_segments *segments, uint64_t spare) {
    struct td_manifest *manifest = &segments->manifest;
    pthread_mutex_lock(&segments->lock);
    while (manifest->count > 0) {
        const uint64_t size = manifest->segments[manifest->count - 1].size;
        if (segments->limit - segments->promised < size + spare)
            break;
        manifest->count--;
        segments->limit -= size;
        segments->files -= size;
    }
    const uint64_t room = segments->limit - segments->promised;
    pthread_mutex_unlock(&segments->lock);
    return room;
}

static td_status rebase(struct td_segments *segments, struct td_manifest *next, uint64_t address,
                        uint64_t wanted, bool *in_doubt, td_error *error) {
    const struct td_manifest *old = &segments->manifest;
    uint64_t base;
    const size_t obsolete = locate(segments, address, &base);
    next->start = obsolete < old->count ? MAX(address, segments->base + old->start) - base : 0;
    next->count = 0;
    for (size_t i = obsolete; i < old->count; i++)
        next->segments[next->count++] = old->segments[i];
    for (size_t i = obsolete; i-- > 0 && wanted > 0;) {
        if (was_closed_early(&old->segments[i]) || old->segments[i].size < TD_SMALLEST_SEGMENT)
            continue;
        const struct td_segment reused = {old->segments[i].number, td_entropy(),
                                          old->segments[i].size};
        next->segments[next->count++] = reused;
        wanted -= MIN(wanted, reused.size);
    }
    TD_TRY(td_manifest_commit(next, segments->directory, in_doubt, error));
    pthread_mutex_lock(&segments->lock);
    install(segments, next, base);
    segments->promised = MAX(segments->promised, base);
    segments->is_starved = false;
    pthread_mutex_unlock(&segments->lock);
    return TD_OK;
}

struct sweep {
    struct td_segments *segments;
    uint64_t first_new; // files from this number on may be in the making
};

static bool is_in_use(const void *context, uint64_t number) {
    const struct sweep *sweep = context;
    pthread_mutex_lock(&sweep->segments->lock);
    const bool is_named = td_manifest_names_segment(&sweep->segments->manifest, number);
    pthread_mutex_unlock(&sweep->segments->lock);
    return is_named || number >= sweep->first_new;
}

td_status td_segments_rebase(struct td_segments *segments, struct td_snapshot_id snapshot,
                             uint64_t address, uint64_t spare, bool *in_doubt, td_error *error) {
    struct td_manifest next;
    *in_doubt = false;
    pthread_mutex_lock(&segments->change_lock);
    const uint64_t room = trim(segments, spare);
    td_status status = td_manifest_copy(&next, &segments->manifest, 0, error);
    next.snapshot = snapshot;
    if (status == TD_OK)
        status = rebase(segments, &next, address, spare - MIN(spare, room), in_doubt, error);
    const struct sweep sweep = {segments, segments->next_number};
    pthread_mutex_unlock(&segments->change_lock);
    td_manifest_fini(&next);
    // Removing gigabytes is slow, and the log may need a new segment meanwhile.
    if (status == TD_OK)
        td_directory_sweep(segments->directory, TD_SEGMENT_FILE, is_in_use, &sweep);
    return status;
}

td_status td_segments_create(const struct td_file *directory, struct td_space *space,
                             struct td_manifest *manifest, bool writable,
                             struct td_segments **segments, td_error *error) {
    struct td_segments *created = td_calloc(1, sizeof *created);
    if (!created)
        return td_out_of_memory(error, sizeof *created);
    created->directory = directory;
    created->space = space;
    pthread_mutex_init(&created->change_lock, NULL);
    pthread_mutex_init(&created->lock, NULL);
    pthread_cond_init(&created->low, NULL);
    created->next_number = manifest->next_number;
    install(created, manifest, 0);
    created->promised = created->limit;
    const td_status status =
        writable ? td_thread_start(&created->supplier, "td-segments", supply, created, error)
                 : TD_OK;
    if (status == TD_OK)
        *segments = created;
    else
        td_segments_destroy(created);
    return status;
}

void td_segments_stop(struct td_segments *segments) {
    pthread_mutex_lock(&segments->lock);
    segments->stopping = true;
    pthread_cond_signal(&segments->low);
    pthread_mutex_unlock(&segments->lock);
    td_thread_join(&segments->supplier);
}

void td_segments_destroy(struct td_segments *segments) {
    if (!segments)
        return;
    td_segments_stop(segments);
    td_manifest_fini(&segments->manifest);
    pthread_cond_destroy(&segments->low);
    pthread_mutex_destroy(&segments->lock);
    pthread_mutex_destroy(&segments->change_lock);
    td_free(segments);
}
