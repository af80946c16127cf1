// For sources that are compiled once for each instruction set, which TD_FOR_ISA names unless it
// is the baseline.
#pragma once

#include <sys/param.h>

#include "core/kernels/kernels.h"

#ifdef TD_FOR_ISA
#define TD_VARIANT(name) TD_JOIN(name, TD_FOR_ISA)
#else
#define TD_VARIANT(name) TD_JOIN(name, baseline)
#endif

#define TD_JOIN_EXPANDED(a, b) a##_##b
#define TD_JOIN(a, b) TD_JOIN_EXPANDED(a, b)

// These functions are templates: callers pass constants, and the compiler specialises.
#define TD_TEMPLATE static inline __attribute__((always_inline))

// Put before a loop whose iterations are independent. No other loop is vectorised.
#define TD_VECTORIZE _Pragma("omp simd")

#if defined(__AVX512F__)
enum { TD_VECTOR_BYTES = 64 };
#elif defined(__AVX2__)
enum { TD_VECTOR_BYTES = 32 };
#else
enum { TD_VECTOR_BYTES = 16 };
#endif

enum { TD_CACHE_LINE = 64 };

// Rows of a large table miss the cache, so walkers ask for them some way ahead.
struct td_lookahead {
    int64_t rows;
    size_t bytes; // of each row; the processor sees the rest coming
};

TD_TEMPLATE struct td_lookahead td_lookahead_for(size_t row_bytes, int tables) {
    enum { BYTES_IN_FLIGHT = 8192, MOST_OF_A_ROW = 1024, MOST_ROWS = 64 };
    const size_t bytes = MIN(row_bytes, MOST_OF_A_ROW);
    const unsigned rows = BYTES_IN_FLIGHT / (unsigned)((bytes + TD_CACHE_LINE) * (size_t)tables);
    return (struct td_lookahead){MIN(rows, MOST_ROWS), bytes};
}

TD_TEMPLATE void td_prefetch(const char *row, size_t bytes) {
    for (size_t at = 0; at < bytes - 1; at += TD_CACHE_LINE)
        __builtin_prefetch(row + at);
    __builtin_prefetch(row + bytes - 1);
}

// The members of this variant's struct td_kernels.
int64_t TD_VARIANT(td_find_outside)(const int64_t *indices, int64_t count, int64_t limit);
void TD_VARIANT(td_gather)(char *to, const char *table, const struct td_rows *rows);
void TD_VARIANT(td_scatter)(const struct td_update *update);
void TD_VARIANT(td_copy_strided)(const struct td_strided_copy *copy);
void TD_VARIANT(td_pool)(const struct td_pool *pool);
void TD_VARIANT(td_draw_bits)(uint64_t *bits, const uint64_t *positions, int count,
                              struct td_sequence sequence);
void TD_VARIANT(td_make_uniform)(double *values, const uint64_t *bits, int count);
void TD_VARIANT(td_make_normal)(double *values, const uint64_t *bits, int count);
void TD_VARIANT(td_store_rescaled)(void *to, td_dtype dtype, const double *values, int count,
                                   const struct td_rescaling *rescaling);
