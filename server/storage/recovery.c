#include "server/storage/recovery.h"

#include <inttypes.h>
#include <sys/param.h>
#include <uv.h>

#include "core/memory.h"
#include "server/log.h"
#include "server/storage/snapshot.h"
#include "server/store/receipts.h"

enum { WORKING_MEMORY = 128 << 20 };

// Variables that filled --max-memory must load under the same limit, so the memory that reading
// takes is lent on top of it.
static td_status load_snapshot(const struct td_file *directory, struct td_snapshot_id id,
                               struct td_store *store, td_error *error) {
    const size_t loan = MIN(td_memory_limit(), WORKING_MEMORY);
    td_memory_unreserve(loan);
    const td_status status = td_snapshot_read(directory, id, store, error);
    if (td_memory_reserve(loan) && status != TD_RESOURCE_EXHAUSTED)
        return status;
    return td_fail(error, TD_RESOURCE_EXHAUSTED,
                   "its snapshot does not fit in the %zu bytes of --max-memory", td_memory_limit());
}

static td_status load(struct td_recovery *recovery, const struct td_file *directory,
                      struct td_store *store, td_error *error) {
    TD_TRY(td_manifest_load(&recovery->manifest, directory, error));
    if (recovery->manifest.snapshot.generation > 0)
        TD_TRY(load_snapshot(directory, recovery->manifest.snapshot, store, error));
    return td_replay(directory, &recovery->manifest, store, &recovery->end, error);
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
