// Counter-based random numbers. The log replays initializers, so these bits must never change.
#include <Random123/philox.h>

#include "core/kernels/elementary.h"
#include "core/kernels/lanes.h"

enum { BLOCK = 128 };

// To split the products of a whole AVX2 vector, gcc shuffles more than the width gains.
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(__clang__)
#define VECTORIZE_ROUND _Pragma("omp simd simdlen(4)")
#else
#define VECTORIZE_ROUND TD_VECTORIZE
#endif

TD_TEMPLATE void take_round(uint32_t *low, uint32_t *high, philox2x32_key_t key) {
    const philox2x32_ctr_t block = philox2x32_R(1, (philox2x32_ctr_t){{*low, *high}}, key);
    *low = block.v[0];
    *high = block.v[1];
}

// Philox2x32 of `count` counters, at most BLOCK. Each round waits for the one before, so all the
// counters go through one round before any goes through the next.
TD_TEMPLATE void scramble(uint64_t *bits, const uint64_t *positions, int count, uint64_t start,
                          philox2x32_key_t key) {
    uint32_t low[BLOCK], high[BLOCK];
    TD_VECTORIZE
    for (int i = 0; i < count; i++) {
        low[i] = (uint32_t)(start + positions[i]);
        high[i] = (uint32_t)((start + positions[i]) >> 32);
    }
    for (int round = 0; round < philox2x32_rounds; round++, key.v[0] += PHILOX_W32_0) {
        VECTORIZE_ROUND
        for (int i = 0; i < count; i++)
            take_round(&low[i], &high[i], key);
    }
    TD_VECTORIZE
    for (int i = 0; i < count; i++)
        bits[i] = (uint64_t)high[i] << 32 | low[i];
}

// Philox2x32 gives the 64 bits that an element needs, but its key is shorter than a seed. So the
// wider Philox turns the seed into a key and a place to start counting from.
__attribute__((flatten)) void TD_VARIANT(td_draw_bits)(uint64_t *bits, const uint64_t *positions,
                                                       int count, struct td_sequence sequence) {
    const uint64_t seed = (uint64_t)sequence.seed;
    const philox4x32_ctr_t derived =
        philox4x32(((philox4x32_ctr_t){{sequence.stream}}),
                   ((philox4x32_key_t){{(uint32_t)seed, (uint32_t)(seed >> 32)}}));
    const philox2x32_key_t key = {{derived.v[0]}};
    const uint64_t start = (uint64_t)derived.v[2] << 32 | derived.v[1];
    for (int at = 0; at < count; at += BLOCK)
        scramble(bits + at, positions + at, MIN(count - at, BLOCK), start, key);
}

void TD_VARIANT(td_make_uniform)(double *values, const uint64_t *bits, int count) {
    TD_VECTORIZE
    for (int i = 0; i < count; i++)
        values[i] = 2 * td_one_point(bits[i] >> 12) - 3 + 0x1p-52;
}

// Box and Muller's transform, with 40 bits for the radius and 24 for the angle.
TD_TEMPLATE double normal_from(uint64_t bits) {
    const double area = td_one_point(bits >> 24 << 12) - 1 + 0x1p-41;
    const double turn = td_one_point(bits << 40 >> 12) - 1.5 + 0x1p-25;
    return __builtin_sqrt(-2 * M_LN2 * td_log2(area, TD_SINGLE)) * td_sin(M_PI * turn);
}

void TD_VARIANT(td_make_normal)(double *values, const uint64_t *bits, int count) {
    TD_VECTORIZE
    for (int i = 0; i < count; i++)
        values[i] = normal_from(bits[i]);
}

TD_TEMPLATE double rescale(double value, struct td_rescaling by) {
    value = by.offset + by.scale * value;
    value = value < by.low ? by.low : value;
    return value > by.high ? by.high : value;
}

#define STORE_CHUNK(dtype, real, ...)                                                              \
    TD_TEMPLATE void store_##dtype(size_t at, size_t lanes, char *to, const double *values,        \
                                   struct td_rescaling by) {                                       \
        real chunk[TD_VECTOR_BYTES / sizeof(real)];                                                \
        TD_VECTORIZE                                                                               \
        for (size_t i = 0; i < lanes; i++)                                                         \
            chunk[i] = (real)rescale(values[at + i], by);                                          \
        td_store_lanes(to + at * TD_FORMAT(dtype, real).size, chunk, lanes,                        \
                       TD_FORMAT(dtype, real));                                                    \
    }
TD_EACH_FLOAT(STORE_CHUNK, )

void TD_VARIANT(td_store_rescaled)(void *to, td_dtype dtype, const double *values, int count,
                                   const struct td_rescaling *rescaling) {
    const struct td_rescaling by = *rescaling;
#define STORE_ALL(known, real, ...)                                                                \
    if (dtype == (known))                                                                          \
        TD_IN_CHUNKS((size_t)count, TD_FORMAT(known, real), store_##known, to, values, by);
    TD_EACH_FLOAT(STORE_ALL, )
}
