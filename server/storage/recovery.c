#include "server/storage/recovery.h"

#include <inttypes.h>
#include <uv.h>

#include "core/memory.h"
#include "server/log.h"
#include "server/memory/quota.h"
#include "server/storage/snapshot.h"
#include "server/store/receipts.h"

static td_status load_files(struct td_recovery *recovery, const struct td_file *directory,
                            struct td_store *store, td_error *error) {
    TD_TRY(td_manifest_load(&recovery->manifest, directory, error));
    if (recovery->manifest.snapshot.generation > 0)
        TD_TRY(td_snapshot_read(directory, recovery->manifest.snapshot, store, error));
    td_quota_set_duty(TD_REPLAYING);
    return td_replay(directory, &recovery->manifest, store, &recovery->end, error);
}

// Whatever was accepted under --max-memory must load under it, so only the outcome has to fit.
static td_status load(struct td_recovery *recovery, const struct td_file *directory,
                      struct td_store *store, td_error *error) {
    td_quota_set_duty(TD_LOADING);
    const td_status status = load_files(recovery, directory, store, error);
    td_quota_set_duty(TD_ORDINARY_WORK);
    if (status == TD_RESOURCE_EXHAUSTED || td_quota_used(TD_QUOTA_DATA) > td_memory_limit())
        return td_fail(error, TD_RESOURCE_EXHAUSTED,
                       "its data does not fit in the %zu bytes of --max-memory", td_memory_limit());
    return status;
}

static void report(const struct td_recovery *recovery, struct td_store *store, uint64_t began) {
    const struct td_log_end *end = &recovery->end;
    const struct td_store_stats stats = td_store_stats(store);
    if (end->is_torn)
        td_log(TD_WARNING, "dropping an unfinished write after offset %" PRIu64 " of %s",
               end->offset, td_segment_name(recovery->manifest.segments[end->segment].number).text);
    td_log(TD_INFO,
           "loaded %" PRIu64 " variables (%" PRIu64 " bytes) and %" PRIu64
           " idempotency keys from snapshot %" PRIu64 " and %" PRIu64 " log records in %.3f s",
           stats.variables, stats.bytes, td_receipts_stats(td_store_receipts(store)).keys,
           recovery->manifest.snapshot.generation, end->records,
           (double)(uv_hrtime() - began) / 1e9);
}

td_status td_recovery_load(struct td_recovery *recovery, const struct td_directory *directory,
                           struct td_store *store, td_error *error) {
    if (directory->is_new)
        return TD_OK;
    const uint64_t began = uv_hrtime();
    td_receipts_set_replaying(td_store_receipts(store), true);
    const td_status status = load(recovery, &directory->self, store, error);
    td_receipts_set_replaying(td_store_receipts(store), false);
    if (status == TD_OK)
        report(recovery, store, began);
    return status;
}

td_status td_recovery_settle(struct td_recovery *recovery, const struct td_directory *directory,
                             td_error *error) {
    const struct td_file *self = &directory->self;
    struct td_manifest *manifest = &recovery->manifest;
    bool in_doubt;
    if (directory->is_new)
        return td_manifest_commit(manifest, self, &in_doubt, error);

    // The last process may have died between renaming the manifest and syncing that.
    TD_TRY(td_directory_sync(self, error));
    td_manifest_sweep(manifest, self, TD_SNAPSHOT_FILE);
    td_manifest_sweep(manifest, self, TD_SEGMENT_FILE);
    if (manifest->count == 0)
        return TD_OK;
    TD_TRY(td_replay_settle(self, manifest, &recovery->end, error));
    // This commit may fail: nothing is logged before a later one, which adds a segment.
    if (td_manifest_commit(manifest, self, &in_doubt, error) == TD_OK)
        td_manifest_sweep(manifest, self, TD_SEGMENT_FILE);
    else
        td_log(TD_WARNING, "%s", error->message);
    return TD_OK;
}
