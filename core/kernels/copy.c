// Data movement: rows by index, and runs by stride. It knows sizes, not dtypes.
#include <stdlib.h>
#include <string.h>

#include "core/kernels/variant.h"

#ifdef __AVX512BW__
#include <immintrin.h>
#endif

int64_t TD_VARIANT(td_find_outside)(const int64_t *indices, int64_t count, int64_t limit) {
    uint64_t signs = 0;
#pragma omp simd reduction(| : signs)
    for (int64_t i = 0; i < count; i++)
        signs |= (uint64_t)indices[i] | ((uint64_t)limit - 1 - (uint64_t)indices[i]);
    int64_t at = signs >> 63 ? 0 : count;
    while (at < count && (uint64_t)indices[at] < (uint64_t)limit)
        at++;
    return at;
}

// How a run is copied, chosen once for all of them: in pieces of a constant size, of which the last
// may overlap the one before.
struct cut {
    size_t piece; // 0 leaves it to memcpy
    enum { ONE_PIECE, TWO_PIECES, MANY_PIECES } pieces;
};

// `coming` is the start of a run to prefetch meanwhile.
TD_TEMPLATE void copy_run(char *to, const char *from, const char *coming, size_t bytes,
                          struct cut cut) {
    __builtin_prefetch(coming);
    if (!cut.piece) {
        memcpy(to, from, bytes);
        return;
    }
    td_copy_vector(to, from, cut.piece);
    for (size_t at = cut.piece; cut.pieces == MANY_PIECES && at + cut.piece < bytes;
         at += cut.piece) {
        __builtin_prefetch(coming + at);
        td_copy_vector(to + at, from + at, cut.piece);
    }
    if (cut.pieces != ONE_PIECE) {
        __builtin_prefetch(coming + bytes - 1);
        td_copy_vector(to + bytes - cut.piece, from + bytes - cut.piece, cut.piece);
    }
}

// The distance, on one side of the grid, to a run that comes at least `runs` later. From a short
// row that is the same place in a later row.
TD_TEMPLATE ptrdiff_t lead_in_grid(struct td_grid grid, int64_t runs, bool source) {
    const bool along_row = grid.outer.length == 1 || grid.inner.length > 4 * runs;
    const struct td_axis axis = along_row ? grid.inner : grid.outer;
    return (along_row ? runs : howmany(runs, grid.inner.length)) *
           (source ? axis.from_step : axis.to_step);
}

enum indexed { NEITHER, SOURCE, TARGET };

// On the indexed side, run i is `indices[i]` steps from the start. That side is prefetched, or else
// the one with the longer steps.
TD_TEMPLATE void copy_runs(struct td_grid grid, const int64_t *indices, enum indexed indexed,
                           struct cut cut) {
    const struct td_axis axis = grid.inner;
    const int64_t ahead = td_rows_ahead(grid.bytes);
    const bool source =
        indexed == NEITHER ? labs(axis.from_step) > axis.to_step : indexed == SOURCE;
    const ptrdiff_t stride = source ? axis.from_step : axis.to_step;
    const ptrdiff_t lead = indexed == NEITHER ? lead_in_grid(grid, ahead, source) : 0;
    for (int64_t row = 0; row < grid.outer.length; row++) {
        char *to = grid.to + row * grid.outer.to_step;
        const char *from = grid.from + row * grid.outer.from_step;
        for (int64_t i = 0; i < axis.length; i++) {
            const int64_t coming =
                indexed == NEITHER ? i : indices[MIN(i + ahead, axis.length - 1)];
            copy_run(to + (indexed == TARGET ? indices[i] : i) * axis.to_step,
                     from + (indexed == SOURCE ? indices[i] : i) * axis.from_step,
                     (source ? from : to) + lead + coming * stride, grid.bytes, cut);
        }
    }
}

