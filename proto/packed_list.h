// A list's elements as two flat tensors, so that a long list does not need a long header.
//
// `data` is the elements' data, one after another. `runs` is int64. For each run of elements with
// one shape it has their count, their rank and their dimensions. A rank of -1 means unset.
#pragma once

#include "core/buffer.h"
#include "core/list.h"

// Where the run that starts at `first` ends.
int64_t td_list_run_end(const struct td_list *list, int64_t first);

void td_packed_list_add_runs(struct td_buffer *out, const struct td_list *list);

// On failure `*list` may be left for the caller to release.
TD_MUST_CHECK td_status td_packed_list_read(const struct td_tensor *runs,
                                            const struct td_tensor *data,
                                            const struct td_shape *element_shape,
                                            struct td_list **list, td_error *error);
