// Sums of rows, segment by segment. Each column is added up in the order of the rows.
#include "core/kernels/lanes.h"

typedef void add_step(size_t at, size_t lanes, void *sums, const char *row, const char *coming);
typedef void finish_step(size_t at, size_t lanes, void *sums, char *output, double divisor);

static double divisor_for(enum td_pooling pooling, int64_t rows) {
    if (pooling == TD_POOL_SUM)
        return 1;
    return pooling == TD_POOL_MEAN ? (double)rows : __builtin_sqrt((double)rows);
}

TD_TEMPLATE void pool_rows(const struct td_pool *shared, size_t width, struct td_format format,
                           void *sums, add_step *add, finish_step *finish) {
    const struct td_pool pool = *shared; // in registers, whatever the stores alias
    const struct td_rows rows = pool.rows;
    const int64_t ahead = td_rows_ahead(width * format.size);
    for (int64_t i = 0; i < rows.count;) {
        const int64_t first = i, segment = pool.segments[i];
        do {
            const char *coming = pool.table + td_row_offset(rows, i + ahead);
            __builtin_prefetch(coming + rows.bytes - 1);
            const char *row = pool.table + td_row_offset(rows, i);
            TD_IN_CHUNKS(width, format, add, sums, row, coming);
        } while (++i < rows.count && pool.segments[i] == segment);
        char *output = pool.output + (size_t)segment * rows.stride;
        const double divisor = divisor_for(pool.pooling, i - first);
        TD_IN_CHUNKS(width, format, finish, sums, output, divisor);
    }
}

// Sums start from -0.0, which alone leaves every addend as it is.
#define POOL_KERNEL(dtype, type, ...)                                                              \
    typedef type dtype##_sum;                                                                      \
    TD_TEMPLATE void add_##dtype(size_t at, size_t lanes, void *sums, const char *row,             \
                                 const char *coming) {                                             \
        const struct td_format format = TD_FORMAT(dtype, type);                                    \
        type chunk[TD_VECTOR_BYTES / sizeof(type)];                                                \
        __builtin_prefetch(coming + at * format.size);                                             \
        td_load_lanes(chunk, row + at * format.size, lanes, format);                               \
        TD_VECTORIZE                                                                               \
        for (size_t i = 0; i < lanes; i++)                                                         \
            ((dtype##_sum *)sums)[at + i] += chunk[i];                                             \
    }                                                                                              \
    TD_TEMPLATE void finish_##dtype(size_t at, size_t lanes, void *sums, char *output,             \
                                    double divisor) {                                              \
        const struct td_format format = TD_FORMAT(dtype, type);                                    \
        typedef TD_VECTOR(type, TD_VECTOR_BYTES / sizeof(type)) vector;                            \
        const vector empty = -(vector){0};                                                         \
        dtype##_sum *sum = (dtype##_sum *)sums + at;                                               \
        if ((dtype) <= TD_FLOAT64) {                                                               \
            TD_VECTORIZE                                                                           \
            for (size_t i = 0; i < lanes; i++)                                                     \
                sum[i] /= (type)divisor;                                                           \
        }                                                                                          \
        td_store_lanes(output + at * format.size, sum, lanes, format);                             \
        td_copy_vector(sum, &empty, lanes * sizeof(type));                                         \
    }                                                                                              \
    static void pool_##dtype(const struct td_pool *pool) {                                         \
        const struct td_format format = TD_FORMAT(dtype, type);                                    \
        const size_t width = pool->rows.bytes / format.size;                                       \
        _Alignas(TD_CACHE_LINE) type sums[TD_MAX_POOLED_BYTES / 2 * 4 / sizeof(type)];             \
        type sum = (type)-0.0;                                                                     \
        for (size_t i = 0; i < width; i++)                                                         \
            sums[i] = sum;                                                                         \
        if (width == 1)                                                                            \
            pool_rows(pool, 1, format, &sum, add_##dtype, finish_##dtype);                         \
        else if (TD_IS_NARROW(width, format))                                                      \
            pool_rows(pool, TD_NARROW(width, format), format, sums, add_##dtype, finish_##dtype);  \
        else                                                                                       \
            pool_rows(pool, width, format, sums, add_##dtype, finish_##dtype);                     \
    }
TD_EACH_FLOAT(POOL_KERNEL, )
TD_EACH_UNSIGNED(POOL_KERNEL, )

#define ENTRY(dtype, ...) [dtype] = pool_##dtype,
#define TWIN_ENTRY(dtype, ...) [TD_SIGNED_TWIN(dtype)] = pool_##dtype,

void TD_VARIANT(td_pool)(const struct td_pool *pool) {
    static void (*const kernels[TD_DTYPE_END])(const struct td_pool *) = {
        TD_EACH_FLOAT(ENTRY, ) TD_EACH_UNSIGNED(ENTRY, ) TD_EACH_UNSIGNED(TWIN_ENTRY, )};
    kernels[pool->dtype](pool);
}
