// For sources that are compiled once for each instruction set, which TD_FOR_ISA names unless it
// is the baseline.
#pragma once

#include <string.h>
#include <sys/param.h>

#include "core/bits.h"
#include "core/kernels/kernels.h"
#include "core/tensor.h"

#ifdef TD_FOR_ISA
#define TD_VARIANT(name) TD_JOIN(name, TD_FOR_ISA)
#else
#define TD_VARIANT(name) TD_JOIN(name, baseline)
#endif

#define TD_JOIN_EXPANDED(a, b) a##_##b
#define TD_JOIN(a, b) TD_JOIN_EXPANDED(a, b)

// Put before a loop whose iterations are independent. No other loop is vectorised.
#define TD_VECTORIZE _Pragma("omp simd")

// Put before a short loop of constant length. Given a count, clang would unroll it too late to
// vectorise the loop around it.
#ifdef __clang__
#define TD_UNROLL _Pragma("unroll")
#else
#define TD_UNROLL _Pragma("GCC unroll 16")
#endif

#if defined(__AVX512F__)
enum { TD_VECTOR_BYTES = 64 };
#elif defined(__AVX2__)
enum { TD_VECTOR_BYTES = 32 };
#else
enum { TD_VECTOR_BYTES = 16 };
#endif

// A vector that may lie at any address, over memory of any type.
#define TD_VECTOR(type, count)                                                                     \
    type __attribute__((vector_size((count) * sizeof(type)), aligned(1), may_alias))

// Copies a constant number of bytes, at most a vector's, in one load and one store. A compiler may
// split a memcpy into narrower moves, and a vector load of what those stored waits for the cache.
TD_TEMPLATE void td_copy_vector(void *to, const void *from, size_t bytes) {
    typedef TD_VECTOR(uint32_t, 16) bytes64;
    typedef TD_VECTOR(uint32_t, 8) bytes32;
    typedef TD_VECTOR(uint32_t, 4) bytes16;
    if (bytes == 64)
        *(bytes64 *)to = *(const bytes64 *)from;
    else if (bytes == 32)
        *(bytes32 *)to = *(const bytes32 *)from;
    else if (bytes == 16)
        *(bytes16 *)to = *(const bytes16 *)from;
    else
        memcpy(to, from, bytes);
}

// Rows of a large table miss the cache, so walkers ask for the row this far ahead. They do so a
// vector at a time, as they work through the current row, which keeps the requests evenly spread.
TD_TEMPLATE int64_t td_rows_ahead(size_t row_bytes) {
    enum { BYTES_IN_FLIGHT = 8192, MOST_ROWS = 64 }; // for each table
    const size_t rows = BYTES_IN_FLIGHT / (row_bytes + TD_CACHE_LINE);
    return (int64_t)MAX(1, MIN(rows, MOST_ROWS));
}

// Where a row starts in its table. Past the end, the last row stands in.
TD_TEMPLATE size_t td_row_offset(struct td_rows rows, int64_t i) {
    return (size_t)rows.indices[MIN(i, rows.count - 1)] * rows.stride;
}

// The members of this variant's struct td_kernels.
int64_t TD_VARIANT(td_find_outside)(const int64_t *indices, int64_t count, int64_t limit);
void TD_VARIANT(td_gather)(void *to, const void *table, const struct td_rows *rows);
void TD_VARIANT(td_scatter)(const struct td_update *update);
void TD_VARIANT(td_copy_grid)(struct td_grid grid);
#ifdef TD_FOR_ISA
void td_copy_grid_baseline(struct td_grid grid);
#endif
void TD_VARIANT(td_pool)(const struct td_pool *pool);
void TD_VARIANT(td_draw_bits)(uint64_t *bits, const uint64_t *positions, int count,
                              struct td_sequence sequence);
void TD_VARIANT(td_make_uniform)(double *values, const uint64_t *bits, int count);
void TD_VARIANT(td_make_normal)(double *values, const uint64_t *bits, int count);
void TD_VARIANT(td_store_rescaled)(void *to, td_dtype dtype, const double *values, int count,
                                   const struct td_rescaling *rescaling);
