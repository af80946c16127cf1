// Many variables at once: listings, exports and snapshots.
#include <stdlib.h>
#include <sys/param.h>
#include <uv.h>

#include "server/memory/quota.h"
#include "server/store/internal.h"
#include "server/store/receipts.h"

struct survey {
    struct td_store *store;
    struct td_listing *listing;
    struct td_variable **entries;
    uint64_t *write_counts; // of the entries, when their views were opened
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
    if (kind && variable->summary.length > 0) {
        const size_t bytes = (size_t)variable->summary.length * sizeof(struct td_tensor *);
        listing->list_bytes += bytes;
        td_quota_add(TD_QUOTA_PAST_STATES, bytes);
    }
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
    td_gate_close(&store->publishing);
    td_status status = begin(&survey, prefix, error);
    if (status == TD_OK)
        status = add_all(&survey, NULL, error);
    td_gate_open(&store->publishing);
    return end(&survey, status);
}

// Needs the gate closed, so that the journal and the receipts agree with the variables.
static td_status open_views(struct survey *survey, const char *prefix, enum td_view_kind kind,
                            td_error *error) {
    struct td_store *store = survey->store;
    TD_TRY(begin(survey, prefix, error));
    survey->write_counts = td_arena_alloc(&survey->listing->arena, survey->count, sizeof(uint64_t));
    if (!survey->write_counts)
        return td_out_of_memory(error, survey->count * sizeof(uint64_t));
    for (size_t i = 0; i < survey->count; i++)
        survey->write_counts[i] = survey->entries[i]->write_count;
    TD_TRY(add_all(survey, &kind, error));
    if (kind != TD_VIEW_SNAPSHOT)
        return TD_OK;
    if (store->journal)
        survey->listing->position = store->journal->mark(store->journal);
    td_receipts_pin(store->receipts);
    return TD_OK;
}

// Writes that were committed before the views opened belong in them, but may still be computing.
static void await_arithmetic(const struct survey *survey) {
    for (size_t i = 0; i < survey->count; i++) {
        const uint64_t seen = survey->write_counts[i];
        while (seen % 2 == 1 && survey->entries[i]->write_count == seen)
            uv_sleep(1);
    }
}

// It takes no variable's lock, so it waits in no queue, and a busy variable holds up no other.
static td_status freeze(struct td_store *store, const char *prefix, enum td_view_kind kind,
                        struct td_listing *listing, td_error *error) {
    struct survey survey = {store, listing};
    td_gate_close(&store->preparing);
    const td_status status = open_views(&survey, prefix, kind, error);
    td_gate_open(&store->preparing);
    if (status == TD_OK)
        await_arithmetic(&survey);
    return end(&survey, status);
}

td_status td_store_export(struct td_store *store, const char *prefix, struct td_listing *listing,
                          td_error *error) {
    return freeze(store, prefix, TD_VIEW_DOWNLOAD, listing, error);
}

td_status td_store_capture(struct td_store *store, struct td_listing *listing, td_error *error) {
    return freeze(store, "", TD_VIEW_SNAPSHOT, listing, error);
}

void td_listing_fini(struct td_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        td_output_fini(&listing->variables[i]);
    td_arena_fini(&listing->arena);
    if (listing->list_bytes > 0)
        td_quota_subtract(TD_QUOTA_PAST_STATES, listing->list_bytes);
    *listing = (struct td_listing){0};
}
