#include "server/store/receipts.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/param.h>
#include <utlist.h>

#include "core/entropy.h"
#include "server/store/hash.h"
#include "server/store/receipt.h"

enum {
    // Receipts may take this much, or this part of --max-memory if that is less.
    MOST_BYTES = 256 << 20,
    MEMORY_SHARE = 8,
    // What the allocator and the table's buckets add to each key, roughly.
    OVERHEAD = 64,
    // Each claim forgets at most this many expired keys, so none takes long.
    SWEEP = 8,
};

struct td_receipt_slot {
    UT_hash_handle hh;
    struct td_receipt *receipt; // NULL until the first commit
    bool is_claimed;
    char key[];
};

struct td_receipts {
    uint64_t seed; // secret, so that clients cannot choose keys that collide
    pthread_mutex_t lock;
    pthread_cond_t released;
    struct td_receipt_slot *slots;
    struct td_receipt *oldest;
    // Receipts up to this one stay linked, so that they can be read without the lock. Those that
    // are replaced meanwhile wait in `retired`.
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
    pthread_cond_init(&receipts->released, NULL);
    return receipts;
}

static size_t slot_footprint(size_t key_bytes) {
    return sizeof(struct td_receipt_slot) + key_bytes + OVERHEAD;
}

static void drop_receipt(struct td_receipts *receipts, struct td_receipt *receipt) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds this receipt
    DL_DELETE(receipts->oldest, receipt);
    receipts->stats.bytes -= receipt->footprint;
    td_receipt_destroy(receipt);
}

static void drop_slot(struct td_receipts *receipts, struct td_receipt_slot *slot) {
    if (slot->receipt)
        drop_receipt(receipts, slot->receipt);
    receipts->stats.keys--;
    receipts->stats.bytes -= slot_footprint(slot->hh.keylen);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table holds this slot
    HASH_DEL(receipts->slots, slot);
    td_free(slot);
}

void td_receipts_destroy(struct td_receipts *receipts) {
    if (!receipts)
        return;
    while (receipts->slots)
        drop_slot(receipts, receipts->slots);
    pthread_cond_destroy(&receipts->released);
    pthread_mutex_destroy(&receipts->lock);
    td_free(receipts);
}

static bool has_expired(const struct td_receipt *receipt, int64_t now) {
    return receipt->idempotency.time < now - TD_RECEIPT_SECONDS;
}

static size_t capacity(void) {
    return MIN(td_memory_limit() / MEMORY_SHARE, MOST_BYTES);
}

static void sweep(struct td_receipts *receipts, int64_t now) {
    for (int i = 0; !receipts->pinned && (i < SWEEP || receipts->stats.bytes >= capacity()); i++) {
        const struct td_receipt *oldest = receipts->oldest;
        if (!oldest || !has_expired(oldest, now) || oldest->slot->is_claimed)
            return;
        drop_slot(receipts, oldest->slot);
    }
}

static td_status add_slot(struct td_receipts *receipts, const char *key, unsigned length,
                          unsigned hash, struct td_receipt_slot **added, td_error *error) {
    if (receipts->stats.bytes >= capacity() && !receipts->replaying)
        return td_fail(error, TD_RESOURCE_EXHAUSTED,
                       "no room for a new Idempotency-Key: the %" PRIu64 " of the last hour fill "
                       "their %zu bytes. Reuse a key with a rising Idempotency-Sequence",
                       receipts->stats.keys, capacity());
    struct td_receipt_slot *slot = td_calloc(1, sizeof *slot + length + 1);
    if (slot) {
        memcpy(slot->key, key, length + 1);
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, receipts->slots, slot->key, length, hash, slot);
    }
    if (!slot || !slot->hh.tbl) {
        td_free(slot);
        return td_out_of_memory(error, slot_footprint(length));
    }
    receipts->stats.keys++;
    receipts->stats.bytes += slot_footprint(length);
    *added = slot;
    return TD_OK;
}

