// The inner loops. They see only pointers and counts, and never allocate, lock or fail. What one
// reads never overlaps what it writes.
#pragma once

#include <stdint.h>

#include "core/dtype.h"
#include "core/kernels/isa.h"

// Rows of a table, in the order in which to take them.
struct td_rows {
    const int64_t *indices;
    int64_t count;
    size_t stride; // bytes from one row of the table to the next
    size_t bytes;  // how much of each row to take; not 0
};

// One dimension of a strided copy. Steps are in bytes.
struct td_axis {
    int64_t length;
    ptrdiff_t to_step;
    ptrdiff_t from_step;
};

// Copies a grid of runs of `bytes`. The inner axis must go up the target.
struct td_grid {
    char *to;
    const char *from;
    size_t bytes;
    struct td_axis inner, outer;
};

enum { TD_MAX_TABLES = 4, TD_MAX_CONSTANTS = 14 };

// Changes the same rows of each table, given a row of `input` for each.
struct td_update {
    char *tables[TD_MAX_TABLES];
    struct td_rows rows;
    const char *input;
    size_t input_step;
    double constants[TD_MAX_CONSTANTS];
};

typedef void td_update_kernel(const struct td_update *update);
typedef td_update_kernel *const td_update_kernels[TD_DTYPE_END];

// A formula that updates elements, with its kernels. rule.h defines them.
struct td_rule {
    td_update_kernel *const *kernels[TD_ISA_COUNT]; // then by dtype
};

enum td_pooling { TD_POOL_SUM, TD_POOL_MEAN, TD_POOL_SQRT_N };
enum { TD_MAX_POOLED_BYTES = 4096 };

// Pools the rows that share a segment into that row of `output`, which has the table's stride.
struct td_pool {
    char *output;
    const char *table;
    struct td_rows rows;     // of at most TD_MAX_POOLED_BYTES
    const int64_t *segments; // sorted
    enum td_pooling pooling;
    td_dtype dtype;
};

// Names a random sequence, any position of which can be had directly.
struct td_sequence {
    int64_t seed;
    uint32_t stream;
};

// Maps x to offset + scale * x, kept within [low, high].
struct td_rescaling {
    double offset, scale, low, high;
};

struct td_kernels {
    // The position of the first index that is not in [0, limit), or `count`.
    int64_t (*find_outside)(const int64_t *indices, int64_t count, int64_t limit);
    void (*gather)(void *to, const void *table, const struct td_rows *rows);
    td_update_kernel *scatter; // overwrites the rows of one table
    void (*copy_grid)(struct td_grid grid);
    void (*pool)(const struct td_pool *pool);

    void (*draw_bits)(uint64_t *bits, const uint64_t *positions, int count,
                      struct td_sequence sequence);
    void (*make_uniform)(double *values, const uint64_t *bits, int count); // in (-1, 1)
    void (*make_normal)(double *values, const uint64_t *bits, int count);
    void (*store_rescaled)(void *to, td_dtype dtype, const double *values, int count,
                           const struct td_rescaling *rescaling);
};

// Those of the instruction set in use.
const struct td_kernels *td_kernels(void);
