#include "server/storage/space.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

#include "server/store/receipts.h"

#define NAME "RESERVE"

enum {
    // For a manifest, an empty snapshot, and the unused ends of the segments that hold deletes.
    BASE_BYTES = 1 << 20,
    // A variable's usual share of a snapshot's header and state file.
    DESCRIPTION_BYTES = 256,
    LEAST_STEP = 256 << 10,
};

static uint64_t receipt_bytes(const struct td_space *space) {
    return td_receipts_stats(td_store_receipts(space->store)).bytes;
}

static uint64_t needed_reserve(const struct td_space *space, uint64_t new_variables) {
    const uint64_t variables = td_store_stats(space->store).variables + new_variables;
    return BASE_BYTES + variables * space->delete_bytes + receipt_bytes(space);
}

uint64_t td_space_least_reserve(const struct td_space *space) {
    return needed_reserve(space, 0) - BASE_BYTES / 2;
}

uint64_t td_space_snapshot_size(const struct td_space *space) {
    const struct td_store_stats stats = td_store_stats(space->store);
    return stats.bytes + stats.variables * DESCRIPTION_BYTES + receipt_bytes(space);
}

uint64_t td_space_available(struct td_space *space) {
    const struct td_file *directory = space->directory;
    pthread_mutex_lock(&space->lock);
    const int64_t free_space = directory->fs->free_space(directory->fs, directory->descriptor);
    const uint64_t reserve = space->reserve_bytes;
    pthread_mutex_unlock(&space->lock);
    return (free_space < 0 ? INT64_MAX : (uint64_t)free_space) + reserve;
}

void td_space_begin_snapshot(struct td_space *space) {
    space->before_snapshot = td_space_available(space);
}

void td_space_end_snapshot(struct td_space *space) {
    space->snapshot_bytes = 0;
}

static td_status enlarge(const struct td_file *file, uint64_t from, uint64_t to, td_error *error) {
    const int result = file->fs->allocate(file->fs, file->descriptor, to);
    if (result == -EOPNOTSUPP)
        return td_file_write_zeros(file, to - from, from, error);
    return td_io_check(result, "allocate", NAME, error);
}

// On a full disk it takes what there is, in ever smaller steps.
static td_status grow(struct td_space *space, const struct td_file *file, uint64_t size,
                      td_error *error) {
    td_status status = TD_OK;
    for (uint64_t step = size - space->reserve_bytes; step > 0 && space->reserve_bytes < size;) {
        const uint64_t from = space->reserve_bytes, to = MIN(from + step, size);
        status = enlarge(file, from, to, error);
        if (status == TD_OK)
            space->reserve_bytes = to;
        else
            step = status == TD_RESOURCE_EXHAUSTED && step > TD_BLOCK ? step / 2 : 0;
    }
    return status;
}

// Needs `lock`.
static td_status resize(struct td_space *space, uint64_t size, td_error *error) {
    struct td_file file;
    TD_TRY(td_file_open(&file, space->directory, NAME, O_WRONLY | O_CREAT, error));
    const td_status status = size > space->reserve_bytes ? grow(space, &file, size, error)
                                                         : td_file_truncate(&file, size, error);
    // Even if shrinking failed, since it is safer to count too little.
    space->reserve_bytes = MIN(space->reserve_bytes, size);
    td_file_close(&file);
    return status;
}

// Takes somewhat more than is needed, so that few creates have to wait for it.
static td_status refresh(struct td_space *space, uint64_t needed, bool may_shrink,
                         td_error *error) {
    const uint64_t size = roundup(needed + needed / 8, LEAST_STEP);
    td_status status = TD_OK;
    pthread_mutex_lock(&space->lock);
    const uint64_t had = space->reserve_bytes;
    if (space->borrowers == 0 && (had < needed || (may_shrink && had > size + size / 4)))
        status = resize(space, size, error);
    if (space->reserve_bytes >= needed)
        status = TD_OK;
    pthread_mutex_unlock(&space->lock);
    return status;
}

void td_space_refresh(struct td_space *space) {
    td_error ignored; // the change that needs it tries again, and reports it
    refresh(space, needed_reserve(space, 0), true, &ignored);
}

static td_status admit(struct td_space *space, uint64_t log_bytes, uint64_t new_variables,
                       td_error *error) {
    const uint64_t reserve = needed_reserve(space, new_variables);
    TD_TRY(refresh(space, reserve, false, error));
    const uint64_t available = td_space_available(space), before = space->before_snapshot;
    // What the snapshot has asked for counts only as far as the disk has given it.
    const uint64_t asked = space->snapshot_bytes,
                   allocated = MIN(asked, before - MIN(before, available));
    const uint64_t snapshot = td_space_snapshot_size(space);
    if (available + MIN(allocated, snapshot) >= log_bytes + reserve + snapshot)
        return TD_OK;
    return td_fail(error, TD_RESOURCE_EXHAUSTED,
                   "the disk is full: %" PRIu64 " bytes are free, but the log needs %" PRIu64
                   " and must leave %" PRIu64 " for the next snapshot" TD_FULL_DISK_ADVICE,
                   available - MIN(available, reserve), log_bytes, snapshot);
}

td_status td_space_admit_log(struct td_space *space, uint64_t bytes, td_error *error) {
    return admit(space, bytes, 0, error);
}

td_status td_space_admit_variables(struct td_space *space, uint64_t count, bool may_block,
                                   td_error *error) {
    if (count == 0 || needed_reserve(space, count) <= space->reserve_bytes)
        return TD_OK;
    return may_block ? admit(space, 0, count, error) : TD_WOULD_BLOCK;
}

void td_space_borrow(struct td_space *space, uint64_t bytes) {
    td_error ignored; // the borrower will find the disk still full
    pthread_mutex_lock(&space->lock);
    space->borrowers++;
    const uint64_t had = space->reserve_bytes;
    resize(space, had - MIN(had, bytes), &ignored);
    pthread_mutex_unlock(&space->lock);
}

void td_space_repay(struct td_space *space) {
    pthread_mutex_lock(&space->lock);
    space->borrowers--;
    pthread_mutex_unlock(&space->lock);
    td_space_refresh(space);
}

void td_space_init(struct td_space *space, const struct td_file *directory, struct td_store *store,
                   bool logs) {
    *space = (struct td_space){directory, store, logs ? directory->block : 0};
    pthread_mutex_init(&space->lock, NULL);
    struct td_file file = {0};
    td_error ignored;
    uint64_t size = 0;
    // A copy of the directory may have made the file sparse, so its space is allocated again.
    if (td_file_open(&file, directory, NAME, O_WRONLY, &ignored) == TD_OK &&
        td_file_size(&file, &size, &ignored) == TD_OK && size > 0)
        enlarge(&file, size, size, &ignored);
    td_file_close(&file);
    space->reserve_bytes = size;
    td_space_refresh(space);
}

void td_space_fini(struct td_space *space) {
    if (space->directory)
        pthread_mutex_destroy(&space->lock);
}
