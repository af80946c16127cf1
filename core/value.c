#include "core/value.h"

void td_value_summarize(struct td_value value, struct td_summary *summary) {
    *summary = (struct td_summary){.dtype = td_value_dtype(value), .is_list = value.list != NULL};
    if (value.tensor) {
        summary->shape = value.tensor->shape;
        summary->shard = value.tensor->shard;
        summary->bytes = value.tensor->bytes;
    } else if (value.list) {
        summary->shape = value.list->element_shape;
        summary->length = value.list->length;
        summary->bytes = value.list->bytes;
    }
}

size_t td_value_footprint(struct td_value value) {
    // A list's array may be half empty, and a snapshot copies it.
    enum { TENSOR = sizeof(struct td_tensor) + 2 * TD_CACHE_LINE, SLOT = 3 * sizeof(void *) };
    const struct td_list *list = value.list;
    if (list)
        return list->bytes + (size_t)(list->length * SLOT + (list->filled + 2) * TENSOR);
    return value.tensor ? value.tensor->bytes + TENSOR : 0;
}
