#include "core/entropy.h"
#include "server/store/internal.h"
#include "server/store/receipts.h"

struct td_store *td_store_create(void) {
    struct td_store *store = td_calloc(1, sizeof *store);
    if (!store)
        return NULL;
    td_table_init(&store->table);
    pthread_mutex_init(&store->locks.mutex, NULL);
    td_gate_init(&store->preparing);
    td_gate_init(&store->publishing);
    store->receipts = td_receipts_create();
    store->epoch = td_entropy();
    if (store->receipts)
        return store;
    td_store_destroy(store);
    return NULL;
}

void td_store_destroy(struct td_store *store) {
    if (!store)
        return;
    td_receipts_destroy(store->receipts);
    td_gate_fini(&store->publishing);
    td_gate_fini(&store->preparing);
    pthread_mutex_destroy(&store->locks.mutex);
    td_table_fini(&store->table);
    td_free(store);
}

void td_store_set_journal(struct td_store *store, struct td_journal *journal) {
    store->journal = journal;
}

td_status td_store_await(struct td_store *store, uint64_t position, bool may_block,
                         td_error *error) {
    // A reply during recovery has no position, and must not read the journal while it is set.
    struct td_journal *journal = position ? store->journal : NULL;
    return journal ? journal->await(journal, position, may_block, error) : TD_OK;
}

td_status td_store_restore(struct td_store *store, const char *name, struct td_value value,
                           uint64_t version, td_error *error) {
    struct td_variable *variable = td_table_acquire(&store->table, name);
    if (!variable)
        return td_out_of_memory(error, sizeof *variable);
    td_value_unref(variable->value);
    variable->value = td_value_ref(value);
    variable->state.version = version;
    td_table_publish(&store->table, variable);
    td_table_release(&store->table, variable);
    return TD_OK;
}

void td_store_reclaim(void *store) {
    td_receipts_reclaim(((struct td_store *)store)->receipts);
    while (td_views_drop_download()) {
    }
}

struct td_receipts *td_store_receipts(struct td_store *store) {
    return store->receipts;
}

struct td_store_stats td_store_stats(struct td_store *store) {
    return (struct td_store_stats){
        .changes = store->changes,
        .variables = store->table.variables,
        .bytes = store->table.bytes,
        .lock_waits = store->locks.waits,
        .lock_wait_nanoseconds = store->locks.wait_nanoseconds,
    };
}
