#include "server/storage/storage.h"

#include <inttypes.h>
#include <sys/param.h>
#include <time.h>
#include <uv.h>

#include "core/entropy.h"
#include "core/memory.h"
#include "server/log.h"
#include "server/memory/quota.h"
#include "server/storage/packet.h"
#include "server/storage/recovery.h"
#include "server/storage/snapshot.h"
#include "server/storage/wal.h"
#include "server/storage/watermark.h"
#include "server/store/receipts.h"
#include "server/thread.h"

// A snapshot is due when the log is this many times the size of the data, and at least this large.
enum { GROWTH_FACTOR = 2, LEAST_GROWTH = 64 << 20 };

_Static_assert(TD_MAX_PACKET + TD_SNAPSHOT_CHUNK < TD_DISK_BUFFER_BYTES,
               "the two buffers must fit");

static const uint64_t second = 1000000000;

struct td_storage {
    struct td_storage_options options;
    struct td_store *store;
    struct td_directory directory;
    struct td_space space;
    struct td_segments *segments;
    struct td_wal *wal; // NULL unless each change is logged
    struct td_thread keeper;

    pthread_mutex_t saving; // held while a snapshot is made, and guards the next seven
    struct td_blocks buffer;
    struct td_snapshot_id saved;
    uint64_t saved_changes;   // at most as many as it includes
    uint64_t last_generation; // that was tried
    uint64_t saved_at;        // when the newest was begun, by uv_hrtime
    bool has_unsaved_log;
    uint64_t last_variables; // how many there were when a full disk was last looked at

    uv_mutex_t lock; // guards the next two
    uv_cond_t wake;
    bool has_grown;
    bool stopping;

    // A change or a snapshot found no room, so a snapshot is due as soon as one can fit.
    atomic_bool is_full;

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
                                   storage->buffer, &storage->space.snapshot_bytes, error);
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

// Fails if the new snapshot takes more than `most` bytes.
static td_status try_snapshot(struct td_storage *storage, struct td_snapshot_id id, uint64_t spare,
                              uint64_t most, td_error *error) {
    const struct td_file *directory = &storage->directory.self;
    uint64_t address;
    bool in_doubt = false;
    if (storage->wal)
        TD_TRY(td_wal_check(storage->wal, error));
    td_space_begin_snapshot(&storage->space);
    td_status status = write_snapshot(storage, id, &address, error);
    if (status == TD_OK && storage->space.snapshot_bytes > most)
        status = td_fail(error, TD_RESOURCE_EXHAUSTED,
                         "the disk is full: too little space would be left" TD_FULL_DISK_ADVICE);
    if (status == TD_OK)
        status = td_segments_rebase(storage->segments, id, address, spare, &in_doubt, error);
    if (status == TD_OK)
        td_manifest_sweep(&(struct td_manifest){id}, directory, TD_SNAPSHOT_FILE);
    else if (!in_doubt)
        td_directory_sweep(directory, TD_SNAPSHOT_FILE, is_not, &id.generation);
    td_space_end_snapshot(&storage->space);
    return status;
}

// Gives back the log's files that hold no record since the snapshot. Needs `saving`.
static td_status shrink_log(struct td_storage *storage, td_error *error) {
    const struct td_log_extent log = td_segments_extent(storage->segments);
    const uint64_t address = storage->wal ? 0 : UINT64_MAX;
    bool in_doubt;
    if (log.files == 0 || (storage->wal && log.limit - log.promised <= 2 * TD_SMALLEST_SEGMENT))
        return TD_OK;
    td_space_borrow(&storage->space, TD_SMALLEST_SEGMENT); // for the manifest
    const td_status status =
        td_segments_rebase(storage->segments, storage->saved, address, 0, &in_doubt, error);
    td_space_repay(&storage->space);
    return status;
}

// With the space of the reserve and of the log's unused segments.
static bool could_fit_snapshot(struct td_storage *storage) {
    const struct td_log_extent log = td_segments_extent(storage->segments);
    return td_space_snapshot_size(&storage->space) <=
           td_space_available(&storage->space) + (log.limit - log.promised);
}

