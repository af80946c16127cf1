// The partly known shapes of lists' elements.
#pragma once

#include "core/ops/family.h"

// Reads an element_shape argument. One that was left out knows nothing.
TD_MUST_CHECK td_status td_element_shape_read(const struct td_frame *frame, int arg,
                                              struct td_shape *shape, td_error *error);

// Some elements of a list: those at `indices`, or the first `count` if that is NULL.
struct td_elements {
    const struct td_list *list;
    const int64_t *indices;
    int64_t count;
};

static inline const struct td_tensor *td_elements_at(const struct td_elements *elements,
                                                     int64_t i) {
    return elements->list->elements[elements->indices ? elements->indices[i] : i];
}

// The one shape that agrees with the list's element shape, with argument `arg` and with those of
// `elements` that are set. Unset elements read as zeros of it.
TD_MUST_CHECK td_status td_element_shape_infer(const struct td_frame *frame, int arg,
                                               const struct td_elements *elements,
                                               struct td_shape *shape, td_error *error);
