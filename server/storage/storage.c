#include "server/storage/storage.h"

#include <inttypes.h>
#include <sys/param.h>
#include <time.h>
#include <uv.h>

#include "core/entropy.h"
#include "core/memory.h"
#include "server/log.h"
#include "server/storage/packet.h"
#include "server/storage/recovery.h"
#include "server/storage/snapshot.h"
#include "server/storage/wal.h"
#include "server/storage/watermark.h"
#include "server/store/receipts.h"
#include "server/thread.h"

// A snapshot is due when the log is this many times the size of the data, and at least this large.
enum { GROWTH_FACTOR = 2, LEAST_GROWTH = 64 << 20 };

enum { LEAST_OVERDRAFT = 16 << 20 };

_Static_assert(TD_MAX_PACKET + TD_SNAPSHOT_CHUNK < TD_STORAGE_BYTES, "the two buffers must fit");

static const uint64_t second = 1000000000;

struct td_storage {
    struct td_storage_options options;
    struct td_store *store;
    struct td_directory directory;
    struct td_segments *segments;
    struct td_wal *wal; // NULL unless each change is logged
    struct td_thread keeper;

    pthread_mutex_t saving; // held while a snapshot is made, and guards the next six
    struct td_blocks buffer;
    struct td_snapshot_id saved;
    uint64_t saved_changes;   // at most as many as it includes
    uint64_t last_generation; // that was tried
    uint64_t saved_at;        // when the newest was begun, by uv_hrtime
    bool has_unsaved_log;

    uv_mutex_t lock; // guards the next two
    uv_cond_t wake;
    bool has_grown;
    bool stopping;

    atomic_uint_fast64_t snapshots;
    atomic_uint_fast64_t snapshot_failures;
    atomic_int_fast64_t snapshot_time;
};

// Rises with whatever a snapshot holds.
static uint64_t count_changes(struct td_storage *storage) {
    return td_store_stats(storage->store).changes +
           td_receipts_stats(td_store_receipts(storage->store)).commits;
}

static bool has_changed(struct td_storage *storage) {
    return storage->has_unsaved_log || count_changes(storage) != storage->saved_changes;
}

// Gives the address of the first record that the snapshot lacks.
static td_status write_snapshot(struct td_storage *storage, struct td_snapshot_id id,
                                uint64_t *address, td_error *error) {
    struct td_receipts *receipts = td_store_receipts(storage->store);
    struct td_listing listing = {0};
    td_status status = td_store_capture(storage->store, &listing, error);
    if (status == TD_OK)
        status = td_snapshot_write(&storage->directory.self, id, &listing, receipts,
                                   storage->buffer, error);
    td_receipts_unpin(receipts);
    td_listing_fini(&listing);
    *address = UINT64_MAX;
    if (storage->wal && td_wal_await_mark(storage->wal, address, error) != TD_OK)
        return error->status;
    return status;
}

static bool is_not(const void *generation, uint64_t number) {
    return *(const uint64_t *)generation != number;
}

static td_status replace_snapshot(struct td_storage *storage, struct td_snapshot_id id,
                                  uint64_t spare, td_error *error) {
    const struct td_file *directory = &storage->directory.self;
    uint64_t address;
    bool in_doubt = false;
    if (storage->wal)
        TD_TRY(td_wal_check(storage->wal, error));
    td_status status = write_snapshot(storage, id, &address, error);
    if (status == TD_OK)
        status = td_segments_rebase(storage->segments, id, address, spare, &in_doubt, error);
    if (status == TD_OK)
        td_manifest_sweep(&(struct td_manifest){id}, directory, TD_SNAPSHOT_FILE);
    else if (!in_doubt)
        td_directory_sweep(directory, TD_SNAPSHOT_FILE, is_not, &id.generation);
    return status;
}

// Keeps `spare` bytes of the log's files for reuse. Needs `saving`.
static td_status save(struct td_storage *storage, uint64_t spare, td_error *error) {
    const struct td_snapshot_id id = {++storage->last_generation, td_entropy(), time(NULL)};
    const uint64_t changes = count_changes(storage), began = uv_hrtime();
    // Variables leave room for a snapshot, but requests may be using it.
    td_memory_set_overdraft(LEAST_OVERDRAFT + td_memory_limit() / 8);
    const td_status status = replace_snapshot(storage, id, spare, error);
    td_memory_set_overdraft(0);
    if (status != TD_OK) {
        storage->snapshot_failures++;
        td_error_prefix(error, "the snapshot failed: ");
        td_log(TD_ERROR, "%s", error->message);
        return status;
    }
    storage->saved = id;
    storage->saved_changes = changes;
    storage->saved_at = began;
    storage->has_unsaved_log = false;
    storage->snapshot_time = id.time;
    storage->snapshots++;
    td_log(TD_INFO, "saved snapshot %" PRIu64 " in %.3f s", id.generation,
           (double)(uv_hrtime() - began) / (double)second);
    return TD_OK;
}

