#include "server/store/table.h"

#include "server/memory/quota.h"
#include "server/thread.h"

void td_table_init(struct td_table *table) {
    *table = (struct td_table){0};
    td_rwlock_init(&table->lock);
}

static void destroy_entry(struct td_variable *variable) {
    td_views_abandon(&variable->views);
    td_value_unref(variable->value);
    pthread_mutex_destroy(&variable->mutex);
    td_quota_subtract(TD_QUOTA_DATA, variable->published_footprint);
    td_free(variable);
}

void td_table_fini(struct td_table *table) {
    struct td_variable *variable = table->entries;
    HASH_CLEAR(hh, table->entries);
    for (struct td_variable *next; variable; variable = next) {
        next = variable->hh.next;
        destroy_entry(variable);
    }
    pthread_rwlock_destroy(&table->lock);
}

static struct td_variable *find_entry(struct td_table *table, const char *name, size_t length) {
    struct td_variable *variable;
    HASH_FIND(hh, table->entries, name, length, variable);
    if (variable)
        variable->users++;
    return variable;
}

static struct td_variable *add_entry(struct td_table *table, const char *name, size_t length) {
    struct td_variable *variable = td_calloc(1, sizeof *variable + length + 1);
    if (!variable)
        return NULL;
    memcpy(variable->name, name, length);
    variable->users = 1;
    pthread_mutex_init(&variable->mutex, NULL);
    HASH_ADD_KEYPTR(hh, table->entries, variable->name, length, variable);
    if (variable->hh.tbl)
        return variable;
    destroy_entry(variable);
    return NULL;
}

struct td_variable *td_table_acquire(struct td_table *table, const char *name) {
    const size_t length = strlen(name);
    pthread_rwlock_rdlock(&table->lock);
    struct td_variable *variable = find_entry(table, name, length);
    pthread_rwlock_unlock(&table->lock);
    if (variable)
        return variable;

    pthread_rwlock_wrlock(&table->lock);
    variable = find_entry(table, name, length);
    if (!variable)
        variable = add_entry(table, name, length);
    pthread_rwlock_unlock(&table->lock);
    return variable;
}

// The count reaches 0 only under the table's write lock, so no lookup finds a dying entry.
void td_table_release(struct td_table *table, struct td_variable *variable) {
    for (size_t users = variable->users; users > 1;) {
        if (atomic_compare_exchange_weak(&variable->users, &users, users - 1))
            return;
    }
    pthread_rwlock_wrlock(&table->lock);
    const bool last = --variable->users == 0;
    if (last)
        HASH_DEL(table->entries, variable);
    pthread_rwlock_unlock(&table->lock);
    if (last)
        destroy_entry(variable);
}

td_status td_table_acquire_all(struct td_table *table, const char *prefix, struct td_arena *arena,
                               struct td_variable ***variables, size_t *count, td_error *error) {
    const size_t length = strlen(prefix);
    const size_t slot = sizeof(struct td_variable *);
    *count = 0;
    pthread_rwlock_rdlock(&table->lock);
    const size_t entries = HASH_COUNT(table->entries);
    struct td_variable **found = td_arena_alloc(arena, entries, slot);
    for (struct td_variable *entry = table->entries; found && entry; entry = entry->hh.next) {
        if (strncmp(entry->name, prefix, length) == 0) {
            entry->users++;
            found[(*count)++] = entry;
        }
    }
    pthread_rwlock_unlock(&table->lock);
    if (!found)
        return td_out_of_memory(error, entries * slot);
    *variables = found;
    return TD_OK;
}

size_t td_variable_footprint(const struct td_variable *variable) {
    enum { IN_SNAPSHOT = sizeof(struct td_output) + 256 };
    if (!td_value_exists(variable->value))
        return 0;
    return td_value_footprint(variable->value) + sizeof *variable + IN_SNAPSHOT +
           2 * (size_t)variable->hh.keylen;
}

void td_table_publish(struct td_table *table, struct td_variable *variable) {
    struct td_summary *summary = &variable->published_summary;
    const int existed = summary->dtype != TD_NO_DTYPE;
    const int exists = td_value_exists(variable->value);
    const size_t bytes = summary->bytes;
    const struct td_summary before = *summary;
    pthread_mutex_lock(&variable->mutex);
    td_value_summarize(variable->value, summary);
    variable->published_state = variable->state;
    pthread_mutex_unlock(&variable->mutex);
    td_digest_update(&table->digest, variable->name, &before, summary);
    const size_t footprint = td_variable_footprint(variable);
    if (footprint != variable->published_footprint || summary->bytes != bytes) {
        table->bytes += summary->bytes - bytes;
        td_quota_add(TD_QUOTA_DATA, footprint - variable->published_footprint);
        variable->published_footprint = footprint;
    }
    if (exists != existed) {
        table->variables += (uint64_t)(exists - existed);
        table->name_bytes += (uint64_t)(exists - existed) * variable->hh.keylen;
        variable->users += (size_t)(exists - existed);
    }
}

td_dtype td_variable_peek_dtype(struct td_variable *variable) {
    pthread_mutex_lock(&variable->mutex);
    const td_dtype dtype = variable->published_summary.dtype;
    pthread_mutex_unlock(&variable->mutex);
    return dtype;
}

void td_variable_peek(struct td_variable *variable, struct td_summary *summary,
                      struct td_variable_state *state) {
    pthread_mutex_lock(&variable->mutex);
    *summary = variable->published_summary;
    *state = variable->published_state;
    pthread_mutex_unlock(&variable->mutex);
}

td_status td_variable_freeze(struct td_variable *variable, enum td_view_kind kind,
                             struct td_output *output, td_error *error) {
    if (variable->value.list)
        return td_list_copy(variable->value.list, &output->value.list, error);
    pthread_mutex_lock(&variable->mutex);
    struct td_view *view = td_view_open(&variable->views, variable->value.tensor, kind);
    pthread_mutex_unlock(&variable->mutex);
    if (!view)
        return td_out_of_memory(error, sizeof *output);
    output->source = td_view_source(view);
    return TD_OK;
}