// Finds or adds the key's slot, once no other request holds it.
static td_status find_slot(struct td_receipts *receipts, const char *key, bool may_block,
                           struct td_receipt_slot **found, td_error *error) {
    const unsigned length = (unsigned)strlen(key);
    const unsigned hash = (unsigned)XXH3_64bits_withSeed(key, length, receipts->seed);
    for (;;) {
        HASH_FIND_BYHASHVALUE(hh, receipts->slots, key, length, hash, *found);
        if (!*found)
            return add_slot(receipts, key, length, hash, found, error);
        if (!(*found)->is_claimed)
            return TD_OK;
        if (!may_block)
            return TD_WOULD_BLOCK;
        pthread_cond_wait(&receipts->released, &receipts->lock);
    }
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
                              const struct td_idempotency *idempotency, bool may_block,
                              struct td_claim *claim, td_error *error) {
    struct td_receipt_slot *slot;
    bool is_repeat = false;
    sweep(receipts, idempotency->time);
    TD_TRY(find_slot(receipts, idempotency->key, may_block, &slot, error));
    if (slot->receipt && !receipts->replaying && !has_expired(slot->receipt, idempotency->time))
        TD_TRY(compare(&slot->receipt->idempotency, idempotency, &is_repeat, error));
    slot->is_claimed = true;
    receipts->stats.repeats += is_repeat;
    *claim = (struct td_claim){is_repeat, slot, is_repeat ? slot->receipt : NULL};
    return TD_OK;
}

td_status td_receipts_claim(struct td_receipts *receipts, const struct td_idempotency *idempotency,
                            bool may_block, struct td_claim *claim, td_error *error) {
    pthread_mutex_lock(&receipts->lock);
    const td_status status = claim_locked(receipts, idempotency, may_block, claim, error);
    pthread_mutex_unlock(&receipts->lock);
    return status;
}

td_status td_receipts_recall(const struct td_claim *claim, const struct td_request *request,
                             struct td_results *results, td_error *error) {
    return td_receipt_unpack(claim->receipt, request, results, error);
}

static void address(struct td_claim *claim, const struct td_idempotency *idempotency) {
    claim->receipt->slot = claim->slot;
    claim->receipt->idempotency = *idempotency;
    claim->receipt->idempotency.key = claim->slot->key;
}

td_status td_receipts_draft(struct td_claim *claim, const struct td_request *request,
                            const struct td_results *results, td_error *error) {
    td_receipt_destroy(claim->receipt);
    claim->receipt = NULL;
    TD_TRY(td_receipt_create(request, results, &claim->receipt, error));
    address(claim, &request->idempotency);
    return TD_OK;
}

void td_receipts_commit(struct td_receipts *receipts, struct td_claim *claim, uint64_t position) {
    struct td_receipt *receipt = claim->receipt;
    pthread_mutex_lock(&receipts->lock);
    struct td_receipt *earlier = claim->slot->receipt;
    if (earlier && receipts->pinned && earlier->serial <= receipts->pinned->serial)
        LL_PREPEND2(receipts->retired, earlier, next_retired);
    else if (earlier)
        drop_receipt(receipts, earlier);
    receipt->position = position;
    receipt->serial = ++receipts->stats.commits;
    receipts->stats.bytes += receipt->footprint;
    DL_APPEND(receipts->oldest, receipt);
    claim->slot->receipt = receipt;
    pthread_mutex_unlock(&receipts->lock);
    claim->receipt = NULL;
}

void td_receipts_release(struct td_receipts *receipts, struct td_claim *claim) {
    if (!claim->slot)
        return;
    if (!claim->is_repeat)
        td_receipt_destroy(claim->receipt);
    pthread_mutex_lock(&receipts->lock);
    claim->slot->is_claimed = false;
    if (!claim->slot->receipt)
        drop_slot(receipts, claim->slot);
    pthread_mutex_unlock(&receipts->lock);
    pthread_cond_broadcast(&receipts->released);
    *claim = (struct td_claim){0};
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

// The receipts end with the number 0, which is an idempotency without a key.
td_status td_receipts_save(struct td_receipts *receipts, int64_t now, struct td_sink *sink,
                           td_error *error) {
    for (const struct td_receipt *receipt = receipts->first_pinned; receipt;
         receipt = receipt == receipts->pinned ? NULL : receipt->next) {
        if (!has_expired(receipt, now))
            TD_TRY(td_receipt_write(receipt, sink, error));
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
        TD_TRY(td_receipts_claim(receipts, &idempotency, true, &claim, unpacker->error));
        const td_status status = td_receipt_read(unpacker, &claim.receipt);
        if (status == TD_OK) {
            address(&claim, &idempotency);
            td_receipts_commit(receipts, &claim, 0);
        }
        td_receipts_release(receipts, &claim);
        TD_TRY(status);
    }
}

struct td_receipts_stats td_receipts_stats(struct td_receipts *receipts) {
    pthread_mutex_lock(&receipts->lock);
    const struct td_receipts_stats stats = receipts->stats;
    pthread_mutex_unlock(&receipts->lock);
    return stats;
}
