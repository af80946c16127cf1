#include "server/store/receipts.h"

#include <inttypes.h>
#include <pthread.h>
#include <utlist.h>

#include "core/entropy.h"
#include "server/memory/quota.h"
#include "server/store/hash.h"
#include "server/store/receipt.h"

enum {
    // What the allocator and the table's buckets add to each key, roughly.
    OVERHEAD = 80,
    // Each claim forgets at most this many expired keys, so none takes long.
    SWEEP = 8,
    // Results up to this size, such as those of any single update, count as part of their key.
    SMALL_RESULTS = 512,
    // When requests need the room, the newest results still keep this part of the working memory.
    KEPT_ON_RECLAIM = 64,
};

// Nothing in a committed receipt changes but its links, and that its results may be given up.
struct td_receipt {
    struct td_receipt *prev, *next; // in the order of their commits
    struct td_receipt *prev_large, *next_large;
    struct td_receipt *next_retired;
    struct td_receipt_slot *slot;
    uint64_t serial; // counts commits
    uint64_t position;
    struct td_idempotency idempotency; // borrows its key
    struct td_packed_results *results; // or NULL
};

struct td_receipt_slot {
    UT_hash_handle hh;
    struct td_receipt *receipt; // NULL until the first commit
    struct td_lock lock;
    size_t claims;
    char key[];
};

struct td_receipts {
    uint64_t seed; // secret, so that clients cannot choose keys that collide
    pthread_mutex_t lock;
    struct td_receipt_slot *slots;
    struct td_receipt *oldest;
    struct td_receipt *oldest_large; // of those with large results
    // Receipts up to this one stay linked, so that a snapshot can go through them. Those that are
    // replaced meanwhile wait in `retired`.
    struct td_receipt *pinned;
    struct td_receipt *first_pinned;
    struct td_receipt *retired;
    bool replaying;
    struct td_receipts_stats stats;
};

struct td_receipts *td_receipts_create(void) {
    struct td_receipts *receipts = td_calloc(1, sizeof *receipts);
    if (!receipts)
        return NULL;
    receipts->seed = td_entropy();
    pthread_mutex_init(&receipts->lock, NULL);
    return receipts;
}

static bool is_large(const struct td_packed_results *results) {
    return results && results->footprint > SMALL_RESULTS;
}

static enum td_quota quota_of(const struct td_packed_results *results) {
    return is_large(results) ? TD_QUOTA_RESULTS : TD_QUOTA_KEYS;
}

static void count_in(struct td_receipts *receipts, enum td_quota quota, size_t bytes) {
    receipts->stats.bytes += bytes;
    td_quota_add(quota, bytes);
}

static void count_out(struct td_receipts *receipts, enum td_quota quota, size_t bytes) {
    receipts->stats.bytes -= bytes;
    td_quota_subtract(quota, bytes);
}

// A key counts from its first commit.
static size_t key_footprint(const struct td_receipt_slot *slot) {
    return sizeof *slot + slot->hh.keylen + sizeof(struct td_receipt) + OVERHEAD;
}

static void drop_results(struct td_receipts *receipts, struct td_receipt *receipt) {
    if (!receipt->results)
        return;
    if (is_large(receipt->results))
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds this receipt
        DL_DELETE2(receipts->oldest_large, receipt, prev_large, next_large);
    count_out(receipts, quota_of(receipt->results), receipt->results->footprint);
    td_packed_results_unref(receipt->results);
    receipt->results = NULL;
}

static void drop_receipt(struct td_receipts *receipts, struct td_receipt *receipt) {
    drop_results(receipts, receipt);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds this receipt
    DL_DELETE(receipts->oldest, receipt);
    td_free(receipt);
}

static void drop_slot(struct td_receipts *receipts, struct td_receipt_slot *slot) {
    if (slot->receipt) {
        drop_receipt(receipts, slot->receipt);
        receipts->stats.keys--;
        count_out(receipts, TD_QUOTA_KEYS, key_footprint(slot));
    }
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table holds this slot
    HASH_DEL(receipts->slots, slot);
    td_free(slot);
}

void td_receipts_destroy(struct td_receipts *receipts) {
    if (!receipts)
        return;
    while (receipts->slots)
        drop_slot(receipts, receipts->slots);
    pthread_mutex_destroy(&receipts->lock);
    td_free(receipts);
}

static bool has_expired(const struct td_receipt *receipt, int64_t now) {
    return receipt->idempotency.time < now - TD_RECEIPT_SECONDS;
}