// A snapshot may borrow the reserve only if the files that it replaces can fill that again. One of
// no variables is the last way out, and may always.
static td_status try_snapshot_in_reserve(struct td_storage *storage, struct td_snapshot_id id,
                                         td_error *error) {
    struct td_space *space = &storage->space;
    if (storage->wal) // or else the log may hold records that no snapshot has yet
        TD_TRY(shrink_log(storage, error));
    const uint64_t available = td_space_available(space);
    const uint64_t most = available - MIN(available, td_space_least_reserve(space)) +
                          td_directory_bytes(&storage->directory.self, TD_SNAPSHOT_FILE) +
                          td_segments_extent(storage->segments).finished;
    const bool is_empty = td_store_stats(storage->store).variables == 0;
    td_space_borrow(space, UINT64_MAX);
    const td_status status = try_snapshot(storage, id, 0, is_empty ? UINT64_MAX : most, error);
    td_space_repay(space);
    return status;
}

// A second try gets a generation of its own, since the files of the first may have had to stay.
static td_status replace_snapshot(struct td_storage *storage, struct td_snapshot_id *id,
                                  uint64_t spare, td_error *error) {
    td_status status = try_snapshot(storage, *id, spare, UINT64_MAX, error);
    if (status == TD_RESOURCE_EXHAUSTED && could_fit_snapshot(storage)) {
        id->generation = ++storage->last_generation;
        status = try_snapshot_in_reserve(storage, *id, error);
    }
    storage->is_full = status == TD_RESOURCE_EXHAUSTED;
    td_space_refresh(&storage->space);
    return status;
}

// Keeps `spare` bytes of the log's files for reuse. Needs `saving`.
static td_status save(struct td_storage *storage, uint64_t spare, td_error *error) {
    struct td_snapshot_id id = {++storage->last_generation, td_entropy(), time(NULL)};
    const uint64_t changes = count_changes(storage), began = uv_hrtime();
    td_quota_set_duty(TD_SAVING);
    const td_status status = replace_snapshot(storage, &id, spare, error);
    td_quota_set_duty(TD_ORDINARY_WORK);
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

// A snapshot may borrow the whole reserve, which further deletes would need meanwhile.
static bool have_deletes_paused(struct td_storage *storage) {
    const uint64_t before = storage->last_variables;
    storage->last_variables = td_store_stats(storage->store).variables;
    return storage->last_variables == before;
}

// On a small disk the log must leave room for the snapshot that will replace it.
static bool is_log_due(struct td_storage *storage, struct td_log_extent log) {
    if (storage->is_full)
        return have_deletes_paused(storage) && could_fit_snapshot(storage);
    const uint64_t data = td_space_snapshot_size(&storage->space);
    const uint64_t available = td_space_available(&storage->space);
    const uint64_t usable = available - MIN(available, storage->space.reserve_bytes) + log.files;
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
    td_space_refresh(&storage->space);
    if (storage->wal && td_wal_check(storage->wal, &error) != TD_OK) {
        status = error.status;
    } else if (has_changed(storage)) {
        if (is_time || is_log_due(storage, log))
            status = save(storage, storage->wal && !storage->is_full ? log.live : 0, &error);
    } else if (atomic_exchange(&storage->is_full, false) || is_time) {
        status = shrink_log(storage, &error);
    }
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
        const uint64_t next =
            storage->has_grown || storage->is_full ? MIN(due, resting_until) : due;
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
        // A full disk is watched closely, since a delete or another program may make room.
        const bool is_full = storage->is_full;
        resting_until = uv_hrtime() + (!went_well ? rest : is_full ? second / 10 : 0);
        rest = went_well ? second : MIN(2 * rest, (is_full ? 4 : 60) * second);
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

static void on_full(void *context) {
    ((struct td_storage *)context)->is_full = true;
    on_growth(context);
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
    td_space_init(&storage->space, directory, storage->store, logs);
    TD_TRY(td_segments_create(directory, &storage->space, &recovery->manifest, logs,
                              &storage->segments, error));
    if (logs) {
        const struct td_wal_listener listener = {on_progress, on_growth, on_full, storage};
        TD_TRY(td_wal_create(directory, storage->segments, &storage->space, listener, &storage->wal,
                             error));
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
    td_space_fini(&storage->space);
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
