// What a variable holds, an op takes or an op gives: a tensor or a list.
#pragma once

#include "core/list.h"

// At most one member is set. A zeroed value is absent.
struct td_value {
    struct td_tensor *tensor;
    struct td_list *list;
};

// All that can be said of a value without its data.
struct td_summary {
    td_dtype dtype; // TD_NO_DTYPE for an absent value
    bool is_list;
    struct td_shape shape; // a list's element shape
    struct td_shard shard;
    int64_t length; // a list's
    size_t bytes;
};

static inline bool td_value_exists(struct td_value value) {
    return value.tensor || value.list;
}

static inline td_dtype td_value_dtype(struct td_value value) {
    return value.tensor ? value.tensor->dtype : value.list ? value.list->dtype : TD_NO_DTYPE;
}

static inline struct td_value td_value_ref(struct td_value value) {
    return (struct td_value){td_tensor_ref(value.tensor), td_list_ref(value.list)};
}

static inline void td_value_unref(struct td_value value) {
    td_tensor_unref(value.tensor);
    td_list_unref(value.list);
}

// The most memory that the value takes if it shares nothing, as after it is saved and loaded, and
// what a snapshot needs to hold it.
size_t td_value_footprint(struct td_value value);

void td_value_summarize(struct td_value value, struct td_summary *summary);
