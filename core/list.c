#include "core/list.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "core/memory.h"

// Scattered elements lie all over memory, so loops ask for them this far ahead.
enum { AHEAD = 32 };

static struct td_tensor *element_in_turn(const struct td_list *list, int64_t i) {
    __builtin_prefetch(list->elements[MIN(i + AHEAD, list->length - 1)]);
    return list->elements[i];
}

static td_status check_length(int64_t length, td_error *error) {
    if (length > TD_MAX_LIST_LENGTH)
        return td_fail(error, TD_TOO_LARGE,
                       "a list of %" PRId64 " elements is longer than the limit of %d", length,
                       TD_MAX_LIST_LENGTH);
    return TD_OK;
}

// Gives the list a larger array. The old one is the caller's to free.
static td_status grow(struct td_list *list, int64_t length, td_error *error) {
    const size_t slot = sizeof(struct td_tensor *);
    const int64_t capacity = MAX(length, 2 * list->capacity);
    struct td_tensor **elements = td_calloc((size_t)capacity, slot);
    if (!elements)
        return td_out_of_memory(error, (size_t)capacity * slot);
    if (list->elements)
        memcpy(elements, list->elements, (size_t)list->length * slot);
    list->elements = elements;
    list->capacity = capacity;
    return TD_OK;
}

td_status td_list_create(td_dtype dtype, const struct td_shape *element_shape, int64_t length,
                         struct td_list **list, td_error *error) {
    TD_TRY(check_length(length, error));
    struct td_list *created = td_alloc(sizeof *created);
    if (!created)
        return td_out_of_memory(error, sizeof *created);
    *created = (struct td_list){.references = 1, .dtype = dtype, .element_shape = *element_shape};
    const td_status status = length > 0 ? grow(created, length, error) : TD_OK;
    if (status != TD_OK) {
        td_free(created);
        return status;
    }
    created->length = length;
    *list = created;
    return TD_OK;
}

td_status td_list_copy(const struct td_list *source, struct td_list **copy, td_error *error) {
    TD_TRY(td_list_create(source->dtype, &source->element_shape, source->length, copy, error));
    for (int64_t i = 0; i < (*copy)->capacity; i++)
        (*copy)->elements[i] = td_tensor_ref(element_in_turn(source, i));
    (*copy)->bytes = source->bytes;
    (*copy)->filled = source->filled;
    return TD_OK;
}

struct td_list *td_list_ref(struct td_list *list) {
    if (list)
        atomic_fetch_add_explicit(&list->references, 1, memory_order_relaxed);
    return list;
}

void td_list_unref(struct td_list *list) {
    if (!list || atomic_fetch_sub(&list->references, 1) > 1)
        return;
    for (int64_t i = 0; i < list->length; i++)
        td_tensor_unref(element_in_turn(list, i));
    td_free(list->elements);
    td_free(list);
}

struct td_tensor *td_list_exchange(struct td_list *list, int64_t index, struct td_tensor *element) {
    struct td_tensor *displaced = list->elements[index];
    list->elements[index] = element;
    list->bytes += (element ? element->bytes : 0) - (displaced ? displaced->bytes : 0);
    list->filled += (element != NULL) - (displaced != NULL);
    return displaced;
}

td_status td_list_edit_create(int64_t length, int64_t count, struct td_list_edit **edit,
                              td_error *error) {
    TD_TRY(check_length(length, error));
    const size_t bytes = sizeof **edit + (size_t)count * sizeof(struct td_list_entry);
    struct td_list_edit *created = td_calloc(1, bytes);
    if (!created)
        return td_out_of_memory(error, bytes);
    created->length = length;
    created->count = count;
    *edit = created;
    return TD_OK;
}

void td_list_edit_destroy(struct td_list_edit *edit) {
    if (!edit)
        return;
    for (int64_t i = 0; i < edit->count; i++)
        td_tensor_unref(edit->entries[i].element);
    td_free(edit->outgrown);
    td_free(edit);
}

static void swap_entry(struct td_list *list, struct td_list_entry *entry) {
    entry->element = td_list_exchange(list, entry->index, entry->element);
}

static void swap_length(struct td_list *list, struct td_list_edit *edit) {
    const int64_t length = list->length;
    list->length = edit->length;
    edit->length = length;
}

td_status td_list_apply(struct td_list *list, struct td_list_edit *edit, td_error *error) {
    struct td_tensor **elements = list->elements;
    edit->outgrown_capacity = list->capacity;
    if (edit->length > list->capacity) {
        TD_TRY(grow(list, edit->length, error));
        edit->outgrown = elements;
    }
    for (int64_t i = 0; i < edit->count; i++)
        swap_entry(list, &edit->entries[i]);
    swap_length(list, edit);
    return TD_OK;
}

void td_list_revert(struct td_list *list, struct td_list_edit *edit) {
    for (int64_t i = edit->count - 1; i >= 0; i--)
        swap_entry(list, &edit->entries[i]);
    swap_length(list, edit);
    if (list->capacity != edit->outgrown_capacity) {
        struct td_tensor **grown = list->elements;
        list->elements = edit->outgrown;
        list->capacity = edit->outgrown_capacity;
        edit->outgrown = grown;
    }
}
