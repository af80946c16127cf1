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
