// A list's elements as two flat tensors, so that a long list does not need a long header.
//
// `data` is the elements' data, one after another. `runs` is int64. For each run of elements with
// one shape it has their count, their rank and their dimensions. A rank of -1 means unset.
#pragma once

#include "core/buffer.h"
#include "core/list.h"

enum { TD_UNSET_RANK = -1 };

// Elements in a row that have one shape, or are all unset.
struct td_run {
    int64_t count;
    struct td_shape shape; // its rank is TD_UNSET_RANK if the elements are unset
};

// Checks the run against the element shape, and takes its data's size from what is left of
// `data_bytes`.
TD_MUST_CHECK td_status td_run_check(const struct td_run *run, td_dtype dtype,
                                     const struct td_shape *element_shape, size_t data_bytes,
                                     size_t *bytes_left, td_error *error);

// Puts the run's elements into the list from `first`, with their data not initialised. Each gets an
// allocation of its own, so that it is freed when it leaves the list.
TD_MUST_CHECK td_status td_run_allocate(const struct td_run *run, struct td_list *list,
                                        int64_t first, td_error *error);

// Whether two elements, which may be unset, belong to one run.
bool td_list_same_run(const struct td_tensor *a, const struct td_tensor *b);

// Where the run that starts at `first` ends.
int64_t td_list_run_end(const struct td_list *list, int64_t first);

void td_packed_list_add_runs(struct td_buffer *out, const struct td_list *list);

// On failure `*list` may be left for the caller to release.
TD_MUST_CHECK td_status td_packed_list_read(const struct td_tensor *runs,
                                            const struct td_tensor *data,
                                            const struct td_shape *element_shape,
                                            struct td_list **list, td_error *error);