// Gives back the log's files that hold no record since the snapshot. Needs `saving`.
static td_status shrink_log(struct td_storage *storage, td_error *error) {
    const struct td_log_extent log = td_segments_extent(storage->segments);
    bool in_doubt;
    if (log.files == 0 || (storage->wal && log.limit - log.promised <= 2 * TD_SMALLEST_SEGMENT))
        return TD_OK;
    return td_segments_rebase(storage->segments, storage->saved, storage->wal ? 0 : UINT64_MAX, 0,
                              &in_doubt, error);
}

// On a small disk the log must leave room for the snapshot that will replace it.
static bool is_log_due(struct td_storage *storage, struct td_log_extent log) {
    const struct td_file *directory = &storage->directory.self;
    const uint64_t data = td_store_stats(storage->store).bytes +
                          td_receipts_stats(td_store_receipts(storage->store)).bytes;
    const int64_t free_space = directory->fs->free_space(directory->fs, directory->descriptor);
    const uint64_t usable = (free_space < 0 ? INT64_MAX : (uint64_t)free_space) + log.files;
    const uint64_t affordable = (usable - MIN(usable, data)) / 3;
    return log.live >= MIN(MAX(GROWTH_FACTOR * data, LEAST_GROWTH),
                           MAX(affordable, MAX(data / 4, TD_SMALLEST_SEGMENT / 2)));
}

// Gives whether all went well.
static bool tend(struct td_storage *storage, bool is_time) {
    td_error error;
    td_status status = TD_OK;
    pthread_mutex_lock(&storage->saving);
    const struct td_log_extent log = td_segments_extent(storage->segments);
    if (storage->wal && td_wal_check(storage->wal, &error) != TD_OK)
        status = error.status;
    else if (has_changed(storage) && (is_time || is_log_due(storage, log)))
        status = save(storage, storage->wal ? log.live : 0, &error);
    else if (is_time)
        status = shrink_log(storage, &error);
    pthread_mutex_unlock(&storage->saving);
    return status == TD_OK;
}

static void *keep(void *context) {
    struct td_storage *storage = context;
    const double seconds = MIN(MAX(storage->options.snapshot_interval, 0.001), 1e9);
    const uint64_t interval = (uint64_t)(seconds * (double)second);
    uint64_t due = uv_hrtime() + interval;
    uint64_t resting_until = 0; // after a failure, growth has to wait
    uint64_t rest = second;
    uv_mutex_lock(&storage->lock);
    while (!storage->stopping) {
        const uint64_t now = uv_hrtime();
        const uint64_t next = storage->has_grown ? MIN(due, resting_until) : due;
        if (now < next) {
            uv_cond_timedwait(&storage->wake, &storage->lock, next - now);
            continue;
        }
        storage->has_grown = false;
        uv_mutex_unlock(&storage->lock);
        const uint64_t snapshots = storage->snapshots;
        const bool went_well = tend(storage, now >= due);
        if (now >= due || storage->snapshots > snapshots)
            due = uv_hrtime() + interval;
        resting_until = went_well ? 0 : uv_hrtime() + rest;
        rest = went_well ? second : MIN(2 * rest, 60 * second);
        uv_mutex_lock(&storage->lock);
    }
    uv_mutex_unlock(&storage->lock);
    return NULL;
}

static void wake_keeper(struct td_storage *storage, bool *reason) {
    uv_mutex_lock(&storage->lock);
    *reason = true;
    uv_cond_signal(&storage->wake);
    uv_mutex_unlock(&storage->lock);
}

static void on_growth(void *context) {
    struct td_storage *storage = context;
    wake_keeper(storage, &storage->has_grown);
}

static void on_progress(void *context) {
    const struct td_storage_options *options = &((struct td_storage *)context)->options;
    if (options->on_progress)
        options->on_progress(options->context);
}