TD_TEMPLATE void cut_and_copy(struct td_grid grid, const int64_t *indices, enum indexed indexed) {
    enum { MEMCPY_FROM = 3072 }; // where it can write whole cache lines without reading them
#define COPY_IF(condition, piece, pieces)                                                          \
    if (condition) {                                                                               \
        copy_runs(grid, indices, indexed, (struct cut){piece, pieces});                            \
        return;                                                                                    \
    }
    COPY_IF(grid.bytes >= MEMCPY_FROM, 0, MANY_PIECES)
    COPY_IF(grid.bytes >= TD_VECTOR_BYTES, TD_VECTOR_BYTES, MANY_PIECES)
    COPY_IF(grid.bytes > 32, 32, TWO_PIECES)
    COPY_IF(grid.bytes > 16, 16, TWO_PIECES)
    COPY_IF(grid.bytes > 8, 8, TWO_PIECES)
    COPY_IF(grid.bytes == 8, 8, ONE_PIECE)
    COPY_IF(grid.bytes > 4, 4, TWO_PIECES)
    COPY_IF(grid.bytes == 4, 4, ONE_PIECE)
    COPY_IF(grid.bytes == 3, 2, TWO_PIECES)
    COPY_IF(grid.bytes == 2, 2, ONE_PIECE)
    COPY_IF(grid.bytes == 1, 1, ONE_PIECE)
}

extern const struct td_kernels td_kernels_baseline[1];

// A run that fits the baseline's vector gains nothing from a wider one. AVX2 also loses on runs
// that are not whole vectors, where many of its moves straddle cache lines.
static bool baseline_copies_faster(size_t bytes) {
    return TD_VECTOR_BYTES > 16 && (bytes <= 16 || (TD_VECTOR_BYTES == 32 && bytes % 32 != 0));
}

void TD_VARIANT(td_gather)(void *to, const void *table, const struct td_rows *rows) {
    if (baseline_copies_faster(rows->bytes)) {
        td_kernels_baseline->gather(to, table, rows);
        return;
    }
    const struct td_axis axis = {rows->count, (ptrdiff_t)rows->bytes, (ptrdiff_t)rows->stride};
    cut_and_copy((struct td_grid){to, table, rows->bytes, axis, {1}}, rows->indices, SOURCE);
}

void TD_VARIANT(td_scatter)(const struct td_update *update) {
    const struct td_rows *rows = &update->rows;
    if (baseline_copies_faster(rows->bytes)) {
        td_kernels_baseline->scatter(update);
        return;
    }
    const struct td_axis axis = {rows->count, (ptrdiff_t)rows->stride,
                                 (ptrdiff_t)update->input_step};
    cut_and_copy((struct td_grid){update->tables[0], update->input, rows->bytes, axis, {1}},
                 rows->indices, TARGET);
}

#ifdef __AVX512BW__
// Where several runs fit in a vector on both sides, one shuffle of 16-bit words moves them all,
// whatever the steps.
struct shuffle {
    __m512i order;
    uint32_t read, written; // masks
};

enum { WORDS = 32 };

static bool can_shuffle(struct td_grid grid) {
    const struct td_axis axis = grid.inner;
    return (grid.bytes | (size_t)axis.to_step | (size_t)axis.from_step) % 2 == 0 &&
           (size_t)MAX(axis.to_step, labs(axis.from_step)) + grid.bytes <= sizeof(__m512i) &&
           axis.length * grid.outer.length >= WORDS; // or it is not worth planning
}

// The source's vector starts `lowest` bytes from the first run.
static struct shuffle plan_shuffle(struct td_grid grid, int64_t runs, ptrdiff_t lowest) {
    uint16_t sources[WORDS] = {0};
    uint32_t read = 0, written = 0;
    for (int64_t run = 0; run < runs; run++) {
        for (ptrdiff_t at = 0; at < (ptrdiff_t)grid.bytes; at += 2) {
            const ptrdiff_t source = (run * grid.inner.from_step + at - lowest) / 2;
            const ptrdiff_t target = (run * grid.inner.to_step + at) / 2;
            sources[target] = (uint16_t)source;
            read |= 1U << source;
            written |= 1U << target;
        }
    }
    return (struct shuffle){_mm512_loadu_si512(sources), read, written};
}