static bool are_keys_full(void) {
    return td_quota_room(TD_QUOTA_KEYS) <= 0;
}

static void sweep(struct td_receipts *receipts, int64_t now) {
    for (int i = 0; !receipts->pinned && (i < SWEEP || are_keys_full()); i++) {
        const struct td_receipt *oldest = receipts->oldest;
        if (!oldest || !has_expired(oldest, now) || oldest->slot->claims > 0)
            return;
        drop_slot(receipts, oldest->slot);
    }
}

static struct td_receipt_slot *add_slot(struct td_receipts *receipts, const char *key,
                                        unsigned length, unsigned hash) {
    struct td_receipt_slot *slot = td_calloc(1, sizeof *slot + length + 1);
    if (!slot)
        return NULL;
    memcpy(slot->key, key, length + 1);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, receipts->slots, slot->key, length, hash, slot);
    if (slot->hh.tbl)
        return slot;
    td_free(slot);
    return NULL;
}

td_status td_receipts_open(struct td_receipts *receipts, const char *key, struct td_claim *claim,
                           td_error *error) {
    const unsigned length = (unsigned)strlen(key);
    const unsigned hash = (unsigned)XXH3_64bits_withSeed(key, length, receipts->seed);
    struct td_receipt_slot *slot;
    pthread_mutex_lock(&receipts->lock);
    HASH_FIND_BYHASHVALUE(hh, receipts->slots, key, length, hash, slot);
    if (!slot)
        slot = add_slot(receipts, key, length, hash);
    if (slot)
        slot->claims++;
    pthread_mutex_unlock(&receipts->lock);
    *claim = (struct td_claim){slot};
    return slot ? TD_OK : td_out_of_memory(error, sizeof *slot + length);
}

void td_receipts_close(struct td_receipts *receipts, struct td_claim *claim) {
    if (!claim->slot)
        return;
    if (claim->draft)
        td_packed_results_unref(claim->draft->results);
    td_free(claim->draft);
    pthread_mutex_lock(&receipts->lock);
    if (--claim->slot->claims == 0 && !claim->slot->receipt)
        drop_slot(receipts, claim->slot);
    pthread_mutex_unlock(&receipts->lock);
    *claim = (struct td_claim){0};
}

struct td_lock *td_claim_lock(const struct td_claim *claim) {
    return &claim->slot->lock;
}

static td_status compare(const struct td_idempotency *earlier, const struct td_idempotency *now,
                         bool *is_repeat, td_error *error) {
    if (earlier->has_sequence != now->has_sequence)
        return td_fail(error, TD_CONFLICT,
                       "Idempotency-Key \"%s\" was last used %s an "
                       "Idempotency-Sequence",
                       now->key, now->has_sequence ? "without" : "with");
    if (now->has_sequence && now->sequence > earlier->sequence)
        return TD_OK;
    if (now->has_sequence && now->sequence < earlier->sequence)
        return td_fail(error, TD_CONFLICT,
                       "Idempotency-Sequence %" PRIu64 " is lower than %" PRIu64
                       ", the last under Idempotency-Key \"%s\"",
                       now->sequence, earlier->sequence, now->key);
    if (memcmp(earlier->fingerprint, now->fingerprint, sizeof now->fingerprint) != 0)
        return td_fail(error, TD_CONFLICT, "Idempotency-Key \"%s\" was used for another request%s",
                       now->key, now->has_sequence ? " with the same Idempotency-Sequence" : "");
    *is_repeat = true;
    return TD_OK;
}

static td_status claim_locked(struct td_receipts *receipts,
                              const struct td_idempotency *idempotency, struct td_claim *claim,
                              td_error *error) {
    const struct td_receipt *earlier = claim->slot->receipt;
    sweep(receipts, idempotency->time);
    if (receipts->replaying)
        return TD_OK;
    if (!earlier && are_keys_full())
        return td_fail(error, TD_RESOURCE_EXHAUSTED,
                       "no room for a new Idempotency-Key: the %" PRIu64 " of the last hour fill "
                       "their %zu bytes. Reuse a key with a rising Idempotency-Sequence",
                       receipts->stats.keys, td_quota_used(TD_QUOTA_KEYS));
    if (!earlier || has_expired(earlier, idempotency->time))
        return TD_OK;
    return compare(&earlier->idempotency, idempotency, &claim->is_repeat, error);
}