static td_status start(struct td_storage *storage, struct td_recovery *recovery, td_error *error) {
    const struct td_storage_options *options = &storage->options;
    const struct td_file *directory = &storage->directory.self;
    const bool logs = options->durability == TD_DURABILITY_SYNC;
    TD_TRY(td_directory_open(&storage->directory, options->fs ? options->fs : &td_real_fs,
                             options->directory, true, error));
    TD_TRY(td_recovery_load(recovery, &storage->directory, storage->store, error));
    TD_TRY(td_recovery_settle(recovery, &storage->directory, error));

    storage->saved = recovery->manifest.snapshot;
    storage->last_generation = storage->saved.generation;
    storage->saved_changes = count_changes(storage);
    storage->has_unsaved_log = recovery->end.records > 0;
    storage->snapshot_time = storage->saved.generation ? storage->saved.time : time(NULL);
    // Taken now, so that a snapshot can still be made when variables fill the memory.
    TD_TRY(td_blocks_init(&storage->buffer, TD_SNAPSHOT_CHUNK, error));
    TD_TRY(td_segments_create(directory, &recovery->manifest, logs, &storage->segments, error));
    if (logs) {
        const struct td_wal_listener listener = {on_progress, on_growth, storage};
        TD_TRY(td_wal_create(directory, storage->segments, listener, &storage->wal, error));
        td_store_set_journal(storage->store, td_wal_journal(storage->wal));
    }
    return td_thread_start(&storage->keeper, "td-snapshots", keep, storage, error);
}

static void stop_logging(struct td_storage *storage) {
    td_store_set_journal(storage->store, NULL);
    td_wal_destroy(storage->wal);
    storage->wal = NULL;
}

static void destroy(struct td_storage *storage) {
    stop_logging(storage);
    td_segments_destroy(storage->segments);
    td_blocks_fini(&storage->buffer);
    td_directory_close(&storage->directory);
    uv_cond_destroy(&storage->wake);
    uv_mutex_destroy(&storage->lock);
    pthread_mutex_destroy(&storage->saving);
    td_free(storage);
}

td_status td_storage_open(const struct td_storage_options *options, struct td_store *store,
                          struct td_storage **storage, td_error *error) {
    struct td_storage *created = td_alloc(sizeof *created);
    if (!created)
        return td_out_of_memory(error, sizeof *created);
    *created = (struct td_storage){*options, store};
    pthread_mutex_init(&created->saving, NULL);
    uv_mutex_init(&created->lock);
    uv_cond_init(&created->wake);
    struct td_recovery recovery = {0};
    const td_status status = start(created, &recovery, error);
    td_manifest_fini(&recovery.manifest);
    if (status == TD_OK) {
        *storage = created;
        return TD_OK;
    }
    td_error_prefix(error, "data directory %s: ", options->directory);
    destroy(created);
    return status;
}

td_status td_storage_snapshot(struct td_storage *storage, td_error *error) {
    const uint64_t asked_at = uv_hrtime();
    pthread_mutex_lock(&storage->saving);
    // One that was begun while this caller waited serves it too.
    const td_status status = storage->saved_at > asked_at ? TD_OK : save(storage, 0, error);
    pthread_mutex_unlock(&storage->saving);
    return status;
}

// Leaves only a snapshot. After the log has failed, memory holds changes that were refused.
static td_status finish(struct td_storage *storage, td_error *error) {
    wake_keeper(storage, &storage->stopping);
    td_thread_join(&storage->keeper);
    td_segments_stop(storage->segments);
    if (storage->wal) {
        struct td_journal *journal = td_wal_journal(storage->wal);
        uint64_t address;
        journal->mark(journal);
        TD_TRY(td_wal_await_mark(storage->wal, &address, error));
    }
    stop_logging(storage);
    TD_TRY(has_changed(storage) ? save(storage, 0, error) : shrink_log(storage, error));
    td_watermark_remove(&storage->directory.self);
    return TD_OK;
}

td_status td_storage_close(struct td_storage *storage, td_error *error) {
    if (!storage)
        return TD_OK;
    const td_status status = finish(storage, error);
    destroy(storage);
    return status;
}

td_status td_storage_check(const char *directory, td_error *error) {
    struct td_store *store = td_store_create();
    if (!store)
        return td_out_of_memory(error, 1);
    struct td_directory opened = {0};
    struct td_recovery recovery = {0};
    td_status status = td_directory_open(&opened, &td_real_fs, directory, false, error);
    if (status == TD_OK)
        status = td_recovery_load(&recovery, &opened, store, error);
    if (status != TD_OK)
        td_error_prefix(error, "data directory %s: ", directory);
    td_manifest_fini(&recovery.manifest);
    td_directory_close(&opened);
    td_store_destroy(store);
    return status;
}

struct td_storage_stats td_storage_stats(struct td_storage *storage) {
    struct td_storage_stats stats = {.snapshots = storage->snapshots,
                                     .snapshot_failures = storage->snapshot_failures,
                                     .snapshot_time = storage->snapshot_time};
    if (storage->wal)
        td_wal_stats(storage->wal, &stats);
    return stats;
}