// The processor does not look ahead of masked accesses by itself.
TD_TEMPLATE void apply_shuffle(char *to, const char *from, struct shuffle shuffle,
                               ptrdiff_t to_lead, ptrdiff_t from_lead) {
    __builtin_prefetch(to + to_lead);
    __builtin_prefetch(from + from_lead);
    const __m512i loaded = _mm512_maskz_loadu_epi16(shuffle.read, from);
    _mm512_mask_storeu_epi16(to, shuffle.written, _mm512_permutexvar_epi16(shuffle.order, loaded));
}

static void shuffle_grid(struct td_grid grid) {
    enum { VECTORS_AHEAD = 64 };
    const struct td_axis axis = grid.inner;
    const int64_t runs =
        (int64_t)(sizeof(__m512i) - grid.bytes) / MAX(axis.to_step, labs(axis.from_step)) + 1;
    const ptrdiff_t lowest = MIN(0, (runs - 1) * axis.from_step);
    const int64_t vectors = axis.length / runs;
    const struct shuffle whole = plan_shuffle(grid, runs, lowest);
    const struct shuffle rest = plan_shuffle(grid, axis.length % runs, lowest);
    const int64_t ahead = VECTORS_AHEAD * MIN(runs, axis.length);
    const ptrdiff_t to_lead = lead_in_grid(grid, ahead, false);
    const ptrdiff_t from_lead = lead_in_grid(grid, ahead, true);
    for (int64_t row = 0; row < grid.outer.length; row++) {
        char *to = grid.to + row * grid.outer.to_step;
        const char *from = grid.from + row * grid.outer.from_step + lowest;
        for (int64_t i = 0; i < vectors; i++) {
            apply_shuffle(to, from, whole, to_lead, from_lead);
            to += runs * axis.to_step;
            from += runs * axis.from_step;
        }
        if (rest.written)
            apply_shuffle(to, from, rest, to_lead, from_lead);
    }
}
#endif

// Runs that are several small elements need not be aligned to their size.
static bool is_aligned(struct td_grid grid) {
    const uintptr_t starts = (uintptr_t)grid.to | (uintptr_t)grid.from;
    return (starts | (size_t)grid.outer.to_step | (size_t)grid.outer.from_step) % grid.bytes == 0;
}

// Most of a short row is left over after the wide vectors, so the baseline packs it faster.
static bool baseline_packs_faster(struct td_grid grid) {
    enum { SHORT_ROW_BYTES = 128 };
    return TD_VECTOR_BYTES > 16 && (size_t)grid.inner.length * grid.bytes < SHORT_ROW_BYTES;
}

// Writes consecutive elements from those `step` elements apart, if that is what the grid asks for.
#define PACK_IF(type, step)                                                                        \
    if (grid.bytes == sizeof(type) && grid.inner.to_step == sizeof(type) &&                        \
        grid.inner.from_step == (step) * (ptrdiff_t)sizeof(type) && is_aligned(grid)) {            \
        if (baseline_packs_faster(grid)) {                                                         \
            td_copy_grid_baseline(grid);                                                           \
            return;                                                                                \
        }                                                                                          \
        typedef type element;                                                                      \
        for (int64_t row = 0; row < grid.outer.length; row++) {                                    \
            element *to = (element *)(grid.to + row * grid.outer.to_step);                         \
            const element *from = (const element *)(grid.from + row * grid.outer.from_step);       \
            TD_VECTORIZE                                                                           \
            for (int64_t i = 0; i < grid.inner.length; i++)                                        \
                to[i] = from[i * (step)];                                                          \
        }                                                                                          \
        return;                                                                                    \
    }
#define PACK_ANY_SIZE_IF(step)                                                                     \
    PACK_IF(uint8_t, step) PACK_IF(uint16_t, step) PACK_IF(uint32_t, step) PACK_IF(uint64_t, step)

void TD_VARIANT(td_copy_grid)(struct td_grid grid) {
    PACK_ANY_SIZE_IF(0)
#ifdef __AVX512BW__
    if (can_shuffle(grid)) {
        shuffle_grid(grid);
        return;
    }
#endif
    PACK_ANY_SIZE_IF(-1)
    PACK_ANY_SIZE_IF(2)
    if (baseline_copies_faster(grid.bytes))
        td_kernels_baseline->copy_grid(grid);
    else
        cut_and_copy(grid, NULL, NEITHER);
}