td_status td_receipts_claim(struct td_receipts *receipts, const struct td_idempotency *idempotency,
                            struct td_claim *claim, td_error *error) {
    pthread_mutex_lock(&receipts->lock);
    const td_status status = claim_locked(receipts, idempotency, claim, error);
    pthread_mutex_unlock(&receipts->lock);
    return status;
}

// The receipt of this request's first try, or NULL. Needs the mutex.
static const struct td_receipt *find_first_try(const struct td_claim *claim,
                                               const struct td_idempotency *idempotency,
                                               bool has_fingerprint) {
    const struct td_receipt *receipt = claim->slot->receipt;
    if (!receipt || has_expired(receipt, idempotency->time))
        return NULL;
    struct td_idempotency now = *idempotency;
    if (!has_fingerprint)
        memcpy(now.fingerprint, receipt->idempotency.fingerprint, sizeof now.fingerprint);
    bool is_repeat = false;
    td_error ignored;
    return compare(&receipt->idempotency, &now, &is_repeat, &ignored) == TD_OK && is_repeat
               ? receipt
               : NULL;
}

enum td_key_use td_receipts_look_up(struct td_receipts *receipts, const struct td_claim *claim,
                                    const struct td_idempotency *idempotency,
                                    bool has_fingerprint) {
    pthread_mutex_lock(&receipts->lock);
    enum td_key_use use = claim->slot->claims > 1 ? TD_KEY_IN_FLIGHT : TD_KEY_UNUSED;
    if (use == TD_KEY_UNUSED && find_first_try(claim, idempotency, has_fingerprint))
        use = TD_KEY_APPLIED;
    pthread_mutex_unlock(&receipts->lock);
    return use;
}

// Gives a reference to the first try's results, or NULL if they were given up.
static struct td_packed_results *begin_recall(struct td_receipts *receipts,
                                              const struct td_claim *claim,
                                              const struct td_idempotency *idempotency,
                                              struct td_results *results) {
    pthread_mutex_lock(&receipts->lock);
    const struct td_receipt *receipt = find_first_try(claim, idempotency, true);
    struct td_packed_results *packed = receipt ? td_packed_results_ref(receipt->results) : NULL;
    results->position = receipt ? receipt->position : 0;
    results->replayed = true;
    receipts->stats.repeats++;
    pthread_mutex_unlock(&receipts->lock);
    return packed;
}

static td_status results_given_up(td_error *error) {
    return td_fail(error, TD_RESULTS_LOST, "there was no room to keep them");
}

td_status td_receipts_recall(struct td_receipts *receipts, const struct td_claim *claim,
                             const struct td_request *request, struct td_results *results,
                             td_error *error) {
    struct td_packed_results *packed =
        begin_recall(receipts, claim, &request->idempotency, results);
    const td_status status =
        packed ? td_results_unpack(packed, request, results, error) : results_given_up(error);
    td_packed_results_unref(packed);
    return status;
}

td_status td_receipts_recall_as(struct td_receipts *receipts, const struct td_claim *claim,
                                const struct td_idempotency *idempotency, const struct td_op *op,
                                struct td_results *results, td_error *error) {
    struct td_packed_results *packed = begin_recall(receipts, claim, idempotency, results);
    td_status status = TD_RESULTS_LOST; // for the reason that `error` has already
    if (op)
        status =
            packed ? td_results_unpack_as(packed, op, results, error) : results_given_up(error);
    td_packed_results_unref(packed);
    return status;
}

static td_status begin_draft(struct td_claim *claim, const struct td_idempotency *idempotency,
                             td_error *error) {
    claim->draft = td_alloc(sizeof *claim->draft);
    if (!claim->draft)
        return td_out_of_memory(error, sizeof *claim->draft);
    *claim->draft = (struct td_receipt){.slot = claim->slot, .idempotency = *idempotency};
    claim->draft->idempotency.key = claim->slot->key;
    return TD_OK;
}

td_status td_receipts_draft(struct td_claim *claim, const struct td_request *request,
                            const struct td_results *results, td_error *error) {
    TD_TRY(begin_draft(claim, &request->idempotency, error));
    return td_results_pack(request, results, &claim->draft->results, error);
}

static void add_results(struct td_receipts *receipts, struct td_receipt *receipt) {
    if (receipt->results)
        count_in(receipts, quota_of(receipt->results), receipt->results->footprint);
    if (!is_large(receipt->results))
        return;
    while (receipts->oldest_large && td_quota_room(TD_QUOTA_RESULTS) < 0)
        drop_results(receipts, receipts->oldest_large);
    DL_APPEND2(receipts->oldest_large, receipt, prev_large, next_large);
}

