// Copies between two strided views of memory. Slices, broadcasts and diagonals are all such copies.
#pragma once

#include "core/op.h"

struct td_axis {
    int64_t length;
    ptrdiff_t to_step; // in bytes; 0 only if the length is at most 1
    ptrdiff_t from_step;
};

struct td_strided {
    size_t bytes; // in an element
    ptrdiff_t to_offset;
    ptrdiff_t from_offset;
    int rank;
    struct td_axis axes[TD_MAX_RANK]; // outermost first, in the target
};

void td_copy_strided(void *to, const void *from, const struct td_strided *strided);

// Visits the target's ranges, joining those that lie less than a cache line apart.
void td_touch_strided(const struct td_strided *strided, td_range_visitor *visit, void *context);

// Repeats a scalar, or zero if it is NULL.
void td_fill(void *to, size_t bytes, const struct td_tensor *scalar);
