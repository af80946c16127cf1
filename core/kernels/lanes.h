// Elements in a vector register, where 16-bit floats are float32. Kernels load a chunk of a row
// into lanes, compute, and store it.
#pragma once

#include <string.h>

#include "core/kernels/half.h"
#include "core/kernels/variant.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

// X(dtype, the type to compute in, ...). Unsigned arithmetic wraps, and serves signed dtypes too
// wherever the sign makes no difference.
#define TD_EACH_FLOAT(X, ...)                                                                      \
    X(TD_FLOAT16, float, __VA_ARGS__)                                                              \
    X(TD_BFLOAT16, float, __VA_ARGS__)                                                             \
    X(TD_FLOAT32, float, __VA_ARGS__)                                                              \
    X(TD_FLOAT64, double, __VA_ARGS__)
#define TD_EACH_UNSIGNED(X, ...)                                                                   \
    X(TD_UINT8, uint8_t, __VA_ARGS__)                                                              \
    X(TD_UINT16, uint16_t, __VA_ARGS__)                                                            \
    X(TD_UINT32, uint32_t, __VA_ARGS__)                                                            \
    X(TD_UINT64, uint64_t, __VA_ARGS__)
#define TD_EACH_SIGNED(X, ...)                                                                     \
    X(TD_INT8, int8_t, __VA_ARGS__)                                                                \
    X(TD_INT16, int16_t, __VA_ARGS__)                                                              \
    X(TD_INT32, int32_t, __VA_ARGS__)                                                              \
    X(TD_INT64, int64_t, __VA_ARGS__)
#define TD_SIGNED_TWIN(dtype) ((dtype)-TD_UINT8 + TD_INT8)

// What a template needs to know of a dtype, as constants.
struct td_format {
    td_dtype dtype;
    size_t size;      // in memory
    size_t lane_size; // in a register
};
#define TD_FORMAT(dtype, real)                                                                     \
    ((struct td_format){dtype, (dtype) <= TD_BFLOAT16 ? 2 : sizeof(real), sizeof(real)})

// Calls step(at, lanes, ...) over `count` elements: in whole vectors, then in short ones, then one
// by one. Each call's `lanes` is a constant.
#define TD_IN_CHUNKS(count, format, step, ...)                                                     \
    do {                                                                                           \
        const size_t whole = TD_VECTOR_BYTES / (format).lane_size, part = 16 / (format).lane_size; \
        size_t at = 0;                                                                             \
        for (; at + whole <= (count); at += whole)                                                 \
            step(at, whole, __VA_ARGS__);                                                          \
        for (; part < whole && at + part <= (count); at += part)                                   \
            step(at, part, __VA_ARGS__);                                                           \
        for (; at < (count); at++)                                                                 \
            step(at, 1, __VA_ARGS__);                                                              \
    } while (0)

// Compilers do not find the conversion instructions by themselves. These return false where there
// are none.
TD_TEMPLATE bool td_widen_natively(float *to, const uint16_t *from, size_t lanes) {
#ifdef __AVX512F__
    if (lanes == 16)
        _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from)));
#endif
#ifdef __F16C__
    if (lanes == 8)
        _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)));
    if (lanes == 4)
        _mm_storeu_ps(to, _mm_cvtph_ps(_mm_loadl_epi64((const void *)from)));
    if (lanes == 1)
        *to = _cvtsh_ss(*from);
    return true;
#elif defined(__aarch64__)
    TD_VECTORIZE
    for (size_t i = 0; i < lanes; i++)
        to[i] = ((const __fp16 *)from)[i];
    return true;
#else
    *to = 0, (void)from, (void)lanes;
    return false;
#endif
}

TD_TEMPLATE bool td_narrow_natively(uint16_t *to, const float *from, size_t lanes) {
#ifdef __AVX512F__
    if (lanes == 16)
        _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(_mm512_loadu_ps(from), 0));
#endif
#ifdef __F16C__
    if (lanes == 8)
        _mm_storeu_si128((void *)to, _mm256_cvtps_ph(_mm256_loadu_ps(from), 0));
    if (lanes == 4)
        _mm_storel_epi64((void *)to, _mm_cvtps_ph(_mm_loadu_ps(from), 0));
    if (lanes == 1)
        *to = _cvtss_sh(*from, 0);
    return true;
#elif defined(__aarch64__)
    TD_VECTORIZE
    for (size_t i = 0; i < lanes; i++)
        ((__fp16 *)to)[i] = (__fp16)from[i];
    return true;
#else
    *to = 0, (void)from, (void)lanes;
    return false;
#endif
}

TD_TEMPLATE void td_load_lanes(void *to, const void *from, size_t lanes, struct td_format format) {
    float *wide = to;
    const uint16_t *halves = from;
    if (format.size == format.lane_size) {
        memcpy(to, from, lanes * format.size);
    } else if (format.dtype == TD_BFLOAT16) {
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            wide[i] = td_bfloat16_widen(halves[i]);
    } else if (!td_widen_natively(wide, halves, lanes)) {
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            wide[i] = td_float16_widen(halves[i]);
    }
}

TD_TEMPLATE void td_store_lanes(void *to, const void *from, size_t lanes, struct td_format format) {
    const float *wide = from;
    uint16_t *halves = to;
    if (format.size == format.lane_size) {
        memcpy(to, from, lanes * format.size);
    } else if (format.dtype == TD_BFLOAT16) {
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            halves[i] = td_bfloat16_narrow(wide[i]);
    } else if (!td_narrow_natively(halves, wide, lanes)) {
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            halves[i] = td_float16_narrow(wide[i]);
    }
}
