// TensorFlow's TensorList. Elements never change once in a list, so lists share them freely.
#pragma once

#include "core/tensor.h"

enum { TD_MAX_LIST_LENGTH = 1 << 24 };

struct td_list {
    atomic_size_t references;
    td_dtype dtype;
    struct td_shape element_shape; // may be partly unknown
    int64_t length;
    int64_t capacity;
    int64_t filled;              // how many elements are set
    size_t bytes;                // in the elements' data
    struct td_tensor **elements; // NULL where unset, and from `length` to `capacity`
};

// A change to a list, worked out before it is made: a new length, and elements to put in place,
// in order. An edit that shortens the list also unsets the elements that it drops.
struct td_list_edit {
    int64_t length;
    int64_t count;
    struct td_tensor **outgrown; // the list's array, if applying the edit replaced it
    int64_t outgrown_capacity;
    struct td_list_entry {
        int64_t index;
        struct td_tensor *element; // owned, or NULL
    } entries[];
};

// A list of unset elements. Fails past TD_MAX_LIST_LENGTH.
TD_MUST_CHECK td_status td_list_create(td_dtype dtype, const struct td_shape *element_shape,
                                       int64_t length, struct td_list **list, td_error *error);

// The copy shares the elements.
TD_MUST_CHECK td_status td_list_copy(const struct td_list *source, struct td_list **copy,
                                     td_error *error);

struct td_list *td_list_ref(struct td_list *list); // passes NULL through
void td_list_unref(struct td_list *list);

// Takes over the reference to `element`, and hands back the one to the element that was there.
struct td_tensor *td_list_exchange(struct td_list *list, int64_t index, struct td_tensor *element);

// An edit with `count` zeroed entries. Fails if `length` is past TD_MAX_LIST_LENGTH.
TD_MUST_CHECK td_status td_list_edit_create(int64_t length, int64_t count,
                                            struct td_list_edit **edit, td_error *error);
void td_list_edit_destroy(struct td_list_edit *edit);

// Makes the change, or fails with nothing changed. The edit is left holding what it displaced,
// from which td_list_revert restores the list.
TD_MUST_CHECK td_status td_list_apply(struct td_list *list, struct td_list_edit *edit,
                                      td_error *error);
void td_list_revert(struct td_list *list, struct td_list_edit *edit);
