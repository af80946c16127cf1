// Seeded arguments for any op. They are made up from the parameters' names, so a new op with the
// usual names is covered as it is. The pinned bits depend on them, so those of existing ops must
// not change.
#pragma once

#include "call.h"

// A table has ROWS rows, of which a sparse op picks PICKS.
enum { ROWS = 9, PICKS = 6 };

// Each width has a trial with ordinary values, one with special values such as NaN among the
// elements, and one with them among the scalars too.
enum { WIDTHS = 12, TRIALS = 3 * WIDTHS };

struct trial {
    const struct td_op *op;
    td_dtype dtype;
    int number; // below TRIALS
};

int64_t trial_width(const struct trial *trial);

// Starts the trial's call, with arguments that the op accepts.
void make_up(const struct trial *trial, struct call *call);
