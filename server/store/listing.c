// Many variables at once: listings, exports and snapshots.
#include <stdlib.h>
#include <sys/param.h>

#include "server/store/internal.h"
#include "server/store/receipts.h"

struct survey {
    struct td_store *store;
    struct td_listing *listing;
    struct td_variable **entries;
    size_t count;
};

static td_status begin(struct survey *survey, const char *prefix, td_error *error) {
    struct td_listing *listing = survey->listing;
    TD_TRY(td_table_acquire_all(&survey->store->table, prefix, &listing->arena, &survey->entries,
                                &survey->count, error));
    listing->variables = td_arena_alloc(&listing->arena, survey->count, sizeof(struct td_output));
    return listing->variables ? TD_OK
                              : td_out_of_memory(error, survey->count * sizeof(struct td_output));
}

// Adds the entry to the listing if it is a variable, and with `kind` its data too.
static td_status add(struct td_listing *listing, struct td_variable *entry,
                     const enum td_view_kind *kind, td_error *error) {
    struct td_output *variable = &listing->variables[listing->count];
    struct td_variable_state state;
    td_variable_peek(entry, &variable->summary, &state);
    listing->position = MAX(listing->position, state.position);
    if (variable->summary.dtype == TD_NO_DTYPE)
        return TD_OK;
    listing->count++;
    variable->version = state.version;
    variable->name = td_arena_copy(&listing->arena, entry->name, strlen(entry->name));
    if (!variable->name)
        return td_out_of_memory(error, strlen(entry->name));
    return kind ? td_variable_freeze(entry, *kind, variable, error) : TD_OK;
}

static td_status add_all(const struct survey *survey, const enum td_view_kind *kind,
                         td_error *error) {
    struct td_listing *listing = survey->listing;
    listing->position = survey->store->last_removal;
    for (size_t i = 0; i < survey->count; i++)
        TD_TRY(add(listing, survey->entries[i], kind, error));
    return TD_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct td_output *)a)->name, ((const struct td_output *)b)->name);
}

static td_status end(const struct survey *survey, td_status status) {
    struct td_listing *listing = survey->listing;
    for (size_t i = 0; i < survey->count; i++)
        td_table_release(&survey->store->table, survey->entries[i]);
    if (status == TD_OK && listing->count > 1)
        qsort(listing->variables, listing->count, sizeof *listing->variables, by_name);
    return status;
}

td_status td_store_list(struct td_store *store, const char *prefix, struct td_listing *listing,
                        td_error *error) {
    struct survey survey = {store, listing};
    pthread_rwlock_wrlock(&store->publishing);
    td_status status = begin(&survey, prefix, error);
    if (status == TD_OK)
        status = add_all(&survey, NULL, error);
    pthread_rwlock_unlock(&store->publishing);
    return end(&survey, status);
}

// With every variable locked no change is under way, so the journal and the receipts agree with
// them.
static void cut_for_snapshot(const struct survey *survey) {
    struct td_journal *journal = survey->store->journal;
    if (journal)
        survey->listing->position = journal->mark(journal);
    td_receipts_pin(survey->store->receipts);
}

static td_status freeze_entries(const struct survey *survey, enum td_view_kind kind,
                                td_error *error) {
    struct td_lock_request *locks =
        td_arena_alloc(&survey->listing->arena, survey->count, sizeof *locks);
    if (!locks)
        return td_out_of_memory(error, survey->count * sizeof *locks);
    for (size_t i = 0; i < survey->count; i++)
        locks[i].lock = &survey->entries[i]->lock;
    TD_TRY(td_lock_all(locks, survey->count, true, &survey->store->waits));
    const td_status status = add_all(survey, &kind, error);
    if (status == TD_OK && kind == TD_VIEW_FIRM)
        cut_for_snapshot(survey);
    td_unlock_all(locks, survey->count);
    return status;
}

static td_status freeze(struct td_store *store, const char *prefix, enum td_view_kind kind,
                        struct td_listing *listing, td_error *error) {
    struct survey survey = {store, listing};
    pthread_rwlock_wrlock(&store->names);
    td_status status = begin(&survey, prefix, error);
    if (status == TD_OK)
        status = freeze_entries(&survey, kind, error);
    pthread_rwlock_unlock(&store->names);
    return end(&survey, status);
}

td_status td_store_export(struct td_store *store, const char *prefix, struct td_listing *listing,
                          td_error *error) {
    return freeze(store, prefix, TD_VIEW_YIELDING, listing, error);
}

td_status td_store_capture(struct td_store *store, struct td_listing *listing, td_error *error) {
    return freeze(store, "", TD_VIEW_FIRM, listing, error);
}

void td_listing_fini(struct td_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        td_output_fini(&listing->variables[i]);
    td_arena_fini(&listing->arena);
    *listing = (struct td_listing){0};
}
