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

TD_TEMPLATE void copy_run(char *to, const char *from, size_t bytes, struct cut cut) {
    if (!cut.piece) {
        memcpy(to, from, bytes);
        return;
    }
    memcpy(to, from, cut.piece);
    for (size_t at = cut.piece; cut.pieces == MANY_PIECES && at + cut.piece < bytes;
         at += cut.piece)
        memcpy(to + at, from + at, cut.piece);
    if (cut.pieces != ONE_PIECE)
        memcpy(to + bytes - cut.piece, from + bytes - cut.piece, cut.piece);
}

enum indexed { NEITHER, SOURCE, TARGET };

// On the indexed side, run i is `indices[i]` steps from the start.
TD_TEMPLATE void copy_runs(struct td_strided_copy copy, const int64_t *indices,
                           enum indexed indexed, struct cut cut) {
    const struct td_lookahead ahead = td_lookahead_for(copy.bytes, 1);
    const char *table = indexed == SOURCE ? copy.from : copy.to;
    const ptrdiff_t stride = indexed == SOURCE ? copy.from_step : copy.to_step;
    for (int64_t i = 0; i < copy.count; i++) {
        if (indexed != NEITHER && i + ahead.rows < copy.count)
            td_prefetch(table + indices[i + ahead.rows] * stride,
                        cut.pieces == ONE_PIECE ? 1 : ahead.bytes);
        copy_run(copy.to + (indexed == TARGET ? indices[i] : i) * copy.to_step,
                 copy.from + (indexed == SOURCE ? indices[i] : i) * copy.from_step, copy.bytes,
                 cut);
    }
}

TD_TEMPLATE void cut_and_copy(struct td_strided_copy copy, const int64_t *indices,
                              enum indexed indexed) {
    enum { MEMCPY_FROM = 8192 };
#define COPY_IF(condition, piece, pieces)                                                          \
    if (condition) {                                                                               \
        copy_runs(copy, indices, indexed, (struct cut){piece, pieces});                            \
        return;                                                                                    \
    }
    COPY_IF(copy.bytes >= MEMCPY_FROM, 0, MANY_PIECES)
    COPY_IF(copy.bytes >= TD_VECTOR_BYTES, TD_VECTOR_BYTES, MANY_PIECES)
    COPY_IF(copy.bytes > 32, 32, TWO_PIECES)
    COPY_IF(copy.bytes > 16, 16, TWO_PIECES)
    COPY_IF(copy.bytes > 8, 8, TWO_PIECES)
    COPY_IF(copy.bytes == 8, 8, ONE_PIECE)
    COPY_IF(copy.bytes > 4, 4, TWO_PIECES)
    COPY_IF(copy.bytes == 4, 4, ONE_PIECE)
    COPY_IF(copy.bytes == 3, 2, TWO_PIECES)
    COPY_IF(copy.bytes == 2, 2, ONE_PIECE)
    COPY_IF(copy.bytes == 1, 1, ONE_PIECE)
}

void TD_VARIANT(td_gather)(char *to, const char *table, const struct td_rows *rows) {
    struct td_strided_copy copy = {
        NULL, table, (ptrdiff_t)rows->bytes, (ptrdiff_t)rows->stride, rows->count, rows->bytes};
    copy.to = to;
    cut_and_copy(copy, rows->indices, SOURCE);
}

void TD_VARIANT(td_scatter)(const struct td_update *update) {
    const struct td_rows *rows = &update->rows;
    cut_and_copy((struct td_strided_copy){update->tables[0], update->input, (ptrdiff_t)rows->stride,
                                          (ptrdiff_t)update->input_step, rows->count, rows->bytes},
                 rows->indices, TARGET);
}

#ifdef __AVX512BW__
// Where several runs fit in a vector on both sides, one shuffle of 16-bit words moves them all,
// whatever the steps. Leaves at least the last run to the caller.
static void shuffle_runs(struct td_strided_copy *copy) {
    enum { WORDS = 32, WORTH_SETTING_UP = 32 };
    const ptrdiff_t widest = MAX(copy->to_step, labs(copy->from_step));
    const bool in_words = (copy->bytes | copy->to_step | copy->from_step) % 2 == 0;
    if (copy->count < WORTH_SETTING_UP || !in_words || widest + copy->bytes > 64)
        return;
    const int words = (int)copy->bytes / 2;
    const int to_step = (int)copy->to_step / 2, from_step = (int)copy->from_step / 2;
    const int runs = (WORDS - words) / ((int)widest / 2) + 1;
    const int lowest = MIN(0, (runs - 1) * from_step);
    uint16_t sources[WORDS] = {0};
    uint32_t read = 0, written = 0;
    for (int run = 0; run < runs; run++) {
        for (int word = 0; word < words; word++) {
            const int source = run * from_step + word - lowest, target = run * to_step + word;
            sources[target] = (uint16_t)source;
            read |= 1U << source;
            written |= 1U << target;
        }
    }
    const __m512i order = _mm512_loadu_si512(sources);
    struct td_strided_copy rest = *copy;
    for (; rest.count > runs; rest.count -= runs) {
        const __m512i loaded = _mm512_maskz_loadu_epi16(read, rest.from + 2 * lowest);
        _mm512_mask_storeu_epi16(rest.to, written, _mm512_permutexvar_epi16(order, loaded));
        rest.to += runs * rest.to_step;
        rest.from += runs * rest.from_step;
    }
    *copy = rest;
}
#endif

// Writes consecutive elements from those `step` elements apart, if that is what `copy` asks for.
#define PACK_IF(type, step)                                                                        \
    if (copy.bytes == sizeof(type) && copy.to_step == sizeof(type) &&                              \
        copy.from_step == (step) * (ptrdiff_t)sizeof(type)) {                                      \
        TD_VECTORIZE                                                                               \
        for (int64_t i = 0; i < copy.count; i++)                                                   \
            ((type *)copy.to)[i] = ((const type *)copy.from)[i * (step)];                          \
        return;                                                                                    \
    }
#define PACK_ANY_SIZE_IF(step)                                                                     \
    PACK_IF(uint8_t, step) PACK_IF(uint16_t, step) PACK_IF(uint32_t, step) PACK_IF(uint64_t, step)

void TD_VARIANT(td_copy_strided)(const struct td_strided_copy *shared) {
    struct td_strided_copy copy = *shared;
    PACK_ANY_SIZE_IF(0)
    PACK_ANY_SIZE_IF(-1)
#ifdef __AVX512BW__
    shuffle_runs(&copy);
#endif
    PACK_ANY_SIZE_IF(2)
    cut_and_copy(copy, NULL, NEITHER);
}
