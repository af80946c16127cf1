// Copies between two strided views of memory. Slices, broadcasts and diagonals are all such copies.
#pragma once

#include "core/kernels/kernels.h"
#include "core/op.h"

struct td_strided {
    size_t bytes; // in an element
    ptrdiff_t to_offset;
    ptrdiff_t from_offset;
    int rank;
    struct td_axis axes[TD_MAX_RANK]; // outermost first; only the source may stand still
};

void td_copy_strided(void *to, const void *from, const struct td_strided *strided);

// Visits the target's ranges, joining those that lie less than a cache line apart.
void td_touch_strided(const struct td_strided *strided, td_range_visitor *visit, void *context);

// Repeats a scalar, or zero if it is NULL.
void td_fill(void *to, size_t bytes, const struct td_tensor *scalar);