void td_receipts_commit(struct td_receipts *receipts, struct td_claim *claim, uint64_t position) {
    struct td_receipt *receipt = claim->draft;
    pthread_mutex_lock(&receipts->lock);
    struct td_receipt *earlier = claim->slot->receipt;
    if (!earlier) {
        receipts->stats.keys++;
        count_in(receipts, TD_QUOTA_KEYS, key_footprint(claim->slot));
    } else if (receipts->pinned && earlier->serial <= receipts->pinned->serial) {
        LL_PREPEND2(receipts->retired, earlier, next_retired);
    } else {
        drop_receipt(receipts, earlier);
    }
    receipt->position = position;
    receipt->serial = ++receipts->stats.commits;
    DL_APPEND(receipts->oldest, receipt);
    add_results(receipts, receipt);
    claim->slot->receipt = receipt;
    pthread_mutex_unlock(&receipts->lock);
    claim->draft = NULL;
}

void td_receipts_reclaim(struct td_receipts *receipts) {
    const size_t kept = td_working_memory() / KEPT_ON_RECLAIM;
    pthread_mutex_lock(&receipts->lock);
    while (receipts->oldest_large && td_quota_used(TD_QUOTA_RESULTS) > kept)
        drop_results(receipts, receipts->oldest_large);
    pthread_mutex_unlock(&receipts->lock);
}

void td_receipts_set_replaying(struct td_receipts *receipts, bool replaying) {
    pthread_mutex_lock(&receipts->lock);
    receipts->replaying = replaying;
    pthread_mutex_unlock(&receipts->lock);
}

void td_receipts_pin(struct td_receipts *receipts) {
    pthread_mutex_lock(&receipts->lock);
    receipts->first_pinned = receipts->oldest;
    receipts->pinned = receipts->oldest ? receipts->oldest->prev : NULL;
    pthread_mutex_unlock(&receipts->lock);
}

void td_receipts_unpin(struct td_receipts *receipts) {
    pthread_mutex_lock(&receipts->lock);
    receipts->pinned = receipts->first_pinned = NULL;
    for (struct td_receipt *receipt = receipts->retired, *next; receipt; receipt = next) {
        next = receipt->next_retired;
        drop_receipt(receipts, receipt);
    }
    receipts->retired = NULL;
    pthread_mutex_unlock(&receipts->lock);
}

static td_status save_receipt(struct td_receipts *receipts, const struct td_receipt *receipt,
                              struct td_sink *sink, td_error *error) {
    pthread_mutex_lock(&receipts->lock);
    struct td_packed_results *packed = td_packed_results_ref(receipt->results);
    pthread_mutex_unlock(&receipts->lock);
    const td_status status = td_receipt_write(&receipt->idempotency, packed, sink, error);
    td_packed_results_unref(packed);
    return status;
}

// The receipts end with the number 0, which is an idempotency without a key.
td_status td_receipts_save(struct td_receipts *receipts, int64_t now, struct td_sink *sink,
                           td_error *error) {
    for (const struct td_receipt *receipt = receipts->first_pinned; receipt;
         receipt = receipt == receipts->pinned ? NULL : receipt->next) {
        if (!has_expired(receipt, now))
            TD_TRY(save_receipt(receipts, receipt, sink, error));
    }
    td_sink_number(sink, 0);
    return TD_OK;
}

td_status td_receipts_load(struct td_receipts *receipts, struct td_unpacker *unpacker) {
    for (;;) {
        char key[TD_TEXT_SIZE];
        const struct td_idempotency idempotency = td_decode_idempotency(unpacker, key);
        if (unpacker->status != TD_OK || !idempotency.key)
            return unpacker->status;
        struct td_claim claim = {0};
        TD_TRY(td_receipts_open(receipts, key, &claim, unpacker->error));
        td_status status = begin_draft(&claim, &idempotency, unpacker->error);
        if (status == TD_OK)
            status = td_receipt_read(unpacker, &claim.draft->results);
        if (status == TD_OK)
            td_receipts_commit(receipts, &claim, 0);
        td_receipts_close(receipts, &claim);
        TD_TRY(status);
    }
}

struct td_receipts_stats td_receipts_stats(struct td_receipts *receipts) {
    pthread_mutex_lock(&receipts->lock);
    const struct td_receipts_stats stats = receipts->stats;
    pthread_mutex_unlock(&receipts->lock);
    return stats;
}
